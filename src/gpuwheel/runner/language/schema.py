"""The shapes of workflow files and action.yml, with the contexts that each key may use."""

from msgspec.structs import replace

from gpuwheel.runner.language.expressions.syntax import STATUS_FUNCTIONS
from gpuwheel.runner.language.shapes import ANYTHING, PROSE, Shape

_RUN = frozenset({"github", "inputs", "vars"})
_NEEDS = _RUN | {"needs"}
_CELL = _NEEDS | {"strategy", "matrix"}
_RUNNER = _CELL | {"secrets", "steps", "job", "runner", "env"}
_STEP = _RUNNER | {"hashfiles"}
# An action is handed what it needs through its inputs.
_ACTION = _STEP - {"secrets", "needs", "vars"}

TEXT = Shape(frozenset({"text"}))
FLAG = Shape(frozenset({"boolean"}))
NUMBER = Shape(frozenset({"number"}))
SCALAR = Shape(ANYTHING.scalars)
TEXTS = replace(TEXT, items=TEXT)


def _within(contexts: frozenset[str], shape: Shape) -> Shape:
    return replace(shape, contexts=contexts)


def _one_of(*choices: str) -> Shape:
    return replace(TEXT, choices=choices)


def _table(keys: dict[str, Shape], *required: str, or_else: str = "") -> Shape:
    return Shape(frozenset(or_else.split()), keys=keys, required=required)


def _named(value: Shape, or_else: str = "") -> Shape:
    return Shape(frozenset(or_else.split()), keys={}, other_keys=value)


def _condition(contexts: frozenset[str]) -> Shape:
    return Shape(frozenset({"condition"}), contexts=contexts - {"secrets"} | STATUS_FUNCTIONS)


def _event(keys: dict[str, Shape]) -> Shape:
    """Of the events, GitHub checks the keys only of workflow_call."""
    return replace(_table(keys, or_else="null"), ignores_other_keys=True)


def _filters(*names: str) -> Shape:
    return _event(dict.fromkeys(names, TEXTS))


_INPUT_TYPES = ("string", "boolean", "number")
_INPUT_KEYS = {"description": PROSE, "required": FLAG, "default": _within(_RUN, SCALAR)}
_CALL_INPUT = _table(_INPUT_KEYS | {"type": _one_of(*_INPUT_TYPES)}, "type", or_else="null")
_DISPATCH_INPUT = _event(
    _INPUT_KEYS | {"type": _one_of(*_INPUT_TYPES, "choice", "environment"), "options": Shape(items=TEXT)}
)
_BRANCHES = ("branches", "branches-ignore")
_PATHS = ("paths", "paths-ignore")
_OTHER_EVENTS = """
    branch_protection_rule check_run check_suite create delete deployment deployment_status discussion
    discussion_comment fork gollum issue_comment issues label milestone page_build project project_card project_column
    public pull_request_review pull_request_review_comment registry_package release repository_dispatch status watch
"""
EVENTS = {
    **dict.fromkeys(_OTHER_EVENTS.split(), _filters("types")),
    "push": _filters(*_BRANCHES, *_PATHS, "tags", "tags-ignore"),
    "pull_request": _filters("types", *_BRANCHES, *_PATHS),
    "pull_request_target": _filters("types", *_BRANCHES, *_PATHS),
    "merge_group": _filters("types", *_BRANCHES),
    "workflow_run": _filters("types", "workflows", *_BRANCHES),
    "image_version": _filters("types", "names", "versions"),
    "schedule": Shape(items=_table({"cron": TEXT, "timezone": TEXT}, "cron")),
    "workflow_dispatch": _event({"inputs": _named(_DISPATCH_INPUT, "null")}),
    "workflow_call": _table(
        {
            "inputs": _named(_CALL_INPUT, "null"),
            "secrets": _named(_table({"description": PROSE, "required": FLAG}, or_else="null"), "null"),
            "outputs": _named(_table({"description": PROSE, "value": _within(_RUN | {"jobs"}, TEXT)}, "value")),
        },
        or_else="null",
    ),
}

_PERMISSIONS = replace(_named(_one_of("read", "write", "none"), "text"), choices=("read-all", "write-all"))
_CONCURRENCY = _table(
    {"group": TEXT, "cancel-in-progress": FLAG, "queue": _one_of("single", "max")}, "group", or_else="text"
)
_RUN_DEFAULTS = _table({"shell": TEXT, "working-directory": TEXT})
_CONTAINER_KEYS = {
    "image": TEXT,
    "options": TEXT,
    "env": _within(_RUNNER, _named(TEXT)),
    "ports": Shape(items=TEXT),
    "volumes": Shape(items=TEXT),
    "credentials": _within(_CELL | {"secrets", "env"}, _table({"username": TEXT, "password": TEXT})),
}

