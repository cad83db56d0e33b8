"""Checks that an extension ties itself to the release of the framework whose C++ symbols it uses."""

import re
from collections.abc import Callable, Iterator, Sequence

from packaging.specifiers import SpecifierSet

from gpuwheel.gpus.cuda import dotted, parse_version
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.audit.report import FrameworkUse
from gpuwheel.wheels.config.waivers import framework_code
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import WheelMetadata
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework


def check_frameworks(contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    """Report a wheel that bundles a framework's libraries, or that would break with another release of it."""
    for framework in FRAMEWORKS.values():
        is_the_framework_itself = wheel.name and wheel.name.project == framework.name
        if not is_the_framework_itself:
            yield from _check_framework(framework, contents, wheel)


def framework_uses(contents: Contents) -> tuple[FrameworkUse, ...]:
    """Describe how a file uses each framework whose libraries it links and does not bundle."""
    uses = []
    for framework in FRAMEWORKS.values():
        linking = [binary for binary in contents.binaries if any(map(framework.owns_library, binary.needed))]
        if linking and not any(framework.owns_library(binary.name) for binary in contents.binaries):
            uses.append(_use_of(framework, linking))
    return tuple(uses)


def _use_of(framework: Framework, binaries: Sequence[Binary]) -> FrameworkUse:
    """Work out from the symbols that some binaries import whether they keep to a framework's stable ABI."""
    symbols: list[str] = []
    cuda_majors: set[int] = set()
    for binary in binaries:
        symbols += binary.imports
        cuda_majors |= binary.cuda_majors
    cuda = max(cuda_majors, default=None)

    if any(map(framework.is_unstable_symbol, symbols)):
        return FrameworkUse(framework.name, "release", None, cuda)
    oldest = framework.oldest_release_for(symbols, framework.versions()[0])
    return FrameworkUse(framework.name, "stable", oldest, cuda)


def _check_framework(framework: Framework, contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    """Run the checks for one framework. If the wheel bundles it, only that is reported."""
    copies = [binary for binary in contents.binaries if framework.owns_library(binary.name)]
    if copies:
        message = f"is a copy of a {framework.title} library, which would be loaded beside the user's own"
        remedy = f"Exclude {framework.title}'s libraries from the repair, and depend on {framework.name}."
        yield Finding(framework_code(framework.name, "bundled"), "warning", message, copies[0].path, remedy)
        return

    pins = pins_on(framework, wheel)
    releases = admitted_releases(framework, pins)
    yield from _check_string_abi(framework, contents, releases)
    if pins:
        yield from _check_stable_abi(framework, contents, releases)
    if not any(map(_allows_one_release, pins)):
        yield from _check_unpinned(framework, contents, pins)


def _check_unpinned(framework: Framework, contents: Contents, pins: Sequence[SpecifierSet]) -> Iterator[Finding]:
    """Report each binary that uses a framework's unstable C++ symbols, in a wheel that does not pin one release."""
    name = framework.name
    if pins:
        stated = f"requires {name}{pins[0]}"
    else:
        stated = f"does not require {name}"

    for binary in contents.binaries:
        if symbol := _first_import(binary, framework.is_unstable_symbol):
            yield Finding(
                framework_code(name, "unpinned"),
                "error",
                f"uses {framework.title}'s C++ symbols, such as {symbol[:60]}, but the wheel {stated}; "
                'with another release, the import fails with "undefined symbol"',
                binary.path,
                f"Require the release that it was built against, as in {name}=={framework.versions()[0]}.*, "
                "or use only the stable ABI.",
                workaround=f"Install the release of {name} that its documentation names.",
            )


def _first_import(binary: Binary, matches: Callable[[str], bool]) -> str | None:
    """Return the first symbol that a binary imports for which `matches` is true, or None."""
    for symbol in binary.imports:
        if matches(symbol):
            return symbol
    return None


def _check_string_abi(framework: Framework, contents: Contents, releases: Sequence[str]) -> Iterator[Finding]:
    """Report a binary that was compiled for another ABI of std::string than the admitted releases of a framework."""
    abis = {framework.has_cxx11_abi(release) for release in releases}
    if len(abis) != 1:
        return
    (is_cxx11,) = abis
    has_wrong_string = _has_old_string if is_cxx11 else _has_cxx11_string

    def is_mismatched(symbol: str) -> bool:
        return framework.is_unstable_symbol(symbol) and has_wrong_string(symbol)

    for binary in contents.binaries:
        if symbol := _first_import(binary, is_mismatched):
            yield Finding(
                framework_code(framework.name, "abi"),
                # Some older releases also have a build with the newer ABI, on another index.
                error_if(is_cxx11),
                f"was compiled with _GLIBCXX_USE_CXX11_ABI={int(not is_cxx11)}, but {framework.title} {releases[0]} "
                f'with {int(is_cxx11)}; the import fails with "undefined symbol: {symbol[:60]}"',
                binary.path,
                f"Compile with -D_GLIBCXX_USE_CXX11_ABI={int(is_cxx11)}.",
            )


def _check_stable_abi(framework: Framework, contents: Contents, releases: Sequence[str]) -> Iterator[Finding]:
    """Report a binary that calls a function which some of the admitted releases do not have yet."""
    for binary in contents.binaries:
        added_in = {}
        for symbol in binary.imports:
            if release := framework.first_release_with(symbol):
                added_in[parse_version(release)] = symbol

        needed = max(added_in, default=(0, 0))
        too_old = [release for release in releases if parse_version(release) < needed]
        if too_old:
            requirement = f"{framework.name}>={dotted(needed)}"
            yield Finding(
                framework_code(framework.name, "abi"),
                error_if(len(too_old) == len(releases)),
                f"calls {added_in[needed]}, which came with {framework.title} {dotted(needed)}, but the wheel admits "
                f'{too_old[-1]}; there, the import fails with "undefined symbol"',
                binary.path,
                f"Require {requirement}, or build for the oldest release that it admits.",
                workaround=f"Install {requirement} with it.",
            )


def _has_cxx11_string(symbol: str) -> bool:
    """Return whether a mangled name mentions a type of libstdc++'s C++11 ABI, such as the new std::string."""
    return "__cxx11" in symbol or "B5cxx11" in symbol


def _has_old_string(symbol: str) -> bool:
    """Return whether a mangled name mentions the old std::string, which is spelt `Ss`.

    An identifier may contain those letters too, so each is skipped by the length that stands before it.
    """
    rest = symbol
    while match := re.search(r"Ss|S[0-9A-Z]*_|L[a-z]\d+E|(\d+)", rest):
        if match[0] == "Ss":
            return True
        rest = rest[match.end() + int(match[1] or 0) :]
    return False


def pins_on(framework: Framework, wheel: WheelMetadata) -> list[SpecifierSet]:
    """Return the versions that each of a wheel's dependencies on a framework asks for."""
    return [dependency.specifier for dependency in wheel.dependencies if dependency.name.lower() == framework.name]


def admitted_releases(framework: Framework, pins: Sequence[SpecifierSet]) -> list[str]:
    """Return the known releases of a framework that all pins admit, newest first."""
    admitted = []
    for release in framework.versions():
        if all(admits_release(pin, release) for pin in pins):
            admitted.append(release)
    return admitted


def admits_release(specifier: SpecifierSet, release: str) -> bool:
    """Return whether a version specifier admits some patch of a release such as `2.9`."""
    for clause in specifier:
        if clause.operator == "==" and clause.version.startswith(f"{release}."):
            return True
    return any(specifier.contains(f"{release}.{patch}") for patch in (0, 1, 2, 999))


def _allows_one_release(specifier: SpecifierSet) -> bool:
    """Return whether a specifier admits exactly one MAJOR.MINOR release.

    A specifier cannot list what it admits, so this tries the versions that it names, and their neighbours.
    """
    candidates = ["0.1", "9999"]  # These show a range that is open at one end.
    for clause in specifier:
        if clause.operator == "===":
            return True
        candidates.append(clause.version.removesuffix(".*"))
        candidates += _neighbouring_versions(clause.version)

    allowed = {tuple(version.split(".")[:2]) for version in specifier.filter(candidates, prereleases=True)}
    return len(allowed) == 1


def _neighbouring_versions(version: str) -> Iterator[str]:
    """Yield an early and a late patch of a version's minor release, and of the two releases on either side of it."""
    match = re.match(r"(\d{1,4})(?:\.(\d{1,4}))?", version)
    if not match:
        return
    major = int(match[1])
    minor = int(match[2] or 0)
    for neighbour in range(max(0, minor - 2), minor + 3):
        yield f"{major}.{neighbour}.0"
        yield f"{major}.{neighbour}.99"
