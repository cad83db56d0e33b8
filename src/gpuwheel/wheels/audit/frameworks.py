"""Checks that an extension ties itself to the release of the framework whose C++ symbols it uses."""

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from gpuwheel.wheels.audit.findings import Finding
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


def _check(framework: Framework, contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    name, title = framework.name, framework.title
    if copies := [binary for binary in contents.binaries if framework.owns_library(binary.name)]:
        message = f"is a copy of a {title} library, which would be loaded beside the user's own"
        remedy = f"Exclude {title}'s libraries from the repair, and depend on {name}."
        yield Finding(framework_code(name, "bundled"), "warning", message, copies[0].path, remedy)
        return

    pins = [
        each.specifier for each in wheel.requirements if each.name.lower() == name and "extra" not in str(each.marker)
    ]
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
            )


def _allows_one_release(specifier: SpecifierSet) -> bool:
    """Try the versions that the specifier names, and their neighbours."""
    named = [match for each in specifier if (match := re.match(r"(\d{1,4})(?:\.(\d{1,4}))?", each.version))]
    series = {(int(match[1]), int(match[2] or 0) + step) for match in named for step in (-2, -1, 0, 1, 2)}
    candidates = [f"{major}.{minor}.{patch}" for major, minor in series if minor >= 0 for patch in (0, 99)]
    candidates += ["0.1", "9999"]  # An open end.
    candidates += [each.version.removesuffix(".*") for each in specifier if each.operator != "==="]
    allowed = {tuple(version.split(".")[:2]) for version in specifier.filter(candidates, prereleases=True)}
    return len(allowed) == 1 or any(each.operator == "===" for each in specifier)
