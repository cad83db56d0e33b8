"""Reads a compiler's command line. Part of the compiler wrapper, so it imports only what starts fast."""

from __future__ import annotations

import os
import re
import shlex

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip")
COMPILE_SWITCHES = ("-c", "--compile", "-dc", "--device-c")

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
_DEBUG = re.compile(
    r"(^|[\s,=])(-g(?!encode|0)\S*|-G|--debug|--device-debug|--?lineinfo|--generate-line-info)(?=$|[\s,])"
)
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CCC_OVERRIDE_OPTIONS", "HIPCC_COMPILE_FLAGS_APPEND")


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
        is_plain = self.compiles_only and len(self.sources) == 1 and not _NOT_CACHEABLE.search(self._text)
        # Without -MF, each compiler has a rule of its own for where the list goes.
        return is_plain and "output" in self.values and self.wants_dependencies == ("depfile" in self.values)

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


def read_dependencies(text: str) -> list[str]:
    """Return the files of a rule in make's syntax."""
    rule = text.replace("\\\n", " ").partition("\n")[0]
    names = re.findall(r"(?:\\.|[^\s\\])+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
    return [re.sub(r"\\([ #\\])", r"\1", name).replace("$$", "$") for name in names]


def write_dependencies(target: str, files: list[str]) -> str:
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
