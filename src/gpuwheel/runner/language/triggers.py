"""Whether an event starts a workflow, and with which inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.runner.language.expressions.evaluate import Scope
from gpuwheel.runner.language.expressions.values import Unknown, lookup, parse_number, to_text
from gpuwheel.runner.language.model import Workflow, as_list
from gpuwheel.runner.language.templates import render

_DEFAULT_TYPES = {event: ["opened", "synchronize", "reopened"] for event in ("pull_request", "pull_request_target")}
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
    types = activity_types(workflow, event)
    if types and action and action not in types:
        return f"it does not run on {event} of type {action}"

    kind, other = ("tags", "branches") if ref.startswith("refs/tags/") else ("branches", "tags")
    if event == "push" and _has(filters, other) and not _has(filters, kind):
        return f"it runs only on {other}, and not on {ref}; --ref names another"
    if not _passes(filters, kind, ref.split("/", 2)[-1]):
        return f"its filter of {kind} leaves out {ref}; --ref names another"
    looks_at_files = kind == "branches" and _has(filters, "paths")
    if looks_at_files and changed is not None and not any(_passes(filters, "paths", path) for path in changed):
        return "no changed file passes its path filters"
    return ""


def activity_types(workflow: Workflow, event: str) -> Sequence[str]:
    """Return the types of an event that start the workflow, or none if all do."""
    filters = workflow.events.get(event)
    named = as_list(filters.get("types")) if isinstance(filters, dict) else []
    return named or _DEFAULT_TYPES.get(event, [])


def resolve_inputs(
    declared: Mapping[str, Any], given: Mapping[str, Any], scope: Scope, *, from_text: bool
) -> dict[str, Any]:
    """Check inputs against their declarations. On the command line all are text; a calling job's have types."""
    check_input_names(declared, given, "input", from_text=from_text)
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


def check_input_names(declared: Mapping[str, Any], given: Mapping[str, Any], noun: str, *, from_text: bool) -> None:
    for name in given:
        if name.lower() not in map(str.lower, declared):
            remedy = suggest(name, declared, otherwise=f"It has {', '.join(declared) or 'none'}.")
            raise InputError(f"the workflow has no {noun} {name!r}", remedy=remedy)
    missing = [
        name
        for name, settings in declared.items()
        if _must_be_given(settings or {}, from_text=from_text) and name.lower() not in map(str.lower, given)
    ]
    if missing:
        options = " ".join(f"--input {name}=VALUE" for name in missing)
        remedy = f"Add {options}." if from_text else "The calling job must give it, even if it has a default."
        raise InputError(f"a required {noun} has no value: {', '.join(missing)}", remedy=remedy)


def _must_be_given(settings: Mapping[str, Any], *, from_text: bool) -> bool:
    """GitHub's form for a manual run fills defaults in, but a calling job must give every required input."""
    is_filled_in = from_text and ("default" in settings or "options" in settings)
    return bool(settings.get("required")) and not is_filled_in


def typed_input(name: str, kind: str, value: Any, *, from_text: bool) -> Any:
    if isinstance(value, Unknown):
        return value
    if kind not in ("boolean", "number"):
        return to_text(value)
    if from_text and isinstance(value, str):
        number = parse_number(value)
        value = {"true": True, "false": False}.get(value.lower(), value if math.isnan(number) else number)
    if type(value) not in ((bool,) if kind == "boolean" else (int, float)):
        example = "true or false" if kind == "boolean" else "a number"
        remedy = f"Give {example}." if from_text else f"Give {example}, without quotes; fromJSON() converts text."
        raise InputError(f"the input {name!r} is a {kind}, and was given {value!r}", remedy=remedy)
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
    """Translate one of GitHub's filter patterns into a regular expression.

    These are not globs, so no glob library reads them: `?` and `+` apply to the character before them, and `**` crosses
    folders even inside a name, as in `**.js`.
    """
    pieces = re.findall(r"\*\*/|\*\*|\\.|\[[^\]]+\]|.", pattern)
    parts = (
        _WILDCARDS.get(piece) or (piece if piece[0] == "[" and len(piece) > 1 else re.escape(piece[-1]))
        for piece in pieces
    )
    try:
        return re.compile("".join(parts))
    except re.error as error:
        raise InputError(f"{pattern!r} is not a valid filter: {error}", remedy="Escape ?, + and [ with \\.") from error
