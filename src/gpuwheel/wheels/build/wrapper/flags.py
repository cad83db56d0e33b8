"""The flags that the wrapper adds to a compiler's command, or changes in it."""

from __future__ import annotations

import os
import re
import sys

from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand, expand_option_files
from gpuwheel.wheels.build.wrapper.nvcc_targets import FLAG_VARIABLES, Retargeted
from gpuwheel.wheels.build.wrapper.settings import TRIAL, TRIAL_HEADER, WrapperSettings
from gpuwheel.wheels.build.wrapper.trials import is_about_the_compiler

UNRESOLVED_HEADERS = "-fno-canonical-system-headers"
"""Without this, gcc resolves every folder of every system header, and each step stops it for the tracer."""
GCC_NAMES = ("cc", "c++", "gcc", "g++")
_RPATH = re.compile(r"-(?:rpath|R)[=, ]+(?:-Wl,|-Xlinker[ =])?([^,\s]+)")


def for_nvcc(settings: WrapperSettings, program: str, arguments: list[str]) -> list[str]:
    """Return nvcc's arguments with the cell's architectures, and with a seed. Set its variables to match."""
    is_trial = TRIAL in os.environ
    if settings.targets:
        arguments = _with_targets(settings, arguments)
    if is_trial and TRIAL_HEADER in os.environ and any(word.endswith(".cu") for word in arguments):
        arguments = ["--pre-include", os.environ[TRIAL_HEADER], *arguments]
    # Without a seed, nvcc puts its process id into the names of some symbols.
    if settings.takes_seed and not is_trial and "frandom-seed" not in _with_variables(arguments):
        command = CompileCommand(program, arguments)
        if command.sources:
            arguments = [*arguments, f"--frandom-seed={command.seed(settings.paths)}"]
    return arguments


def for_the_same_bytes(settings: WrapperSettings, program: str, arguments: list[str]) -> list[str]:
    """Return a compiler's arguments with the flags that keep this machine's folders out of what it makes."""
    name, flags = os.path.basename(program), settings.paths.compiler_flags()
    rpaths = set(_RPATH.findall(" ".join(expand_option_files(arguments))))
    if sys.platform == "linux" and (padding := settings.paths.rpath_padding(rpaths)):
        arguments = [*arguments, "-Xlinker", f"-rpath={padding}"]
    if name != "nvcc":
        is_gcc = name in GCC_NAMES and sys.platform == "linux"
        return [*flags, *([UNRESOLVED_HEADERS] if is_gcc else []), *arguments]
    named = _with_variables([os.environ.get("NVCC_CCBIN", ""), *arguments])
    if re.search(r"(clang|nvc\+\+|icpx)\S*($|\s)", re.sub(r"(-I|-isystem[= ]|-D)\S+", "", named)):
        return arguments  # Its host compiler may not be gcc.
    return [*(f"-Xcompiler={flag}" for flag in (*flags, UNRESOLVED_HEADERS)), *arguments]


def _with_variables(arguments: list[str]) -> str:
    return " ".join([*arguments, *(os.environ.get(name, "") for name in FLAG_VARIABLES)])


def _with_targets(settings: WrapperSettings, arguments: list[str]) -> list[str]:
    is_trial = TRIAL in os.environ
    command = Retargeted(arguments, os.environ, settings.targets, replace=settings.replaces_targets)
    if is_trial and not command.asked:
        return arguments  # The build system is finding out nvcc's default.
    if is_trial and is_about_the_compiler(arguments):
        os.environ.update(command.variables_without_targets)
        return command.arguments_without_targets
    os.environ.update(command.variables)
    if command.asked and command.given and not is_trial:
        asked, given = ", ".join(command.asked), ", ".join(command.given)
        text = f"the project asks nvcc for {asked}; compiling for {given} instead, as the promised GPUs need"
        settings.tell_user("replaced", f"{text}. build.replace-architectures = false keeps the project's")
    return command.arguments
