"""What a file has lost against an earlier release."""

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
    """`after` and `kernels` are those of the new file."""
    options = after.options
    before = Coverage(old, options)
    architectures = _every_architecture(old, options.gpus)
    if kernels:
        old_kernels = list_kernels(old, before.binaries, is_asked=True, has_promise=True)
        yield from compare_kernels(old_kernels, kernels, [gpu for gpu, _ in architectures])
    kept = []
    for gpu, names in architectures:
        was, now = before.of_file(gpu), after.of_file(gpu)
        label = gpu.architecture + (f" ({some_of(names)})" if names else "")
        if RANK[now.status] < RANK[was.status] and not now.runs:
            message = f"no longer runs on {label}, where {old.path.name} was {was.status}: {now.reason}"
            yield Finding("gpu-lost", "error", message, remedy=now.remedy, gpu=gpu.name)
        elif (was.status, now.status) == ("native", "jit"):
            yield Finding(
                "gpu-now-jit", "warning", f"has lost its machine code for {label}", None, now.remedy, gpu.name
            )
        if was.runs and now.runs and gpu.vendor == "nvidia":
            kept.append(gpu)
    yield from _compare_drivers(before, after, kept)

    old_glibc, new_glibc = glibc_floor(old), glibc_floor(new)
    if old_glibc and new_glibc and new_glibc > old_glibc:
        message = f"needs glibc {dotted(new_glibc)}, up from {dotted(old_glibc)}"
        yield Finding("glibc-raised", "warning", message, remedy="Build for the earlier manylinux target.")
    yield from _compare_sizes(old, new)


def _every_architecture(old: Contents, promised: Sequence[Gpu]) -> list[tuple[Gpu, list[str]]]:
    """Return one GPU of each architecture that has a name or that the old file names, with those names."""
    built = [f"sm_{target.capability}" for binary in old.binaries for target in binary.targets("sm")]
    built += [target.partition(":")[0] for binary in old.binaries for target in binary.amdgpu]
    known = [name for name in dict.fromkeys(built) if gpu_of_architecture(name)]
    found: dict[str, tuple[Gpu, list[str]]] = {}
    for gpu in [*promised, *map(find_gpu, [*catalogue().common, *catalogue().gpus, *known])]:
        _, names = found.setdefault(gpu.architecture, (gpu, []))
        if gpu.name != gpu.architecture:
            names.append(gpu.name)
    return list(found.values())


def _compare_drivers(before: Coverage, after: Coverage, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    raised: dict[tuple[int, int], list[str]] = {}
    for gpu in gpus:
        # No GPU is harmed by a floor that is still older than the GPU.
        was, now = (max(each.lowest_driver([gpu]) or 0, driver_for_gpu(gpu.capability)) for each in (before, after))
        if was and now > was:
            raised.setdefault((was, now), []).append(gpu.name)
    for (was, now), names in raised.items():
        message = f"needs driver {now} on {some_of(names)}, up from {was}"
        yield Finding("driver-raised", "warning", message, remedy="Keep a build with the older CUDA.")


def _compare_sizes(old: Contents, new: Contents) -> Iterator[Finding]:
    if new.size <= old.size:
        return
    growth = (new.size - old.size) / max(old.size, 1)
    message = f"grew by {growth:.0%}, from {size_text(old.size)} to {size_text(new.size)}"
    if gains := (packed_bytes_by_architecture(new) - packed_bytes_by_architecture(old)).most_common():
        message += ": " + some_of(f"{target} +{size_text(size)}" for target, size in gains)
    yield Finding("size-growth", "warning" if growth > _NOTABLE_GROWTH else "note", message)
