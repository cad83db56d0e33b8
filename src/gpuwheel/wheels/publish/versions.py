"""Checks that a release has one version for each package, and that this is the tag's."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import version_in
from gpuwheel.wheels.publish.files import ReleaseFile


def choose_tag(tags: Sequence[str], files: Sequence[ReleaseFile], settings: ReleaseSettings) -> str:
    """Of one commit's tags, prefer that of the files' version."""
    versions = {file.package_version for file in _named_by_tag(files, settings)}
    return next((tag for tag in tags if version_in(tag, settings.tag) in versions), tags[0])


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
    named, wanted = _named_by_tag(files, settings), version_in(tag, settings.tag)
    if others := [file for file in named if file.package_version != wanted]:
        remedy = "Set the version, tag that commit and build from it."
        if len({file.package for file in named}) > 1:
            remedy += " If the packages have versions of their own, name the tag's package in release.tag-package."
        versions = some_of(f"{file.package.name or file.project} {file.package_version}" for file in others)
        yield GpuwheelError(f"the tag {tag} does not match {versions}", remedy=remedy)


def _named_by_tag(files: Sequence[ReleaseFile], settings: ReleaseSettings) -> list[ReleaseFile]:
    leader = normalised(settings.tag_package or "")
    return [file for file in files if not leader or normalised(file.package.name or "") == leader]


def _check_siblings(files: Sequence[ReleaseFile]) -> Iterator[GpuwheelError]:
    """A pin that was not moved with the version makes a release that cannot be installed together."""
    for file in files:
        for requirement in file.requirements:
            offered = {each.version for each in files if each.project == canonicalize_name(requirement.name)}
            fits = any(requirement.specifier.contains(version, prereleases=True) for version in offered)
            if offered and not fits and requirement.marker is None:
                yield GpuwheelError(
                    f"requires {requirement}, but this release has {some_of(map(str, sorted(offered)))}",
                    where=file.name,
                    remedy="Correct the dependency, and build again.",
                )
