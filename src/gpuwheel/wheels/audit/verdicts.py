"""Decides whether one binary runs on one GPU, and explains why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import driver_for_gpu, driver_for_ptx, releases
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Kind, Target
from gpuwheel.toolkits.vendors import Vendor, vendor_of_gpu
from gpuwheel.wheels.audit.dispatch import general_containers, picks_by_architecture
from gpuwheel.wheels.audit.drivers import DriverNeed, driver_need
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
    """Whether code runs on a GPU, and why.

    The status is `native` for machine code, `jit` if it has to be compiled at first use, `partial` if only some kernels
    run, and `none` if none does.
    """

    status: Status
    reason: str
    error: str = ""
    """What the user would be told at run time."""
    remedy: str = ""
    driver: int | None = None
    """The oldest NVIDIA driver that the kernels which run need."""
    cured_by_driver: int | None = None
    """If the code fails only because the driver is too old, the oldest driver on which it would run."""
    by_design: bool = False
    """For a partial verdict: the parts that do not run look like kernels that are chosen at run time."""

    @property
    def runs(self) -> bool:
        return self.status in ("native", "jit")


@dataclass(frozen=True)
class _Outcome:
    """The result on one GPU for a group of alike containers."""

    status: Status
    code: tuple[DeviceImage, ...]
    count: int
    ptx_driver: int = 0
    """The driver that its PTX needs, if PTX is the way to this GPU."""
    is_linked: bool = False
    """Whether it belongs to a device link, which changes the error that users see."""


def judge(binary: Binary, gpu: Gpu, driver: int | None, *, is_strict: bool = False) -> Verdict:
    """Return a binary's verdict on a GPU. `driver` is the promised NVIDIA driver, or None for any.

    With `is_strict`, every container counts, even where the binary seems to choose among them at run time.
    """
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
    if driver and not verdict.runs:
        on_any_driver = _judge_fatbins(binary, gpu, None, is_strict=is_strict)
        if on_any_driver.runs:
            return replace(verdict, cured_by_driver=on_any_driver.driver)
    return verdict


def driver_in_effect(gpu: Gpu, driver: int | None) -> int | None:
    """Return the driver to judge a GPU on: the promised one, or the GPU's first driver if that is newer."""
    if not driver:
        return None
    return max(driver, driver_for_gpu(gpu.capability))


def _judge_fatbins(binary: Binary, gpu: Gpu, driver: int | None, *, is_strict: bool) -> Verdict:
    """Return the verdict of a binary's NVIDIA code on a GPU with a given driver, or with any driver for None."""
    need = driver_need(binary)
    if driver and need and driver < need.driver:
        return Verdict("none", need.reason(driver), need.error, need.remedy)

    outcomes = _outcomes(binary.alike_containers, gpu.capability, driver)
    if not is_strict or binary.is_nvidia_library:
        outcomes = _outcomes_in_use(outcomes, binary, gpu, driver)
    working = [outcome for outcome in outcomes if outcome.status != "none"]
    failing = [outcome for outcome in outcomes if outcome.status == "none"]
    needed_driver = _needed_driver(need, working)
    if failing:
        return _failure(binary, gpu, failing, _container_count(outcomes), needed_driver)

    jit_compiled = [outcome for outcome in working if outcome.status == "jit"]
    if not jit_compiled:
        return Verdict("native", f"{_best_target(working, 'sm', gpu)} runs on it", driver=needed_driver)
    ptx = _best_target(jit_compiled, "compute", gpu)
    reason = f"the driver has to compile {ptx} at first use, which takes driver {needed_driver} or newer"
    return Verdict("jit", reason, remedy=_machine_code_remedy(binary, gpu), driver=needed_driver)


def _needed_driver(need: DriverNeed | None, working: Sequence[_Outcome]) -> int | None:
    """Return the oldest driver that satisfies the binary itself and the PTX of the containers that run, if any run."""
    if not working:
        return None
    driver = max(outcome.ptx_driver for outcome in working)
    if need:
        driver = max(driver, need.driver)
    return driver or None


