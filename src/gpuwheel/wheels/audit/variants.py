"""The machines that a variant wheel may be installed on: what its binaries allow, and what its properties say."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import Version, driver_for_cuda, driver_for_ptx, releases
from gpuwheel.gpus.models import Gpu
from gpuwheel.wheels.audit.coverage import Coverage
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.formats import variants
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.variants import NvidiaProperties
from gpuwheel.wheels.formats.wheels import WheelMetadata, WheelName

_GENERATIONS_AHEAD = 3
"""For how many major versions beyond the known GPUs a wheel's PTX is offered."""


def capabilities_on(name: WheelName) -> list[int]:
    """Return the compute capabilities of the GPUs that a wheel's platform can have, some future ones included."""
    rules = catalogue()
    known = {rules.renamed.get(each, each) for release in releases() for each in release.capabilities}
    known |= {10 * (max(known) // 10 + step) for step in range(1, _GENERATIONS_AHEAD + 1)}
    has_tegra = any(platform == "any" or platform.endswith("aarch64") for platform in name.platforms)
    return sorted(each for each in known if each >= 50 and (has_tegra or each not in rules.tegra))


def gpu_with(capability: int) -> Gpu:
    return Gpu(f"sm_{capability}", "nvidia", f"sm_{capability}")


def properties_of(contents: Contents, options: AuditOptions, capabilities: Sequence[int]) -> NvidiaProperties:
    """Return properties that admit as many of some GPUs as they can, and no GPU that the wheel does not run on."""
    assert contents.wheel is not None
    assert contents.wheel.name is not None
    known = capabilities_on(contents.wheel.name)
    coverage = Coverage(contents, replace(options, driver=None))
    if "nvidia" not in coverage.vendors:
        return NvidiaProperties(_oldest_cuda_for(coverage.lowest_driver()))
    native = [each for each in capabilities if coverage.of_file(gpu_with(each)).status == "native"]
    # PTX needs a newer driver than machine code does. That counts only for a wheel that offers nothing else.
    oldest_cuda = _oldest_cuda_for(coverage.lowest_driver(list(map(gpu_with, native or capabilities))))
    coverage = Coverage(contents, replace(options, driver=_driver_of(oldest_cuda)))

    def is_true(claim: NvidiaProperties) -> bool:
        return all(coverage.of_file(gpu_with(each)).runs for each in known if claim.admits(each))

    real = [each for each in native if is_true(NvidiaProperties(real=(each,)))]
    majors = sorted(
        {each // 10 for each in capabilities if not (real and NvidiaProperties(real=tuple(real)).admits(each))}
    )
    virtual = [major for major in majors if is_true(NvidiaProperties(virtual=(major,)))]
    return NvidiaProperties(oldest_cuda, tuple(real), tuple(virtual))


def check_variant(contents: Contents, wheel: WheelMetadata, options: AuditOptions) -> Iterator[Finding]:
    """Report a variant whose metadata is damaged, or lets an installer choose it for a GPU that it does not run on."""
    if wheel.name is None or not wheel.name.label:
        return
    try:
        stated = NvidiaProperties.read(variants.decode(wheel.variant, wheel.name.label))
    except MalformedError as error:
        yield Finding("wheel-malformed", "error", error.message, remedy="Build the wheel again, and do not rename it.")
        return
    coverage = Coverage(contents, replace(options, driver=_driver_of(stated.oldest_cuda)))
    if not stated.names_gpus or "nvidia" not in coverage.vendors:
        return
    admitted = (gpu_with(each) for each in capabilities_on(wheel.name) if stated.admits(each))
    if failing := [gpu for gpu in admitted if not coverage.of_file(gpu).runs]:
        reason = coverage.of_file(failing[0]).reason
        yield Finding(
            "variant-mismatch",
            "error",
            f"is a variant that installers choose for {some_of(map(str, failing))}, where it does not run: {reason}",
            remedy="Add code for those GPUs, or narrow the variant's properties.",
        )


def _oldest_cuda_for(driver: int | None) -> Version | None:
    """Return the first CUDA version whose own driver is at least a given one. A driver reports that version."""
    if driver is None:
        return None
    versions = sorted({(release.major, 0) for release in releases()} | {release.version for release in releases()})
    return next((version for version in versions if (_driver_of(version) or 0) >= driver), versions[-1])


def _driver_of(cuda: Version | None) -> int | None:
    """Return the oldest driver that reports a CUDA version."""
    if cuda is None:
        return None
    drivers = [driver_for_ptx(release.ptx_isa) for release in releases() if release.version <= cuda]
    return max([driver_for_cuda(cuda[0]), *drivers])
