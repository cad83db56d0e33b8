"""The kernel's side of tracing: the system calls that matter, the filter that stops at them, and ptrace itself."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from functools import cache
from operator import itemgetter

# Each call's number on x86_64 and on aarch64, which lacks the older calls.
_NUMBERS = {
    "access": (21, None),
    "chdir": (80, 49),
    "chroot": (161, 51),
    "clone": (56, 220),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "io_uring_setup": (425, 425),
    "link": (86, None),
    "linkat": (265, 37),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mount": (165, 40),
    "move_mount": (429, 429),
    "newfstatat": (262, 79),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "openat2": (437, 437),
    "pivot_root": (155, 41),
    "ptrace": (101, 117),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "setns": (308, 268),
    "stat": (4, None),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
}

_CONT, _SYSCALL, _GETEVENTMSG, _GETREGSET, _SEIZE, _LISTEN = 7, 24, 0x4201, 0x4204, 0x4206, 0x4208
_MARK_RETURNS, _FOLLOW_CHILDREN, _REPORT_EXEC, _REPORT_SECCOMP, _KILL_ON_EXIT = 0x1, 0xE, 0x10, 0x80, 0x100000
EVENT_EXEC, EVENT_SECCOMP, EVENT_STOP = 4, 7, 128
CALL_RETURNED = 0x85
"""What a thread reports in place of a signal, after `resume_until_return`."""
_GENERAL_REGISTERS = 1

_SET_SECCOMP, _SET_NO_NEW_PRIVS, _SET_PTRACER, _FILTER_MODE = 22, 38, 0x59616D61, 2
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _STOP, _FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
_NUMBER_OFFSET, _MACHINE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_X32_CALL, _AT_EMPTY_PATH, _CLONE_UNTRACED = 0x40000000, 0x1000, 0x800000


class SyscallConvention:
    """How one kind of processor passes system calls.

    `column` selects its numbers in `_NUMBERS`, and `registers` is how many general registers it has. `number` and
    `arguments` are the indexes of those that hold a call's number and its first four arguments.
    """

    def __init__(
        self, column: int, audit_id: int, registers: int, number: int, arguments: tuple[int, int, int, int]
    ) -> None:
        self.audit_id = audit_id
        self.names: dict[int, str] = {}
        """The name of each traced call, by its number."""
        for name, numbers in _NUMBERS.items():
            call_number = numbers[column]
            if call_number is not None:
                self.names[call_number] = name
        self._number = number
        self._arguments = itemgetter(*arguments)
        self._registers = (ctypes.c_int64 * registers)()
        self._size = ctypes.sizeof(self._registers)
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self._registers), self._size)

    def pending_call(self, thread: int) -> tuple[str, list[int]]:
        """Return the name and arguments of the call at which a thread has stopped. A 32-bit call has no name."""
        self._vector[1] = self._size
        _ptrace(_GETREGSET, thread, _GENERAL_REGISTERS, ctypes.addressof(self._vector))
        if self._vector[1] != self._size:
            return "", []
        registers = self._registers
        return self.names.get(registers[self._number], ""), list(self._arguments(registers))


def convention_of(name: str) -> SyscallConvention:
    """Return the system call convention of a processor, given its name as `uname -m` prints it."""
    if name == "x86_64":
        return SyscallConvention(0, 0xC000003E, registers=27, number=15, arguments=(14, 13, 12, 7))
    if name == "aarch64":
        return SyscallConvention(1, 0xC00000B7, registers=34, number=8, arguments=(0, 1, 2, 3))
    raise OSError(errno.ENOSYS, f"{name} processors are not supported")


def allow_tracer(tracer: int) -> None:
    """Let a process that is not our ancestor trace us. Only kernels with Yama need this; the others refuse it."""
    _libc().prctl(_SET_PTRACER, tracer, 0, 0, 0)


def stop_at_file_calls(convention: SyscallConvention) -> None:
    """Install a seccomp filter that stops this process and its descendants at only the calls in `_NUMBERS`."""
    instructions = _seccomp_filter(convention)
    packed = b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
    code = ctypes.create_string_buffer(packed)
    program = (ctypes.c_size_t * 2)(len(instructions), ctypes.addressof(code))
    _prctl(_SET_NO_NEW_PRIVS, 1)
    _prctl(_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(program))


def attach(process: int) -> None:
    """Start tracing a process and all that it starts. The kernel kills them all if the tracer dies."""
    _ptrace(_SEIZE, process, 0, _MARK_RETURNS | _FOLLOW_CHILDREN | _REPORT_EXEC | _REPORT_SECCOMP | _KILL_ON_EXIT)


def resume(thread: int, signal: int = 0) -> None:
    """Let a stopped thread continue, and deliver `signal` to it unless that is 0."""
    _ptrace(_CONT, thread, 0, signal)


def resume_until_return(thread: int) -> None:
    """Let a stopped thread make its system call, and stop it again when the call returns."""
    _ptrace(_SYSCALL, thread, 0, 0)


def leave_stopped(thread: int) -> None:
    """Let a thread that a signal has stopped wait for SIGCONT, as it would without a tracer."""
    _ptrace(_LISTEN, thread, 0, 0)


def id_before_exec(thread: int) -> int:
    """Return the id that a thread had before its exec, in which it took over the id of its process."""
    message = ctypes.c_ulong()
    _ptrace(_GETEVENTMSG, thread, 0, ctypes.addressof(message))
    return message.value


_Instruction = tuple[int, int, int, int]
"""A BPF instruction: its code, how many instructions to skip if true and if false, and its operand."""


def _seccomp_filter(convention: SyscallConvention) -> list[_Instruction]:
    """Return the BPF program that stops at the calls in `_NUMBERS`, and at every call of another ABI."""
    stop = (_RETURN, 0, 0, _STOP)
    allow = (_RETURN, 0, 0, _ALLOW)
    special = {
        # Programs fall back on plain calls, as they do in Docker.
        "io_uring_setup": [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)],
        # With this flag it is glibc's fstat, of a file that is already open.
        "newfstatat": [(_LOAD, 0, 0, _ARGUMENTS_OFFSET + 3 * 8), (_JUMP_IF_SET, 0, 1, _AT_EMPTY_PATH), allow, stop],
        "clone": [(_LOAD, 0, 0, _ARGUMENTS_OFFSET), (_JUMP_IF_SET, 0, 1, _CLONE_UNTRACED), stop, allow],
    }

    program = [(_LOAD, 0, 0, _MACHINE_OFFSET), (_JUMP_IF_EQUAL, 1, 0, convention.audit_id), stop]
    program += [(_LOAD, 0, 0, _NUMBER_OFFSET), (_JUMP_IF_SET, 0, 1, _X32_CALL), stop]
    for number, name in convention.names.items():
        body = special.get(name, [stop])
        program += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    return [*program, allow]


@cache
def _libc() -> ctypes.CDLL:
    """Return the C library, with the argument types of `ptrace` and `prctl` declared."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.ptrace.argtypes = [ctypes.c_long] * 4
    libc.prctl.argtypes = [ctypes.c_long] * 5
    return libc


def _ptrace(request: int, thread: int, address: int, data: int) -> None:
    if _libc().ptrace(request, thread, address, data) == -1:
        raise _last_error()


def _prctl(option: int, value: int, address: int = 0) -> None:
    if _libc().prctl(option, value, address, 0, 0) == -1:
        raise _last_error()


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
