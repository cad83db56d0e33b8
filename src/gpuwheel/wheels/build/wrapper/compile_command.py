"""Reads a compiler's command line."""

from __future__ import annotations

import os
import re
import shlex
import zlib

from gpuwheel.wheels.build.wrapper.stable_paths import StablePaths

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip")
COMPILE_SWITCHES = ("-c", "--compile", "-dc", "--device-c")
TARGET_OPTION = re.compile(r"-(?:-gpu-architecture|arch)|-(?:-gpu-code|code)|-(?:-generate-code|gencode)")
FORWARDING_OPTION = re.compile(r"-X\w+|--[a-z]+-options")
"""The next word of these options of nvcc is for another tool, whatever it looks like."""

_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_DEPENDENCY_SWITCHES = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
_VALUED = {
    **dict.fromkeys(("-o", "--output-file"), "output"),
    **dict.fromkeys(("-MF", "--dependency-output"), "depfile"),
    **dict.fromkeys(("-MT", "-MQ", "--dependency-target-name"), "target"),
    **dict.fromkeys(("-t", "--threads"), "threads"),
}
# These make other files, or read what no list of dependencies has.
_NOT_CACHEABLE_WORDS = (
    r"-E|-S|-M|-MM|-###|--?dryrun|--?keep\S*|--?save-temps\S*|-gsplit-dwarf|-fdump\S*|-fstack-usage|-ftime\S*|--?time",
    r"--coverage|-ftest-coverage|-fprofile\S*|-fauto-profile\S*",
    r"-fmodule\S*|-fdeps\S*|-[a-z-]*pch\S*|\S+-header",  # But not -Winvalid-pch, which meson always gives.
    r"-Wp,\S*|-Wa,\S*|-Xassembler|assembler\S*|-fplugin\S*|-specs\S*|-dlink|--device-link",
    r"native(\+\S*)?|-xHost",
)
_NOT_CACHEABLE = re.compile(rf"""(^|[\s,="'])({"|".join(_NOT_CACHEABLE_WORDS)})(?=$|[\s,"'])""")
_AS_CUDA = re.compile(r"(^|\s)--?x[ =]cu(\s|$)")
_DEBUG = re.compile(
    r"(^|[\s,=])(-g(?!encode|0)\S*|-G|--debug|--device-debug|--?lineinfo|--generate-line-info)(?=$|[\s,])"
)
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CCC_OVERRIDE_OPTIONS", "HIPCC_COMPILE_FLAGS_APPEND")
# With these, nvcc prints or runs something, or a stage reads the sources by itself.
_NOT_IN_STAGES = re.compile(r"--?(v|verbose|run|cuda|lib|preprocess|src-in-ptx|source-in-ptx|[a-z-]*dependencies)")
# Variables that differ between builds, and that no compiler reads. An unknown one only costs a miss.
_IRRELEVANT = re.compile(
    r"_|PWD|OLDPWD|SHLVL|MAKE.*|MFLAGS|MAX_JOBS|NVCC_THREADS|CMAKE_.*|NINJA.*|CARGO_.*|NPY_.*|GPUWHEEL_.*|_?PYTHON.*|PLAT"
    r"|SKBUILD.*|SETUPTOOLS.*|_PYPROJECT.*|PEP517.*|UV_.*|PIP_.*|SSL_.*|GIT_.*|NETRC|XDG_.*|.*_(PROXY|proxy|CA_BUNDLE)"
    r"|CUDAARCHS|CUDA_ARCH.*|TORCH_CUDA_ARCH_LIST|CUFLAGS"
)


