"""Reads the commands that `nvcc --dryrun` prints, and works out which of them each one has to wait for."""

from __future__ import annotations

import os
import re
import shlex

PREPROCESS, FRONT_END, DEVICE_COMPILER, ASSEMBLER = "preprocess", "cudafe++", "cicc", "ptxas"
DEVICE_TOOLS = (FRONT_END, DEVICE_COMPILER, ASSEMBLER)
"""NVIDIA's own tools, whose results follow from their arguments and the files named in those."""
MAKE_MODULE_ID, MODULE_ID = "--gen_module_id_file", "--module_id_file_name"
SOURCE_NAMES = ("--orig_src_file_name", "--orig_src_path_name")

_OUTPUT_OPTIONS = ("-o", "-olto", "--gen_c_file_name", "--stub_file_name", "--gen_device_file_name")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)")
# With --threads, nvcc collects each command's messages in files.
_REDIRECTION = re.compile(r"\s+> \S+_stdout 2>\S+_stderr\s*$")
_ARCHITECTURE = re.compile(r"(?:-arch[= ]|--gpu-name[= ])\"?((?:sm|compute)_\w+)|-D__CUDA_ARCH__=(\d+)0\b")


class UnknownScriptError(Exception):
    """nvcc would do something that is not understood here."""


class Stage:
    """One of the commands that nvcc runs."""

    def __init__(self, line: str, work: str, variables: dict[str, str]) -> None:
        self.line = line
        self.words = shlex.split(line)
        self.tool = os.path.basename(self.words[0])
        """The program's name, or else `preprocess` or `host compiler`."""
        self.waits_for: list[Stage] = []
        self._work = os.path.join(work, "")
        if self.tool in DEVICE_TOOLS:
            self.words[0] = re.sub(r"\$(\w+)", lambda match: variables.get(match[1], match[0]), self.words[0])
            if any("$" in word or "`" in word for word in self.words):
                raise UnknownScriptError(f"the arguments of {self.tool} need a shell")
        elif "-E" in self.words and self.value_of("-o").startswith(self._work):
            self.tool = PREPROCESS
        elif "-c" in self.words:
            self.tool = "host compiler"

    @property
    def architecture(self) -> str:
        """The architecture that it works for, such as `sm_90`. Empty if it is for the host, or for all."""
        found = _ARCHITECTURE.search(self.line)
        if found is None or self.tool not in (PREPROCESS, DEVICE_COMPILER, ASSEMBLER):
            return ""
        return f"sm_{found[2]}" if found[2] else found[1].replace("compute", "sm")

    @property
    def is_independent(self) -> bool:
        """Whether all the files that it shares with other stages are named in its arguments."""
        return self.tool in (PREPROCESS, *DEVICE_TOOLS)

    @property
    def makes_module_id(self) -> bool:
        """Whether it writes the file of the module's id. Where there is no stub, as for --ptx, cicc leaves it out."""
        return MAKE_MODULE_ID in self.words and "--stub_file_name" in self.words

    @property
    def outputs(self) -> list[str]:
        options = [*_OUTPUT_OPTIONS, *([MODULE_ID] if self.makes_module_id else [])]
        # cudafe++ gets the bare name of a stub that cicc writes.
        return [path for option in options if (path := self.value_of(option)) and (option == "-o" or "/" in path)]

    @property
    def inputs(self) -> list[str]:
        """The files that it gets from other stages."""
        own = [*self.outputs, self.value_of(MODULE_ID) if MAKE_MODULE_ID in self.words else ""]
        return [word for word in self.words if word.startswith(self._work) and word not in own]

    def value_of(self, option: str) -> str:
        return self.words[self.words.index(option) + 1] if option in self.words[:-1] else ""


class NvccScript:
    """All that nvcc would do for one command."""

    def __init__(self, text: str, work: str) -> None:
        """`work` is the folder that nvcc was told to keep its files in."""
        self.variables: dict[str, str] = {}
        self.stages: list[Stage] = []
        self.warnings = ""
        for line in text.splitlines():
            command = _REDIRECTION.sub("", line.removeprefix("#$ "))
            if line.startswith("nvcc warning"):
                self.warnings += line + "\n"
            elif not line.startswith("#$ ") or command.startswith("--"):
                raise UnknownScriptError(f"nvcc says {line!r}")
            elif variable := _VARIABLE.fullmatch(command):
                self.variables[variable[1]] = variable[2]
            elif not command.startswith("rm "):
                self.stages.append(Stage(command, work, self.variables))
        if not any(stage.tool == DEVICE_COMPILER for stage in self.stages):
            raise UnknownScriptError("it compiles no device code")
        self._let_front_end_name_modules()
        self._order()

    def _let_front_end_name_modules(self) -> None:
        """Have cudafe++ make each module's id, as with --threads. Some releases leave it to the first architecture."""
        for front_end in (stage for stage in self.stages if stage.tool == FRONT_END):
            for stage in self.stages:
                if MAKE_MODULE_ID in stage.words and stage.value_of(MODULE_ID) == front_end.value_of(MODULE_ID):
                    stage.words.remove(MAKE_MODULE_ID)
                    front_end.words.insert(front_end.words.index(MODULE_ID), MAKE_MODULE_ID)

    def _order(self) -> None:
        independent = [stage for stage in self.stages if stage.is_independent]
        makers = {path: stage for stage in independent for path in stage.outputs}
        for stage in independent:
            if unknown := [path for path in stage.inputs if path not in makers]:
                raise UnknownScriptError(f"it is not known what makes {unknown[0]}")
            stage.waits_for = [makers[path] for path in stage.inputs]
        for position, stage in enumerate(self.stages):
            if not stage.is_independent:
                stage.waits_for = self.stages[:position]
