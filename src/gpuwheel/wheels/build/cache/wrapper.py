"""Stands in for each compiler of a build.

It gives nvcc the cell's architectures, reuses object files, and keeps compilers within the memory that there is.

It starts once for every file, in an interpreter without site-packages, so it imports little. An object is reused only
after the compiler's own preprocessor has said which files it would read today, in every host and device pass, and
only while all else that the compiler was seen to use is as it was.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpuwheel.wheels.build.cache.compile_command import CompileCommand, read_dependencies, write_dependencies
from gpuwheel.wheels.build.cache.nvcc_targets import FLAG_VARIABLES, Retargeted
from gpuwheel.wheels.build.cache.object_inputs import UncacheableError, UnlistedInputs, ask_tracer, observed
from gpuwheel.wheels.build.cache.sealed import read_sealed, write_sealed
from gpuwheel.wheels.build.trace.accesses import RESUME, UNTRACED, Accesses, is_below, state_from

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

INSIDE = "GPUWHEEL_IN_COMPILER"
"""Set for the compiler, whose own calls of the host compiler are no business of the cache's."""
TRIAL = "GPUWHEEL_TRIAL"
"""Set where a build system only tries the compiler on a tiny program."""
TRIAL_HEADER = "GPUWHEEL_TRIAL_HEADER"
"""Names a header that such a program gets, if it is in CUDA."""

# Variables that differ between builds, and that no compiler reads. An unknown one only costs a miss.
_IRRELEVANT = re.compile(
    r"_|PWD|OLDPWD|SHLVL|MAKE.*|MFLAGS|MAX_JOBS|NVCC_THREADS|CMAKE_.*|NINJA.*|CARGO_.*|NPY_.*|GPUWHEEL_.*|_?PYTHON.*|PLAT"
    r"|SKBUILD.*|SETUPTOOLS.*|_PYPROJECT.*|PEP517.*|UV_.*|PIP_.*|SSL_.*|GIT_.*|NETRC|XDG_.*|.*_(PROXY|proxy|CA_BUNDLE)"
)
_FORMAT = "2"
"""Part of the name of each entry. Change it with their layout."""
_PATIENCE_SECONDS = 2
_WAITING = "waiting for a compiler slot, since other builds on this machine hold them all; build.jobs sets their number"


