"""Gives an nvcc command the cell's architectures in place of those that the project asks for.

A target is a name such as `sm_90`, `compute_90` or `lto_90`, or one of nvcc's words `native`, `all` and `all-major`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from gpuwheel.wheels.build.wrapper.compile_command import (
    COMPILE_SWITCHES,
    FORWARDING_OPTION,
    TARGET_OPTION,
    expand_option_files,
    own_options,
)

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# With these, nvcc takes one architecture or none, and makes nothing that the driver chooses from.
_SINGLE_OUTPUT = re.compile(r"--?(ptx|cubin|ltoir|optix-ir|cuda|E|preprocess|h|help|V|list-gpu-\w+|\w+-ls)")
_LTO_SWITCHES = ("-dlto", "--dlink-time-opt", "-lto", "--lto")
_TARGET = re.compile(r"(sm|compute|lto)_(\d+)([af]?)")


class Retargeted:
    """An nvcc command, with the variables that add to it, after its architectures have been settled."""

    def __init__(self, arguments: list[str], env: Mapping[str, str], planned: list[str], *, replace: bool) -> None:
        """`planned` are the cell's targets. Without `replace`, they go only to a command that names none."""
        ours = set(map(_gencode, planned))
        of_variables = {
            name: [word for word in env[name].split() if word not in ours] for name in FLAG_VARIABLES if name in env
        }

        self.arguments = arguments
        self.variables = {name: " ".join(words) for name, words in of_variables.items()}
        """The new values of nvcc's own variables."""
        self.asked: list[str] = []
        """The targets that the project named."""
        self.given: list[str] = []
        """The targets that stand in their place. Empty if they were left alone."""

        rest = self._take_targets(expand_option_files(arguments))
        others = {name: self._take_targets(expand_option_files(words)) for name, words in of_variables.items()}
        self.arguments_without_targets = rest
        self.variables_without_targets = {name: " ".join(words) for name, words in others.items()}
        if any(map(_SINGLE_OUTPUT.fullmatch, own_options(rest))) or (self.asked and not replace):
            return
        targets = _with_specific_targets(planned, self.asked)
        wants_lto = any(word in _LTO_SWITCHES for word in rest) or any(each.startswith("lto_") for each in self.asked)
        if wants_lto and any(word in COMPILE_SWITCHES for word in rest):
            targets = [each.replace("sm_", "lto_") for each in targets]
            rest = [word for word in rest if word not in _LTO_SWITCHES]  # Compiling, nvcc refuses them beside -gencode.
        if set(targets) != set(self.asked):
            self.given = targets
            self.arguments = [*rest, *map(_gencode, targets)]
            self.variables = self.variables_without_targets

    def _take_targets(self, words: list[str]) -> list[str]:
        """Note the targets that some words name, and return the other words."""
        rest: list[str] = []
        remaining = iter(words)
        for word in remaining:
            option, equals, value = word.partition("=")
            if FORWARDING_OPTION.fullmatch(word):
                rest += [word, next(remaining, "")]
            elif TARGET_OPTION.fullmatch(option):
                named = _targets_in(option, value if equals else next(remaining, ""))
                self.asked += [target for target in named if target not in self.asked]
            else:
                rest.append(word)
        return rest


def _targets_in(option: str, value: str) -> list[str]:
    if "gencode" in option or "generate-code" in option:
        value = value.partition("code=")[2].partition("arch=")[0]
    return [match[0] for match in _TARGET.finditer(value)] or [value]


def _with_specific_targets(planned: list[str], asked: list[str]) -> list[str]:
    """Return the planned targets, changed so that a file keeps the features that it asks for with `a` or `f`."""
    named = [match for match in map(_TARGET.fullmatch, asked) if match]
    machine_code = [match for match in named if match[1] != "compute"] or named
    specific = [match for match in machine_code if match[3]]
    chosen = []
    for target in planned:
        serving = [match for match in specific if _serves(match, target)]
        chosen.append(f"sm_{serving[-1][2]}{serving[-1][3]}" if serving else target)
    if specific and len(specific) == len(machine_code):
        # The file is written for those architectures alone, and may not compile for any other.
        return [each for each in dict.fromkeys(chosen) if each.endswith(("a", "f"))] or asked
    return list(dict.fromkeys(chosen))


def _serves(specific: re.Match[str], target: str) -> bool:
    """Say whether code for an `a` or `f` target runs wherever the machine code of a planned target does."""
    planned = _TARGET.fullmatch(target)
    if planned is None or planned[1] != "sm" or planned[3]:
        return False
    own, wanted = int(specific[2]), int(planned[2])
    return own == wanted or (specific[3] == "f" and own // 10 == wanted // 10 and own < wanted)


def _gencode(target: str) -> str:
    return f"-gencode=arch=compute_{target.partition('_')[2]},code={target}"
