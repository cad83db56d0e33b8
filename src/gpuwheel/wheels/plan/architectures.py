"""Chooses what each toolkit compiles, and checks that the toolkits together keep the promise."""

from collections.abc import Sequence

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.cuda import CudaRelease, dotted, driver_for_gpu, driver_for_ptx, parse_driver, releases
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target, amd_target_runs_on
from gpuwheel.toolkits.toolkit import TITLES, VENDORS, Toolkit
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.schema import Settings
from gpuwheel.wheels.plan.cells import DeviceCode

Choice = tuple[DeviceCode, Settings]


def device_code(config: Config, toolkit: Toolkit, settings: Settings) -> DeviceCode:
    gpus = tuple(gpu for gpu in _promised_gpus(config, settings) if gpu.vendor == toolkit.vendor)
    cuda, gcc = toolkit.cuda, settings.toolchain.gcc
    if cuda and gcc and int(gcc.partition(".")[0]) > cuda.max_gcc:
        raise InputError(
            f"CUDA {cuda} does not support gcc {gcc}",
            where=config.where("toolchain.gcc"),
            remedy=f"Ask for gcc {cuda.max_gcc} or older, or remove the key to have one chosen.",
        )
    if not settings.kernels:
        return DeviceCode(toolkit, {}, gpus)
    if toolkit.backend == "oneapi":
        return DeviceCode(toolkit, {"spir64": "SPIR-V, which the driver compiles for its GPU"}, gpus)
    with located(config.where("architectures")):
        return _cuda_code(cuda, gpus, settings) if cuda else _amd_code(toolkit, gpus, settings)


def _promised_gpus(config: Config, settings: Settings) -> tuple[Gpu, ...]:
    gpus = config.gpus(settings)
    if not gpus:
        raise InputError(
            "promises no GPU",
            where=config.where("gpus"),
            remedy='Name those that the package must run on, such as gpus = ["t4", "a100", "h100"].',
        )
    for backend, vendor in VENDORS.items():
        unserved = [gpu for gpu in gpus if gpu.vendor == vendor]
        if unserved and all(toolkit.backend != backend for toolkit in config.toolkits):
            raise InputError(
                f"no listed toolkit serves {unserved[0]}: that takes {TITLES[backend]}",
                where=config.where("gpus"),
                remedy=f"Add a version to `{backend}`, or take {unserved[0].name} out of `gpus`.",
            )
    return gpus


def _amd_code(toolkit: Toolkit, gpus: Sequence[Gpu], settings: Settings) -> DeviceCode:
    """AMD code runs only on the processor that it names."""
    users: dict[str, list[str]] = {}
    for gpu in gpus:
        users.setdefault(gpu.architecture, []).append(gpu.name)
    reasons = {target: "for " + ", ".join(names) for target, names in users.items()}
    if listed := [text for text in settings.architectures or () if text.startswith("gfx")]:
        reasons = dict.fromkeys(listed, "listed in `architectures`")
    served = tuple(gpu for gpu in gpus if any(amd_target_runs_on(target, gpu.architecture) for target in reasons))
    left_out = {gpu: "nothing in `architectures` runs on it" for gpu in gpus if gpu not in served}
    return DeviceCode(toolkit, reasons, served, left_out=left_out)


def _cuda_code(cuda: CudaRelease, gpus: Sequence[Gpu], settings: Settings) -> DeviceCode:
    promised_driver = parse_driver(settings.min_driver) if settings.min_driver else None
    driver = max(promised_driver, cuda.oldest_driver) if promised_driver else None

    listed = [text for text in settings.architectures or () if not text.startswith("gfx")]
    if not listed and settings.architectures != ():
        reasons = _derive(cuda, gpus, with_ptx=settings.ptx)
        # Derived PTX is a courtesy to later GPUs. A promised GPU gets machine code.
        counted = [target for target in reasons if target.kind == "sm"]
    else:
        counted = _listed(cuda, listed)
        reasons = dict.fromkeys(counted, "listed in `architectures`")

    left_out = {}
    for gpu in gpus:
        if obstacle := _obstacle(cuda, counted, gpu, driver):
            left_out[gpu] = obstacle
    served = tuple(gpu for gpu in gpus if gpu not in left_out)
    named = {str(target): reason for target, reason in reasons.items()}
    return DeviceCode(Toolkit("cuda", str(cuda)), named, served, driver, left_out)


def check_promise(choices: Sequence[Choice]) -> None:
    """Refuse a promise that these toolkits, each under its own settings, cannot keep between them."""
    for gpu in dict.fromkeys(gpu for code, _ in choices for gpu in (*code.gpus, *code.left_out)):
        serving = [(code, own) for code, own in choices if gpu in code.gpus]
        if not serving:
            raise _unserved(gpu, choices)
        if gpu.vendor == "nvidia":
            _check_driver(gpu, serving)
    for code, _ in choices:
        if not code.gpus:
            toolkit = code.toolkit
            raise InputError(
                f"{toolkit.title} serves none of the promised GPUs",
                remedy=f'Remove "{toolkit.version}" from `{toolkit.backend}`, or promise a GPU that it compiles for.',
            )


def _derive(cuda: CudaRelease, gpus: Sequence[Gpu], *, with_ptx: bool) -> dict[Target, str]:
    """Find the fewest targets that reach every GPU natively: each serves the later ones of its family."""
    users: dict[Target, list[str]] = {}
    for gpu in sorted(gpus, key=lambda gpu: gpu.capability):
        chosen = next((target for target in users if target.runs_on(gpu.capability)), None)
        if target := chosen or cuda.target_for(gpu.capability):
            users.setdefault(target, []).append(gpu.name)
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
        return "nothing in `architectures` runs on it"
    return f"CUDA {cuda} cannot compile for it"


def _unserved(gpu: Gpu, choices: Sequence[Choice]) -> InputError:
    causes = "; ".join(dict.fromkeys(code.left_out[gpu] for code, _ in choices if gpu in code.left_out))
    able = [release for release in releases() if gpu.vendor == "nvidia" and release.target_for(gpu.capability)]
    listed = next((code.toolkit.cuda for code, _ in choices if code.toolkit.cuda in able), None)
    if gpu.vendor == "amd" or (listed and any(own.architectures is not None for _, own in choices)):
        target = listed.target_for(gpu.capability) if listed else gpu.architecture
        remedy = f'Add "{target}" to `architectures`, or remove that key to derive it.'
    elif able:
        remedy = f"Add a version to `cuda` that compiles for it ({_span(able)}), or take {gpu.name} out of `gpus`."
    else:
        remedy = f"No known CUDA version compiles for it. Take {gpu.name} out of `gpus`."
    return InputError(f"no listed toolkit serves {gpu}: {causes}", remedy=remedy)


def _check_driver(gpu: Gpu, serving: Sequence[Choice]) -> None:
    """Some toolkit must serve the GPU on the oldest promised driver, or on the first that knew the GPU."""
    promised = [parse_driver(own.min_driver) for _, own in serving if own.min_driver]
    if not promised:
        return
    oldest = max(min(promised), driver_for_gpu(gpu.capability))
    best = min(code.toolkit.cuda for code, _ in serving if code.toolkit.cuda)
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


def _span(able: Sequence[CudaRelease]) -> str:
    if able[-1] == releases()[-1]:
        return f"{able[0]} or later"
    return f"{able[0]} to {able[-1]}" if len(able) > 1 else str(able[0])
