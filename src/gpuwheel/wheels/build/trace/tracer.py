"""Starts one command of a build under a tracer, which records what it uses and ends what it leaves running.

This process becomes the command, so its status and its signals are as they would be without a tracer. The tracer is a
process apart. It lasts until the command and all its descendants have ended, and kills them when the build's lock is
released, which the kernel does too if gpuwheel is killed.
"""
# ruff: noqa: PTH104, PTH115, PTH118, PTH120, PTH123, T201

from __future__ import annotations

import _thread
import json
import os
import signal
import sys
from contextlib import suppress

from gpuwheel.wheels.build.trace import linux
from gpuwheel.wheels.build.trace.accesses import UNTRACED
from gpuwheel.wheels.build.trace.locks import OWNER_LOCK, TRACERS_LOCK, wait_for_lock
from gpuwheel.wheels.build.trace.observer import Observer

_ALL_THREADS = 0x40000000

if sys.platform == "linux":

    def main() -> None:
        """Start a tracer, and then replace this process with the command.

        The arguments are the record's file, the toolchain's folders as JSON, and the command. If tracing is refused,
        the reason is written beside the record and the command runs all the same.
        """
        record, toolchain, *command = sys.argv[1:]
        os.get_exec_path()  # This imports a module, which would otherwise count as an input of the build.
        try:
            _start_tracer(record, Observer(tuple(json.loads(toolchain))))
            del os.environ[UNTRACED]
        except OSError as error:
            with open(f"{record}.refused", "w", encoding="utf-8") as file:
                file.write(error.strerror or str(error))

        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execvp(command[0], command)
        except OSError as error:
            print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(127)

    def _start_tracer(record: str, observer: Observer) -> None:
        """Fork a tracer and wait until it has attached to this process. Raises OSError if that is not possible."""
        convention = linux.convention_of(os.uname().machine)
        command = os.getpid()
        if os.readlink("/proc/self") != str(command):
            raise OSError("/proc belongs to another namespace")

        from_tracer, to_command = os.pipe()
        from_command, to_tracer = os.pipe()
        # The tracer is a grandchild, since a command that waits for all its children would wait for a child too.
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            try:
                if not os.fork():
                    os.close(to_tracer)
                    _run_tracer(_Tracer(convention, command, observer), record, from_command, to_command)
            finally:
                os._exit(0)
        os.close(to_command)

        # The tracer sends its process id, waits for permission to attach, and answers with 0 or an errno.
        linux.allow_tracer(int(os.read(from_tracer, 32) or 0))
        os.write(to_tracer, b"!")
        answer = os.read(from_tracer, 32)
        if not answer:
            raise OSError("the tracer did not start")
        if answer != b"0":
            raise OSError(f"ptrace: {os.strerror(int(answer))}")
        linux.stop_at_file_calls(convention)

    def _run_tracer(tracer: _Tracer, record: str, from_command: int, to_command: int) -> None:
        """Run in the tracer's process: attach to the command, follow it to its end, and write the record."""
        folder = os.path.dirname(record)
        os.setsid()
        os.chdir("/")
        for stream in (1, 2):  # gpuwheel reads a command's output until nobody has it open.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        wait_for_lock(os.open(os.path.join(folder, TRACERS_LOCK), os.O_RDONLY), shared=True)
        owner = os.open(os.path.join(folder, OWNER_LOCK), os.O_RDONLY)

        os.write(to_command, b"%d" % os.getpid())
        os.read(from_command, 1)
        try:
            linux.attach(tracer.command)
        except OSError as error:
            os.write(to_command, b"%d" % (error.errno or 1))
            return
        os.write(to_command, b"0")

        _thread.start_new_thread(tracer.end_with_owner, (owner,))
        tracer.follow()
        with open(f"{record}.part", "w", encoding="utf-8") as file:
            file.write(json.dumps(tracer.observer.record()))
        os.rename(f"{record}.part", record)

    class _Tracer:
        """The ptrace loop, which passes the events of a command and its descendants to an observer."""

        def __init__(self, convention: linux.SyscallConvention, command: int, observer: Observer) -> None:
            self.command = command
            """The process id of the command."""
            self.observer = observer
            self._convention = convention
            self._threads = {command}
            self._is_ending = False

        def end_with_owner(self, owner: int) -> None:
            """Wait until gpuwheel releases the owner lock, and then kill every traced process."""
            wait_for_lock(owner, shared=True)
            self._end_all()

        def follow(self) -> None:
            """Handle each stop of each thread, until no thread is left."""
            while True:
                try:
                    thread, status = os.waitpid(-1, _ALL_THREADS)
                except ChildProcessError:
                    return
                if not os.WIFSTOPPED(status):
                    self._threads.discard(thread)
                    self.observer.on_exit(thread)
                    continue
                self._threads.add(thread)
                try:
                    self._on_stop(thread, event=status >> 16, stop_signal=os.WSTOPSIG(status))
                except ProcessLookupError:
                    continue  # It was killed meanwhile.

        def _on_stop(self, thread: int, event: int, stop_signal: int) -> None:
            """Handle one stop of a thread: a system call, an exec, a new child, or a signal."""
            if self._is_ending:
                os.kill(thread, signal.SIGKILL)
            elif event == linux.EVENT_STOP and stop_signal != signal.SIGTRAP:
                linux.leave_stopped(thread)
            elif stop_signal == linux.CALL_RETURNED:
                self.observer.forget_links()
                linux.resume(thread)
            elif event in (linux.EVENT_SECCOMP, linux.EVENT_EXEC):
                self._observe(thread, event)
            elif event:
                linux.resume(thread)
            else:
                linux.resume(thread, stop_signal)  # The signal was meant for the thread, so it is passed on.

        def _observe(self, thread: int, event: int) -> None:
            """Report a system call or an exec to the observer, and let the thread continue."""
            failure = None
            self.observer.is_changing_links = False
            try:
                if event == linux.EVENT_SECCOMP:
                    self.observer.on_call(thread, *self._convention.pending_call(thread))
                else:
                    former_id = linux.id_before_exec(thread)
                    if former_id != thread:
                        self._threads.discard(former_id)
                    self.observer.on_exec(thread, former_id)
            except Exception as error:  # The build goes on, and its result is not kept.
                failure = error

            if self.observer.incompatibilities:
                self._end_all()  # The build is going to be run again without a tracer.
                return
            if self.observer.is_changing_links:
                linux.resume_until_return(thread)
            else:
                linux.resume(thread)
            if failure:
                self.observer.gaps.add(f"one of its processes could not be observed ({failure})")

        def _end_all(self) -> None:
            """Kill every traced thread, and from now on each new one as soon as it stops."""
            self._is_ending = True
            for thread in list(self._threads):
                with suppress(ProcessLookupError):
                    os.kill(thread, signal.SIGKILL)
