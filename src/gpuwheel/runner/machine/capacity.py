"""Says whether this machine can take a job, and shares out its cores, memory and GPUs."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from msgspec import Struct

from gpuwheel.core.platforms import Platform, this_platform
from gpuwheel.core.resources import usable_cores, usable_memory
from gpuwheel.gpus.detect import Device, Hardware, detect_hardware
from gpuwheel.runner.machine.labels import RunnerRequirements, parse_own, requirements_of_labels


class ResourceRequest(Struct, frozen=True):
    """What a job's labels ask for."""

    system: str = "Linux"
    is_arm: bool = False
    cores: int = 1
    memory: int = 0
    """In GiB."""
    gpus: int = 0
    devices: tuple[Device, ...] = ()
    """The GPUs that would do."""
    obstacle: str = ""
    labels: tuple[str, ...] = ()
    in_container: bool = False

    @property
    def runner_context(self) -> dict[str, str]:
        return {"os": self.system, "arch": "ARM64" if self.is_arm else "X64", "environment": "self-hosted"}


class Reservation(Struct, eq=False):
    """What a job holds while it runs."""

    demand: ResourceRequest
    devices: tuple[Device, ...] = ()
    node: str = ""


class Pool(Protocol):
    """One machine, or a fleet."""

    @property
    def is_full(self) -> bool: ...

    def demand(self, labels: Sequence[str], *, in_container: bool = False) -> ResourceRequest: ...

    def take(self, demand: ResourceRequest) -> Reservation | None:
        """Reserve what a job needs. None means that it has to wait."""

    def give_back(self, share: Reservation) -> None: ...


class Machine:
    called = "this machine"

    def __init__(self, cores: int | None, labels: Mapping[str, str]) -> None:
        self._labels = parse_own(labels)
        self.cores = self._free_cores = cores or usable_cores()
        self._free_memory = self.memory
        self._busy: set[Device] = set()

    @cached_property
    def platform(self) -> Platform:
        return this_platform()

    @cached_property
    def memory(self) -> int:
        """In GiB."""
        return usable_memory() >> 30

    @cached_property
    def hardware(self) -> Hardware:
        return detect_hardware()

    @cached_property
    def has_containers(self) -> bool:
        from gpuwheel.runner.machine.engine import can_run_containers

        return can_run_containers()

    @property
    def is_full(self) -> bool:
        return self._free_cores <= 0

    def demand(self, labels: Sequence[str], *, in_container: bool = False) -> ResourceRequest:
        wish = requirements_of_labels(labels, self._labels)
        is_arm = self._is_arm if wish.is_arm is None else wish.is_arm
        devices = tuple(filter(wish.accepts, self.hardware.devices)) if wish.gpus else ()
        return ResourceRequest(
            system=wish.system,
            is_arm=is_arm,
            cores=min(wish.cores, self.cores),
            memory=min(wish.memory, self.memory),
            gpus=wish.gpus,
            devices=devices,
            obstacle="; also ".join(self._obstacles(wish, is_arm, len(devices), in_container)),
            labels=tuple(labels),
            in_container=in_container,
        )

    @property
    def _is_arm(self) -> bool:
        return self.platform.machine != "x86_64"

    def _obstacles(
        self, wish: RunnerRequirements, is_arm: bool, fitting_gpus: int, in_container: bool
    ) -> Iterator[str]:
        if wish.system != "Linux" or self.platform.system != "linux" or is_arm != self._is_arm:
            yield f"needs a {wish.system}{' Arm' if is_arm else ''} machine"
            return
        if wish.unknown:
            options = " ".join(f"--label {shlex.quote(label)}" for label in wish.unknown)
            yield f"no runner has the label {wish.unknown[0]!r}; {options} gives it to {self.called}"
        if fitting_gpus < wish.gpus:
            kind = wish.models[0].name if wish.models else {"amd": "AMD", "intel": "Intel"}.get(wish.vendor)
            wanted = " ".join(filter(None, [str(wish.gpus), kind, "GPUs" if wish.gpus > 1 else "GPU"]))
            absence = self.hardware.absence if wish.vendor == "nvidia" else ""
            yield f"needs {wanted}: {absence or f'{self.called} has {fitting_gpus}'}"
        elif wish.gpus and (self.hardware.driver or 0) < wish.driver:
            yield f"needs driver {wish.driver}, and {self.called} has {self.hardware.driver}"
        if in_container and not self.has_containers:
            yield "needs podman or docker for its container; --no-containers runs its steps without"

    def take(self, demand: ResourceRequest) -> Reservation | None:
        free = [device for device in demand.devices if device not in self._busy]
        if demand.cores > self._free_cores or demand.memory > self._free_memory or len(free) < demand.gpus:
            return None
        return self.book(demand)

    def book(self, demand: ResourceRequest) -> Reservation:
        """Note that a job runs here, whether or not there was room."""
        devices = tuple(device for device in demand.devices if device not in self._busy)[: demand.gpus]
        self._free_cores -= demand.cores
        self._free_memory -= demand.memory
        self._busy.update(devices)
        return Reservation(demand, devices)

    def give_back(self, share: Reservation) -> None:
        self._free_cores += share.demand.cores
        self._free_memory += share.demand.memory
        self._busy.difference_update(share.devices)
