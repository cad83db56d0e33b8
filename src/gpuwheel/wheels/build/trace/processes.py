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
    """Accesses that are still being added to."""

    def __init__(self) -> None:
        self.accesses = Accesses()
        self.seen: set[tuple[int, str]] = set()
        """The uses and the paths as they were given, so that each is followed only once."""
        self.has_used_network = False


class Process:
    def __init__(self, pid: int, parent: Process | None) -> None:
        self.pid = pid
        self.is_paused = False
        self.part: AccessLog | None = parent.part_of_children if parent else None
        """The part of the build that it belongs to, if the compiler wrapper has asked for a record of that."""
        self.part_of_children: AccessLog | None = self.part
        self.written: set[str] = set()
        """The files that it wrote as a compiler."""
        self.questions: set[bytes] = set()
        """The paths whose status it has asked for."""
        self._memory: int | None = None
        self.take_new_program()

    def take_new_program(self) -> None:
        self.close()
        name = os.path.basename(os.readlink(f"/proc/{self.pid}/exe"))
        self.is_compiler = bool(_COMPILER.fullmatch(name))
        self.is_linker = bool(_LINKER.fullmatch(name))

    def close(self) -> None:
        if self._memory is not None:
            os.close(self._memory)
            self._memory = None

    def read(self, address: int, size: int) -> bytes:
        if sys.platform == "win32":
            raise OSError("builds are not traced on Windows")
        if self._memory is None:
            self._memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        return os.pread(self._memory, size, address & _ADDRESS_BITS)

    def start_of_text(self, address: int) -> bytes:
        """Return a string of the process if it is short, and else nothing."""
        text, end, _ = self.read(address, _USUAL_PATH).partition(b"\0")
        return text if end else b""

    def repeats_question(self, path: bytes) -> bool:
        """Say whether it has asked for a path's status before. CMake does so thousands of times for each folder."""
        if path in self.questions:
            return True
        if path.startswith(b"/") and not path.startswith((b"/proc/", b"/dev/")):
            self.questions.add(path)
        return False

    def text(self, address: int) -> str:
        if not address:
            return ""
        data = self.read(address, _USUAL_PATH)
        if b"\0" not in data:
            data = self.read(address, _LONGEST_PATH)
        return os.fsdecode(data.partition(b"\0")[0])

    def open_path(self, thread: int, descriptor: int) -> str:
        """Return the path of an open file or folder. A descriptor is an int, so a register's upper half is junk."""
        number = (descriptor + 2**31) % 2**32 - 2**31
        name = "cwd" if number == AT_WORKING_FOLDER else f"fd/{number}"
        return _target_of(f"/proc/{thread}/{name}")

    def whole_path(self, thread: int, path: str, folder: int = AT_WORKING_FOLDER) -> str:
        """Return the absolute path that a call names, or nothing if it names none."""
        if path.startswith("/"):
            through_proc = _THROUGH_PROC.match(path)
            if not through_proc:
                return path
            owner, link, rest = through_proc.groups()
            start = _target_of(f"/proc/{owner if owner and owner.isdigit() else thread}/{link}")
            return start and start + rest
        start = path and self.open_path(thread, folder)
        return start and f"{start}/{path}"


def _target_of(link: str) -> str:
    """Return nothing for a descriptor that is closed, or is a pipe or the like."""
    try:
        target = os.readlink(link)
    except FileNotFoundError:
        return ""
    return target if target.startswith("/") else ""
