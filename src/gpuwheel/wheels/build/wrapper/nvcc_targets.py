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
_TARGET = re.compile(r"(?P<kind>sm|compute|lto)_(?P<number>\d+)(?P<suffix>[af]?)")


class RetargetedCommand:
    """The arguments and flag variables of an nvcc command, rewritten to compile for the cell's architectures."""

    def __init__(self, arguments: list[str], env: Mapping[str, str], planned: list[str], *, replace: bool) -> None:
        """Rewrite a command for the `planned` targets. Without `replace`, one that names targets keeps them."""
        variable_words = _flags_from_variables(env, planned)

        self.arguments = arguments
        self.variables = {name: " ".join(words) for name, words in variable_words.items()}
        """The new values of nvcc's flag variables."""
        self.requested: list[str] = []
        """The targets that the project named."""
        self.replacements: list[str] = []
        """The targets that are compiled in their place. Empty if they were left alone."""

        self.arguments_without_targets = self._take_targets(expand_option_files(arguments))
        self.variables_without_targets: dict[str, str] = {}
        for name, words in variable_words.items():
            self.variables_without_targets[name] = " ".join(self._take_targets(expand_option_files(words)))

        has_single_output = any(map(_SINGLE_OUTPUT.fullmatch, own_options(self.arguments_without_targets)))
        keeps_own_targets = self.requested and not replace
        if not has_single_output and not keeps_own_targets:
            self._set_targets(_with_specific_targets(planned, self.requested))

    def _set_targets(self, targets: list[str]) -> None:
        """Make the command compile for `targets`, or for their LTO forms if it asks for link-time optimisation."""
        rest = self.arguments_without_targets
        has_lto_switch = any(word in _LTO_SWITCHES for word in rest)
        has_lto_target = any(target.startswith("lto_") for target in self.requested)
        compiles_only = any(word in COMPILE_SWITCHES for word in rest)
        if compiles_only and (has_lto_switch or has_lto_target):
            targets = [target.replace("sm_", "lto_") for target in targets]
            # When it only compiles, nvcc refuses these switches beside -gencode.
            rest = [word for word in rest if word not in _LTO_SWITCHES]

        if set(targets) != set(self.requested):
            self.replacements = targets
            self.arguments = [*rest, *map(_gencode, targets)]
            self.variables = self.variables_without_targets

    def _take_targets(self, words: list[str]) -> list[str]:
        """Add the targets that some words name to `requested`, and return the other words."""
        rest: list[str] = []
        remaining = iter(words)
        for word in remaining:
            option, equals, value = word.partition("=")
            if FORWARDING_OPTION.fullmatch(word):
                rest += [word, next(remaining, "")]
            elif TARGET_OPTION.fullmatch(option):
                if not equals:
                    value = next(remaining, "")
                self.requested += [target for target in _targets_in(option, value) if target not in self.requested]
            else:
                rest.append(word)
        return rest


def _flags_from_variables(env: Mapping[str, str], planned: list[str]) -> dict[str, list[str]]:
    """Return the words of each of nvcc's flag variables, without the -gencode flags that gpuwheel put there."""
    ours = set(map(_gencode, planned))
    words = {}
    for name in FLAG_VARIABLES:
        if name in env:
            words[name] = [word for word in env[name].split() if word not in ours]
    return words


def _targets_in(option: str, value: str) -> list[str]:
    """Return the targets that the value of an -arch, -code or -gencode option names."""
    if "gencode" in option or "generate-code" in option:
        value = value.partition("code=")[2].partition("arch=")[0]
    return [match[0] for match in _TARGET.finditer(value)] or [value]


def _with_specific_targets(planned: list[str], requested: list[str]) -> list[str]:
    """Return the planned targets, changed so that a file keeps the features that it asks for with `a` or `f`."""
    named = [match for match in map(_TARGET.fullmatch, requested) if match]
    machine_code = [match for match in named if match["kind"] != "compute"] or named
    specific = [match for match in machine_code if match["suffix"]]

    chosen = []
    for target in planned:
        substitute = target
        for match in specific:
            if _runs_wherever(match, target):
                substitute = f"sm_{match['number']}{match['suffix']}"
        if substitute not in chosen:
            chosen.append(substitute)

    if specific and len(specific) == len(machine_code):
        # The file is written for those architectures alone, and may not compile for any other.
        return [target for target in chosen if target.endswith(("a", "f"))] or requested
    return chosen


def _runs_wherever(specific: re.Match[str], target: str) -> bool:
    """Return whether code for an `a` or `f` target runs wherever the machine code of a planned target does."""
    planned = _TARGET.fullmatch(target)
    if planned is None or planned["kind"] != "sm" or planned["suffix"]:
        return False

    own = int(specific["number"])
    wanted = int(planned["number"])
    if own == wanted:
        return True
    is_same_family = own // 10 == wanted // 10
    return specific["suffix"] == "f" and is_same_family and own < wanted


def _gencode(target: str) -> str:
    """Return the -gencode flag that compiles for one target."""
    return f"-gencode=arch=compute_{target.partition('_')[2]},code={target}"
