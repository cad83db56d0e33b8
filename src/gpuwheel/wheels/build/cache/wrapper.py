"""Stands in for each compiler of a build: reuses object files, and keeps compilers within the memory that there is.

It starts once for every file, in an interpreter without site-packages, so it imports little. An object is reused only
after the compiler's own preprocessor has said which files it would read today, in every host and device pass.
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
from gpuwheel.wheels.build.cache.sealed import read_sealed, write_sealed

INSIDE = "GPUWHEEL_IN_COMPILER"
"""Set for the compiler, whose own calls of the host compiler are no business of the cache's."""

# Variables that differ between builds, and that no compiler reads. An unknown one only costs a miss.
_IRRELEVANT = re.compile(
    r"_|PWD|OLDPWD|SHLVL|MAKE.*|MFLAGS|MAX_JOBS|NVCC_THREADS|CMAKE_.*|NINJA.*|CARGO_.*|NPY_.*|GPUWHEEL_.*|_?PYTHON.*|PLAT"
    r"|SKBUILD.*|SETUPTOOLS.*|_PYPROJECT.*|PEP517.*|UV_.*|PIP_.*|SSL_.*|GIT_.*|NETRC|XDG_.*|.*_(PROXY|proxy|CA_BUNDLE)"
)
_PROBE = re.compile(rb"(?:has_include|HAS_INCLUDE|has_embed)\w*\s*\(\s*(?:[<\"]([^>\"]+)|(\w))")
# The assembler reads these, and the preprocessor knows nothing of them.
_ASSEMBLER_INPUT = re.compile(rb"\.(?:incbin|include)\b[\s\\]*[\"#A-Z]")


class UncacheableError(Exception):
    pass


class Wrapper:
    def __init__(self, settings_file: str, command: CompileCommand) -> None:
        with open(settings_file, encoding="utf-8") as file:
            self._settings = json.load(file)
        self._command = command
        self._paths = [*command.named_files(), *command.searched_folders()]
        self._env = {**os.environ, INSIDE: "1"}
        self._saved = 0.0

    def run(self) -> int:
        command, outcome, entry = self._command, "compiled" if self._command.sources else "linked", ""
        if command.is_cacheable and self._settings["write"]:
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
        outside = [
            path for path in map(os.path.realpath, self._paths) if not path.startswith(tuple(self._settings["own"]))
        ]
        line = {
            "outcome": outcome if status == 0 else "failed",
            "sources": command.sources,
            "entry": entry,
            "saved": self._saved,
            "outside": outside,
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
        started = time.monotonic()
        family = f"objects/{self._family()}"
        is_new = not any(os.path.isdir(os.path.join(folder, family)) for folder in self._settings["read"])
        # The first time there is nothing to find, and gcc and nvcc list the files as they compile.
        listing = f"{output}.gpuwheel.d" if is_new and len(command.passes()) == 1 else None
        if listing is None:
            files = self._scan()
            name = f"{family}/{self._digest_of(files)}"
            for folder in self._settings["read"]:
                if (content := read_sealed(folder, name)) is not None:
                    seconds, warnings, built = zlib.decompress(content).split(b"\0", 2)
                    self._saved = max(0.0, float(seconds) - (time.monotonic() - started))
                    sys.stderr.buffer.write(warnings)
                    with open(output, "wb") as file:
                        file.write(built)
                    self._tell_build_system(files)
                    return "reused", name

        with self._slots() as threads:
            started = time.monotonic()
            extra = [*threads, *(["-MD", "-MF", listing] if listing else [])]
            words = [command.program, *command.rest, "-c", "-o", output, *extra]
            done = subprocess.run(words, env=self._env, stderr=subprocess.PIPE, check=False)
        seconds = b"%.2f" % (time.monotonic() - started)
        sys.stderr.buffer.write(done.stderr)
        done.check_returncode()
        if listing:
            with open(listing, encoding="utf-8") as file:
                files = self._noted(read_dependencies(file.read()))
            os.unlink(listing)
        self._tell_build_system(files)
        try:
            name = f"{family}/{self._digest_of(files)}"
            with open(output, "rb") as built_file:
                content = zlib.compress(b"\0".join([seconds, done.stderr.replace(b"\0", b""), built_file.read()]), 1)
            write_sealed(self._settings["write"], name, content)
        except (UncacheableError, OSError) as error:
            print(f"gpuwheel: warning: {command.sources[0]} is not cached: {error}", file=sys.stderr)
            return "compiled", ""
        return "compiled", name

    def _scan(self) -> list[str]:
        files = []
        for arguments in self._command.passes():
            done = subprocess.run(
                [self._command.program, *arguments, "-M"], env=self._env, capture_output=True, check=False
            )
            if done.returncode:
                raise UncacheableError("the preprocessor failed")
            files += read_dependencies(os.fsdecode(done.stdout))
        return self._noted(files)

    def _noted(self, files: list[str]) -> list[str]:
        """A compiler's own temporary headers are gone by now, and follow from the others."""
        kept = [
            name for name in dict.fromkeys(files) if os.path.exists(name) or not name.startswith(self._settings["temp"])
        ]
        if not set(map(os.path.abspath, self._command.sources)) <= set(map(os.path.abspath, kept)):
            raise UncacheableError("the compiler's list of files cannot be read")
        self._paths += kept
        return kept

    def _family(self) -> str:
        """All that is known before preprocessing."""
        command = self._command
        parts = [self._settings["toolchain"], command.program, *command.flags(), os.path.abspath(command.sources[0])]
        parts += [os.getcwd()] if command.records_its_folder else []
        parts += [f"{name}={value}" for name, value in sorted(os.environ.items()) if not _IRRELEVANT.fullmatch(name)]
        return self._hashed([*parts, *(hashlib.sha256(_read(file)).hexdigest() for file in command.named_files())])

    def _digest_of(self, files: list[str]) -> str:
        """Files count by name, order and content, and those that `__has_include` asks for by whether they exist."""
        parts, folders = [], self._command.searched_folders()
        for file in files:
            content, is_toolchains = _read(file), file.startswith(tuple(self._settings["toolchains"]))
            parts += [file, hashlib.sha256(content).hexdigest()]
            if os.path.exists(f"{file}.gch") or (not is_toolchains and _ASSEMBLER_INPUT.search(content)):
                raise UncacheableError(f"{file} is precompiled, or has the assembler read a file")
            for name, macro in _PROBE.findall(content) if b"has_" in content or b"HAS_INCLUDE" in content else ():
                if macro and not is_toolchains and not re.search(rb"define\s+\w*(has_include|HAS_INCLUDE)", content):
                    raise UncacheableError(f"{file} asks whether a header exists, through a macro")
                places = (os.path.join(folder, os.fsdecode(name)) for folder in (os.path.dirname(file), *folders))
                parts.append(str(bool(name) and any(map(os.path.isfile, places))))
        return self._hashed(parts)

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
        while True:
            with ExitStack() as stack:
                held = 0
                for number in range(most):
                    slot = stack.enter_context(open(os.path.join(self._settings["slots"], str(number)), "a"))
                    try:
                        fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    held += 1
                    if held == wanted:
                        yield ["--threads", str(wanted)] if "threads" in self._command.values else []
                        return
            time.sleep(0.05)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def main() -> None:
    settings, program, *arguments = sys.argv[1:]
    try:
        command = CompileCommand(program, arguments)
    except (OSError, ValueError):
        os.execve(program, [program, *arguments], {**os.environ, INSIDE: "1"})  # It will say what is wrong.
    sys.exit(Wrapper(settings, command).run())
