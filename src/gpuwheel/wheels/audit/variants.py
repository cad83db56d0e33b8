"""Works out which machines a variant wheel's binaries run on, and checks its properties against that."""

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
    known = set()
    for release in releases():
        for capability in release.capabilities:
            known.add(rules.renamed.get(capability, capability))

    newest_major = max(known) // 10
    for step in range(1, _GENERATIONS_AHEAD + 1):
        known.add(10 * (newest_major + step))

    has_tegra = any(platform == "any" or platform.endswith("aarch64") for platform in name.platforms)
    if not has_tegra:
        known.difference_update(rules.tegra)
    return sorted(capability for capability in known if capability >= 50)


def gpu_with(capability: int) -> Gpu:
    """Return a generic NVIDIA GPU with a compute capability."""
    return Gpu(f"sm_{capability}", "nvidia", f"sm_{capability}")


def properties_of(contents: Contents, options: AuditOptions, capabilities: Sequence[int]) -> NvidiaProperties:
    """Return the properties for a variant wheel. They admit as many of `capabilities` as possible.

    They never admit a GPU that the wheel does not run on.
    """
    assert contents.wheel is not None
    assert contents.wheel.name is not None
    known = capabilities_on(contents.wheel.name)
    on_any_driver = Coverage(contents, replace(options, driver=None))
    if "nvidia" not in on_any_driver.vendors:
        return NvidiaProperties(_oldest_cuda_for(on_any_driver.lowest_driver()))

    native = []
    for capability in capabilities:
        if on_any_driver.of_file(gpu_with(capability)).status == "native":
            native.append(capability)

    # PTX needs a newer driver than machine code does. That counts only for a wheel that offers nothing else.
    gpus = [gpu_with(capability) for capability in native or capabilities]
    oldest_cuda = _oldest_cuda_for(on_any_driver.lowest_driver(gpus))
    coverage = Coverage(contents, replace(options, driver=_driver_of(oldest_cuda)))

    def runs_on_all_admitted(claim: NvidiaProperties) -> bool:
        return all(coverage.of_file(gpu_with(capability)).runs for capability in known if claim.admits(capability))

    real = tuple(capability for capability in native if runs_on_all_admitted(NvidiaProperties(real=(capability,))))

    # The GPUs that no real architecture covers can be admitted only by their whole major version.
    remaining_majors = set()
    for capability in capabilities:
        if not real or not NvidiaProperties(real=real).admits(capability):
            remaining_majors.add(capability // 10)
    virtual = [major for major in sorted(remaining_majors) if runs_on_all_admitted(NvidiaProperties(virtual=(major,)))]
    return NvidiaProperties(oldest_cuda, real, tuple(virtual))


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

    admitted = [gpu_with(capability) for capability in capabilities_on(wheel.name) if stated.admits(capability)]
    failing = [gpu for gpu in admitted if not coverage.of_file(gpu).runs]
    if failing:
        reason = coverage.of_file(failing[0]).reason
        yield Finding(
            "variant-mismatch",
            "error",
            f"is a variant that installers choose for {some_of(map(str, failing))}, where it does not run: {reason}",
            remedy="Add code for those GPUs, or narrow the variant's properties.",
        )


def _oldest_cuda_for(driver: int | None) -> Version | None:
    """Return the oldest CUDA version that only drivers from `driver` on report, or the newest known if there is none.

    A variant cannot ask for a driver directly, only for the CUDA version that the driver reports.
    """
    if driver is None:
        return None

    versions = set()
    for release in releases():
        versions.add((release.major, 0))
        versions.add(release.version)
    for version in sorted(versions):
        if (_driver_of(version) or 0) >= driver:
            return version
    return max(versions)


def _driver_of(cuda: Version | None) -> int | None:
    """Return the oldest driver that reports a CUDA version."""
    if cuda is None:
        return None
    drivers = [driver_for_ptx(release.ptx_isa) for release in releases() if release.version <= cuda]
    return max([driver_for_cuda(cuda[0]), *drivers])
