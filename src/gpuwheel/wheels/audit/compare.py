"""Compares a file with an earlier release, and reports lost GPUs and kernels, higher requirements and growth."""

from collections.abc import Iterator, Sequence

from gpuwheel.core.wording import size_text, some_of
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import dotted, driver_for_gpu
from gpuwheel.gpus.models import Gpu, find_gpu, gpu_of_architecture
from gpuwheel.wheels.audit.coverage import Coverage
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.kernels import KernelTable, compare_kernels, list_kernels
from gpuwheel.wheels.audit.package import packed_bytes_by_architecture
from gpuwheel.wheels.audit.tags import glibc_floor
from gpuwheel.wheels.audit.verdicts import RANK
from gpuwheel.wheels.formats.contents import Contents

_NOTABLE_GROWTH = 0.10


def compare(old: Contents, new: Contents, after: Coverage, kernels: Sequence[KernelTable]) -> Iterator[Finding]:
    """Report every way in which `new` is worse than `old`. `after` and `kernels` describe the new file."""
    before = Coverage(old, after.options)
    architectures = _architectures_to_compare(old, after.options.gpus)
    gpus = [gpu for gpu, _ in architectures]

    if kernels:
        old_kernels = list_kernels(old, before.binaries, is_requested=True, has_promise=True)
        yield from compare_kernels(old_kernels, kernels, gpus)

    still_running = []
    for gpu, names in architectures:
        was = before.of_file(gpu)
        now = after.of_file(gpu)
        label = gpu.architecture
        if names:
            label += f" ({some_of(names)})"

        if RANK[now.status] < RANK[was.status] and not now.runs:
            message = f"no longer runs on {label}, where {old.path.name} was {was.status}: {now.reason}"
            yield Finding("gpu-lost", "error", message, remedy=now.remedy, gpu=gpu.name)
        elif was.status == "native" and now.status == "jit":
            message = f"has lost its machine code for {label}"
            yield Finding("gpu-now-jit", "warning", message, remedy=now.remedy, gpu=gpu.name)
        if was.runs and now.runs and gpu.vendor == "nvidia":
            still_running.append(gpu)

    yield from _compare_drivers(before, after, still_running)
    yield from _compare_glibc(old, new)
    yield from _compare_sizes(old, new)


def _architectures_to_compare(old: Contents, promised: Sequence[Gpu]) -> list[tuple[Gpu, list[str]]]:
    """Return one GPU for each architecture, with the names of all GPU models that have that architecture.

    The architectures are those of the promised GPUs, those in the catalogue, and those that the old file has code for.
    """
    built = []
    for binary in old.binaries:
        built += [f"sm_{target.capability}" for target in binary.targets("sm")]
    for binary in old.binaries:
        built += [target.partition(":")[0] for target in binary.amdgpu]
    known = [name for name in dict.fromkeys(built) if gpu_of_architecture(name)]
    others = [find_gpu(name) for name in (*catalogue().common, *catalogue().gpus, *known)]

    by_architecture: dict[str, tuple[Gpu, list[str]]] = {}
    for gpu in (*promised, *others):
        _, names = by_architecture.setdefault(gpu.architecture, (gpu, []))
        if gpu.name != gpu.architecture:
            names.append(gpu.name)
    return list(by_architecture.values())


def _compare_drivers(before: Coverage, after: Coverage, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Report the GPUs on which the new file needs a newer driver than the old one did."""
    raised: dict[tuple[int, int], list[str]] = {}
    for gpu in gpus:
        was = _driver_needed(before, gpu)
        now = _driver_needed(after, gpu)
        if was and now > was:
            raised.setdefault((was, now), []).append(gpu.name)

    for (was, now), names in raised.items():
        message = f"needs driver {now} on {some_of(names)}, up from {was}"
        yield Finding("driver-raised", "warning", message, remedy="Keep a build with the older CUDA.")


def _driver_needed(coverage: Coverage, gpu: Gpu) -> int:
    """Return the oldest driver that runs a file on a GPU. It is never older than the first driver for that GPU."""
    return max(coverage.lowest_driver([gpu]) or 0, driver_for_gpu(gpu.capability))


def _compare_glibc(old: Contents, new: Contents) -> Iterator[Finding]:
    """Report a file that needs a newer glibc than the earlier release did."""
    old_glibc = glibc_floor(old)
    new_glibc = glibc_floor(new)
    if old_glibc and new_glibc and new_glibc > old_glibc:
        message = f"needs glibc {dotted(new_glibc)}, up from {dotted(old_glibc)}"
        yield Finding("glibc-raised", "warning", message, remedy="Build for the earlier manylinux target.")


def _compare_sizes(old: Contents, new: Contents) -> Iterator[Finding]:
    """Report a file that has grown, and name the architectures whose code has grown most."""
    if new.size <= old.size:
        return

    growth = (new.size - old.size) / max(old.size, 1)
    message = f"grew by {growth:.0%}, from {size_text(old.size)} to {size_text(new.size)}"
    gains = packed_bytes_by_architecture(new) - packed_bytes_by_architecture(old)
    if gains:
        message += ": " + some_of(f"{target} +{size_text(size)}" for target, size in gains.most_common())

    if growth > _NOTABLE_GROWTH:
        yield Finding("size-growth", "warning", message)
    else:
        yield Finding("size-growth", "note", message)
