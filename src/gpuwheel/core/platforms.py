"""The systems and Python versions that wheels are built for."""

import platform
import re
import sys
import sysconfig
from dataclasses import dataclass

from gpuwheel.core.errors import InputError, suggest


@dataclass(frozen=True)
class Platform:
    """An operating system and a processor architecture, named like `linux-x86_64`."""

    name: str
    conda_subdir: str

    @property
    def system(self) -> str:
        return self.name.partition("-")[0]

    @property
    def machine(self) -> str:
        return self.name.partition("-")[2]

    @property
    def marker(self) -> str:
        """The environment marker that restricts a requirement to this platform."""
        system = {"windows": "win32", "macos": "darwin"}.get(self.system, self.system)
        machine = self.machine
        if self.system == "windows":
            machine = machine.replace("x86_64", "amd64").upper()
        return f'sys_platform == "{system}" and platform_machine == "{machine}"'

    def __str__(self) -> str:
        return self.name


_ALL_PLATFORMS = (
    Platform("linux-x86_64", "linux-64"),
    Platform("linux-aarch64", "linux-aarch64"),
    Platform("windows-x86_64", "win-64"),
    Platform("windows-arm64", "win-arm64"),
    Platform("macos-x86_64", "osx-64"),
    Platform("macos-arm64", "osx-arm64"),
)
PLATFORMS = {entry.name: entry for entry in _ALL_PLATFORMS}

_OTHER_SYSTEM_NAMES = {"darwin": "macos", "osx": "macos", "win": "windows"}

MANYLINUX_TARGETS = ("2_17", "2_28", "2_34", "2_39")
"""The glibc versions for which conda-forge has a sysroot."""


def find_platform(name: str) -> Platform:
    """Return the platform of a name in any usual spelling, such as `win-amd64`. Raises InputError if there is none."""
    system, _, machine = name.strip().lower().partition("-")
    system = _OTHER_SYSTEM_NAMES.get(system, system)
    if machine in ("amd64", "x64"):
        machine = "x86_64"
    elif machine in ("arm64", "aarch64"):
        machine = "aarch64" if system == "linux" else "arm64"
    if found := PLATFORMS.get(f"{system}-{machine}"):
        return found
    choices = f"Platforms are {', '.join(PLATFORMS)}."
    raise InputError(f"unknown platform {name!r}", remedy=suggest(name, PLATFORMS, otherwise=choices))


def this_system() -> str:
    """Return the name of this machine's operating system, even if no platform has its processor."""
    system = platform.system().lower()
    return _OTHER_SYSTEM_NAMES.get(system, system)


def this_platform() -> Platform:
    return find_platform(f"{platform.system()}-{platform.machine()}")


def builder_of(target: Platform, machine: Platform | None = None) -> Platform:
    """Return the platform on which wheels for `target` are compiled.

    That is `target` itself, unless `machine`, by default this one, can cross-compile for it.
    """
    machine = machine or this_platform()
    if machine.name == "linux-x86_64" and target.name == "linux-aarch64":
        return machine
    return target


def why_not_here(target: Platform) -> str:
    """Return the reason why this machine cannot build for a platform, or an empty string if it can."""
    if builder_of(target) == this_platform():
        return ""
    return f"needs a {target} machine"


@dataclass(frozen=True, order=True)
class Python:
    """A CPython 3 version."""

    minor: int
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> "Python":
        """Parse a version such as `3.12`, `3.14t` or `cp312`. Raises InputError if wheels cannot be built for it."""
        match = re.fullmatch(r"(?:3\.|cp3)(\d{1,2})(t?)", text.strip().lower())
        if not match or int(match[1]) < 8:
            raise InputError(
                f"{text!r} is not a Python version that wheels can be built for",
                remedy='Write major.minor, from 3.8 on: "3.12", or "3.14t" for free-threaded.',
            )
        python = cls(int(match[1]), bool(match[2]))
        if python.free_threaded and python.minor < 13:
            raise InputError(f"there is no Python {python}", remedy="Free-threaded builds start at 3.13t.")
        return python

    @classmethod
    def running(cls) -> "Python":
        return cls(sys.version_info.minor, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))

    @property
    def version(self) -> str:
        return f"3.{self.minor}"

    @property
    def abi_tag(self) -> str:
        return "cp" + str(self).replace(".", "")

    def __str__(self) -> str:
        return self.version + ("t" if self.free_threaded else "")