class Wrapper:
    def __init__(self, settings: dict[str, Any], command: CompileCommand) -> None:
        self._settings = settings
        self._command = command
        self._env = {**os.environ, INSIDE: "1"}
        self._saved = 0.0
        self._record = f"{self._settings['journal']}.{os.getpid()}"
        search = [os.getcwd(), *command.include_folders()]
        self._unlisted = UnlistedInputs(settings["folders"], settings["real cache"], settings["temp"], search)

    def run(self) -> int:
        command, outcome, entry = self._command, "compiled" if self._command.sources else "linked", ""
        if command.is_cacheable and self._settings["write"] and UNTRACED not in os.environ:
            try:
                outcome, entry = self._through_cache()
                status = 0
            except subprocess.CalledProcessError as error:
                status = error.returncode
            except (UncacheableError, OSError, ValueError, zlib.error) as error:
                print(f"gpuwheel: warning: compiling without the cache: {error}", file=sys.stderr)
                status = self._plainly()
        else:
            status = self._plainly()
        line = {
            "outcome": outcome if status == 0 else "failed",
            "sources": command.sources,
            "entry": entry,
            "saved": self._saved,
        }
        with open(self._settings["journal"], "a", encoding="utf-8") as journal:
            journal.write(json.dumps(line) + "\n")
        if status < 0:
            print(f"{os.path.basename(command.program)} died due to signal {-status}", file=sys.stderr)
        return 128 - status if status < 0 else status

    def _plainly(self) -> int:
        with self._slots() as threads:
            # The last value wins.
            return subprocess.call([self._command.program, *self._command.given, *threads], env=self._env)

    def _through_cache(self) -> tuple[str, str]:
        command, output = self._command, self._command.values["output"]
        family = f"objects/{self._family()}"
        is_new = not any(os.path.isdir(os.path.join(folder, family)) for folder in self._settings["read"])
        # The first time there is nothing to find, and gcc and nvcc list the files as they compile.
        listing = f"{output}.gpuwheel.d" if is_new and len(command.passes()) == 1 else None
        if listing is None:
            started = time.monotonic()
            with observed(self._record) as scanned:
                files = self._scan()
            if name := self._reuse(family, files, scanned):
                self._saved = max(0.0, self._saved - (time.monotonic() - started))
                return "reused", name

        with self._slots() as threads, observed(self._record) as seen:
            started = time.monotonic()
            extra = [*threads, *(["-MD", "-MF", listing] if listing else [])]
            words = [command.program, *command.rest, "-c", "-o", output, *extra]
            done = subprocess.run(words, env=self._env, stderr=subprocess.PIPE, check=False)
        seconds = b"%.2f" % (time.monotonic() - started)
        sys.stderr.buffer.write(done.stderr)
        done.check_returncode()
        if listing:
            with open(listing, encoding="utf-8") as file:
                files = self._checked(read_dependencies(file.read()))
            os.unlink(listing)
        self._tell_build_system(files)
        try:
            digest, listed = self._digest_of(files)
            inputs = self._unlisted.describe(seen, listed, [output])
            content = b"\0".join([seconds, done.stderr.replace(b"\0", b""), inputs, _read(output)])
            write_sealed(self._settings["write"], f"{family}/{digest}", zlib.compress(content, 1))
        except (UncacheableError, OSError) as error:
            print(f"gpuwheel: warning: {command.sources[0]} is not cached: {error}", file=sys.stderr)
            return "compiled", ""
        return "compiled", f"{family}/{digest}"

    def _reuse(self, family: str, files: list[str], scanned: Accesses) -> str:
        """Write the object from an entry that still holds, and return the entry's name. Return nothing if none does."""
        digest, listed = self._digest_of(files)
        name = f"{family}/{digest}"
        for folder in self._settings["read"]:
            if (content := read_sealed(folder, name)) is None:
                continue
            seconds, warnings, inputs, built = zlib.decompress(content).split(b"\0", 3)
            if self._unlisted.still_hold(inputs, scanned, listed):
                self._saved = float(seconds)
                sys.stderr.buffer.write(warnings)
                with open(self._command.values["output"], "wb") as file:
                    file.write(built)
                self._tell_build_system(files)
                return name
        return ""

    def _scan(self) -> list[str]:
        files = []
        for arguments in self._command.passes():
            done = subprocess.run(
                [self._command.program, *arguments, "-M"], env=self._env, capture_output=True, check=False
            )
            if done.returncode:
                raise UncacheableError("the preprocessor failed")
            files += read_dependencies(os.fsdecode(done.stdout))
        return self._checked(files)

    def _checked(self, files: list[str]) -> list[str]:
        """A compiler's own temporary headers are gone by now, and follow from the others."""
        kept = [
            name for name in dict.fromkeys(files) if os.path.exists(name) or not name.startswith(self._settings["temp"])
        ]
        if not set(map(os.path.abspath, self._command.sources)) <= set(map(os.path.abspath, kept)):
            raise UncacheableError("the compiler's list of files cannot be read")
        return kept

    def _family(self) -> str:
        """All that is known before preprocessing."""
        command = self._command
        source = command.sources[0]
        parts = [_FORMAT, self._settings["toolchain"], command.program, *command.flags(), os.path.abspath(source)]
        parts += [os.getcwd()] if command.records_its_folder else []
        parts += [f"{name}={value}" for name, value in sorted(os.environ.items()) if not _IRRELEVANT.fullmatch(name)]
        # What a compiler finds in the toolchain is not recorded, so where it looks in there has to be the same.
        toolchain = tuple(self._settings["folders"])
        parts += [each for each in map(os.path.realpath, command.include_folders()) if is_below(each, toolchain)]
        return self._hashed([*parts, hashlib.sha256(_read(source)).hexdigest()])

    def _digest_of(self, files: list[str]) -> tuple[str, set[str]]:
        """Return a digest of the names, order and contents of files, and the states in which they were."""
        parts, states = [], set()
        for name in files:
            with open(name, "rb") as file:
                parts += [name, hashlib.sha256(file.read()).hexdigest()]
                states.add(state_from(os.fstat(file.fileno())))
        return self._hashed(parts), states

    def _hashed(self, parts: list[str]) -> str:
        """Where gpuwheel's cache is differs between the machines that share entries."""
        text = "\0".join(parts).replace(self._settings["cache"], "")
        return hashlib.sha256(os.fsencode(text)).hexdigest()[:40]

    def _tell_build_system(self, files: list[str]) -> None:
        values = self._command.values
        if "depfile" in values:
            with open(values["depfile"], "w", encoding="utf-8") as file:
                file.write(write_dependencies(values.get("target", values["output"]), files))

    @contextmanager
    def _slots(self) -> Iterator[list[str]]:
        """Wait for a share of the machine, which all its builds draw on. Yield nvcc's option for that many threads."""
        if sys.platform == "win32":
            raise OSError("compilers are not wrapped on Windows")
        import fcntl

        most, asked = self._settings["jobs"], self._command.values.get("threads", "1")
        wanted = min(int(asked) or most, most) if asked.isdigit() else 1
        own_name, started = self._settings["journal"], time.monotonic()
        while True:
            with ExitStack() as stack:
                held, holders = 0, []
                for number in range(most):
                    path = os.path.join(self._settings["slots"], str(number))
                    slot = stack.enter_context(open(path, "a", encoding="utf-8"))
                    try:
                        fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        holders.append(_read(path).decode(errors="replace"))
                        continue
                    slot.truncate(0)
                    print(own_name, end="", file=slot, flush=True)
                    held += 1
                    if held == wanted:
                        yield ["--threads", str(wanted)] if "threads" in self._command.values else []
                        return
            if own_name not in holders and time.monotonic() - started > _PATIENCE_SECONDS:
                _tell_user(self._settings, "waiting", _WAITING)
            time.sleep(0.05)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _tell_user(settings: dict[str, Any], kind: str, text: str) -> None:
    """Leave a message for gpuwheel to say, unless there is one of that kind already."""
    file = os.path.join(settings["notices"], f"{kind}.txt")
    if not os.path.exists(file):
        with open(f"{file}.{os.getpid()}", "w", encoding="utf-8") as stream:
            stream.write(text)
        os.replace(stream.name, file)