def _outcomes_in_use(outcomes: list[_Outcome], binary: Binary, gpu: Gpu, driver: int | None) -> list[_Outcome]:
    """Return the outcomes of the containers that a library would really use on a GPU.

    A library that has code for the GPU may also have containers for other GPUs, whose kernels it never launches there.
    """
    working = [outcome for outcome in outcomes if outcome.status != "none"]
    if not working:
        return outcomes
    general = _outcomes(general_containers(binary), gpu.capability, driver)
    if any(outcome.status == "none" for outcome in general):
        return outcomes

    if picks_by_architecture(binary):
        if general:
            return general
        native = [outcome for outcome in working if outcome.status == "native"]
        return native or working

    if all(_is_specialised(outcome) for outcome in outcomes if outcome.status == "none"):
        return working
    return outcomes


def _is_specialised(outcome: _Outcome) -> bool:
    """Return whether containers have `a` or `f` code, which a library launches only after looking at the GPU."""
    return any(code.target.suffix for code in outcome.code)


def _targets_of(outcomes: Iterable[_Outcome]) -> set[Target]:
    """Return all targets that the containers of some outcomes have code for."""
    targets = set()
    for outcome in outcomes:
        for image in outcome.code:
            targets.add(image.target)
    return targets


def _best_target(outcomes: Iterable[_Outcome], kind: Kind, gpu: Gpu) -> Target:
    """Return the newest target of a kind that runs on a GPU."""
    return max(target for target in _targets_of(outcomes) if target.kind == kind and target.runs_on(gpu.capability))


def _outcomes(groups: Sequence[AlikeContainers], capability: int, driver: int | None) -> list[_Outcome]:
    """Judge each group of containers that the driver would load on a GPU.

    The driver never combines code from two containers, except to repeat a device link.
    """
    with_kernels = [group for group in groups if group.example.has_kernels]
    # Beside real code, bare LTO-IR is input for a linker that the package itself calls.
    loaded = [group for group in with_kernels if not _is_bare_lto(group.example.code)] or with_kernels
    if not loaded:
        return []

    by_role: dict[str, list[_Outcome]] = {"plain": [], "linked": [], "relocatable": [], "text": []}
    for group in loaded:
        by_role[group.example.role].append(_judge_containers(group, capability, driver))

    # A binary with nothing but PTX texts picks the best of them. Beside compiled code, they are only small helpers.
    if len(by_role["text"]) == len(loaded):
        return [min(by_role["text"], key=lambda outcome: (outcome.status == "none", outcome.ptx_driver))]
    return by_role["plain"] + _device_link_outcomes(by_role["linked"], by_role["relocatable"])


def _judge_containers(group: AlikeContainers, capability: int, driver: int | None) -> _Outcome:
    """Return whether a group of alike containers has machine code for a GPU, or else PTX that the driver can read."""
    images = group.example.code
    usable = [image for image in images if image.target.runs_on(capability)]
    if any(image.target.kind == "sm" for image in usable):
        return _Outcome("native", images, group.count)

    ptx_driver = min((driver_for_ptx(image.isa) for image in usable if image.isa), default=0)
    if ptx_driver and (driver is None or driver >= ptx_driver):
        return _Outcome("jit", images, group.count, ptx_driver)
    return _Outcome("none", images, group.count, ptx_driver)


def _device_link_outcomes(linked: list[_Outcome], inputs: list[_Outcome]) -> list[_Outcome]:
    """Return the outcomes that count for separately compiled code: those of the device link's results or its inputs.

    A device link keeps only machine code. Where that does not fit, the driver links the inputs again from their PTX.
    """
    if linked and all(outcome.status != "none" for outcome in linked):
        return linked
    if linked and not any(outcome.ptx_driver for outcome in inputs):
        return [replace(outcome, is_linked=True) for outcome in linked]
    return [replace(outcome, is_linked=True) for outcome in inputs]


def _is_bare_lto(images: Sequence[DeviceImage]) -> bool:
    """Return whether a container has LTO-IR and nothing else."""
    return bool(images) and all(image.target.kind == "lto" for image in images)


def _container_count(outcomes: Iterable[_Outcome]) -> int:
    return sum(outcome.count for outcome in outcomes)


def _failure(binary: Binary, gpu: Gpu, failing: list[_Outcome], total: int, needed_driver: int | None) -> Verdict:
    """Return the verdict `none` or `partial`, for a binary in which all or some of `total` containers do not run."""
    targets = _describe_targets(_targets_of(failing))
    remedy = _machine_code_remedy(binary, gpu)
    ptx_driver = max(outcome.ptx_driver for outcome in failing)
    if ptx_driver:
        cause = f"{targets}, whose PTX needs driver {ptx_driver}"
        error = _NEW_PTX
        remedy += f" Or promise driver {ptx_driver}."
    else:
        cause = f"only {targets}"
        error = _NO_SYMBOL if failing[0].is_linked else _NO_IMAGE

    failing_count = _container_count(failing)
    if failing_count == total:
        return Verdict("none", f"it holds {cause}", error, remedy)
    by_design = all(map(_is_specialised, failing)) or binary.is_nvidia_library
    reason = f"{failing_count} of its {total} containers hold {cause}"
    return Verdict("partial", reason, error, remedy, needed_driver, by_design=by_design)


