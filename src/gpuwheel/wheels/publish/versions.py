"""Checks that a release has one version for each package, and that this is the tag's."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import tag_form, version_in
from gpuwheel.wheels.publish.files import ReleaseFile


def fits(tag: str, files: Sequence[ReleaseFile], settings: ReleaseSettings) -> bool:
    """Say whether a tag names the version of any of the files that it would release."""
    return any(_has_version_of(tag, file, settings) for file in _named_by_tag(files, settings))


def check_versions(files: Sequence[ReleaseFile], tag: str | None, settings: ReleaseSettings) -> Iterator[GpuwheelError]:
    for package in dict.fromkeys(file.package for file in files):
        own = [file for file in files if file.package == package]
        if len(examples := {file.package_version: file.name for file in own}) > 1:
            yield GpuwheelError(
                f"{package.name or 'the package'} has several versions: {some_of(examples.values())}",
                remedy="Build every file from the same commit.",
            )
    yield from _check_siblings(files)
    if tag is None:
        return
    named = _named_by_tag(files, settings)
    if others := [file for file in named if not _has_version_of(tag, file, settings)]:
        remedy = "Set the version, tag that commit and build from it."
        if len({file.package for file in named}) > 1:
            remedy += " If the packages have versions of their own, see release.tag-package and release.tags."
        versions = some_of(f"{file.package.name or file.project} {file.package_version}" for file in others)
        yield GpuwheelError(f"the tag {tag} does not match {versions}", remedy=remedy)


def _has_version_of(tag: str, file: ReleaseFile, settings: ReleaseSettings) -> bool:
    return file.package_version == version_in(tag, tag_form(file.package, settings))


def _named_by_tag(files: Sequence[ReleaseFile], settings: ReleaseSettings) -> Sequence[ReleaseFile]:
    """Return the files of `tag-package` if it is among those released, and otherwise all."""
    leader = normalised(settings.tag_package or "")
    return [file for file in files if leader and normalised(file.package.name or "") == leader] or files


def _check_siblings(files: Sequence[ReleaseFile]) -> Iterator[GpuwheelError]:
    """A pin that was not moved with the version makes a release that cannot be installed together."""
    for file in files:
        for requirement in file.requirements:
            offered = {each.version for each in files if each.project == canonicalize_name(requirement.name)}
            is_met = any(requirement.specifier.contains(version, prereleases=True) for version in offered)
            if offered and not is_met and requirement.marker is None:
                yield GpuwheelError(
                    f"requires {requirement}, but this release has {some_of(map(str, sorted(offered)))}",
                    where=file.name,
                    remedy="Correct the dependency, and build again.",
                )
