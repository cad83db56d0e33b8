"""Checks the inputs and secrets that a workflow is given against those that it declares.

`from_text` is true for values from the command line, which are all text. A calling job's values have types.
"""

import math
from collections.abc import Mapping
from typing import Any

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.runner.language.expressions.evaluate import Scope
from gpuwheel.runner.language.expressions.values import Unknown, lookup, parse_number, to_text
from gpuwheel.runner.language.templates import render

_EMPTY_VALUES = {"boolean": False, "number": 0}


def resolve_inputs(
    declared: Mapping[str, Any], given: Mapping[str, Any], scope: Scope, *, from_text: bool
) -> dict[str, Any]:
    """Return a workflow's `inputs` context: the given values in their declared types, and defaults for the rest."""
    check_input_names(declared, given, "input", from_text=from_text)

    inputs = {}
    for name, declaration in declared.items():
        settings = declaration or {}
        kind = settings.get("type", "string")
        options = settings.get("options", ())

        value = lookup(given, name)
        if value is not None:
            value = convert_input(name, kind, value, from_text=from_text)
        elif settings.get("default") is not None:
            value = convert_input(name, kind, render(settings["default"], scope), from_text=True)
        elif kind == "choice" and options:
            value = options[0]
        else:
            value = _EMPTY_VALUES.get(kind, "")

        if kind == "choice" and value not in options:
            remedy = f"Choose from {', '.join(options)}."
            raise InputError(f"{value!r} is no option of the input {name!r}", remedy=remedy)
        inputs[name] = value
    return inputs


def check_input_names(declared: Mapping[str, Any], given: Mapping[str, Any], noun: str, *, from_text: bool) -> None:
    """Refuse names that are not declared, and required ones that are not given. `noun` is "input" or "secret"."""
    declared_names = {name.lower() for name in declared}
    for name in given:
        if name.lower() not in declared_names:
            remedy = suggest(name, declared, otherwise=f"It has {', '.join(declared) or 'none'}.")
            raise InputError(f"the workflow has no {noun} {name!r}", remedy=remedy)

    given_names = {name.lower() for name in given}
    missing = []
    for name, settings in declared.items():
        if _must_be_given(settings or {}, from_text=from_text) and name.lower() not in given_names:
            missing.append(name)
    if not missing:
        return

    if from_text:
        options = " ".join(f"--input {name}=VALUE" for name in missing)
        remedy = f"Add {options}."
    else:
        remedy = "The calling job must give it, even if it has a default."
    raise InputError(f"a required {noun} has no value: {', '.join(missing)}", remedy=remedy)


def _must_be_given(settings: Mapping[str, Any], *, from_text: bool) -> bool:
    """Say whether an input needs a value.

    GitHub's form for a manual run fills defaults in, but a calling job must give every required input.
    """
    if from_text and ("default" in settings or "options" in settings):
        return False
    return bool(settings.get("required"))


def convert_input(name: str, kind: str, value: Any, *, from_text: bool) -> Any:
    """Return an input's value in its declared type, or refuse it if it is of another."""
    if isinstance(value, Unknown):
        return value
    if kind not in ("boolean", "number"):
        return to_text(value)
    if from_text and isinstance(value, str):
        value = _parse_boolean_or_number(value)

    if kind == "boolean":
        has_right_type = isinstance(value, bool)
        expected = "true or false"
    else:
        has_right_type = type(value) in (int, float)
        expected = "a number"
    if has_right_type:
        return value

    if from_text:
        remedy = f"Give {expected}."
    else:
        remedy = f"Give {expected}, without quotes; fromJSON() converts text."
    raise InputError(f"the input {name!r} is a {kind}, and was given {value!r}", remedy=remedy)


def _parse_boolean_or_number(text: str) -> bool | float | str:
    """Return the boolean or number that a text spells, or the text itself if it spells neither."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = parse_number(text)
    return text if math.isnan(number) else number
