"""Decides whether an event starts a workflow, by the filters under its `on`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.model import Workflow, as_list

_DEFAULT_TYPES = dict.fromkeys(("pull_request", "pull_request_target"), ("opened", "synchronize", "reopened"))
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "?", "+": "+"}


def why_not_triggered(
    workflow: Workflow, event: str, ref: str, action: str | None, changed: Sequence[str] | None
) -> str:
    """Return the reason why an event does not start the workflow, or an empty string if it does.

    `ref` is the one that was pushed, or a pull request's base. `action` is the event's activity type. `changed` lists
    the changed files, and is None where they cannot be known.
    """
    if event not in workflow.events:
        return f"it runs on {', '.join(workflow.events)}, not on {event}"
    filters = workflow.events[event]
    if not isinstance(filters, dict):
        return ""

    types = activity_types(workflow, event)
    if types and action and action not in types:
        return f"it does not run on {event} of type {action}"

    if ref.startswith("refs/tags/"):
        kind, other_kind = "tags", "branches"
    else:
        kind, other_kind = "branches", "tags"
    if event == "push" and _has_filter(filters, other_kind) and not _has_filter(filters, kind):
        return f"it runs only on {other_kind}, and not on {ref}; --ref names another"
    if not _passes_filter(filters, kind, ref.split("/", 2)[-1]):
        return f"its filter of {kind} leaves out {ref}; --ref names another"

    # GitHub does not apply path filters to tags.
    if kind == "tags" or changed is None or not _has_filter(filters, "paths"):
        return ""
    if not any(_passes_filter(filters, "paths", path) for path in changed):
        return "no changed file passes its path filters"
    return ""


def activity_types(workflow: Workflow, event: str) -> Sequence[str]:
    """Return the types of an event that start the workflow, or none if all do."""
    filters = workflow.events.get(event)
    if isinstance(filters, dict) and (types := as_list(filters.get("types"))):
        return types
    return _DEFAULT_TYPES.get(event, ())


def _has_filter(filters: Mapping[str, Any], kind: str) -> bool:
    return kind in filters or f"{kind}-ignore" in filters


def _passes_filter(filters: Mapping[str, Any], kind: str, name: str) -> bool:
    """Say whether a branch, tag or path passes the filter of its kind, such as `tags` or `tags-ignore`."""
    if kind in filters:
        return _is_selected(as_list(filters[kind]), name)
    return not _is_selected(as_list(filters.get(f"{kind}-ignore")), name)


def _is_selected(patterns: Sequence[str], name: str) -> bool:
    """Say whether patterns select a name. The last one that matches decides, and one that starts with ! deselects."""
    is_selected = False
    for pattern in patterns:
        if _compile_pattern(pattern.removeprefix("!")).fullmatch(name):
            is_selected = not pattern.startswith("!")
    return is_selected


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Translate one of GitHub's filter patterns into a regular expression.

    These are not globs, so no glob library reads them: `?` and `+` apply to the character before them, and `**` crosses
    folders even inside a name, as in `**.js`.
    """
    regex = ""
    for piece in re.findall(r"\*\*/|\*\*|\\.|\[[^\]]+\]|.", pattern):
        if piece in _WILDCARDS:
            regex += _WILDCARDS[piece]
        elif piece.startswith("[") and len(piece) > 1:
            regex += piece
        else:
            regex += re.escape(piece[-1])  # A plain character, or one after a backslash.

    try:
        return re.compile(regex)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a valid filter: {error}", remedy="Escape ?, + and [ with \\.") from error
