"""Holds a file to the GPUs and the driver that are promised for it."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwheel.gpus.models import Gpu
from gpuwheel.wheels.audit.coverage import BestAlternative, Coverage
from gpuwheel.wheels.audit.drivers import driver_need
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.verdicts import driver_in_effect

_IGNORED_PLAN = (
    "The project's own architectures were used. Unless build.replace-architectures is off, they reached a compiler "
    "that gpuwheel does not wrap. Hand it the planned ones with the placeholder {architectures} or {capabilities}, or "
    "list its own in `architectures`."
)


def check_promise(coverage: Coverage) -> Iterator[Finding]:
    for gpu in coverage.options.gpus:
        choices = list(coverage.choices(gpu))
        if coverage.vendors and not choices:
            message = f"{gpu} is promised, but {coverage.of_file(gpu).reason}"
            remedy = "Build with that vendor's toolkit too, or take the GPU out of the promise."
            yield Finding("gpu-unsupported", "error", message, remedy=remedy, gpu=gpu.name)
        for choice in choices:
            if choice.verdict.status != "native" and not choice.binary.problems:
                yield _weighed(_shortfall(choice, gpu, coverage), choice, gpu, coverage)
    yield from _check_driver(coverage)


def _weighed(finding: Finding, choice: BestAlternative, gpu: Gpu, coverage: Coverage) -> Finding:
    """Lower a finding about a library that the package can do without, as long as some other library runs."""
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


def _shortfall(choice: BestAlternative, gpu: Gpu, coverage: Coverage) -> Finding:
    verdict, path, driver = choice.verdict, choice.binary.path, coverage.options.driver
    reason = verdict.reason
    if choice.rivals:
        reason += "; no alternative does better"
    if verdict.error:
        reason += f'. Users would see "{verdict.error}"'
    if verdict.status == "jit":
        # Prebuilt libraries that the wheel bundles were never part of the plan, and PTX text is meant for the driver.
        is_text = choice.binary.format == "ptx" or choice.binary.has_only_ptx_text
        ignored_plan = gpu in coverage.options.native and ".libs/" not in path and not is_text
        remedy = _IGNORED_PLAN if ignored_plan else verdict.remedy
        message = f"has no machine code for {gpu}: {reason}"
        return Finding("gpu-jit-only", "error" if ignored_plan else "warning", message, path, remedy, gpu.name)

    where = f"{gpu} with driver {driver_in_effect(gpu, driver)}" if driver and gpu.vendor == "nvidia" else str(gpu)
    if driver and gpu.vendor == "nvidia" and driver_in_effect(gpu, driver) != driver:
        where += ", its first"
    if verdict.cured_by_driver:
        workaround = f"Install driver {verdict.cured_by_driver} or later."
    else:
        workaround = "Look for another release or variant that has code for this GPU, or build it from source."
    if verdict.status == "none":
        message = f"does not run on {where}: {reason}"
        return Finding("gpu-unsupported", "error", message, path, verdict.remedy, gpu.name, workaround=workaround)
    return Finding(
        "gpu-partial",
        "warning" if verdict.by_design else "error",
        f"runs only in part on {where}: {reason}",
        path,
        f"{verdict.remedy} Waive this if those kernels are never launched on this GPU.",
        gpu.name,
        workaround=workaround,
    )


def _check_driver(coverage: Coverage) -> Iterator[Finding]:
    """Hold to the driver what no GPU's verdict has: everything if no GPU is promised, else what has no kernels."""
    options = coverage.options
    drivers = [driver_in_effect(gpu, options.driver) for gpu in options.gpus if gpu.vendor == "nvidia"]
    driver = min(filter(None, drivers), default=options.driver)
    if not driver:
        return
    for group in coverage.groups:
        needs = [(need, binary) for binary in group if (need := driver_need(binary))]
        is_judged = drivers and any("nvidia" in binary.vendors for binary in group)
        if needs and not is_judged:
            need, binary = min(needs, key=lambda pair: pair[0].driver)
            if need.driver > driver:
                message = f"does not work with this driver: {need.reason(driver)}"
                workaround = f"Install driver {need.driver} or later."
                yield Finding("driver-too-old", "error", message, binary.path, need.remedy, workaround=workaround)