def _machine_code_remedy(binary: Binary, gpu: Gpu) -> str:
    """Return the advice on which nvcc flag adds machine code for a GPU, and which CUDA version that takes."""
    targets = _targets_to_add(binary, gpu.capability)
    remedy = "Compile with " + " or ".join(target.gencode() for target in targets)

    capable = [release for release in releases() if release.compiles(targets[0])]
    if capable and binary.cuda:
        oldest = capable[0]
        newest = capable[-1]
        if binary.cuda < oldest.version and oldest != releases()[0]:
            remedy += f", which takes CUDA {oldest} or later"
        elif binary.cuda > newest.version and newest != releases()[-1]:
            remedy += f", which takes CUDA {newest} or earlier"
    return remedy + "."


def _targets_to_add(binary: Binary, capability: int) -> list[Target]:
    """Return the targets, any one of which would give a binary machine code for a GPU.

    Code that uses the `a` features of a GPU in the same family needs an `f` or an `a` target for this GPU too.
    """
    if capability >= 100:
        for target in binary.targets("sm"):
            if target.suffix != "a":
                continue
            family = Target(target.capability, "f")
            if family.runs_on(capability):
                return [family, Target(capability, "a")]
    return [Target(capability)]


def _describe_targets(targets: Iterable[Target]) -> str:
    """List targets for a message, with machine code first."""
    ordered = sorted(targets, key=lambda target: (target.kind != "sm", target))
    return some_of(map(str, ordered), 10) or "code of unknown kinds"


def _judge_offload_bundles(binary: Binary, gpu: Gpu, vendor: Vendor) -> Verdict:
    """Return the verdict of a binary's AMD code on a GPU. Each bundle needs machine code for it, or SPIR-V."""
    bundles = [bundle for bundle in binary.amd_bundles if bundle]
    without_machine_code = []
    for bundle in bundles:
        if not any(vendor.target_runs_on(target, gpu.architecture) for target in bundle):
            without_machine_code.append(bundle)
    if not without_machine_code:
        return Verdict("native", f"it holds code for {gpu.architecture}")

    remedy = f"Compile with --offload-arch={gpu.architecture}."
    failing = [bundle for bundle in without_machine_code if _AMD_SPIRV not in bundle]
    if not failing:
        return Verdict("jit", "the runtime has to compile SPIR-V at first use", remedy=remedy)

    targets = some_of(sorted(chain.from_iterable(failing)), 10)
    if len(failing) == len(bundles):
        return Verdict("none", f"it holds only {targets}", _NO_AMD_IMAGE, remedy)
    reason = f"{len(failing)} of its {len(bundles)} bundles hold only {targets}"
    return Verdict("partial", reason, _NO_AMD_IMAGE, remedy)


def _judge_sycl_images(binary: Binary, gpu: Gpu) -> Verdict:
    """Return the verdict of a binary's SYCL code on an Intel GPU. SPIR-V makes up for images that do not fit it."""
    version = gpu.architecture.removeprefix("intel-")
    compiled = [image.devices for image in binary.sycl_images if image.devices]
    fitting_count = 0
    for devices in compiled:
        # A device may be named with its revision too: 12.60.7 is a 12.60.
        if any(f"{device}.".startswith(f"{version}.") for device in devices):
            fitting_count += 1
    if compiled and fitting_count == len(compiled):
        return Verdict("native", f"it holds code for Intel hardware version {version}")

    remedy = "Add spir64 to -fsycl-targets, or this GPU to the -device list."
    if any(image.devices is None and image.has_kernels for image in binary.sycl_images):
        return Verdict("jit", "the runtime has to compile SPIR-V at first use", remedy=remedy)

    names = some_of(binary.intel_devices).replace(UNKNOWN_DEVICE, "one that its image does not name")
    error = "sycl::exception: no kernel found for the device"
    return Verdict("partial" if fitting_count else "none", f"it holds no SPIR-V, and code for {names}", error, remedy)
