"""Checks that an extension ties itself to the release of the framework whose C++ symbols it uses."""

import re
from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet

from gpuwheel.gpus.cuda import dotted, parse_version
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.report import FrameworkUse
from gpuwheel.wheels.config.waivers import framework_code
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.wheels import WheelMetadata
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework


def check_frameworks(contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    """Report a wheel that bundles a framework's libraries, or that would break with another release of it."""
    for framework in FRAMEWORKS.values():
        is_the_framework_itself = wheel.name and wheel.name.project == framework.name
        if not is_the_framework_itself:
            yield from _check(framework, contents, wheel)


def framework_uses(contents: Contents) -> tuple[FrameworkUse, ...]:
    """Return what the symbols of a file's binaries show about each framework whose libraries they link."""
    uses = []
    for framework in FRAMEWORKS.values():
        linking = [each for each in contents.binaries if any(map(framework.owns_library, each.needed))]
        if not linking or any(framework.owns_library(each.name) for each in contents.binaries):
            continue
        symbols = [symbol for binary in linking if binary.host for symbol in binary.host.imports]
        is_stable = not any(map(framework.is_unstable_symbol, symbols))
        oldest = framework.oldest_release_for(symbols, framework.versions()[0]) if is_stable else None
        cuda = max((major for binary in linking for major in binary.cuda_majors), default=None)
        uses.append(FrameworkUse(framework.name, "stable" if is_stable else "release", oldest, cuda))
    return tuple(uses)


def _check(framework: Framework, contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    name, title = framework.name, framework.title
    if copies := [binary for binary in contents.binaries if framework.owns_library(binary.name)]:
        message = f"is a copy of a {title} library, which would be loaded beside the user's own"
        remedy = f"Exclude {title}'s libraries from the repair, and depend on {name}."
        yield Finding(framework_code(name, "bundled"), "warning", message, copies[0].path, remedy)
        return

    pins = pins_on(framework, wheel)
    releases = admitted_releases(framework, pins)
    yield from _check_string_abi(framework, contents, releases)
    yield from _check_stable_abi(framework, contents, releases) if pins else ()
    if any(map(_allows_one_release, pins)):
        return
    stated = f"requires {name}{pins[0]}" if pins else f"does not require {name}"
    for binary in contents.binaries:
        if symbol := next(filter(framework.is_unstable_symbol, binary.host.imports if binary.host else ()), None):
            yield Finding(
                framework_code(name, "unpinned"),
                "error",
                f"uses {title}'s C++ symbols, such as {symbol[:60]}, but the wheel {stated}; "
                'with another release, the import fails with "undefined symbol"',
                binary.path,
                f"Require the release that it was built against, as in {name}=={framework.versions()[0]}.*, "
                "or use only the stable ABI.",
                workaround=f"Install the release of {name} that its documentation names.",
            )


def _check_string_abi(framework: Framework, contents: Contents, releases: Sequence[str]) -> Iterator[Finding]:
    """Report a binary that passes the framework a std::string of the other of libstdc++'s two ABIs."""
    are_cxx11 = {framework.has_cxx11_abi(release) for release in releases}
    if len(are_cxx11) != 1:
        return
    (is_cxx11,) = are_cxx11
    for binary in contents.binaries:
        symbols = filter(framework.is_unstable_symbol, binary.host.imports if binary.host else ())
        if symbol := next(filter(_has_old_string if is_cxx11 else _has_cxx11_string, symbols), None):
            yield Finding(
                framework_code(framework.name, "abi"),
                # Some older releases also have a build with the newer ABI, on another index.
                "error" if is_cxx11 else "warning",
                f"was compiled with _GLIBCXX_USE_CXX11_ABI={int(not is_cxx11)}, but {framework.title} {releases[0]} "
                f'with {int(is_cxx11)}; the import fails with "undefined symbol: {symbol[:60]}"',
                binary.path,
                f"Compile with -D_GLIBCXX_USE_CXX11_ABI={int(is_cxx11)}.",
            )


def _check_stable_abi(framework: Framework, contents: Contents, releases: Sequence[str]) -> Iterator[Finding]:
    """Report a binary that calls a function which some of the admitted releases do not have yet."""
    for binary in contents.binaries:
        added = {}
        for symbol in binary.host.imports if binary.host else ():
            if release := framework.first_release_with(symbol):
                added[parse_version(release)] = symbol
        needed = max(added, default=(0, 0))
        if too_old := [release for release in releases if parse_version(release) < needed]:
            requirement = f"{framework.name}>={dotted(needed)}"
            yield Finding(
                framework_code(framework.name, "abi"),
                "error" if len(too_old) == len(releases) else "warning",
                f"calls {added[needed]}, which came with {framework.title} {dotted(needed)}, but the wheel admits "
                f'{too_old[-1]}; there, the import fails with "undefined symbol"',
                binary.path,
                f"Require {requirement}, or build for the oldest release that it admits.",
                workaround=f"Install {requirement} with it.",
            )


def _has_cxx11_string(symbol: str) -> bool:
    return "__cxx11" in symbol or "B5cxx11" in symbol


def _has_old_string(symbol: str) -> bool:
    """A mangled name spells the old std::string as Ss, outside its identifiers, which follow their lengths."""
    rest = symbol
    while match := re.search(r"Ss|S[0-9A-Z]*_|L[a-z]\d+E|(\d+)", rest):
        if match[0] == "Ss":
            return True
        rest = rest[match.end() + int(match[1] or 0) :]
    return False


def pins_on(framework: Framework, wheel: WheelMetadata) -> list[SpecifierSet]:
    """Return the versions that each of a wheel's dependencies on a framework asks for."""
    return [each.specifier for each in wheel.dependencies if each.name.lower() == framework.name]


def admitted_releases(framework: Framework, pins: Sequence[SpecifierSet]) -> list[str]:
    """Return the known releases of a framework that all pins admit, newest first."""
    return [release for release in framework.versions() if all(admits_release(pin, release) for pin in pins)]


def admits_release(specifier: SpecifierSet, release: str) -> bool:
    """Say whether a requirement admits some patch of a release such as `2.9`."""
    stated = [each.version for each in specifier if each.operator == "==" and each.version.startswith(f"{release}.")]
    return bool(stated) or any(specifier.contains(f"{release}.{patch}") for patch in (0, 1, 2, 999))


def _allows_one_release(specifier: SpecifierSet) -> bool:
    """Try the versions that the specifier names, and their neighbours."""
    named = [match for each in specifier if (match := re.match(r"(\d{1,4})(?:\.(\d{1,4}))?", each.version))]
    series = {(int(match[1]), int(match[2] or 0) + step) for match in named for step in (-2, -1, 0, 1, 2)}
    candidates = [f"{major}.{minor}.{patch}" for major, minor in series if minor >= 0 for patch in (0, 99)]
    candidates += ["0.1", "9999"]  # An open end.
    candidates += [each.version.removesuffix(".*") for each in specifier if each.operator != "==="]
    allowed = {tuple(version.split(".")[:2]) for version in specifier.filter(candidates, prereleases=True)}
    return len(allowed) == 1 or any(each.operator == "===" for each in specifier)
