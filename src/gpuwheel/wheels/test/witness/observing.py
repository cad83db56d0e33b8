"""Observes which kernels the processes of a test launch."""

import os
import platform
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.wheels.test.witness.library import DRIVER, DRIVER_LINK, MACHINES, prebuilt_library

# Asks the dynamic loader which file holds a function that the witness does not wrap. That is the real driver, even
# inside another witness.
_FIND_DRIVER = f"""
import ctypes, os, sys
function = ctypes.CDLL({DRIVER!r}).cuDriverGetVersion
description = (ctypes.c_char_p * 4)()
ctypes.CDLL(None).dladdr(function, description)
sys.stdout.buffer.write(os.path.realpath(description[0]))
"""
_NO_DRIVER = f"the CUDA driver's library, {DRIVER}, cannot be loaded"
_PROBLEM_MARK = "!"


@dataclass(frozen=True)
class ObservedLaunches:
    """The kernel launches that the witness recorded during one command."""

    launched: frozenset[str]
    """The mangled names of all kernels that launched with success, in any process, whoever owns them."""
    problem: str
    """Why the observation is known to be incomplete. Empty if it is not."""


def why_unavailable(vendor: str) -> str:
    """Return why launches on a vendor's GPUs cannot be observed on this machine, or an empty string if they can."""
    if vendor != "nvidia":
        return "kernel launches can be observed only on NVIDIA GPUs"
    if platform.system() != "Linux" or platform.machine() not in MACHINES or platform.libc_ver()[0] != "glibc":
        return "kernel launches can be observed only on Linux with glibc, on x86_64 or aarch64"
    if _find_driver(os.environ) is None:
        return _NO_DRIVER
    return ""


class Witness:
    """Observes the kernel launches of one command.

    Its folder holds a library that the command loads in place of the driver, and the record that this library writes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._record = self._folder / "record"

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return a test's variables, changed so that its processes load the witness, which then calls the driver.

        The first call also puts the library and a link to the real driver into the folder.
        """
        driver = _find_driver(env)
        if driver is None:
            return self._give_up(env, _NO_DRIVER)
        if any(character in str(self._folder) for character in ":;$"):
            return self._give_up(env, f"LD_LIBRARY_PATH cannot name {self._folder}, since its path has one of : ; $")

        library = self._folder / DRIVER
        if not library.exists():
            self._record.touch()
            shutil.copyfile(prebuilt_library(platform.machine()), library)
            (self._folder / DRIVER_LINK).symlink_to(driver)
            # Some packages open the driver by this name, which not every machine has.
            if driver.with_name("libcuda.so").exists():
                (self._folder / "libcuda.so").symlink_to(DRIVER)

        observing = dict(env)
        observing["LD_LIBRARY_PATH"] = str(self._folder)
        if env.get("LD_LIBRARY_PATH"):
            observing["LD_LIBRARY_PATH"] += os.pathsep + env["LD_LIBRARY_PATH"]
        # This only serves to notice processes that get past the witness, so a tool that the user names there wins.
        observing.setdefault("CUDA_INJECTION64_PATH", str(library))
        return observing

    def observed(self) -> ObservedLaunches:
        """Return what was launched, once the command has ended."""
        try:
            text = self._record.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            return ObservedLaunches(frozenset(), f"the record of launches cannot be read: {error.strerror}")

        launched, problems = set(), set()
        for line in set(text.splitlines()):
            if line.startswith(_PROBLEM_MARK):
                problems.add(line.removeprefix(_PROBLEM_MARK))
            else:
                launched.add(line)
        return ObservedLaunches(frozenset(launched), "; ".join(sorted(problems)))

    def _give_up(self, env: Mapping[str, str], problem: str) -> dict[str, str]:
        """Record why nothing can be observed, and return the variables unchanged so that the test still runs."""
        self._record.write_text(f"{_PROBLEM_MARK}{problem}\n", encoding="utf-8")
        return dict(env)


def _find_driver(env: Mapping[str, str]) -> Path | None:
    """Return the driver's library that a process with these variables would load."""
    try:
        return Path(process.capture([sys.executable, "-I", "-S", "-c", _FIND_DRIVER], env=env))
    except process.CommandError:
        return None
