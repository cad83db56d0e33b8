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
"""The options of nvcc whose next word is passed on to another tool, whatever that word looks like."""

_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_CLANG_TARGET_FLAGS = ("--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target=")
_DEPENDENCY_SWITCHES = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
_OPTIONS_WITH_VALUE = {
    **dict.fromkeys(("-o", "--output-file"), "output"),
    **dict.fromkeys(("-MF", "--dependency-output"), "depfile"),
    **dict.fromkeys(("-MT", "-MQ", "--dependency-target-name"), "target"),
    **dict.fromkeys(("-t", "--threads"), "threads"),
}
# These options write further files, or read files that the dependency list leaves out.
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
    """A compiler's command line, parsed far enough to decide whether and how it can be cached."""

    def __init__(self, program: str, arguments: list[str]) -> None:
        self.program = program
        self.original_arguments = arguments
        self.is_nvcc = os.path.basename(program) == "nvcc"
        self.values: dict[str, str] = {}
        """The values of the options in _OPTIONS_WITH_VALUE, under the names given there."""
        self.rest: list[str] = []
        """The other arguments, except -c and the switches that ask for a dependency file."""
        self.compiles_only = False
        self.wants_dependencies = False
        self._parse(expand_option_files(arguments))
        self.sources = [word for word in self.rest if word.endswith(SOURCES) and os.path.isfile(word)]

        variable_words = []
        for name in _FLAG_VARIABLES:
            variable_words += os.environ.get(name, "").split()
        self._from_variables = expand_option_files(variable_words)
        self._text = " ".join([*self.rest, *self._from_variables])

    def _parse(self, arguments: list[str]) -> None:
        """Sort the arguments into `values`, `rest` and the two switches."""
        words = iter(arguments)
        for word in words:
            name, equals, value = word.partition("=")
            if name in _OPTIONS_WITH_VALUE and (self.is_nvcc or name not in ("-t", "--threads")):
                if not equals:
                    value = next(words, "")
                self.values[_OPTIONS_WITH_VALUE[name]] = value
            elif word in _DEPENDENCY_SWITCHES:
                self.wants_dependencies = True
            elif word in COMPILE_SWITCHES:
                self.compiles_only = True
                if word in ("-dc", "--device-c"):
                    self.rest.append("-rdc=true")
            else:
                self.rest.append(word)

    @property
    def is_cacheable(self) -> bool:
        """Whether the command writes exactly one object file, and at most a dependency file besides."""
        makes_one_object = self.compiles_only and len(self.sources) == 1 and "output" in self.values
        return makes_one_object and self._has_only_supported_options

    @property
    def can_be_split(self) -> bool:
        """Whether this is an nvcc command whose stages the wrapper can run by itself."""
        is_cuda = any(source.endswith(".cu") for source in self.sources) or bool(_AS_CUDA.search(self._text))
        if not (self.is_nvcc and is_cuda and self._has_only_supported_options):
            return False
        options = own_options([*self.rest, *self._from_variables])
        if any(map(_NOT_IN_STAGES.fullmatch, options)):
            return False
        if self.values.get("output", "").startswith(("-", "/dev/")):
            return False
        if self.wants_dependencies:
            return self.is_cacheable
        # nvcc names its intermediate files after their source, so the sources' names have to differ.
        names = {os.path.splitext(os.path.basename(source))[0] for source in self.sources}
        return len(names) == len(self.sources) > 0

    @property
    def _has_only_supported_options(self) -> bool:
        # Without -MF, each compiler has a rule of its own for where the list of dependencies goes.
        return not _NOT_CACHEABLE.search(self._text) and self.wants_dependencies == ("depfile" in self.values)

    def minimal_command(self) -> list[str]:
        """Return the whole command, without the options for threads and for a dependency file."""
        words = [self.program, *self.rest]
        if self.compiles_only:
            words.append("-c")
        if "output" in self.values:
            words += ["-o", self.values["output"]]
        return words

    def random_seed(self, paths: StablePaths) -> int:
        """Return a value for --frandom-seed, derived from the sources' paths and the macros.

        It differs between compilations of one source with different macros, and does not depend on the architectures.
        """
        words = list(self.sources)
        for word in self.flags():
            if word.startswith(("-D", "--define-macro")) or word.isidentifier():
                words.append(word)
        return zlib.crc32(os.fsencode(paths.stable(" ".join(words))))

    def write_dependencies(self, files: list[str]) -> None:
        """Write the dependency file that lists `files`, if the build system asked for one."""
        if "depfile" in self.values:
            with open(self.values["depfile"], "w", encoding="utf-8") as file:
                file.write(_dependency_rule(self.values.get("target", self.values["output"]), files))

    @property
    def has_debug_info(self) -> bool:
        """Whether the object gets debug information, which records the working folder."""
        return bool(_DEBUG.search(self._text))

    def flags(self) -> list[str]:
        """Return the arguments without the include folders, which matter only through the headers found in them."""
        kept = []
        words = iter([*self.rest, *self._from_variables])
        for word in words:
            if word in _INCLUDE_FLAGS:
                next(words, "")
            elif not word.startswith(_INCLUDE_FLAGS):
                kept.append(word)
        return kept

    def include_folders(self) -> list[str]:
        """Return the folders that -I and similar options name, in their order."""
        folders = []
        words = iter([*self.rest, *self._from_variables])
        for word in words:
            if word in _INCLUDE_FLAGS:
                folders.append(next(words, ""))
                continue
            for flag in _INCLUDE_FLAGS:
                if word.startswith(flag):
                    folders.append(word.removeprefix(flag).lstrip("="))
                    break
        return folders

    def passes(self) -> list[list[str]]:
        """Return the arguments of each preprocessor run that is needed to list all the headers.

        nvcc and gcc list the headers of all their passes at once. clang lists only the host's.
        """
        target_flags = [word for word in self.rest if word.startswith(_CLANG_TARGET_FLAGS)]
        if not target_flags:
            if "-fsycl" in self.rest:
                return [self.rest, [*self.rest, "-fsycl-device-only"]]
            return [self.rest]

        others = [word for word in self.rest if word not in target_flags]
        passes = [[*self.rest, "--cuda-host-only"]]
        for flag in target_flags:
            for architecture in flag.partition("=")[2].split(","):
                passes.append([*others, f"--offload-arch={architecture}", "--cuda-device-only"])
        return passes


