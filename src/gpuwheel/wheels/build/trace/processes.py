"""What the tracer knows about one process of a build."""
# ruff: noqa: PTH115, PTH119

from __future__ import annotations

import os
import re
import sys

from gpuwheel.wheels.build.trace.accesses import Accesses

# A name may have a target in front of it and a version behind it, as in x86_64-conda-linux-gnu-as and clang-19.
_COMPILER = re.compile(
    r"(.+-)?(cc1\w*|f951|lto1|as|nasm|yasm|(amd)?clang(\+\+)?|flang|ic[px]+|nvc(\+\+)?|nvfortran|rustc|zig|go|s?ccache"
    r"|cicc|ptxas|fatbinary|nvprune)(-[\d.]+)?"
)
_LINKER = re.compile(r"(.+-)?(ld(\.\w+)?|lld|mold|nvlink)(-[\d.]+)?")
AT_WORKING_FOLDER = -100
_ADDRESS_BITS = 2**56 - 1  # On aarch64, the top byte of a pointer may be a tag.
_USUAL_PATH, _LONGEST_PATH = 320, 4096
_THROUGH_PROC = re.compile(r"/(?:proc/(self|thread-self|\d+)|dev(?=/fd/))/(cwd|root|fd/\d+)(/.*|$)")


class AccessLog:
    """The accesses of some processes that are still running."""

    def __init__(self) -> None:
        self.accesses = Accesses()
        self.seen: set[tuple[int, str]] = set()
        """Each use with its unresolved path, so that a repeated one is not resolved again."""
        self.has_used_network = False


class Process:
    """A traced process: what kind of program it runs, and access to its memory and its descriptors."""

    def __init__(self, pid: int, parent: Process | None) -> None:
        self.pid = pid
        self.is_paused = False
        self.log: AccessLog | None = parent.children_log if parent else None
        """The log of the compilation that the process belongs to, if the compiler wrapper has asked for one."""
        self.children_log: AccessLog | None = self.log
        """The log that its new children get."""
        self.written: set[str] = set()
        """The files that the process wrote as a compiler."""
        self.statted_paths: set[bytes] = set()
        """The paths whose status the process has asked for."""
        self._memory: int | None = None
        self.on_new_program()

    def on_new_program(self) -> None:
        """Find out whether the program that the process now runs is a compiler or a linker."""
        self.close()
        name = os.path.basename(os.readlink(f"/proc/{self.pid}/exe"))
        self.is_compiler = bool(_COMPILER.fullmatch(name))
        self.is_linker = bool(_LINKER.fullmatch(name))

    def close(self) -> None:
        """Close the descriptor through which the process's memory is read."""
        if self._memory is not None:
            os.close(self._memory)
            self._memory = None

    def read(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes of the process's memory."""
        if sys.platform == "win32":
            raise OSError("builds are not traced on Windows")
        if self._memory is None:
            self._memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        return os.pread(self._memory, size, address & _ADDRESS_BITS)

    def read_short_string(self, address: int) -> bytes:
        """Return the C string at an address, or no bytes if it is longer than a usual path."""
        text, end, _ = self.read(address, _USUAL_PATH).partition(b"\0")
        return text if end else b""

    def is_repeated_stat(self, path: bytes) -> bool:
        """Return whether the process has asked for a path's status before, and remember that it now has.

        CMake asks thousands of times for each folder.
        """
        if path in self.statted_paths:
            return True
        if path.startswith(b"/") and not path.startswith((b"/proc/", b"/dev/")):
            self.statted_paths.add(path)
        return False

    def read_string(self, address: int) -> str:
        """Return the C string at an address in the process's memory. A null pointer gives an empty string."""
        if not address:
            return ""
        data = self.read(address, _USUAL_PATH)
        if b"\0" not in data:
            data = self.read(address, _LONGEST_PATH)
        return os.fsdecode(data.partition(b"\0")[0])

    def descriptor_path(self, thread: int, descriptor: int) -> str:
        """Return the path of the file or folder that a descriptor is open on."""
        # A descriptor is a signed 32-bit int, so the upper half of its register is junk.
        number = (descriptor + 2**31) % 2**32 - 2**31
        if number == AT_WORKING_FOLDER:
            return _target_of(f"/proc/{thread}/cwd")
        return _target_of(f"/proc/{thread}/fd/{number}")

    def absolute_path(self, thread: int, path: str, folder: int = AT_WORKING_FOLDER) -> str:
        """Return the absolute form of a path that a call names, or an empty string if it has none.

        A relative path starts at the descriptor `folder`. One like /proc/self/fd/3 is followed to its target.
        """
        if path.startswith("/"):
            through_proc = _THROUGH_PROC.match(path)
            if not through_proc:
                return path
            owner, link, rest = through_proc.groups()
            if not owner or not owner.isdigit():
                owner = thread
            start = _target_of(f"/proc/{owner}/{link}")
            if not start:
                return ""
            return start + rest

        if not path:
            return ""
        start = self.descriptor_path(thread, folder)
        if not start:
            return ""
        return f"{start}/{path}"


def _target_of(link: str) -> str:
    """Return the path that a link in /proc leads to. It is empty for a closed descriptor, a pipe or the like."""
    try:
        target = os.readlink(link)
    except FileNotFoundError:
        return ""
    return target if target.startswith("/") else ""
