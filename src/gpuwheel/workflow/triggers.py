"""Whether an event starts a workflow, and with which inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.errors import InputError, suggest
from gpuwheel.workflow.expressions.evaluate import Scope
from gpuwheel.workflow.expressions.values import Unknown, lookup, parse_number, to_text
from gpuwheel.workflow.model import Workflow, as_list
from gpuwheel.workflow.templates import render

_DEFAULT_TYPES = dict.fromkeys(("pull_request", "pull_request_target"), ("opened", "synchronize", "reopened"))
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "?", "+": "+"}


def why_not_triggered(
    workflow: Workflow, event: str, ref: str, action: str | None, changed: Sequence[str] | None
) -> str:
    """`ref` is the one pushed, or a pull request's base. `changed` is None where the files cannot be known."""
    if event not in workflow.events:
        return f"it runs on {', '.join(workflow.events)}, not on {event}"
    filters = workflow.events[event]
    if not isinstance(filters, dict):
        return ""
    types = as_list(filters.get("types")) or _DEFAULT_TYPES.get(event)
    if types and action and action not in types:
        return f"it does not run on {event} of type {action}"

    kind, other = ("tags", "branches") if ref.startswith("refs/tags/") else ("branches", "tags")
    name = ref.split("/", 2)[-1]
    only_other = not _has(filters, kind) and _has(filters, other) and event == "push"
    if only_other or not _passes(filters, kind, name):
        return f"its filters leave out {ref}"
    if kind == "branches" and changed is not None and _has(filters, "paths"):
        return (
            ""
            if any(_passes(filters, "paths", path) for path in changed)
            else "no changed file passes its path filters"
        )
    return ""


def resolve_inputs(
    declared: Mapping[str, Any], given: Mapping[str, Any], scope: Scope, *, from_text: bool
) -> dict[str, Any]:
    """Check inputs against their declarations. On the command line all are text; a calling job's have types."""
    check_input_names(declared, given, "input")
    inputs = {}
    for name, declaration in declared.items():
        settings = declaration or {}
        kind = settings.get("type", "string")
        value = lookup(given, name)
        if value is not None:
            inputs[name] = typed_input(name, kind, value, from_text=from_text)
        elif settings.get("default") is not None:
            inputs[name] = typed_input(name, kind, render(settings["default"], scope), from_text=True)
        elif kind == "choice" and settings.get("options"):
            inputs[name] = settings["options"][0]
        else:
            inputs[name] = {"boolean": False, "number": 0}.get(kind, "")
        if kind == "choice" and inputs[name] not in settings.get("options", ()):
            options = ", ".join(settings.get("options", ()))
            raise InputError(f"{inputs[name]!r} is no option of the input {name!r}", remedy=f"Choose from {options}.")
    return inputs


def check_input_names(declared: Mapping[str, Any], given: Mapping[str, Any], noun: str) -> None:
    for name in given:
        if name.lower() not in map(str.lower, declared):
            remedy = suggest(name, declared, otherwise=f"It has {', '.join(declared) or 'none'}.")
            raise InputError(f"the workflow has no {noun} {name!r}", remedy=remedy)
    for name, settings in declared.items():
        needs_value = settings and settings.get("required") and not {"default", "options"} & settings.keys()
        if needs_value and name.lower() not in map(str.lower, given):
            raise InputError(f"the {noun} {name!r} is required", remedy="Give it a value.")


def typed_input(name: str, kind: str, value: Any, *, from_text: bool) -> Any:
    if isinstance(value, Unknown):
        return value
    if kind not in ("boolean", "number"):
        return to_text(value)
    if from_text and isinstance(value, str):
        number = parse_number(value)
        value = {"true": True, "false": False}.get(value.lower(), value if math.isnan(number) else number)
    if type(value) not in ((bool,) if kind == "boolean" else (int, float)):
        raise InputError(f"the input {name!r} is a {kind}, and was given {value!r}", remedy="fromJSON() converts text.")
    return value


def _has(filters: Mapping[str, Any], kind: str) -> bool:
    return kind in filters or f"{kind}-ignore" in filters


def _passes(filters: Mapping[str, Any], kind: str, name: str) -> bool:
    if kind in filters:
        return _is_selected(as_list(filters[kind]), name)
    return not _is_selected(as_list(filters.get(f"{kind}-ignore")), name)


def _is_selected(patterns: Sequence[str], name: str) -> bool:
    """The last pattern that matches decides."""
    matching = [pattern for pattern in patterns if _compile(pattern.removeprefix("!")).fullmatch(name)]
    return bool(matching) and not matching[-1].startswith("!")


def _compile(pattern: str) -> re.Pattern[str]:
    """Here `?` and `+` apply to the character before them, as in a regular expression."""
    pieces = re.findall(r"\*\*/|\*\*|\\.|\[[^\]]+\]|.", pattern)
    parts = (
        _WILDCARDS.get(piece) or (piece if piece[0] == "[" and len(piece) > 1 else re.escape(piece[-1]))
        for piece in pieces
    )
    try:
        return re.compile("".join(parts))
    except re.error as error:
        raise InputError(f"{pattern!r} is not a valid filter: {error}", remedy="Escape ?, + and [ with \\.") from error
