"""Chooses one of the MSVC toolsets that Visual Studio has installed, and activates it."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.prefix import MsvcRequest

_INSTALL = "Install Visual Studio or its Build Tools, with the C++ workload."


@dataclass(frozen=True, order=True)
class Toolset:
    """One version of MSVC in an installation of Visual Studio. Toolsets sort by version."""

    numbers: tuple[int, ...]
    installation: Path

    def __str__(self) -> str:
        return ".".join(map(str, self.numbers))


@cache
def activation_variables(platform: Platform, request: MsvcRequest) -> dict[str, str]:
    """Return the variables that Visual Studio sets or changes in order to activate the toolset for a request."""
    machine = "x64" if platform.machine == "x86_64" else "arm64"
    before = process.clean_environment()
    try:
        toolset = choose_toolset(_installed_toolsets(machine), request)
        # In its own folder, the script's path needs no quotes, which cmd reads in a way of its own.
        script = f"chcp 65001 >nul & call .\\vcvarsall.bat {machine} -vcvars_ver={toolset} >nul && set"
        folder = toolset.installation / "VC" / "Auxiliary" / "Build"
        listing = process.capture(["cmd", "/c", script], env=before, cwd=folder)
    except process.CommandError as error:
        raise UnavailableError("cannot activate Visual Studio", detail=error.detail, remedy=_INSTALL) from error

    after = {}
    for line in listing.splitlines():
        name, equals, value = line.partition("=")
        if name and equals:
            after[name.upper()] = value
    return {name: value for name, value in after.items() if before.get(name) != value}


def choose_toolset(toolsets: list[Toolset], request: MsvcRequest) -> Toolset:
    """Return the newest toolset of the version that the user names, or else the newest that the toolkit accepts."""
    if not toolsets:
        raise UnavailableError("no Visual Studio has the C++ compiler", remedy=_INSTALL)

    if request.wanted:
        fitting = [toolset for toolset in toolsets if f"{toolset}.".startswith(f"{request.wanted}.")]
        requirement = f"toolchain.msvc names {request.wanted}"
    elif request.newest:
        fitting = [toolset for toolset in toolsets if toolset.numbers[:2] <= request.newest]
        requirement = f"this toolkit takes MSVC up to {request.newest[0]}.{request.newest[1]}"
    else:
        return max(toolsets)

    if not fitting:
        raise UnavailableError(
            f"{requirement}, and Visual Studio has only {', '.join(map(str, sorted(toolsets)))}",
            remedy="Add such a toolset with the Visual Studio Installer, or name another image in `runners`. "
            "toolchain.msvc chooses a toolset whatever the toolkit says.",
        )
    return max(fitting)


def _installed_toolsets(machine: str) -> list[Toolset]:
    """Return the toolsets of every Visual Studio that have a compiler for `machine`, which is x64 or arm64."""
    vswhere = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer", "vswhere.exe")
    listing = process.capture([vswhere, "-products", "*", "-property", "installationPath", "-utf8"], env=os.environ)
    toolsets = []
    for installation in map(Path, listing.splitlines()):
        # An update can leave the folder of an older toolset behind, without its compiler.
        compilers = installation.glob(f"VC/Tools/MSVC/[0-9]*/bin/Host*/{machine}/cl.exe")
        versions = {compiler.parents[3].name for compiler in compilers}
        for version in versions:
            numbers = tuple(map(int, version.split(".")))
            toolsets.append(Toolset(numbers, installation))
    return toolsets
