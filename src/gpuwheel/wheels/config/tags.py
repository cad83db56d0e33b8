"""Reads a release's tag: its version, and the packages that it stands for."""

import re
from collections.abc import Sequence

from packaging.version import InvalidVersion, Version

from gpuwheel.wheels.config.packages import Package, normalised
from gpuwheel.wheels.config.release import ReleaseSettings


def version_text(tag: str, pattern: str) -> str | None:
    """Return what stands for `{version}` in a tag, or None if the tag has another form."""
    before, _, after = pattern.partition("{version}")
    match = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", tag)
    return match[1] if match else None


def version_in(tag: str, pattern: str) -> Version | None:
    """Return the version that a tag names, or None if the tag has another form or no valid version."""
    try:
        return Version(version_text(tag, pattern) or "")
    except InvalidVersion:
        return None


def tag_form(package: Package, settings: ReleaseSettings) -> str:
    """Return the pattern of a package's release tags, such as `v{version}`."""
    own_forms = {normalised(name): form for name, form in settings.tags.items()}
    return own_forms.get(normalised(package.name or ""), settings.tag)


def packages_of_tag(
    tag: str, settings: ReleaseSettings, packages: Sequence[Package], *, needs_version: bool = False
) -> tuple[Package, ...]:
    """Return the packages that a tag releases.

    Unless `needs_version` is set, a tag such as `v1.O` counts too, so that `publish` reports the mistake in it.
    """
    if tag == settings.rolling:
        return ()
    matched = tuple(package for package in packages if version_in(tag, tag_form(package, settings)))
    if matched or needs_version:
        return matched
    # A form with nothing around the version would claim every tag.
    marked = [package for package in packages if tag_form(package, settings) != "{version}"]
    return tuple(package for package in marked if version_text(tag, tag_form(package, settings)))
