"""Turns the system calls of a build into a record of what it used. Each call is seen just before it is made."""
# ruff: noqa: PTH112, PTH113, PTH114, PTH116, PTH118, PTH119, PTH120, PTH123

from __future__ import annotations

import json
import os
import stat
import struct
from contextlib import suppress

from gpuwheel.wheels.build.trace import accesses
from gpuwheel.wheels.build.trace.accesses import (
    COMPILE,
    COPY,
    LOOK,
    MOVE,
    READ,
    REPLACE,
    REQUEST,
    WRITE,
    Resolver,
    is_below,
)
from gpuwheel.wheels.build.trace.device_code import fingerprints
from gpuwheel.wheels.build.trace.processes import AT_WORKING_FOLDER, AccessLog, Process

# The calls that take their path from the working folder, with the newer calls that take a folder before each path.
_OLDER_CALLS = {
    **dict.fromkeys(("access", "chdir", "lstat", "readlink", "stat"), "faccessat"),
    **{"open": "openat", "creat": "openat", "execve": "execveat", "mkdir": "mkdirat"},
}
_LOOKING_CALLS = frozenset(("faccessat", "faccessat2", "newfstatat", "readlinkat", "statx", "mkdirat"))
_PATH_OF_LOOKING_CALL = {
    **dict.fromkeys(("access", "lstat", "readlink", "stat"), 0),
    **dict.fromkeys(_LOOKING_CALLS, 1),
}
"""Which argument of each call is the path."""
_WRITING = os.O_WRONLY | os.O_RDWR
_O_PATH = 0o10000000
_O_DIRECTORY = getattr(os, "O_DIRECTORY", 0)
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
# The C library asks these for the names of users and hosts. With port 0 it only asks the kernel for a route.
_NAME_SERVICES = ("/var/run/nscd/", "/run/nscd/", "/run/systemd/", "/var/lib/sss/", "/dev/log")
_NAME_PORTS = (0, 53)


