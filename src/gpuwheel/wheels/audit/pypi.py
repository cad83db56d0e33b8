"""Checks a wheel against PyPI's upload rules, apart from size. Other indexes may not mind, so these are warnings."""

import re
from collections.abc import Iterator

from gpuwheel.core.limits import MIB
from gpuwheel.core.wording import some_of
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.wheels import WheelMetadata, WheelName

_MAX_EXPANSION = 50
_EXPANSION_ALLOWANCE = 64 * MIB

_LINUX_MACHINES = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_PLATFORMS = re.compile(
    r"any|win32|win_(amd64|arm64|ia64)|linux_armv[67]l|(ios|android|pyemscripten)_.+"
    rf"|manylinux(1|2010)_(x86_64|i686)|manylinux2014_({_LINUX_MACHINES}|ppc64)"
    rf"|(many|musl)linux_\d+_\d+_({_LINUX_MACHINES}|riscv64)|manylinux_\d+_\d+_ppc64"
    r"|macosx_(10_\d+|(1[1-5]|26)_0)_(x86_64|arm64|universal2?|intel|i386|ppc(64)?|fat(3|64)?)"
)
# The parts that setuptools-scm, versioneer and their like put into a local version.
_COMMIT = re.compile(r"(g|h|git)[0-9a-f]{4,}|[0-9a-f]{7,}|untagged")
_CHANGED_FILES = re.compile(r"d\d{8,14}|dirty")
_REPACK = "Repack it with `wheel unpack` and `wheel pack`."


def check_pypi(contents: Contents, wheel: WheelMetadata, name: WheelName) -> Iterator[Finding]:
    """Report everything in a wheel's name, metadata and zip structure for which PyPI would refuse it."""
    yield from _check_name(contents, wheel, name)
    yield from _check_metadata(contents, wheel)
    yield from _check_zip(contents)


def _refusal(what: str, remedy: str) -> Finding:
    return Finding("pypi-refuses", "warning", f"PyPI would refuse {what}", remedy=remedy)


def _check_name(contents: Contents, wheel: WheelMetadata, name: WheelName) -> Iterator[Finding]:
    """Report a local version, a variant label, a platform tag that PyPI does not take, and an unnormalised name."""
    if "+" in name.version:
        yield _refusal(f"the local version {name.version}", _remedy_for_local_version(name.version))
    if name.label:
        yield _refusal("a variant", "Variants go to a static index or a GitHub release, and an ordinary wheel to PyPI.")
    for platform in name.platforms:
        if not _PLATFORMS.fullmatch(platform):
            yield _refusal(f"the tag {platform}", _remedy_for_tag(platform))

    project, version, _ = contents.path.name.split("-", 2)
    normalised = name.project.replace("-", "_")
    remedy = "Build it with a current release of the build backend."
    if project != normalised:
        yield _refusal(f"a file name that starts with {project}, and not {normalised}", remedy)
    elif len(wheel.dist_infos) == 1 and wheel.dist_infos[0] != f"{project}-{version}.dist-info":
        yield _refusal(f"the folder {wheel.dist_infos[0]}, which is not spelt like the file's name", remedy)


def _remedy_for_local_version(version: str) -> str:
    """Return the advice for a local version, which may name uncommitted changes, a commit or a toolkit."""
    parts = version.partition("+")[2].split(".")
    if any(map(_CHANGED_FILES.fullmatch, parts)):
        return "It is no release, since it was built with uncommitted changes. Commit them, and tag the commit."
    if any(map(_COMMIT.fullmatch, parts)):
        return "It is no release, since it was built from a commit without a tag. To release it, tag the commit."
    if any(map(_names_toolkit, parts)):
        return "For PyPI, put the toolkit in the name, as in -cu12."
    return "For PyPI, build it with a version that has no + in it."


def _names_toolkit(part: str) -> bool:
    """Return whether a part of a local version names a toolkit, as `cu128`, `rocm7` and `cpu` do."""
    words = ["cpu"]
    for vendor in VENDORS.values():
        words += [vendor.sdk, vendor.abbreviation, *vendor.synonyms]
    return any(re.match(rf"{word}(\d|$)", part) for word in words if word)


def _remedy_for_tag(platform: str) -> str:
    """Return the advice for a platform tag that PyPI does not take."""
    if platform.startswith("linux_"):
        return "Give it a manylinux tag, with auditwheel repair or gpuwheel build."
    if platform.startswith("macosx_"):
        return "It takes macOS 10, 11 to 15, and 26. From 11 on, the minor version is 0, as in macosx_14_0_arm64."
    return "Publish it on another index."


def _check_metadata(contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    """Report dependencies on URLs, private classifiers, and licence files that METADATA names and that are absent."""
    for requirement in wheel.requirements:
        if requirement.url:
            yield _refusal(f"the direct URL of the dependency {requirement.name}", "Depend on a released version.")
    for classifier in wheel.fields("Classifier"):
        if classifier.startswith("Private ::"):
            yield _refusal(f"the classifier {classifier}", "Remove it when the package is meant to be public.")

    # Before metadata 2.4, License-File was not a standard field, and had no fixed folder.
    if any(version >= "2.4" for version in wheel.fields("Metadata-Version")):
        present = {member.name for member in contents.members}
        licences = [f"{wheel.dist_infos[0]}/licenses/{file}" for file in wheel.fields("License-File")]
        absent = [path for path in licences if path not in present]
        if absent:
            remedy = "Put it there, or take it out of METADATA."
            yield _refusal(f"a wheel that lacks the License-File {some_of(absent)}", remedy)


def _check_zip(contents: Contents) -> Iterator[Finding]:
    """Report a zip that readers could disagree about, or that is compressed so well that it looks like a zip bomb."""
    for oddity in contents.zip_oddities:
        yield _refusal(f"a zip with {oddity}", _REPACK)

    unpacked = sum(member.size for member in contents.members)
    if unpacked > max(_EXPANSION_ALLOWANCE, _MAX_EXPANSION * contents.size):
        remedy = "Leave out its padding, or compress less."
        yield _refusal(f"a zip that unpacks to over {_MAX_EXPANSION} times its size", remedy)