class CompileCommand:
    def __init__(self, program: str, arguments: list[str]) -> None:
        self.program, self.given = program, arguments
        self.is_nvcc = os.path.basename(program) == "nvcc"
        self.values: dict[str, str] = {}
        """Those of the options in _VALUED."""
        self.rest: list[str] = []
        """All but those, -c, and the wish for a list of dependencies."""
        self.compiles_only = self.wants_dependencies = False
        words = iter(expand_option_files(arguments))
        for word in words:
            name, equals, value = word.partition("=")
            if name in _VALUED and (self.is_nvcc or name not in ("-t", "--threads")):
                self.values[_VALUED[name]] = value if equals else next(words, "")
            elif word in _DEPENDENCY_SWITCHES:
                self.wants_dependencies = True
            elif word in COMPILE_SWITCHES:
                self.compiles_only = True
                self.rest += ["-rdc=true"] if word in ("-dc", "--device-c") else []
            else:
                self.rest.append(word)
        self.sources = [word for word in self.rest if word.endswith(SOURCES) and os.path.isfile(word)]
        self._from_variables = expand_option_files(
            [word for name in _FLAG_VARIABLES for word in os.environ.get(name, "").split()]
        )
        self._text = " ".join([*self.rest, *self._from_variables])

    @property
    def is_cacheable(self) -> bool:
        """Whether it makes one object file, and nothing else but the list of its dependencies."""
        return self.compiles_only and len(self.sources) == 1 and "output" in self.values and self._is_plain

    @property
    def can_be_split(self) -> bool:
        """Whether it is a command of nvcc whose stages can be run without nvcc."""
        options = own_options([*self.rest, *self._from_variables])
        is_cuda = any(source.endswith(".cu") for source in self.sources) or bool(_AS_CUDA.search(self._text))
        if not (self.is_nvcc and is_cuda and self._is_plain) or any(map(_NOT_IN_STAGES.fullmatch, options)):
            return False
        if self.values.get("output", "").startswith(("-", "/dev/")):
            return False
        if self.wants_dependencies:
            return self.is_cacheable
        # nvcc names the files that it keeps after their source.
        names = {os.path.splitext(os.path.basename(source))[0] for source in self.sources}
        return len(names) == len(self.sources) > 0

    @property
    def _is_plain(self) -> bool:
        # Without -MF, each compiler has a rule of its own for where the list of dependencies goes.
        return not _NOT_CACHEABLE.search(self._text) and self.wants_dependencies == ("depfile" in self.values)

    def without_extras(self) -> list[str]:
        """Return the whole command, without threads and without the wish for a list of dependencies."""
        output = ["-o", self.values["output"]] if "output" in self.values else []
        return [self.program, *self.rest, *(["-c"] if self.compiles_only else []), *output]

    def seed(self, paths: StablePaths) -> int:
        """Return a number that tells this compile from others of the same source, whatever the architectures are."""
        macros = [word for word in self.flags() if word.startswith(("-D", "--define-macro")) or word.isidentifier()]
        return zlib.crc32(os.fsencode(paths.stable(" ".join([*self.sources, *macros]))))

    def write_dependencies(self, files: list[str]) -> None:
        """Tell the build system which files were read, if it asked for that."""
        if "depfile" in self.values:
            with open(self.values["depfile"], "w", encoding="utf-8") as file:
                file.write(_dependency_rule(self.values.get("target", self.values["output"]), files))

    @property
    def records_its_folder(self) -> bool:
        return bool(_DEBUG.search(self._text))

    def flags(self) -> list[str]:
        """Return all but the include folders. They matter only through the headers that they lead to."""
        words, kept = iter([*self.rest, *self._from_variables]), []
        for word in words:
            if word in _INCLUDE_FLAGS:
                next(words, "")
            elif not word.startswith(_INCLUDE_FLAGS):
                kept.append(word)
        return kept

    def include_folders(self) -> list[str]:
        """Return what `flags` leaves out."""
        words, folders = iter([*self.rest, *self._from_variables]), []
        for word in words:
            if word in _INCLUDE_FLAGS:
                folders.append(next(words, ""))
            elif flag := next((flag for flag in _INCLUDE_FLAGS if word.startswith(flag)), None):
                folders.append(word.removeprefix(flag).lstrip("="))
        return folders

    def passes(self) -> list[list[str]]:
        """Return the commands that between them preprocess all that the compiler does.

        nvcc and gcc list the headers of all their passes at once. clang lists only the host's.
        """
        targets = [
            word for word in self.rest if word.startswith(("--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target="))
        ]
        others = [word for word in self.rest if word not in targets]
        if targets:
            each = [f"--offload-arch={name}" for word in targets for name in word.partition("=")[2].split(",")]
            return [[*self.rest, "--cuda-host-only"], *([*others, target, "--cuda-device-only"] for target in each)]
        return [self.rest, *([[*self.rest, "-fsycl-device-only"]] if "-fsycl" in self.rest else [])]


def own_options(words: list[str]) -> list[str]:
    """Return the words of an nvcc command but for those that it passes on to other tools."""
    return [word for before, word in zip(["", *words], words, strict=False) if not FORWARDING_OPTION.fullmatch(before)]


def relevant_variables() -> list[str]:
    """Return the variables that a compiler may read, as `NAME=VALUE`."""
    return [f"{name}={value}" for name, value in sorted(os.environ.items()) if not _IRRELEVANT.fullmatch(name)]


def read_dependencies(text: str) -> list[str]:
    """Return the files of a rule in make's syntax."""
    rule = text.replace("\\\n", " ").partition("\n")[0]
    names = re.findall(r"(?:\\.|[^\s\\])+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
    return [re.sub(r"\\([ #\\])", r"\1", name).replace("$$", "$") for name in names]


def _dependency_rule(target: str, files: list[str]) -> str:
    escaped = (re.sub("([ #])", r"\\\1", name).replace("$", "$$") for name in files)
    return f"{target}: " + " \\\n ".join(escaped) + "\n"


def expand_option_files(arguments: list[str], depth: int = 0) -> list[str]:
    """Put the contents of files of options in their place."""
    words, expanded = iter(arguments), []
    for word in words:
        name, equals, value = word.partition("=")
        if name in ("--options-file", "-optf"):
            files = (value if equals else next(words, "")).split(",")
        elif word.startswith("@") and os.path.isfile(word[1:]):
            files = [word[1:]]
        else:
            expanded.append(word)
            continue
        if depth > 10:
            raise ValueError("files of options name each other")
        for file in files:
            with open(file, encoding="utf-8") as stream:
                expanded += expand_option_files(shlex.split(stream.read()), depth + 1)
    return expanded