class Observer:
    def __init__(self, toolchain: tuple[str, ...]) -> None:
        """`toolchain` are folders whose identity is known, so that what compilers look for in them needs no record."""
        self.gaps: set[str] = set()
        """What the build did that may have given it an input which is not in the record."""
        self.hindrances: set[str] = set()
        """What the build did that does not work under a tracer."""
        self.is_changing_links = False
        """Set by a call after whose return `forget_links` has to be called."""
        self._whole = AccessLog()
        self._device_code: set[str] = set()
        self._has_compiled = False
        self._resolver = Resolver()
        self._toolchain = toolchain
        self._toolchain_bytes = tuple(map(os.fsencode, toolchain))
        self._is_in_toolchain: dict[bytes, bool] = {}
        """By the name of a folder, as it was given."""
        self._processes: dict[int, Process] = {}
        """By the id of each of their threads."""
        self._copying: set[int] = set()
        """The threads that have said that the next file which they open is for a plain copy."""

    def record(self) -> dict[str, object]:
        network = ["it uses the network"] if self._whole.has_used_network else []
        return {
            **vars(self._whole.accesses),
            "gaps": [*sorted(self.gaps), *network],
            "hindrances": sorted(self.hindrances),
            "device_code": sorted(self._device_code),
            "has_compiled": self._has_compiled,
        }

    def on_call(self, thread: int, name: str, arguments: list[int]) -> None:
        process = self._processes.get(thread) or self._meet(thread)
        if self._is_of_no_interest(process, name, arguments):
            return
        if name == "creat":
            arguments = [arguments[0], os.O_WRONLY | os.O_TRUNC]
        if name in _OLDER_CALLS:
            name, arguments = _OLDER_CALLS[name], [AT_WORKING_FOLDER, *arguments]

        if name in _LOOKING_CALLS:
            self._look(process, thread, _path_at(process, thread, arguments))
        elif name == "openat":
            self._open(process, thread, _path_at(process, thread, arguments), arguments[2])
        elif name == "openat2":
            (flags,) = struct.unpack("Q", process.read(arguments[2], 8))
            self._open(process, thread, _path_at(process, thread, arguments), flags)
        elif name == "execveat":
            self._execute(process, thread, _path_at(process, thread, arguments))
        elif name in ("getdents", "getdents64"):
            folder = process.open_path(thread, arguments[0])
            for observation in self._observations_of(process) if folder else ():
                observation.accesses.add_listing(folder)
        else:
            self._on_rare_call(process, thread, name, arguments)

    def on_exec(self, thread: int, former_id: int) -> None:
        if former_id != thread:
            self._processes.pop(former_id, None)
        process = self._processes.get(thread) or self._meet(thread)
        process.take_new_program()
        self._has_compiled |= process.is_compiler or process.is_linker

    def on_exit(self, thread: int) -> None:
        """Note the device code that a compiler made. Its parent learns of its end later, so its files still exist."""
        process = self._processes.pop(thread, None)
        if process and process.pid == thread:
            process.close()
            for path in process.written:
                with suppress(OSError, ValueError):
                    self._device_code.update(fingerprints(path).values())

    def forget_links(self) -> None:
        """Follow every path anew, since a link has come or gone."""
        self._resolver.forget()
        self._whole.seen.clear()
        for process in self._processes.values():
            process.questions.clear()
            if process.part_of_children:
                process.part_of_children.seen.clear()

    def _is_of_no_interest(self, process: Process, name: str, arguments: list[int]) -> bool:
        """Dismiss the commonest calls cheaply: those of a starting wrapper, repeats, and searches in the toolchain."""
        position = _PATH_OF_LOOKING_CALL.get(name)
        if name == "openat" and (process.is_compiler or process.is_paused) and not arguments[2] & _WRITING:
            position = 1
        if position is None or not arguments[position]:
            return False
        path = process.start_of_text(arguments[position])
        if process.is_paused:
            return not path.startswith(b"/proc/")
        if not path.startswith(self._toolchain_bytes):
            return name != "openat" and process.repeats_question(path)
        folder = path.rpartition(b"/")[0]
        if folder not in self._is_in_toolchain:
            self._is_in_toolchain[folder] = is_below(self._resolver.resolve(os.fsdecode(folder))[0], self._toolchain)
        return self._is_in_toolchain[folder]

    def _meet(self, thread: int) -> Process:
        with open(f"/proc/{thread}/status", "rb") as file:
            status = dict(line.split(b":", 1) for line in file)
        pid, parent = int(status[b"Tgid"]), int(status[b"PPid"])
        process = self._processes.get(pid) or Process(pid, self._processes.get(parent))
        self._processes[thread] = self._processes[pid] = process
        return process

    def _on_rare_call(self, process: Process, thread: int, name: str, arguments: list[int]) -> None:
        if name in ("rename", "link"):
            arguments = [AT_WORKING_FOLDER, arguments[0], AT_WORKING_FOLDER, arguments[1]]
        elif name == "symlink":
            arguments = [arguments[0], AT_WORKING_FOLDER, arguments[1]]

        if name in ("rename", "renameat", "renameat2", "link", "linkat"):
            self._move(process, _path_at(process, thread, arguments), _path_at(process, thread, arguments[2:]))
        elif name in ("symlink", "symlinkat"):
            # Whoever reads through the link may be gpuwheel itself, as it collects the outputs.
            folder = os.path.dirname(_path_at(process, thread, arguments[1:]))
            self._add(process, READ, folder and os.path.join(folder, process.text(arguments[0])))
            self.is_changing_links = True
        elif name == "connect":
            self._connect(process, thread, process.read(arguments[1], min(arguments[2] & 0xFFFF, 110)))
        elif name in ("ptrace", "clone"):
            self.hindrances.add("it runs a debugger or a sanitizer")
        elif name:
            self.gaps.add(f"it calls {name}, after which its paths cannot be followed")
        else:
            self.gaps.add("it runs a 32-bit program")

    def _look(self, process: Process, thread: int, path: str) -> None:
        if path == REQUEST + accesses.COPYING:
            self._copying.add(thread)
        elif path.startswith(REQUEST):
            self._grant(process, path.removeprefix(REQUEST))
        else:
            self._add(process, LOOK, path)

    def _open(self, process: Process, thread: int, path: str, flags: int) -> None:
        mode = flags & _WRITING
        # setuptools finds out what is a folder by trying to list it.
        if flags & _O_PATH or (flags & _O_DIRECTORY and os.path.isfile(path)):
            use = LOOK
        elif not mode:
            use = READ | COMPILE if process.is_compiler or process.is_linker else READ
        elif flags & os.O_EXCL:
            use = LOOK | WRITE
        elif flags & os.O_TRUNC:
            use = REPLACE | WRITE
        else:
            use = READ | WRITE if mode == os.O_RDWR else WRITE
        if thread in self._copying:
            self._copying.remove(thread)
            use |= COPY
        self._add(process, use, path)
        if mode and process.is_compiler:
            process.written.add(path)

    def _execute(self, process: Process, thread: int, path: str, depth: int = 0) -> None:
        """The kernel opens a script's interpreter by itself, so the script's first line has to be read here."""
        self._add(process, READ, path)
        if depth > 4 or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return
        status = os.stat(path)
        if status.st_mode & stat.S_ISUID and status.st_uid != os.stat(f"/proc/{process.pid}").st_uid:
            self.hindrances.add(f"it runs {os.path.basename(path)}, which needs privileges")
        with open(path, "rb") as file:
            line = file.readline(256)
        if line.startswith(b"#!") and (words := line[2:].split()):
            self._execute(process, thread, process.whole_path(thread, os.fsdecode(words[0])), depth + 1)

    def _move(self, process: Process, old: str, new: str) -> None:
        self._add(process, READ | MOVE, old)
        if os.path.islink(old) or os.path.isdir(old) or os.path.islink(new):
            self.is_changing_links = True
        else:
            self._add(process, REPLACE | WRITE, new)
        if process.is_compiler:
            process.written.add(new)

    def _connect(self, process: Process, thread: int, address: bytes) -> None:
        (family,) = struct.unpack_from("H", address)
        is_abstract = family == _AF_UNIX and address[2:3] == b"\0"
        if is_abstract or (family in (_AF_INET, _AF_INET6) and int.from_bytes(address[2:4]) not in _NAME_PORTS):
            for observation in self._observations_of(process):
                observation.has_used_network = True
        elif family == _AF_UNIX:
            path = process.whole_path(thread, os.fsdecode(address[2:].partition(b"\0")[0]))
            if not path.startswith(_NAME_SERVICES):
                self._add(process, READ, path)

    def _grant(self, process: Process, request: str) -> None:
        """Do what the compiler wrapper asks for."""
        verb, _, rest = request.partition("/")
        if verb == accesses.PAUSE:
            process.is_paused = True
        elif verb == accesses.RESUME:
            # The objects that it takes from the cache are a compiler's work.
            process.is_paused, process.is_compiler = False, True
        elif verb == accesses.BEGIN:
            process.part_of_children = AccessLog()
        elif verb == accesses.END and process.part_of_children:
            if not self.gaps and not process.part_of_children.has_used_network:
                with open(f"/{rest}", "w", encoding="utf-8") as file:
                    json.dump(vars(process.part_of_children.accesses), file)
            process.part_of_children = process.part

    def _observations_of(self, process: Process) -> tuple[AccessLog, ...]:
        if process.is_paused:
            return ()
        return (self._whole, process.part) if process.part else (self._whole,)

    def _add(self, process: Process, use: int, path: str) -> None:
        for observation in self._observations_of(process):
            if path and (use, path) not in observation.seen:
                observation.seen.add((use, path))
                observation.accesses.add(use, *self._resolver.resolve(path))


def _path_at(process: Process, thread: int, arguments: list[int]) -> str:
    """Return the path that a folder's descriptor and the address of a name stand for."""
    return process.whole_path(thread, process.text(arguments[1]), arguments[0])
