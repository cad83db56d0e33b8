"""Lists the kernels of a file for each architecture, and finds those that are missing or empty for a single GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwheel.core import limits
from gpuwheel.core.wording import counted, some_of
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.audit.findings import Finding, Severity
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.contents import Contents, open_binaries
from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.formats.kernels import loaded_code, read_kernels
from gpuwheel.wheels.formats.model import Binary, Kernels, MalformedError

# Listing kernels means decompressing all device code. Unless the user asks for it, that is done only up to these sizes.
_MAX_CODE_SIZE = limits.MIB
_MAX_CODE_SIZE_WITH_PROMISE = 64 * limits.MIB


@dataclass(frozen=True)
class KernelTable:
    """The kernels of one binary."""

    binary: Binary
    by_container: dict[int, dict[Target, Kernels]]
    """The kernels for each target, by the offset of their container."""

    @property
    def by_target(self) -> dict[Target, Kernels]:
        """The kernels for each target, merged over all containers. Machine code comes before PTX."""
        merged: dict[Target, Kernels] = {}
        for targets in self.by_container.values():
            for target, kernels in targets.items():
                _merge(merged.setdefault(target, {}), kernels)
        return dict(sorted(merged.items(), key=lambda item: (item[0].kind != "sm", item[0])))

    def kernels_for(self, gpu: Gpu) -> tuple[Kernels, set[str]]:
        """Return the kernels that a GPU loads, and the names of those in the same containers that work on any GPU."""
        loaded: Kernels = {}
        working_anywhere: set[str] = set()
        for container, (target,) in loaded_code(self.binary, gpu.capability):
            by_target = self.by_container.get(container.offset, {})
            if target not in by_target:
                continue
            _merge(loaded, by_target[target])
            for kernels in by_target.values():
                working_anywhere |= _non_empty(kernels)
        return loaded, working_anywhere


def list_kernels(
    contents: Contents, binaries: Sequence[Binary], *, is_requested: bool, has_promise: bool
) -> list[KernelTable]:
    """Return a table for each readable binary with NVIDIA kernels.

    Unless the list `is_requested`, NVIDIA's own libraries are left out, and nothing is listed if that would take long.
    """
    chosen = [binary for binary in binaries if "nvidia" in binary.vendors and not binary.problems]
    if not is_requested:
        chosen = [binary for binary in chosen if not binary.is_nvidia_library]
        limit = _MAX_CODE_SIZE_WITH_PROMISE if has_promise else _MAX_CODE_SIZE
        if sum(map(_device_code_size, chosen)) > limit:
            return []
    if not chosen:
        return []

    damaged = {member.name for member in contents.members if member.problem}
    chosen = [binary for binary in chosen if binary.path not in damaged]
    tables = []
    for binary, window in open_binaries(contents, chosen):
        try:
            tables.append(_read_table(binary, window))
        except MalformedError:
            continue  # Its table stays out of the report. Its verdicts do not depend on the names.
    return tables


def _device_code_size(binary: Binary) -> int:
    return sum(container.size for container in binary.containers)


def _read_table(binary: Binary, window: FileWindow) -> KernelTable:
    """Read the kernels of every target in every container of a binary."""
    by_container = {}
    for container in binary.containers:
        if container.has_kernels:
            targets = {image.target for image in container.code}
            by_container[container.offset] = read_kernels(binary, window, container, targets)
    return KernelTable(binary, by_container)


def check_kernels(tables: Sequence[KernelTable], gpus: Sequence[Gpu], *, is_promise: bool) -> Iterator[Finding]:
    """Report the kernels that work on other GPUs, but are empty or missing for a GPU that loads their source file."""
    severity: Severity = "warning" if is_promise else "note"
    nvidia_gpus = [gpu for gpu in gpus if gpu.vendor == "nvidia"]
    for table in tables:
        for gpu in nvidia_gpus:
            loaded, working_anywhere = table.kernels_for(gpu)
            idle = sorted(name for name in working_anywhere if not loaded.get(name))
            if not idle:
                continue

            state = "missing or empty"
            if all(name in loaded for name in idle):
                state = "empty"
            message = f"has {counted(len(idle), 'kernel')} that other GPUs have, {state} for {gpu}: {_names(idle)}"
            remedy = "Look for a test of __CUDA_ARCH__ around them. Waive this if they are never launched there."
            yield Finding("kernel-empty", severity, message, table.binary.path, remedy, gpu.name)


def compare_kernels(old: Sequence[KernelTable], new: Sequence[KernelTable], gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Report the kernels that a GPU had in an earlier release and has lost, and note those that are gone altogether."""
    if not old or not new:
        return

    old_names = _all_names(old)
    new_names = _all_names(new)
    for gpu in gpus:
        if gpu.vendor != "nvidia":
            continue
        # A GPU that has lost everything has a finding of its own.
        if not any(loaded_code(table.binary, gpu.capability) for table in new):
            continue

        expected = _working_on(gpu, old) & new_names
        lost = sorted(expected - _working_on(gpu, new))
        if lost:
            count = counted(len(lost), "kernel")
            message = f"has {count} that ran on {gpu}, now missing or empty for it: {_names(lost)}"
            remedy = "Compile them for that GPU again. Waive this if they are no longer launched there."
            yield Finding("kernel-lost", "error", message, remedy=remedy, gpu=gpu.name)

    if removed := sorted(old_names - new_names):
        yield Finding("kernel-lost", "note", f"no longer has {counted(len(removed), 'kernel')}: {_names(removed)}")


def _non_empty(kernels: Kernels) -> set[str]:
    return {name for name, has_body in kernels.items() if has_body}


def _working_on(gpu: Gpu, tables: Sequence[KernelTable]) -> set[str]:
    """Return the names of the kernels that a GPU loads and that are not empty for it."""
    names: set[str] = set()
    for table in tables:
        loaded, _ = table.kernels_for(gpu)
        names |= _non_empty(loaded)
    return names


def _all_names(tables: Sequence[KernelTable]) -> set[str]:
    """Return the names of all kernels, for any target."""
    names: set[str] = set()
    for table in tables:
        for kernels in table.by_target.values():
            names.update(kernels)
    return names


def _merge(into: Kernels, kernels: Kernels) -> None:
    """Add kernels to `into`. A kernel counts as having a body if either side has one for it."""
    for name, has_body in kernels.items():
        into[name] = has_body or into.get(name, False)


def _names(mangled: Sequence[str]) -> str:
    """Return the first three kernel names for a message, demangled and shortened, and say how many more there are."""
    text = some_of(name[:100] for name in demangle(mangled[:3]))
    if len(mangled) > 3:
        text += f" and {len(mangled) - 3} more"
    return text
