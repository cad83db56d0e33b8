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
        record, toolchain, *command = sys.argv[1:]
        os.get_exec_path()  # This imports a module, which would otherwise count as an input of the build.
        try:
            _be_traced(record, Observer(tuple(json.loads(toolchain))))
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

    def _be_traced(record: str, observer: Observer) -> None:
        machine, command = linux.find_machine(os.uname().machine), os.getpid()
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
                    _trace(_Tracer(machine, command, observer), record, from_command, to_command)
            finally:
                os._exit(0)
        os.close(to_command)
        linux.allow_tracer(int(os.read(from_tracer, 32) or 0))
        os.write(to_tracer, b"!")
        answer = os.read(from_tracer, 32)
        if answer != b"0":
            raise OSError(f"ptrace: {os.strerror(int(answer))}" if answer else "the tracer did not start")
        linux.stop_at_file_calls(machine)

    def _trace(tracer: _Tracer, record: str, from_command: int, to_command: int) -> None:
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
        def __init__(self, machine: linux.SyscallConvention, command: int, observer: Observer) -> None:
            self.command, self.observer = command, observer
            self._machine = machine
            self._threads = {command}
            self._is_ending = False

        def end_with_owner(self, owner: int) -> None:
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
                    self._on_stop(thread, event=status >> 16, sent=os.WSTOPSIG(status))
                except ProcessLookupError:
                    continue  # It was killed meanwhile.

        def _on_stop(self, thread: int, event: int, sent: int) -> None:
            if self._is_ending:
                os.kill(thread, signal.SIGKILL)
            elif event == linux.EVENT_STOP and sent != signal.SIGTRAP:
                linux.leave_stopped(thread)
            elif sent == linux.CALL_RETURNED:
                self.observer.forget_links()
                linux.resume(thread)
            elif event in (linux.EVENT_SECCOMP, linux.EVENT_EXEC):
                self._observe(thread, event)
            else:
                linux.resume(thread, 0 if event else sent)

        def _observe(self, thread: int, event: int) -> None:
            failure = None
            self.observer.is_changing_links = False
            try:
                if event == linux.EVENT_SECCOMP:
                    self.observer.on_call(thread, *self._machine.pending_call(thread))
                else:
                    former_id = linux.id_before_exec(thread)
                    if former_id != thread:
                        self._threads.discard(former_id)
                    self.observer.on_exec(thread, former_id)
            except Exception as error:  # The build goes on, and its result is not kept.
                failure = error
            if self.observer.hindrances:
                self._end_all()  # The build is going to be run again without a tracer.
                return
            if self.observer.is_changing_links:
                linux.resume_until_return(thread)
            else:
                linux.resume(thread)
            if failure:
                self.observer.gaps.add(f"one of its processes could not be observed ({failure})")

        def _end_all(self) -> None:
            self._is_ending = True
            for thread in list(self._threads):
                with suppress(ProcessLookupError):
                    os.kill(thread, signal.SIGKILL)
