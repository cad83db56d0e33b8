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
    """The system and resources that a job's labels ask for, as they apply to one machine."""

    system: str = "Linux"
    is_arm: bool = False
    cores: int = 1
    memory: int = 0
    """In GiB."""
    gpus: int = 0
    devices: tuple[Device, ...] = ()
    """The machine's GPUs that meet the job's requirements."""
    obstacle: str = ""
    """Why the machine can never run the job. It is empty if the machine can."""
    labels: tuple[str, ...] = ()
    in_container: bool = False

    @property
    def runner_context(self) -> dict[str, str]:
        """The fields of the job's `runner` context that follow from its labels."""
        return {"os": self.system, "arch": "ARM64" if self.is_arm else "X64", "environment": "self-hosted"}


class Reservation(Struct, eq=False):
    """The cores, memory and GPUs that are set aside for a job while it runs."""

    demand: ResourceRequest
    devices: tuple[Device, ...] = ()
    node: str = ""


class Pool(Protocol):
    """Keeps account of the free resources of one machine, or of a fleet."""

    @property
    def is_full(self) -> bool:
        """Whether no job can start until another one ends."""

    def demand(self, labels: Sequence[str], *, in_container: bool = False) -> ResourceRequest:
        """Return the resources that a job with these `runs-on` labels needs from this pool."""

    def take(self, demand: ResourceRequest) -> Reservation | None:
        """Reserve what a job needs, or return None if the job has to wait."""

    def give_back(self, reservation: Reservation) -> None:
        """Free the resources of a job that has ended."""


class Machine:
    """The pool of one machine's cores, memory and GPUs."""

    display_name = "this machine"
    """How messages refer to it."""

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
        """The machine's usable memory, in GiB."""
        return usable_memory() >> 30

    @cached_property
    def hardware(self) -> Hardware:
        return detect_hardware()

    @cached_property
    def has_containers(self) -> bool:
        """Whether the machine has a container engine, or can run the one that gpuwheel fetches."""
        from gpuwheel.runner.machine.engine import can_run_containers

        return can_run_containers()

    @property
    def is_full(self) -> bool:
        return self._free_cores <= 0

    def demand(self, labels: Sequence[str], *, in_container: bool = False) -> ResourceRequest:
        """Return the resources that a job with these labels needs, capped at the machine's cores and memory."""
        requirements = requirements_of_labels(labels, self._labels)
        is_arm = requirements.is_arm
        if is_arm is None:
            is_arm = self._is_arm
        devices: tuple[Device, ...] = ()
        if requirements.gpus:
            devices = tuple(filter(requirements.accepts, self.hardware.devices))

        return ResourceRequest(
            system=requirements.system,
            is_arm=is_arm,
            cores=min(requirements.cores, self.cores),
            memory=min(requirements.memory, self.memory),
            gpus=requirements.gpus,
            devices=devices,
            obstacle="; also ".join(self._obstacles(requirements, is_arm, len(devices), in_container)),
            labels=tuple(labels),
            in_container=in_container,
        )

    @property
    def _is_arm(self) -> bool:
        return self.platform.machine != "x86_64"

    def _obstacles(
        self, requirements: RunnerRequirements, is_arm: bool, fitting_gpus: int, in_container: bool
    ) -> Iterator[str]:
        """Yield each reason why this machine cannot run a job, as a phrase for a message."""
        if requirements.system != "Linux" or self.platform.system != "linux" or is_arm != self._is_arm:
            processor = " Arm" if is_arm else ""
            yield f"needs a {requirements.system}{processor} machine"
            return
        if requirements.unknown:
            options = " ".join(f"--label {shlex.quote(label)}" for label in requirements.unknown)
            yield f"no runner has the label {requirements.unknown[0]!r}; {options} gives it to {self.display_name}"
        if fitting_gpus < requirements.gpus:
            reason = f"{self.display_name} has {fitting_gpus}"
            if requirements.vendor == "nvidia" and self.hardware.absence:
                reason = self.hardware.absence
            yield f"needs {_describe_gpus(requirements)}: {reason}"
        elif requirements.gpus and (self.hardware.driver or 0) < requirements.driver:
            yield f"needs driver {requirements.driver}, and {self.display_name} has {self.hardware.driver}"
        if in_container and not self.has_containers:
            yield "needs podman or docker for its container; --no-containers runs its steps without"

    def take(self, demand: ResourceRequest) -> Reservation | None:
        """Reserve what a job needs, or return None if that much is not free now."""
        free = [device for device in demand.devices if device not in self._busy]
        if demand.cores > self._free_cores or demand.memory > self._free_memory or len(free) < demand.gpus:
            return None
        return self.book(demand)

    def book(self, demand: ResourceRequest) -> Reservation:
        """Reserve a job's resources without checking that they are free."""
        devices = tuple(device for device in demand.devices if device not in self._busy)[: demand.gpus]
        self._free_cores -= demand.cores
        self._free_memory -= demand.memory
        self._busy.update(devices)
        return Reservation(demand, devices)

    def give_back(self, reservation: Reservation) -> None:
        """Free the resources of a job that has ended."""
        self._free_cores += reservation.demand.cores
        self._free_memory += reservation.demand.memory
        self._busy.difference_update(reservation.devices)


def _describe_gpus(requirements: RunnerRequirements) -> str:
    """Return the GPUs that a job needs in words, such as "1 GPU" or "2 AMD GPUs"."""
    if requirements.models:
        kind = requirements.models[0].name
    else:
        kind = {"amd": "AMD", "intel": "Intel"}.get(requirements.vendor, "")

    noun = "GPUs" if requirements.gpus > 1 else "GPU"
    if kind:
        return f"{requirements.gpus} {kind} {noun}"
    return f"{requirements.gpus} {noun}"
