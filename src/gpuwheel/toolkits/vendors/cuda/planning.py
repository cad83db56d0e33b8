"""Chooses the targets that a CUDA release compiles for, and explains a promise that no release can keep."""

from collections.abc import Sequence

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.cuda import (
    CudaRelease,
    dotted,
    driver_for_gpu,
    driver_for_ptx,
    find_release,
    parse_driver,
    releases,
)
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.vendors.base import LISTED, NOT_LISTED, TargetChoice, TargetRequest


def choose_targets(request: TargetRequest) -> TargetChoice:
    """Return the targets for one CUDA release, and the promised GPUs that they leave out."""
    cuda = find_release(request.version)
    driver = None
    if request.min_driver:
        driver = max(parse_driver(request.min_driver), cuda.oldest_driver)

    if request.listed is None:
        reasons = _derive_targets(cuda, request.gpus, with_ptx=request.with_ptx)
        # Derived PTX is only for future GPUs. It does not count for a promised GPU, which must get machine code.
        serving = [target for target in reasons if target.kind == "sm"]
    else:
        serving = _parse_listed_targets(cuda, request.listed)
        reasons = dict.fromkeys(serving, LISTED)

    left_out = {}
    for gpu in request.gpus:
        if problem := _why_unserved(cuda, serving, gpu, driver):
            left_out[gpu] = problem
    return TargetChoice({str(target): reason for target, reason in reasons.items()}, left_out, driver)


def remedy_for_unserved(gpu: Gpu, versions: Sequence[str], *, has_list: bool) -> str:
    """Return advice on a promised GPU that none of these CUDA versions builds code for."""
    if has_list:
        for version in versions:
            if target := find_release(version).target_for(gpu.capability):
                return f'Add "{target}" to `architectures`, or remove that key to derive it.'
    capable = [release for release in releases() if release.target_for(gpu.capability)]
    if capable:
        span = _describe_range(capable)
        return f"Add a version to `cuda` that compiles for it ({span}), or take {gpu.name} out of `gpus`."
    return f"No known CUDA version compiles for it. Take {gpu.name} out of `gpus`."


def check_driver(gpu: Gpu, versions: Sequence[str], min_drivers: Sequence[str]) -> None:
    """Raise an error if all these CUDA versions need a newer driver than is promised for a GPU.

    The promise is for the oldest of `min_drivers`, or for the first driver that knew the GPU if that is newer.
    """
    if not min_drivers:
        return

    oldest_promised = min(map(parse_driver, min_drivers))
    driver = max(oldest_promised, driver_for_gpu(gpu.capability))
    oldest_cuda = min(map(find_release, versions))
    if oldest_cuda.oldest_driver <= driver:
        return

    remedy = f'Raise `min-driver` to "{oldest_cuda.oldest_driver}"'
    capable = []
    for release in releases():
        if release.oldest_driver <= driver and release.target_for(gpu.capability):
            capable.append(release)
    if capable:
        remedy += f", or add a version to `cuda` that runs on driver {driver} ({_describe_range(capable)})"
    raise InputError(
        f"`min-driver` promises {gpu.name} on driver {driver}, "
        f"but CUDA {oldest_cuda} needs driver {oldest_cuda.oldest_driver}",
        remedy=remedy + ".",
    )


def _derive_targets(cuda: CudaRelease, gpus: Sequence[Gpu], *, with_ptx: bool) -> dict[Target, str]:
    """Return the targets for some GPUs, each with the reason why it is built.

    Each GPU gets machine code of its own compute capability, or else the nearest that the release can compile. An older
    capability's code may run, but it misses whatever the sources and their headers keep under `__CUDA_ARCH__`.
    """
    gpus_by_target: dict[Target, list[str]] = {}
    for gpu in sorted(gpus, key=lambda gpu: gpu.capability):
        target = cuda.target_for(gpu.capability)
        if target is None:
            continue
        label = gpu.name
        if target.is_older_than(gpu.capability):
            label += f" (the nearest, since CUDA {cuda} cannot compile {gpu.architecture})"
        gpus_by_target.setdefault(target, []).append(label)
    reasons = {target: "for " + ", ".join(names) for target, names in sorted(gpus_by_target.items())}
    if with_ptx and reasons:
        ptx = Target(max(reasons).capability, kind="compute")
        reasons[ptx] = f"PTX for later GPUs, on driver {driver_for_ptx(cuda.ptx_isa)} or newer"
    return reasons


def _parse_listed_targets(cuda: CudaRelease, architectures: Sequence[str]) -> list[Target]:
    """Return the targets that `architectures` lists, machine code first. Raise if the release cannot compile one."""
    distinct = {Target.parse(text) for text in architectures}
    targets = sorted(distinct, key=lambda target: (target.kind != "sm", target))
    for target in targets:
        if not cuda.compiles(target):
            raise _cannot_compile_error(cuda, target)
    return targets


def _cannot_compile_error(cuda: CudaRelease, target: Target) -> InputError:
    """Return the error for a listed target that a release cannot compile. It names the releases that can."""
    capable = [release for release in releases() if release.compiles(target)]
    if capable:
        hint = f"That takes CUDA {_describe_range(capable)}."
    else:
        hint = "No known CUDA version can."
    return InputError(
        f"CUDA {cuda} cannot compile {target}, which `architectures` lists",
        remedy=f'{hint} Remove it, or give this toolkit its own list in an override with select = "*cuda{cuda}*".',
    )


def _why_unserved(cuda: CudaRelease, targets: Sequence[Target], gpu: Gpu, driver: int | None) -> str:
    """Return why a GPU can run none of these targets, or an empty string if it can run one."""
    kinds = {target.kind for target in targets if target.runs_on(gpu.capability)}
    if "sm" in kinds:
        return ""
    if kinds:
        needed = driver_for_ptx(cuda.ptx_isa)
        if driver is None or max(driver, driver_for_gpu(gpu.capability)) >= needed:
            return ""
        return f"only PTX reaches it, and PTX {dotted(cuda.ptx_isa)} needs driver {needed}, not {driver}"
    if cuda.target_for(gpu.capability):
        return NOT_LISTED
    return f"CUDA {cuda} cannot compile for it"


def _describe_range(span: Sequence[CudaRelease]) -> str:
    """Return a sorted run of releases in words, such as `11.8 to 12.9` or `12.8 or later`."""
    first, last = span[0], span[-1]
    if last == releases()[-1]:
        return f"{first} or later"
    if len(span) == 1:
        return str(first)
    return f"{first} to {last}"
