"""Describes the folder of an installed toolchain, and lets hosts and vendors add scripts and links to it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Platform

RECEIPT = "gpuwheel-receipt.toml"
"""The file that marks a prefix as complete. It is written last, so a prefix without it is installed again."""
OWN_FOLDER = "toolkit"
"""The subfolder of a prefix that holds a toolkit that is not from conda-forge."""
WRAPPERS = "wrappers"
"""The subfolder of a prefix that holds the scripts that start a vendor's compilers with our sysroot and libstdc++."""
CMAKE_FILE = "toolchain.cmake"
MESON_FILE = "cross.ini"


@dataclass(frozen=True)
class MsvcRequest:
    """Which of Visual Studio's toolsets a toolchain may use."""

    wanted: str | None = None
    """The version that the user asked for."""
    newest: tuple[int, int] | None = None
    """The newest version that the toolkit accepts, if it has a limit."""


@dataclass(frozen=True)
class Prefix:
    """An installed toolchain: where its parts are, and what it compiles for."""

    path: Path
    toolkit_root: Path
    platform: Platform
    """The platform that its programs run on."""
    target: Platform
    """The platform that its compilers make code for."""
    static_libstdcxx: bool
    toolkit_title: str
    """The toolkit's name and version, such as `CUDA 12.8`. It is empty if the toolchain has no toolkit."""
    toolkit_source: str
    """Where the toolkit came from, in words for a message."""
    msvc: MsvcRequest = field(default_factory=MsvcRequest)

    @property
    def is_cross(self) -> bool:
        return self.platform != self.target

    @property
    def is_linux(self) -> bool:
        return self.platform.system == "linux"

    @property
    def wrappers(self) -> Path:
        return self.path / WRAPPERS

    def find_in_toolkit(self, *patterns: str) -> Path:
        """Return the first path in the toolkit that matches a glob, trying them in order. Raise if none matches."""
        for pattern in patterns:
            for path in sorted(self.toolkit_root.glob(pattern)):
                return path
        raise GpuwheelError(
            f"{self.toolkit_source} has no {patterns[0]}",
            remedy=f"Name the root of a whole {self.toolkit_title}, with its compiler.",
        )

    def add_wrapper(self, name: str, body: str) -> None:
        """Write a shell script that comes first on a build's PATH."""
        self.wrappers.mkdir(exist_ok=True)
        script = self.wrappers / name
        script.write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)

    def add_cmake_variables(self, variables: Mapping[str, str]) -> None:
        """Add variables to the toolchain file that CMake is given."""
        with (self.path / CMAKE_FILE).open("a") as file:
            for name, value in variables.items():
                file.write(f"set({name} [=[{value}]=])\n")


def add_link(link: Path, target: Path) -> None:
    """Make a relative symbolic link, unless something is in its place already."""
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
