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
    cuda = find_release(request.version)
    driver = None
    if request.min_driver:
        driver = max(parse_driver(request.min_driver), cuda.oldest_driver)

    if request.listed is None:
        reasons = _derive(cuda, request.gpus, with_ptx=request.with_ptx)
        # Derived PTX is a courtesy to later GPUs. A promised GPU gets machine code.
        counted = [target for target in reasons if target.kind == "sm"]
    else:
        counted = _listed(cuda, request.listed)
        reasons = dict.fromkeys(counted, LISTED)

    left_out = {}
    for gpu in request.gpus:
        if obstacle := _obstacle(cuda, counted, gpu, driver):
            left_out[gpu] = obstacle
    return TargetChoice({str(target): reason for target, reason in reasons.items()}, left_out, driver)


def remedy_for_unserved(gpu: Gpu, versions: Sequence[str], *, has_list: bool) -> str:
    if has_list:
        for version in versions:
            if target := find_release(version).target_for(gpu.capability):
                return f'Add "{target}" to `architectures`, or remove that key to derive it.'
    able = [release for release in releases() if release.target_for(gpu.capability)]
    if able:
        return f"Add a version to `cuda` that compiles for it ({_span(able)}), or take {gpu.name} out of `gpus`."
    return f"No known CUDA version compiles for it. Take {gpu.name} out of `gpus`."


def check_driver(gpu: Gpu, versions: Sequence[str], min_drivers: Sequence[str]) -> None:
    """Require that some version serves the GPU on the oldest promised driver, or on the first that knew the GPU."""
    if not min_drivers:
        return
    oldest = max(min(map(parse_driver, min_drivers)), driver_for_gpu(gpu.capability))
    best = min(map(find_release, versions))
    if best.oldest_driver <= oldest:
        return
    remedy = f'Raise `min-driver` to "{best.oldest_driver}"'
    able = [each for each in releases() if each.oldest_driver <= oldest and each.target_for(gpu.capability)]
    if able:
        remedy += f", or add a version to `cuda` that runs on driver {oldest} ({_span(able)})"
    raise InputError(
        f"`min-driver` promises {gpu.name} on driver {oldest}, but CUDA {best} needs driver {best.oldest_driver}",
        remedy=remedy + ".",
    )


def _derive(cuda: CudaRelease, gpus: Sequence[Gpu], *, with_ptx: bool) -> dict[Target, str]:
    """Give each GPU machine code of its own compute capability, or else the nearest that the release can compile.

    An older capability's code may run, but it lacks whatever the sources and their headers keep under `__CUDA_ARCH__`.
    """
    users: dict[Target, list[str]] = {}
    for gpu in sorted(gpus, key=lambda gpu: gpu.capability):
        target = cuda.target_for(gpu.capability)
        if target is None:
            continue
        user = gpu.name
        if target.is_older_than(gpu.capability):
            user += f" (the nearest, since CUDA {cuda} cannot compile {gpu.architecture})"
        users.setdefault(target, []).append(user)
    reasons = {target: "for " + ", ".join(names) for target, names in sorted(users.items())}
    if with_ptx and reasons:
        ptx = Target(max(reasons).capability, kind="compute")
        reasons[ptx] = f"PTX for later GPUs, on driver {driver_for_ptx(cuda.ptx_isa)} or newer"
    return reasons


def _listed(cuda: CudaRelease, architectures: Sequence[str]) -> list[Target]:
    targets = sorted({Target.parse(text) for text in architectures}, key=lambda t: (t.kind != "sm", t))
    for target in targets:
        if not cuda.compiles(target):
            able = [release for release in releases() if release.compiles(target)]
            raise InputError(
                f"CUDA {cuda} cannot compile {target}, which `architectures` lists",
                remedy=(f"That takes CUDA {_span(able)}. " if able else "No known CUDA version can. ")
                + f'Remove it, or give this toolkit its own list in an override with select = "*cuda{cuda}*".',
            )
    return targets


def _obstacle(cuda: CudaRelease, targets: Sequence[Target], gpu: Gpu, driver: int | None) -> str:
    """Say why these targets do not serve a GPU, or return nothing if they do."""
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


def _span(able: Sequence[CudaRelease]) -> str:
    if able[-1] == releases()[-1]:
        return f"{able[0]} or later"
    return f"{able[0]} to {able[-1]}" if len(able) > 1 else str(able[0])
