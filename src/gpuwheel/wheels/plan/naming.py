"""Chooses the mark in a wheel's name or version that tells it from the package's other builds."""

from gpuwheel.core.errors import InputError
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell


def variant_mark(config: Config, cell: BuildCell, release: FrameworkRelease | None) -> str:
    """Return a suffix such as `-cu12-torch29`, a local version such as `+cu128torch29`, or "" for neither.

    The framework's release is part of the mark only if the configuration lists several.
    """
    naming = cell.settings.wheel.naming
    mark = _toolkit_mark(config, cell)
    if release is None or len(config.framework_releases()) == 1:
        return mark
    if naming == "variant" and cell.shipped_code:
        return mark

    release_mark = str(release).replace(".", "")
    if naming == "local":
        return (mark or "+") + release_mark
    return f"{mark}-{release_mark}"


def _toolkit_mark(config: Config, cell: BuildCell) -> str:
    """Return the toolkit's part of the mark, as `wheel.naming` asks: `-cu12`, `-cu128`, `+cu128` or ""."""
    naming = cell.settings.wheel.naming
    if cell.code is None or naming == "plain" or (naming == "auto" and len(config.toolkits) == 1):
        return ""

    toolkit = cell.code.toolkit
    if naming == "variant":
        if toolkit.cuda is None:
            raise InputError(
                f"no installer can choose a variant for {toolkit.title}",
                where=config.where("wheel.naming"),
                remedy=f'In an override for "*-{toolkit.sdk}*", set wheel.naming = "suffix" or "local".',
            )
        return ""

    vendor = VENDORS[toolkit.sdk]
    if naming == "local":
        return f"+{vendor.local_label(toolkit.version)}"

    major, minor = toolkit.numbers
    stem = vendor.abbreviation or vendor.sdk
    of_same_major = []
    for other in config.toolkits:
        if other.sdk == toolkit.sdk and other.numbers[0] == major:
            of_same_major.append(other)
    if len(of_same_major) > 1:
        return f"-{stem}{major}{minor}"
    return f"-{stem}{major}"
