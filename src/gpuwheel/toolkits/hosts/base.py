"""What gpuwheel has to know about an operating system in order to build, repair and load wheels on it."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.toolkits.hosts.manylinux import Policy
from gpuwheel.toolkits.hosts.repair import LinkedBinary, Repair, UnpackedWheel, WheelTarget
from gpuwheel.toolkits.prefix import MsvcRequest, Prefix


@dataclass(frozen=True)
class CompilerRequest:
    """The requirements for a toolchain's C++ compiler. They apply only where it comes from conda-forge."""

    target: Platform
    is_cross: bool
    manylinux: str
    gcc: str | None
    """The version that the user asked for."""
    newest_gcc: int | None
    """The newest major version that the toolkit accepts, if it has a limit."""


class HostSystem(ABC):
    """An operating system. The defaults are those of a Unix that has a compiler of its own."""

    title: str
    binary_format: str
    """The format of its shared libraries, as `wheels.formats` names it."""
    tag_names: tuple[str, ...]
    """The prefixes of its wheels' platform tags, such as `manylinux`."""
    virtual_packages: Mapping[str, str]
    """The virtual packages that conda solves with. They are fixed, not detected, so that a lock suits any machine."""
    repair_tool: str
    """The PyPI project that bundles libraries. Its version is part of the key of a cached wheel."""

    runs_workflows = False
    """Whether `gpuwheel run` works here. Jobs that are done on one platform alone go to such a system."""
    runs_scripts = True
    """Whether a script can be started as a program, which the compiler cache relies on."""
    links_libstdcxx = False
    """Whether the toolchain brings GNU's C++ library, so that `toolchain.libstdcxx` applies."""
    scripts_folder = "bin"
    """The folder of a virtual environment that holds its programs."""
    library_path_variable: str | None = None
    """The variable that lets a program find a toolkit's libraries, if PATH does not."""
    shared_library_flags: tuple[str, ...] = ("-fPIC", "-shared")
    """The flags with which the C++ compiler makes a shared library from a source file."""
    strip_command: tuple[str, ...] = ()
    """The command that removes debug information from a library, if libraries hold any."""

    # Files and programs

    def program_name(self, name: str) -> str:
        """Return the file name of a program."""
        return name

    def software_folder(self, prefix: Path) -> Path:
        """Return the folder of a conda prefix that holds bin/, include/ and lib/."""
        return prefix

    def interpreter_in(self, prefix: Path) -> Path:
        """Return the Python of a conda prefix."""
        return prefix / "bin" / "python"

    def runtime_folder(self, prefix: Prefix) -> Path:
        """Return the folder of the target's shared libraries, from the compiler and from `toolchain.packages`."""
        return prefix.path / "lib"

    def link_part(self, link: Path, part: Path) -> None:
        """Make a file or folder of an installed toolkit appear in a prefix."""
        link.symlink_to(part)

    @abstractmethod
    def uv_platform(self, platform: Platform) -> str:
        """Return a platform's name as uv's --python-platform wants it."""

    # The shell

    def shell(self, script: str, placeholders: Mapping[str, str]) -> list[str]:
        """Return the command that runs a user's script, with each `{name}` standing for its value as one word."""
        return process.sh_command(script, placeholders)

    def test_shell(self, script: str, placeholders: Mapping[str, str]) -> list[str]:
        """Return the command that runs a test's script, in which a pipeline fails if any of its commands does.

        That needs bash's `pipefail`. Without bash, the script runs as `shell` would run it.
        """
        command = self.shell(script, placeholders)
        if command[0] != "/bin/sh":
            return command
        bash = shutil.which("bash")
        if bash is None:
            return command
        return [bash, "-o", "pipefail", *command[1:]]

    def system_path(self) -> list[str] | None:
        """Return the folders of the system's own programs, or None if a build needs the caller's whole PATH."""
        return ["/usr/bin", "/bin"]

    # Compilers

    def build_tools(self, request: CompilerRequest) -> list[str]:
        """Return the conda-forge packages that every toolchain has."""
        return ["cmake>=3.28", "ninja"]

    def adapt(self, prefix: Prefix) -> None:  # noqa: B027
        """Change a newly installed toolchain so that build systems find its compiler."""

    @abstractmethod
    def compiler_variables(self, prefix: Prefix) -> dict[str, str]:
        """Return the variables that select the C and C++ compilers. They include CC and CXX."""

    @abstractmethod
    def unlocked_compiler(self, platform: Platform, msvc: MsvcRequest) -> str:
        """Return the version of the system's own compiler, or an empty string if the lock pins the compiler."""

    # Wheels

    def platform_variables(self, target: WheelTarget, python: Python | None, *, is_cross: bool) -> dict[str, str]:
        """Return the variables that tell a build backend which platform the wheel is for."""
        return {}

    @abstractmethod
    def platform_tag(self, target: WheelTarget) -> str:
        """Return the platform tag of a wheel that has not been repaired."""

    def symbol_policy(self, target: WheelTarget) -> Policy | None:
        """Return the symbol versions that a wheel's binaries must keep to, if the system has such rules."""
        return None

    @abstractmethod
    def bundle(self, wheel: UnpackedWheel, repair: Repair) -> None:
        """Copy into a wheel the libraries that it needs and that are not excluded, and give it its final tag."""

    @abstractmethod
    def make_loadable(self, wheel: UnpackedWheel, binaries: Sequence[LinkedBinary], log: Path) -> None:
        """Make each binary find the libraries that it needs, in this wheel and in others."""

    def missing_libraries(self, error: str, needed: Sequence[str]) -> list[str]:
        """Return the libraries that a loader's error reports as missing. `needed` lists the candidates."""
        return []
