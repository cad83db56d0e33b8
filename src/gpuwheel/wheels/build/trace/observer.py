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

# Maps each call whose path is relative to the working folder to the newer call that takes a folder's descriptor first.
_OLDER_CALLS = {
    **dict.fromkeys(("access", "chdir", "lstat", "readlink", "stat"), "faccessat"),
    "open": "openat",
    "creat": "openat",
    "execve": "execveat",
    "mkdir": "mkdirat",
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
    """Records the paths that the processes of one command use, from the events that the tracer reports.

    `toolchain` are folders whose identity is already known, so what compilers look for in them is not recorded.
    """

    def __init__(self, toolchain: tuple[str, ...]) -> None:
        self.gaps: set[str] = set()
        """What the build did that may have given it an input which is not in the record."""
        self.incompatibilities: set[str] = set()
        """What the build did that does not work under a tracer."""
        self.is_changing_links = False
        """Set by a call after whose return `forget_links` has to be called."""
        self._build_log = AccessLog()
        self._device_code: set[str] = set()
        self._has_compiled = False
        self._resolver = Resolver()
        self._toolchain = toolchain
        self._toolchain_bytes = tuple(map(os.fsencode, toolchain))
        self._is_in_toolchain: dict[bytes, bool] = {}
        """Whether a folder really lies in the toolchain, by the name that a call used for it."""
        self._processes: dict[int, Process] = {}
        """The process of each thread, by the thread's id."""
        self._copying: set[int] = set()
        """The threads that have said that the next file which they open is for a plain copy."""

    def record(self) -> dict[str, object]:
        """Return all that was observed, in the form that is written to the tracer's JSON file."""
        gaps = sorted(self.gaps)
        if self._build_log.has_used_network:
            gaps.append("it uses the network")
        return {
            **vars(self._build_log.accesses),
            "gaps": gaps,
            "hindrances": sorted(self.incompatibilities),
            "device_code": sorted(self._device_code),
            "has_compiled": self._has_compiled,
        }

    def on_call(self, thread: int, name: str, arguments: list[int]) -> None:
        """Record the system call that a thread is about to make."""
        process = self._processes.get(thread) or self._register(thread)
        if self._can_skip(process, name, arguments):
            return
        if name == "creat":
            arguments = [arguments[0], os.O_WRONLY | os.O_TRUNC]
        if name in _OLDER_CALLS:
            name, arguments = _OLDER_CALLS[name], [AT_WORKING_FOLDER, *arguments]

        if name in _LOOKING_CALLS:
            self._on_look(process, thread, _path_at(process, thread, arguments))
        elif name == "openat":
            self._on_open(process, thread, _path_at(process, thread, arguments), arguments[2])
        elif name == "openat2":
            (flags,) = struct.unpack("Q", process.read(arguments[2], 8))
            self._on_open(process, thread, _path_at(process, thread, arguments), flags)
        elif name == "execveat":
            self._on_execute(process, thread, _path_at(process, thread, arguments))
        elif name in ("getdents", "getdents64"):
            self._on_list(process, process.descriptor_path(thread, arguments[0]))
        else:
            self._on_rare_call(process, thread, name, arguments)

    def on_exec(self, thread: int, former_id: int) -> None:
        """Record that a thread has started a new program. `former_id` is the id that it had before."""
        if former_id != thread:
            self._processes.pop(former_id, None)
        process = self._processes.get(thread) or self._register(thread)
        process.on_new_program()
        self._has_compiled |= process.is_compiler or process.is_linker

    def on_exit(self, thread: int) -> None:
        """Forget a thread that has ended. If it was a compiler, records the device code that it wrote.

        The compiler's parent learns of its end only later, so its files still exist.
        """
        process = self._processes.pop(thread, None)
        if process and process.pid == thread:
            process.close()
            for path in process.written:
                with suppress(OSError, ValueError):
                    self._device_code.update(fingerprints(path).values())

    def forget_links(self) -> None:
        """Drop all that is remembered about resolved paths, because a link has been created or moved."""
        self._resolver.forget()
        self._build_log.seen.clear()
        for process in self._processes.values():
            process.statted_paths.clear()
            if process.children_log:
                process.children_log.seen.clear()

    def _can_skip(self, process: Process, name: str, arguments: list[int]) -> bool:
        """Return whether a call needs no record, which is decided cheaply for the commonest ones.

        Those are the calls of a wrapper that is starting, repeated status calls, and searches in the toolchain.
        """
        position = _PATH_OF_LOOKING_CALL.get(name)
        if name == "openat" and (process.is_compiler or process.is_paused) and not arguments[2] & _WRITING:
            position = 1
        if position is None or not arguments[position]:
            return False

        path = process.read_short_string(arguments[position])
        if process.is_paused:
            return not path.startswith(b"/proc/")
        if not path.startswith(self._toolchain_bytes):
            return name != "openat" and process.is_repeated_stat(path)

        folder = path.rpartition(b"/")[0]
        if folder not in self._is_in_toolchain:
            self._is_in_toolchain[folder] = is_below(self._resolver.resolve(os.fsdecode(folder))[0], self._toolchain)
        return self._is_in_toolchain[folder]

    def _register(self, thread: int) -> Process:
        """Find out from /proc which process a new thread belongs to, and return that process."""
        with open(f"/proc/{thread}/status", "rb") as file:
            status = dict(line.split(b":", 1) for line in file)
        pid, parent = int(status[b"Tgid"]), int(status[b"PPid"])
        process = self._processes.get(pid) or Process(pid, self._processes.get(parent))
        self._processes[thread] = self._processes[pid] = process
        return process

    def _on_rare_call(self, process: Process, thread: int, name: str, arguments: list[int]) -> None:
        """Handle renames, links and connections, and the calls that make the record incomplete."""
        if name in ("rename", "link"):
            arguments = [AT_WORKING_FOLDER, arguments[0], AT_WORKING_FOLDER, arguments[1]]
        elif name == "symlink":
            arguments = [arguments[0], AT_WORKING_FOLDER, arguments[1]]

        if name in ("rename", "renameat", "renameat2", "link", "linkat"):
            self._on_move(process, _path_at(process, thread, arguments), _path_at(process, thread, arguments[2:]))
        elif name in ("symlink", "symlinkat"):
            # Whoever reads through the link may be gpuwheel itself, as it collects the outputs.
            folder = os.path.dirname(_path_at(process, thread, arguments[1:]))
            if folder:
                self._add(process, READ, os.path.join(folder, process.read_string(arguments[0])))
            self.is_changing_links = True
        elif name == "connect":
            self._on_connect(process, thread, process.read(arguments[1], min(arguments[2] & 0xFFFF, 110)))
        elif name in ("ptrace", "clone"):
            self.incompatibilities.add("it runs a debugger or a sanitizer")
        elif name:
            self.gaps.add(f"it calls {name}, after which its paths cannot be followed")
        else:
            self.gaps.add("it runs a 32-bit program")

    def _on_look(self, process: Process, thread: int, path: str) -> None:
        """Record a call that only asks about a path. Some paths are requests to the tracer instead."""
        if path == REQUEST + accesses.COPYING:
            self._copying.add(thread)
        elif path.startswith(REQUEST):
            self._on_request(process, path.removeprefix(REQUEST))
        else:
            self._add(process, LOOK, path)

    def _on_list(self, process: Process, folder: str) -> None:
        """Record that a folder is listed."""
        if folder:
            for log in self._logs_of(process):
                log.accesses.add_listing(folder)

    def _on_open(self, process: Process, thread: int, path: str, flags: int) -> None:
        """Record that a file is opened, as the kind of use that its flags imply."""
        mode = flags & _WRITING
        # setuptools finds out what is a folder by trying to list it.
        if flags & _O_PATH or (flags & _O_DIRECTORY and os.path.isfile(path)):
            use = LOOK
        elif not mode:
            use = READ
            if process.is_compiler or process.is_linker:
                use |= COMPILE
        elif flags & os.O_EXCL:
            use = LOOK | WRITE
        elif flags & os.O_TRUNC:
            use = REPLACE | WRITE
        elif mode == os.O_RDWR:
            use = READ | WRITE
        else:
            use = WRITE

        if thread in self._copying:
            self._copying.remove(thread)
            use |= COPY
        self._add(process, use, path)
        if mode and process.is_compiler:
            process.written.add(path)

    def _on_execute(self, process: Process, thread: int, path: str, depth: int = 0) -> None:
        """Record that a program is run, and also its interpreter if it is a script.

        The kernel opens the interpreter by itself, so the script's first line has to be read here.
        """
        self._add(process, READ, path)
        if depth > 4 or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return

        status = os.stat(path)
        if status.st_mode & stat.S_ISUID and status.st_uid != os.stat(f"/proc/{process.pid}").st_uid:
            self.incompatibilities.add(f"it runs {os.path.basename(path)}, which needs privileges")

        with open(path, "rb") as file:
            line = file.readline(256)
        if line.startswith(b"#!") and (words := line[2:].split()):
            self._on_execute(process, thread, process.absolute_path(thread, os.fsdecode(words[0])), depth + 1)

    def _on_move(self, process: Process, old: str, new: str) -> None:
        """Record that the path `old` is renamed or hard-linked to `new`."""
        self._add(process, READ | MOVE, old)
        if os.path.islink(old) or os.path.isdir(old) or os.path.islink(new):
            self.is_changing_links = True
        else:
            self._add(process, REPLACE | WRITE, new)
        if process.is_compiler:
            process.written.add(new)

    def _on_connect(self, process: Process, thread: int, address: bytes) -> None:
        """Record a connection to a socket address, as use of the network or as a read of the socket's file."""
        (family,) = struct.unpack_from("H", address)
        is_abstract = family == _AF_UNIX and address[2:3] == b"\0"
        is_internet = family in (_AF_INET, _AF_INET6) and int.from_bytes(address[2:4]) not in _NAME_PORTS
        if is_abstract or is_internet:
            for log in self._logs_of(process):
                log.has_used_network = True
        elif family == _AF_UNIX:
            path = process.absolute_path(thread, os.fsdecode(address[2:].partition(b"\0")[0]))
            if not path.startswith(_NAME_SERVICES):
                self._add(process, READ, path)

    def _on_request(self, process: Process, request: str) -> None:
        """Carry out a request of the compiler wrapper: to pause, to resume, or to record its children."""
        verb, _, rest = request.partition("/")
        if verb == accesses.PAUSE:
            process.is_paused = True
        elif verb == accesses.RESUME:
            process.is_paused = False
            process.is_compiler = True  # The objects that the wrapper takes from the cache count as a compiler's work.
        elif verb == accesses.BEGIN:
            process.children_log = AccessLog()
        elif verb == accesses.END and process.children_log:
            if not self.gaps and not process.children_log.has_used_network:
                with open(f"/{rest}", "w", encoding="utf-8") as file:
                    json.dump(vars(process.children_log.accesses), file)
            process.children_log = process.log

    def _logs_of(self, process: Process) -> tuple[AccessLog, ...]:
        """Return the logs that get a process's accesses. There are none while it is paused."""
        if process.is_paused:
            return ()
        if process.log:
            return (self._build_log, process.log)
        return (self._build_log,)

    def _add(self, process: Process, use: int, path: str) -> None:
        """Record a use of a path in each of the process's logs that does not have it yet."""
        for log in self._logs_of(process):
            if path and (use, path) not in log.seen:
                log.seen.add((use, path))
                log.accesses.add(use, *self._resolver.resolve(path))


def _path_at(process: Process, thread: int, arguments: list[int]) -> str:
    """Return the absolute path for two arguments of a call: a folder's descriptor and the address of a name."""
    return process.absolute_path(thread, process.read_string(arguments[1]), arguments[0])
