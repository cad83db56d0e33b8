"""Whether one binary runs on one GPU, and why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import driver_for_gpu, driver_for_ptx, releases
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Kind, Target
from gpuwheel.toolkits.vendors import Vendor, vendor_of_gpu
from gpuwheel.wheels.audit.dispatch import general_kinds, picks_by_architecture
from gpuwheel.wheels.audit.drivers import driver_need
from gpuwheel.wheels.formats.model import AlikeContainers, Binary, DeviceImage
from gpuwheel.wheels.formats.sycl import UNKNOWN_DEVICE

Status = Literal["native", "jit", "partial", "none"]
RANK: dict[Status, int] = {"none": 0, "partial": 1, "jit": 2, "native": 3}

_NO_IMAGE = "CUDA error 209: no kernel image is available for execution on the device"
_NO_SYMBOL = "CUDA error 500: named symbol not found"
_NEW_PTX = "CUDA error 222: the provided PTX was compiled with an unsupported toolchain"
_NO_AMD_IMAGE = "hipErrorNoBinaryForGpu, or hipErrorInvalidDeviceFunction"
_AMD_SPIRV = "amdgcnspirv"


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    error: str = ""
    """What the user would be told at run time."""
    remedy: str = ""
    driver: int | None = None
    """The oldest NVIDIA driver on which what runs does so."""
    cured_by_driver: int | None = None
    """Where the driver is the only obstacle, the oldest one that is not."""
    by_design: bool = False
    """For a partial verdict: the parts that do not run look like kernels that are chosen at run time."""

    @property
    def runs(self) -> bool:
        return self.status in ("native", "jit")


@dataclass(frozen=True)
class _Outcome:
    """How the containers of one kind fare."""

    status: Status
    code: tuple[DeviceImage, ...]
    count: int
    ptx_driver: int = 0
    """The driver that its PTX needs, if PTX is the way to this GPU."""
    is_linked: bool = False


def judge(binary: Binary, gpu: Gpu, driver: int | None, *, is_strict: bool = False) -> Verdict:
    """With `is_strict`, every container counts, even where the binary seems to choose among them at run time."""
    if binary.problems:
        return Verdict("none", f"it could not be read: {binary.problems[0]}")
    if gpu.vendor not in binary.vendors:
        return Verdict("none", "it holds no kernels for this vendor's GPUs")
    vendor = vendor_of_gpu(gpu)
    if vendor.code_format == "offload-bundle":
        return _judge_offload_bundles(binary, gpu, vendor)
    if vendor.code_format == "sycl-image":
        return _judge_sycl_images(binary, gpu)
    verdict = _judge_fatbins(binary, gpu, driver_in_effect(gpu, driver), is_strict=is_strict)
    if driver and not verdict.runs and (on_any_driver := _judge_fatbins(binary, gpu, None, is_strict=is_strict)).runs:
        return replace(verdict, cured_by_driver=on_any_driver.driver)
    return verdict


def driver_in_effect(gpu: Gpu, driver: int | None) -> int | None:
    """Nobody runs a GPU on a driver that is older than the GPU."""
    return max(driver, driver_for_gpu(gpu.capability)) if driver else None


def _judge_fatbins(binary: Binary, gpu: Gpu, driver: int | None, *, is_strict: bool) -> Verdict:
    need = driver_need(binary)
    if driver and need and driver < need.driver:
        return Verdict("none", need.reason(driver), need.error, need.remedy)
    outcomes = _outcomes(binary.alike_containers, gpu.capability, driver)
    if not is_strict or binary.is_nvidia_library:
        outcomes = _those_in_use(outcomes, binary, gpu, driver)
    working = [outcome for outcome in outcomes if outcome.status != "none"]
    failing = [outcome for outcome in outcomes if outcome.status == "none"]
    needed = max([need.driver if need else 0, *(outcome.ptx_driver for outcome in working)]) or None
    if failing:
        return _failure(binary, gpu, failing, _count(outcomes), needed if working else None)
    compiled = [outcome for outcome in working if outcome.status == "jit"]
    if not compiled:
        return Verdict("native", f"{_best_target(working, 'sm', gpu)} runs on it", driver=needed)
    ptx = _best_target(compiled, "compute", gpu)
    reason = f"the driver has to compile {ptx} at first use, which takes driver {needed} or newer"
    return Verdict("jit", reason, remedy=_add_machine_code(binary, gpu), driver=needed)


def _those_in_use(outcomes: list[_Outcome], binary: Binary, gpu: Gpu, driver: int | None) -> list[_Outcome]:
    """Leave out the containers that a library passes over on a GPU, if it has code of its own for that GPU."""
    working = [outcome for outcome in outcomes if outcome.status != "none"]
    if not working:
        return outcomes
    general = _outcomes(general_kinds(binary), gpu.capability, driver)
    if any(outcome.status == "none" for outcome in general):
        return outcomes
    if picks_by_architecture(binary):
        return general or [outcome for outcome in working if outcome.status == "native"] or working
    failing = [outcome for outcome in outcomes if outcome.status == "none"]
    return working if all(map(_is_specialised, failing)) else outcomes


def _is_specialised(outcome: _Outcome) -> bool:
    """Say whether containers have `a` or `f` code, which a library launches only after looking at the GPU."""
    return any(code.target.suffix for code in outcome.code)


def _best_target(outcomes: Iterable[_Outcome], kind: Kind, gpu: Gpu) -> Target:
    targets = {code.target for outcome in outcomes for code in outcome.code}
    return max(target for target in targets if target.kind == kind and target.runs_on(gpu.capability))


def _outcomes(kinds: Sequence[AlikeContainers], capability: int, driver: int | None) -> list[_Outcome]:
    """Judge each container that the driver loads. It never combines code from two of them, except to relink."""

    def outcome(alike: AlikeContainers) -> _Outcome:
        held = alike.example.code
        usable = [code for code in held if code.target.runs_on(capability)]
        if any(code.target.kind == "sm" for code in usable):
            return _Outcome("native", held, alike.count)
        needs = min((driver_for_ptx(code.isa) for code in usable if code.isa), default=0)
        is_readable = needs and (driver is None or driver >= needs)
        return _Outcome("jit" if is_readable else "none", held, alike.count, needs)

    with_kernels = [each for each in kinds if each.example.has_kernels]
    # Beside real code, bare LTO-IR is input for a linker that the package itself calls.
    loaded = [each for each in with_kernels if not _is_bare_lto(each.example.code)] or with_kernels
    texts = [outcome(each) for each in loaded if each.example.role == "text"]
    # A binary picks among its PTX texts. Beside compiled code, they are small helpers.
    if len(texts) == len(loaded):
        return [min(texts, key=lambda each: (each.status == "none", each.ptx_driver))] if texts else []
    plain = [outcome(each) for each in loaded if each.example.role == "plain"]
    linked = [outcome(each) for each in loaded if each.example.role == "linked"]
    inputs = [outcome(each) for each in loaded if each.example.role == "relocatable"]
    if linked and all(each.status != "none" for each in linked):
        return plain + linked

    # A device link keeps only machine code. Where that does not fit, the driver relinks what it can from PTX.
    if linked and not any(each.ptx_driver for each in inputs):
        return plain + [replace(each, is_linked=True) for each in linked]
    return plain + [replace(each, is_linked=True) for each in inputs]


def _is_bare_lto(held: Sequence[DeviceImage]) -> bool:
    return bool(held) and all(code.target.kind == "lto" for code in held)


def _count(outcomes: Iterable[_Outcome]) -> int:
    return sum(outcome.count for outcome in outcomes)


def _failure(binary: Binary, gpu: Gpu, failing: list[_Outcome], total: int, needed: int | None) -> Verdict:
    held = _names(code.target for outcome in failing for code in outcome.code)
    remedy = _add_machine_code(binary, gpu)
    if ptx_driver := max(outcome.ptx_driver for outcome in failing):
        cause, error = f"{held}, whose PTX needs driver {ptx_driver}", _NEW_PTX
        remedy += f" Or promise driver {ptx_driver}."
    else:
        cause, error = f"only {held}", _NO_SYMBOL if failing[0].is_linked else _NO_IMAGE
    if _count(failing) == total:
        return Verdict("none", f"it holds {cause}", error, remedy)
    specialised = all(map(_is_specialised, failing))
    reason = f"{_count(failing)} of its {total} containers hold {cause}"
    return Verdict("partial", reason, error, remedy, needed, by_design=specialised or binary.is_nvidia_library)


def _add_machine_code(binary: Binary, gpu: Gpu) -> str:
    """Name the flag that mends it. Code with `a` features needs an `a` or `f` target for the new GPU too."""
    capability = gpu.capability
    specific = [
        target
        for target in binary.targets("sm")
        if target.suffix == "a" and capability >= 100 and Target(target.capability, "f").runs_on(capability)
    ]
    choices = [Target(specific[0].capability, "f"), Target(capability, "a")] if specific else [Target(capability)]
    remedy = "Compile with " + " or ".join(choice.gencode() for choice in choices)
    able = [release for release in releases() if release.compiles(choices[0])]
    if able and binary.cuda and binary.cuda < able[0].version and able[0] != releases()[0]:
        remedy += f", which takes CUDA {able[0]} or later"
    elif able and binary.cuda and binary.cuda > able[-1].version and able[-1] != releases()[-1]:
        remedy += f", which takes CUDA {able[-1]} or earlier"
    return remedy + "."


def _names(targets: Iterable[Target]) -> str:
    ordered = sorted(set(targets), key=lambda target: (target.kind != "sm", target))
    return some_of(map(str, ordered), 10) or "code of unknown kinds"


def _judge_offload_bundles(binary: Binary, gpu: Gpu, vendor: Vendor) -> Verdict:
    bundles = [bundle for bundle in binary.amd_bundles if bundle]
    foreign = [each for each in bundles if not any(vendor.target_runs_on(target, gpu.architecture) for target in each)]
    failing = [bundle for bundle in foreign if _AMD_SPIRV not in bundle]
    remedy = f"Compile with --offload-arch={gpu.architecture}."
    if not foreign:
        return Verdict("native", f"it holds code for {gpu.architecture}")
    if not failing:
        return Verdict("jit", "the runtime has to compile SPIR-V at first use", remedy=remedy)
    held = some_of(sorted(target for bundle in failing for target in bundle), 10)
    if len(failing) == len(bundles):
        return Verdict("none", f"it holds only {held}", _NO_AMD_IMAGE, remedy)
    return Verdict("partial", f"{len(failing)} of its {len(bundles)} bundles hold only {held}", _NO_AMD_IMAGE, remedy)


def _judge_sycl_images(binary: Binary, gpu: Gpu) -> Verdict:
    version = gpu.architecture.removeprefix("intel-")
    compiled = [image.devices for image in binary.sycl_images if image.devices]
    fitting = [devices for devices in compiled if any(f"{device}.".startswith(f"{version}.") for device in devices)]
    remedy = "Add spir64 to -fsycl-targets, or this GPU to the -device list."
    if compiled and len(fitting) == len(compiled):
        return Verdict("native", f"it holds code for Intel hardware version {version}")
    if any(image.devices is None and image.has_kernels for image in binary.sycl_images):
        return Verdict("jit", "the runtime has to compile SPIR-V at first use", remedy=remedy)
    held = some_of(binary.intel_devices).replace(UNKNOWN_DEVICE, "one that its image does not name")
    error = "sycl::exception: no kernel found for the device"
    return Verdict("partial" if fitting else "none", f"it holds no SPIR-V, and code for {held}", error, remedy)
