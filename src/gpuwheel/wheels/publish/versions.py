"""Checks that a release has one version for each package, and that this is the tag's."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import tag_form, version_in
from gpuwheel.wheels.publish.files import ReleaseFile


def tag_matches_version(tag: str, files: Sequence[ReleaseFile], settings: ReleaseSettings) -> bool:
    """Say whether a tag names the version of any of the files that it would release."""
    return any(_has_version_of(tag, file, settings) for file in _named_by_tag(files, settings))


def check_versions(files: Sequence[ReleaseFile], tag: str | None, settings: ReleaseSettings) -> Iterator[GpuwheelError]:
    """Yield a problem for mixed versions of a package, an unmet pin between packages, or a tag that differs."""
    for package in dict.fromkeys(file.package for file in files):
        examples = {file.package_version: file.name for file in files if file.package == package}
        if len(examples) > 1:
            yield GpuwheelError(
                f"{package.name or 'the package'} has several versions: {some_of(examples.values())}",
                remedy="Build every file from the same commit.",
            )
    yield from _check_siblings(files)
    if tag is None:
        return

    named = _named_by_tag(files, settings)
    mismatched = [file for file in named if not _has_version_of(tag, file, settings)]
    if mismatched:
        remedy = "Set the version, tag that commit and build from it."
        if len({file.package for file in named}) > 1:
            remedy += " If the packages have versions of their own, see release.tag-package and release.tags."
        versions = some_of(f"{file.package.name or file.project} {file.package_version}" for file in mismatched)
        yield GpuwheelError(f"the tag {tag} does not match {versions}", remedy=remedy)


def _has_version_of(tag: str, file: ReleaseFile, settings: ReleaseSettings) -> bool:
    return file.package_version == version_in(tag, tag_form(file.package, settings))


def _named_by_tag(files: Sequence[ReleaseFile], settings: ReleaseSettings) -> Sequence[ReleaseFile]:
    """Return the files of `tag-package` if it is among those released, and otherwise all."""
    tag_package = normalised(settings.tag_package or "")
    if not tag_package:
        return files
    own_files = [file for file in files if normalised(file.package.name or "") == tag_package]
    return own_files or files


def _check_siblings(files: Sequence[ReleaseFile]) -> Iterator[GpuwheelError]:
    """Yield a problem for each requirement on another package of the release that its version does not meet.

    A pin that was not updated with the version makes a release whose packages cannot be installed together.
    """
    for file in files:
        for requirement in file.requirements:
            offered = set()
            for other in files:
                if other.project == canonicalize_name(requirement.name):
                    offered.add(other.version)
            is_met = any(requirement.specifier.contains(version, prereleases=True) for version in offered)
            if offered and not is_met and requirement.marker is None:
                yield GpuwheelError(
                    f"requires {requirement}, but this release has {some_of(map(str, sorted(offered)))}",
                    where=file.name,
                    remedy="Correct the dependency, and build again.",
                )
