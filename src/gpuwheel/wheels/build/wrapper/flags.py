"""The flags that the wrapper adds to a compiler's command, or changes in it."""

from __future__ import annotations

import os
import re
import sys

from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand, expand_option_files
from gpuwheel.wheels.build.wrapper.nvcc_targets import FLAG_VARIABLES, RetargetedCommand
from gpuwheel.wheels.build.wrapper.settings import TRIAL, TRIAL_HEADER, WrapperSettings
from gpuwheel.wheels.build.wrapper.trials import is_about_the_compiler

UNRESOLVED_HEADERS = "-fno-canonical-system-headers"
"""Without this, gcc resolves every folder of every system header, and each step stops it for the tracer."""
GCC_NAMES = ("cc", "c++", "gcc", "g++")
_RPATH = re.compile(r"-(?:rpath|R)[=, ]+(?:-Wl,|-Xlinker[ =])?([^,\s]+)")


def adapt_nvcc_arguments(settings: WrapperSettings, program: str, arguments: list[str]) -> list[str]:
    """Return nvcc's arguments with the cell's architectures and a fixed random seed.

    nvcc's flag variables in `os.environ` are changed to match.
    """
    is_trial = TRIAL in os.environ
    if settings.targets:
        arguments = _retarget(settings, arguments)
    if is_trial and TRIAL_HEADER in os.environ and any(word.endswith(".cu") for word in arguments):
        arguments = ["--pre-include", os.environ[TRIAL_HEADER], *arguments]
    # Without a random seed, nvcc puts its process id into the names of some symbols.
    if settings.supports_random_seed and not is_trial and "frandom-seed" not in _with_flag_variables(arguments):
        command = CompileCommand(program, arguments)
        if command.sources:
            arguments = [*arguments, f"--frandom-seed={command.random_seed(settings.paths)}"]
    return arguments


def add_reproducibility_flags(settings: WrapperSettings, program: str, arguments: list[str]) -> list[str]:
    """Return a compiler's arguments with the flags that keep this machine's folders out of its output."""
    name = os.path.basename(program)
    flags = settings.paths.compiler_flags()

    rpaths = set(_RPATH.findall(" ".join(expand_option_files(arguments))))
    if sys.platform == "linux" and (padding := settings.paths.rpath_padding(rpaths)):
        arguments = [*arguments, "-Xlinker", f"-rpath={padding}"]

    if name != "nvcc":
        if name in GCC_NAMES and sys.platform == "linux":
            flags.append(UNRESOLVED_HEADERS)
        return [*flags, *arguments]

    if _may_have_other_host_compiler(arguments):
        return arguments
    host_flags = [f"-Xcompiler={flag}" for flag in (*flags, UNRESOLVED_HEADERS)]
    return [*host_flags, *arguments]


def _may_have_other_host_compiler(arguments: list[str]) -> bool:
    """Return whether an nvcc command mentions a host compiler other than gcc, which may refuse gcc's flags."""
    text = _with_flag_variables([os.environ.get("NVCC_CCBIN", ""), *arguments])
    without_includes_and_macros = re.sub(r"(-I|-isystem[= ]|-D)\S+", "", text)
    return bool(re.search(r"(clang|nvc\+\+|icpx)\S*($|\s)", without_includes_and_macros))


def _with_flag_variables(arguments: list[str]) -> str:
    """Return the arguments and the values of nvcc's flag variables as one text."""
    return " ".join([*arguments, *(os.environ.get(name, "") for name in FLAG_VARIABLES)])


def _retarget(settings: WrapperSettings, arguments: list[str]) -> list[str]:
    """Return nvcc's arguments with the cell's architectures, and tell the user if the project's were replaced."""
    is_trial = TRIAL in os.environ
    command = RetargetedCommand(arguments, os.environ, settings.targets, replace=settings.replaces_targets)
    if is_trial and not command.requested:
        return arguments  # The build system is finding out nvcc's default.
    if is_trial and is_about_the_compiler(arguments):
        os.environ.update(command.variables_without_targets)
        return command.arguments_without_targets

    os.environ.update(command.variables)
    if command.requested and command.replacements and not is_trial:
        requested = ", ".join(command.requested)
        given = ", ".join(command.replacements)
        text = f"the project asks nvcc for {requested}; compiling for {given} instead, as the promised GPUs need"
        settings.tell_user("replaced", f"{text}. build.replace-architectures = false keeps the project's")
    return command.arguments
