"""Reads the commands that `nvcc --dryrun` prints, and works out which of them each one has to wait for."""

from __future__ import annotations

import os
import re
import shlex

PREPROCESS, FRONT_END, DEVICE_COMPILER, ASSEMBLER = "preprocess", "cudafe++", "cicc", "ptxas"
DEVICE_TOOLS = (FRONT_END, DEVICE_COMPILER, ASSEMBLER)
"""NVIDIA's own tools. Their results depend only on their arguments and on the files that those name."""
MAKE_MODULE_ID, MODULE_ID = "--gen_module_id_file", "--module_id_file_name"
SOURCE_NAMES = ("--orig_src_file_name", "--orig_src_path_name")

_OUTPUT_OPTIONS = ("-o", "-olto", "--gen_c_file_name", "--stub_file_name", "--gen_device_file_name")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)")
# With --threads, nvcc collects each command's messages in files.
_REDIRECTION = re.compile(r"\s+> \S+_stdout 2>\S+_stderr\s*$")
_ARCHITECTURE = re.compile(r"(?:-arch[= ]|--gpu-name[= ])\"?((?:sm|compute)_\w+)|-D__CUDA_ARCH__=(\d+)0\b")


class UnknownScriptError(Exception):
    """Raised when nvcc would do something that the wrapper cannot safely do in its place."""


class Stage:
    """One of the commands that nvcc runs."""

    def __init__(self, line: str, keep_dir: str, variables: dict[str, str]) -> None:
        self.line = line
        self.words = shlex.split(line)
        self.tool = os.path.basename(self.words[0])
        """The program's name, or `preprocess` or `host compiler` for those two uses of the host compiler."""
        self.waits_for: list[Stage] = []
        """The stages that have to end before this one starts."""
        self._keep_dir = os.path.join(keep_dir, "")
        if self.tool in DEVICE_TOOLS:
            self.words[0] = re.sub(r"\$(\w+)", lambda match: variables.get(match[1], match[0]), self.words[0])
            if any("$" in word or "`" in word for word in self.words):
                raise UnknownScriptError(f"the arguments of {self.tool} need a shell")
        elif "-E" in self.words and self.value_of("-o").startswith(self._keep_dir):
            self.tool = PREPROCESS
        elif "-c" in self.words:
            self.tool = "host compiler"

    @property
    def architecture(self) -> str:
        """The architecture that the stage is for, such as `sm_90`. Empty if it is for the host, or for all."""
        found = _ARCHITECTURE.search(self.line)
        if found is None or self.tool not in (PREPROCESS, DEVICE_COMPILER, ASSEMBLER):
            return ""
        target, number = found.groups()
        if number:
            return f"sm_{number}"
        return str(target).replace("compute", "sm")

    @property
    def is_independent(self) -> bool:
        """Whether all the files that it shares with other stages are named in its arguments."""
        return self.tool in (PREPROCESS, *DEVICE_TOOLS)

    @property
    def makes_module_id(self) -> bool:
        """Whether the stage writes the module id file. cicc does not where there is no stub, as with --ptx."""
        return MAKE_MODULE_ID in self.words and "--stub_file_name" in self.words

    @property
    def outputs(self) -> list[str]:
        """The files that the stage writes."""
        options = list(_OUTPUT_OPTIONS)
        if self.makes_module_id:
            options.append(MODULE_ID)

        paths = []
        for option in options:
            path = self.value_of(option)
            # cudafe++ gets the bare name of a stub that cicc writes, which is no output of its own.
            if path and (option == "-o" or "/" in path):
                paths.append(path)
        return paths

    @property
    def inputs(self) -> list[str]:
        """The files that the stage reads and other stages write."""
        own = self.outputs
        if MAKE_MODULE_ID in self.words:
            own.append(self.value_of(MODULE_ID))
        return [word for word in self.words if word.startswith(self._keep_dir) and word not in own]

    def value_of(self, option: str) -> str:
        """Return the word after an option, or an empty string if the stage does not have the option."""
        if option not in self.words[:-1]:
            return ""
        return self.words[self.words.index(option) + 1]


class NvccScript:
    """The variables, stages and warnings that `nvcc --dryrun` prints for one command."""

    def __init__(self, text: str, keep_dir: str) -> None:
        """Parse nvcc's output. `keep_dir` is the folder that nvcc was given for its intermediate files."""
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
                self.stages.append(Stage(command, keep_dir, self.variables))

        if not any(stage.tool == DEVICE_COMPILER for stage in self.stages):
            raise UnknownScriptError("it compiles no device code")
        self._let_front_end_name_modules()
        self._link_dependencies()

    def _let_front_end_name_modules(self) -> None:
        """Make cudafe++ generate each module's id, as it does with --threads.

        Some releases of nvcc otherwise leave that to the first architecture's stage.
        """
        front_ends = [stage for stage in self.stages if stage.tool == FRONT_END]
        for front_end in front_ends:
            for stage in self.stages:
                if MAKE_MODULE_ID in stage.words and stage.value_of(MODULE_ID) == front_end.value_of(MODULE_ID):
                    stage.words.remove(MAKE_MODULE_ID)
                    front_end.words.insert(front_end.words.index(MODULE_ID), MAKE_MODULE_ID)

    def _link_dependencies(self) -> None:
        """Set `waits_for` of each stage. A stage whose inputs are not known waits for all earlier ones."""
        independent = [stage for stage in self.stages if stage.is_independent]
        producers = {}
        for stage in independent:
            for path in stage.outputs:
                producers[path] = stage

        for stage in independent:
            if unknown := [path for path in stage.inputs if path not in producers]:
                raise UnknownScriptError(f"it is not known what makes {unknown[0]}")
            stage.waits_for = [producers[path] for path in stage.inputs]

        for position, stage in enumerate(self.stages):
            if not stage.is_independent:
                stage.waits_for = self.stages[:position]
