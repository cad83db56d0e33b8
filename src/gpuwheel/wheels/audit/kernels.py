"""Lists the kernels of a file for each architecture, and finds those that are missing or empty for a single GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwheel.core import limits
from gpuwheel.core.wording import counted, some_of
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.audit.findings import Finding, Severity
from gpuwheel.wheels.formats.contents import Contents, open_binaries
from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.formats.kernels import loaded_code, read_kernels
from gpuwheel.wheels.formats.model import Binary, Kernels, MalformedError

# Naming kernels means unpacking all device code. Without being asked, an audit does so up to these sizes.
_MOST_CODE = limits.MIB
_MOST_CODE_WITH_PROMISE = 64 * limits.MIB


@dataclass(frozen=True)
class KernelTable:
    """The kernels of one binary."""

    binary: Binary
    by_container: dict[int, dict[Target, Kernels]]
    """By the offset of each container."""

    @property
    def by_target(self) -> dict[Target, Kernels]:
        merged: dict[Target, Kernels] = {}
        for targets in self.by_container.values():
            for target, kernels in targets.items():
                _merge(merged.setdefault(target, {}), kernels)
        return dict(sorted(merged.items(), key=lambda item: (item[0].kind != "sm", item[0])))

    def on(self, gpu: Gpu) -> tuple[Kernels, set[str]]:
        """Return the kernels that a GPU loads, and those that do something on any GPU, from the same containers."""
        loaded: Kernels = {}
        elsewhere: set[str] = set()
        for container, (target,) in loaded_code(self.binary, gpu.capability):
            targets = self.by_container.get(container.offset, {})
            if target in targets:
                _merge(loaded, targets[target])
                elsewhere.update(name for kernels in targets.values() for name in kernels if kernels[name])
        return loaded, elsewhere


def list_kernels(
    contents: Contents, binaries: Sequence[Binary], *, is_asked: bool, has_promise: bool
) -> list[KernelTable]:
    """Return a table for each binary with NVIDIA kernels, or none at all if that would take long."""
    chosen = [each for each in binaries if "nvidia" in each.vendors and not each.problems]
    chosen = [each for each in chosen if is_asked or not each.is_nvidia_library]
    size = sum(container.size for binary in chosen for container in binary.containers)
    if not chosen or (not is_asked and size > (_MOST_CODE_WITH_PROMISE if has_promise else _MOST_CODE)):
        return []
    damaged = {member.name for member in contents.members if member.problem}
    chosen = [binary for binary in chosen if binary.path not in damaged]
    tables = []
    for binary, window in open_binaries(contents, chosen):
        try:
            kernels = {
                container.offset: read_kernels(binary, window, container, {code.target for code in container.code})
                for container in binary.containers
                if container.has_kernels
            }
        except MalformedError:
            continue  # Its table stays out of the report, and its verdicts need no names.
        tables.append(KernelTable(binary, kernels))
    return tables


def check_kernels(tables: Sequence[KernelTable], gpus: Sequence[Gpu], *, is_promise: bool) -> Iterator[Finding]:
    """Report the kernels that do something on other GPUs, and nothing on one that loads their source file."""
    severity: Severity = "warning" if is_promise else "note"
    for table in tables:
        for gpu in (gpu for gpu in gpus if gpu.vendor == "nvidia"):
            loaded, elsewhere = table.on(gpu)
            if idle := sorted(name for name in elsewhere if not loaded.get(name)):
                state = "empty" if all(name in loaded for name in idle) else "missing or empty"
                message = f"has {counted(len(idle), 'kernel')} that other GPUs have, {state} for {gpu}: {_names(idle)}"
                remedy = "Look for a test of __CUDA_ARCH__ around them. Waive this if they are never launched there."
                yield Finding("kernel-empty", severity, message, table.binary.path, remedy, gpu.name)


def compare_kernels(old: Sequence[KernelTable], new: Sequence[KernelTable], gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Report the kernels that a GPU had in an earlier release, and has no more."""
    if not old or not new:
        return
    before, after = _all_names(old), _all_names(new)
    for gpu in (gpu for gpu in gpus if gpu.vendor == "nvidia"):
        working = _working(new, gpu)
        # A GPU that has lost everything has a finding of its own.
        has_code = any(loaded_code(table.binary, gpu.capability) for table in new)
        if has_code and (lost := sorted((_working(old, gpu) & after) - working)):
            message = (
                f"has {counted(len(lost), 'kernel')} that ran on {gpu}, now missing or empty for it: {_names(lost)}"
            )
            remedy = "Compile them for that GPU again. Waive this if they are no longer launched there."
            yield Finding("kernel-lost", "error", message, remedy=remedy, gpu=gpu.name)
    if removed := sorted(before - after):
        yield Finding("kernel-lost", "note", f"no longer has {counted(len(removed), 'kernel')}: {_names(removed)}")


def _working(tables: Sequence[KernelTable], gpu: Gpu) -> set[str]:
    return {name for table in tables for name, has_body in table.on(gpu)[0].items() if has_body}


def _all_names(tables: Sequence[KernelTable]) -> set[str]:
    return {name for table in tables for kernels in table.by_target.values() for name in kernels}


def _merge(into: Kernels, kernels: Kernels) -> None:
    for name, has_body in kernels.items():
        into[name] = has_body or into.get(name, False)


def _names(mangled: Sequence[str]) -> str:
    shown = [name[:100] for name in demangle(mangled[:3])]
    return some_of(shown) + (f" and {len(mangled) - 3} more" if len(mangled) > 3 else "")
