"""Checks that a file runs on the GPUs and the driver that are promised for it."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwheel.gpus.models import Gpu
from gpuwheel.wheels.audit.coverage import BestAlternative, Coverage
from gpuwheel.wheels.audit.drivers import driver_need
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.audit.verdicts import driver_in_effect

_IGNORED_PLAN = (
    "The project's own architectures were used. Unless build.replace-architectures is off, they reached a compiler "
    "that gpuwheel does not wrap. Hand it the planned ones with the placeholder {architectures} or {capabilities}, or "
    "list its own in `architectures`."
)


def check_promise(coverage: Coverage) -> Iterator[Finding]:
    """Report each library that does not run natively on a promised GPU, or that needs too new a driver."""
    for gpu in coverage.options.gpus:
        choices = list(coverage.best_alternatives(gpu))
        if coverage.vendors and not choices:
            message = f"{gpu} is promised, but {coverage.of_file(gpu).reason}"
            remedy = "Build with that vendor's toolkit too, or take the GPU out of the promise."
            yield Finding("gpu-unsupported", "error", message, remedy=remedy, gpu=gpu.name)

        for choice in choices:
            if choice.verdict.status == "native" or choice.binary.problems:
                continue
            if choice.verdict.status == "jit":
                finding = _jit_finding(choice, gpu, coverage)
            else:
                finding = _failure_finding(choice, gpu, coverage.options.driver)
            yield _lower_if_optional(finding, choice, gpu, coverage)

    yield from _check_driver(coverage)


def _lower_if_optional(finding: Finding, choice: BestAlternative, gpu: Gpu, coverage: Coverage) -> Finding:
    """Lower the severity of a finding about a library that the package can do without, if some other library runs."""
    if coverage.of_file(gpu).status == "none":
        return finding
    role = coverage.roles.of(choice.binary)
    if role == "by-architecture":
        return replace(finding, severity="note", message=f"is chosen by architecture, and {finding.message}", remedy="")
    if coverage.roles.is_declared_optional(choice.binary):
        return replace(finding, severity="note", message=f"is optional, and {finding.message}", remedy="")
    if role == "optional":
        return replace(finding, severity="warning", message=f"is loaded only on demand, and {finding.message}")
    return finding


def _jit_finding(choice: BestAlternative, gpu: Gpu, coverage: Coverage) -> Finding:
    """Return the finding for a library that runs on a GPU only through JIT. It is an error if the plan was ignored."""
    binary = choice.binary
    message = f"has no machine code for {gpu}: {_explanation(choice)}"

    # Prebuilt libraries that the wheel bundles were never part of the plan, and PTX text is meant for the driver.
    is_bundled = ".libs/" in binary.path
    is_ptx_text = binary.format == "ptx" or binary.has_only_ptx_text
    if gpu in coverage.options.native and not is_bundled and not is_ptx_text:
        return Finding("gpu-jit-only", "error", message, binary.path, _IGNORED_PLAN, gpu.name)
    return Finding("gpu-jit-only", "warning", message, binary.path, choice.verdict.remedy, gpu.name)


def _failure_finding(choice: BestAlternative, gpu: Gpu, driver: int | None) -> Finding:
    """Return the finding for a library that does not run on a GPU, or runs only in part."""
    verdict = choice.verdict
    path = choice.binary.path
    where = _describe_gpu(gpu, driver)
    if verdict.cured_by_driver:
        workaround = f"Install driver {verdict.cured_by_driver} or later."
    else:
        workaround = "Look for another release or variant that has code for this GPU, or build it from source."

    if verdict.status == "none":
        message = f"does not run on {where}: {_explanation(choice)}"
        return Finding("gpu-unsupported", "error", message, path, verdict.remedy, gpu.name, workaround=workaround)

    message = f"runs only in part on {where}: {_explanation(choice)}"
    remedy = f"{verdict.remedy} Waive this if those kernels are never launched on this GPU."
    severity = error_if(not verdict.by_design)
    return Finding("gpu-partial", severity, message, path, remedy, gpu.name, workaround=workaround)


def _explanation(choice: BestAlternative) -> str:
    """Return the reason for a library's verdict, with the error that its users would see."""
    text = choice.verdict.reason
    if choice.other_count:
        text += "; no alternative does better"
    if choice.verdict.error:
        text += f'. Users would see "{choice.verdict.error}"'
    return text


def _describe_gpu(gpu: Gpu, promised_driver: int | None) -> str:
    """Name a GPU for a message, with the driver that it was judged on if one is promised."""
    if not promised_driver or gpu.vendor != "nvidia":
        return str(gpu)
    driver = driver_in_effect(gpu, promised_driver)
    if driver == promised_driver:
        return f"{gpu} with driver {driver}"
    return f"{gpu} with driver {driver}, its first"


def _check_driver(coverage: Coverage) -> Iterator[Finding]:
    """Report binaries that need a newer driver than the promised one.

    If NVIDIA GPUs are promised, binaries with NVIDIA kernels are skipped, since their verdicts cover the driver.
    """
    options = coverage.options
    if not options.driver:
        return
    nvidia_gpus = [gpu for gpu in options.gpus if gpu.vendor == "nvidia"]
    drivers = [driver_in_effect(gpu, options.driver) for gpu in nvidia_gpus]
    oldest_driver = min((driver for driver in drivers if driver), default=options.driver)

    for group in coverage.groups:
        if nvidia_gpus and any("nvidia" in binary.vendors for binary in group):
            continue
        needs = []
        for binary in group:
            if need := driver_need(binary):
                needs.append((need, binary))
        if not needs:
            continue

        # Only one of the alternatives has to work.
        need, binary = min(needs, key=lambda pair: pair[0].driver)
        if need.driver > oldest_driver:
            message = f"does not work with this driver: {need.reason(oldest_driver)}"
            workaround = f"Install driver {need.driver} or later."
            yield Finding("driver-too-old", "error", message, binary.path, need.remedy, workaround=workaround)