def own_options(words: list[str]) -> list[str]:
    """Return the words of an nvcc command, without those that nvcc passes on to other tools."""
    options = []
    previous = ""
    for word in words:
        if not FORWARDING_OPTION.fullmatch(previous):
            options.append(word)
        previous = word
    return options


def relevant_variables() -> list[str]:
    """Return the variables that a compiler may read, as `NAME=VALUE`."""
    variables = []
    for name, value in sorted(os.environ.items()):
        if not _IRRELEVANT.fullmatch(name):
            variables.append(f"{name}={value}")
    return variables


def read_dependencies(text: str) -> list[str]:
    """Return the prerequisites of the first rule in a dependency file, which has make's syntax."""
    rule = text.replace("\\\n", " ").partition("\n")[0]
    names = re.findall(r"(?:\\.|[^\s\\])+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
    return [re.sub(r"\\([ #\\])", r"\1", name).replace("$$", "$") for name in names]


def _dependency_rule(target: str, files: list[str]) -> str:
    """Return a rule in make's syntax which says that `target` depends on `files`."""
    escaped = (re.sub("([ #])", r"\\\1", name).replace("$", "$$") for name in files)
    return f"{target}: " + " \\\n ".join(escaped) + "\n"


def expand_option_files(arguments: list[str], depth: int = 0) -> list[str]:
    """Return the arguments with each `@FILE` and `--options-file FILE` replaced by the words in that file."""
    expanded = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in ("--options-file", "-optf"):
            if not equals:
                value = next(words, "")
            files = value.split(",")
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