def _for_the_cell(settings: dict[str, Any], arguments: list[str]) -> list[str]:
    """Return nvcc's arguments with the cell's architectures, and set its variables to match."""
    command = Retargeted(arguments, os.environ, settings["targets"], replace=settings["replace"])
    if TRIAL in os.environ and not command.asked:
        return arguments  # The build system is finding out nvcc's default.
    os.environ.update(command.variables)
    if command.asked and command.given and TRIAL not in os.environ:
        asked, given = ", ".join(command.asked), ", ".join(command.given)
        text = f"the project asks nvcc for {asked}; compiling for {given} instead, as the promised GPUs need"
        _tell_user(settings, "replaced", f"{text}. build.replace-architectures = false keeps the project's")
    return command.arguments


def _with_seed(arguments: list[str]) -> list[str]:
    """Return nvcc's arguments with a seed. Without one, it puts its process id into the names of some symbols."""
    sources = [word for word in arguments if word.endswith(".cu")]
    given = " ".join([*arguments, *(os.environ.get(name, "") for name in FLAG_VARIABLES)])
    if not sources or "frandom-seed" in given:
        return arguments
    return [*arguments, f"--frandom-seed={zlib.crc32(os.fsencode(sources[0]))}"]


def main() -> None:
    # This interpreter's own files are no inputs, so the script in front has paused the tracer until all are loaded.
    __import__("fcntl")
    ask_tracer(RESUME)
    settings_file, program, *arguments = sys.argv[1:]
    settings = json.loads(_read(settings_file))
    try:
        if os.path.basename(program) == "nvcc":
            arguments = _for_the_cell(settings, arguments) if settings["targets"] else arguments
            if TRIAL in os.environ and TRIAL_HEADER in os.environ and any(each.endswith(".cu") for each in arguments):
                arguments = ["--pre-include", os.environ[TRIAL_HEADER], *arguments]
            arguments = _with_seed(arguments) if settings["takes seed"] else arguments
        command = None if TRIAL in os.environ else CompileCommand(program, arguments)
    except (OSError, ValueError):
        command = None  # The compiler will say what is wrong.
    if command is None:
        os.execve(program, [program, *arguments], {**os.environ, INSIDE: "1"})
    sys.exit(Wrapper(settings, command).run())