PREVIEW_STEP_KEYS = ("background", "wait", "wait-all", "cancel", "parallel")


def _steps(contexts: frozenset[str], shell: Shape) -> Shape:
    computed = {"name": TEXT, "run": TEXT, "working-directory": TEXT, "env": _named(TEXT), "with": _named(TEXT)}
    computed |= {"continue-on-error": FLAG, "timeout-minutes": NUMBER}
    keys = {name: _within(contexts, shape) for name, shape in computed.items()}
    keys |= {"id": TEXT, "uses": TEXT, "shell": shell, "if": _condition(contexts)}
    preview = _within(contexts, replace(_named(ANYTHING, "text boolean null"), items=ANYTHING))
    return Shape(items=_table(keys | dict.fromkeys(PREVIEW_STEP_KEYS, preview)))


_ROWS = Shape(items=_named(ANYTHING))
_MATRIX = Shape(keys={"include": _ROWS, "exclude": _ROWS}, other_keys=Shape(items=ANYTHING))
_ANY_JOB = {
    "name": _within(_CELL, TEXT),
    "needs": TEXTS,
    "if": _condition(_NEEDS),
    "permissions": _PERMISSIONS,
    "concurrency": _within(_CELL, _CONCURRENCY),
    "strategy": _within(_NEEDS, _table({"fail-fast": FLAG, "max-parallel": NUMBER, "matrix": _MATRIX})),
}
CALLER_KEYS = {
    "uses": TEXT,
    "with": _named(_within(_CELL, SCALAR)),
    "secrets": replace(_named(_within(_CELL | {"secrets"}, TEXT), "text"), choices=("inherit",)),
}
RUNNER_KEYS = {
    "runs-on": _within(_CELL, replace(TEXTS, keys={"group": TEXT, "labels": TEXTS})),
    "timeout-minutes": _within(_CELL, NUMBER),
    "cancel-timeout-minutes": _within(_CELL, NUMBER),
    "continue-on-error": _within(_CELL, FLAG),
    "container": _within(_CELL, _table(_CONTAINER_KEYS, or_else="text")),
    "services": _within(_CELL, _named(_table(_CONTAINER_KEYS | {"entrypoint": TEXT, "command": TEXT}, or_else="text"))),
    "env": _within(_CELL | {"secrets"}, _named(TEXT)),
    "environment": _within(
        _CELL,
        _table({"name": TEXT, "url": _within(_RUNNER - {"secrets"}, TEXT), "deployment": FLAG}, "name", or_else="text"),
    ),
    "outputs": _named(_within(_RUNNER, TEXT)),
    "defaults": _table({"run": _within(_CELL | {"env"}, _RUN_DEFAULTS)}),
    "snapshot": _within(_CELL, _named(TEXT, "text")),
    "steps": _steps(_STEP, TEXT),
}

WORKFLOW = _table(
    {
        "name": PROSE,
        "description": PROSE,
        "run-name": _within(_RUN, TEXT),
        "on": replace(_one_of(*EVENTS), items=_one_of(*EVENTS), keys=EVENTS),
        "permissions": _PERMISSIONS,
        "env": _within(_RUN | {"secrets"}, _named(TEXT)),
        "defaults": _table({"run": _RUN_DEFAULTS}),
        "concurrency": _within(_RUN, _CONCURRENCY),
        "jobs": _named(_table(_ANY_JOB | CALLER_KEYS | RUNNER_KEYS)),
    },
    "on",
    "jobs",
)

_ACTION_INPUT = Shape(frozenset({"null"}), keys={"default": _within(_ACTION, TEXT)}, ignores_other_keys=True)
_ACTION_RUNS = {
    "steps": _steps(_ACTION, _within(_ACTION, TEXT)),
    "pre-if": _condition(_ACTION),
    "post-if": _condition(_ACTION),
    "args": Shape(items=PROSE),
    "env": _named(PROSE),
}
ACTION = Shape(
    keys={
        "name": PROSE,
        "description": PROSE,
        "inputs": _named(_ACTION_INPUT, "null"),
        "outputs": _named(Shape(frozenset({"null"}), keys={"value": _within(_ACTION, TEXT)}, other_keys=PROSE), "null"),
        "runs": Shape(keys=_ACTION_RUNS, other_keys=TEXT, required=("using",)),
    },
    other_keys=ANYTHING,
    required=("runs",),
)
