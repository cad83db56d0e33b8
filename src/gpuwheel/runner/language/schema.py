"""The schemas of workflow files and action.yml, with the contexts that each key's expressions may use."""

from msgspec.structs import replace

from gpuwheel.runner.language.expressions.syntax import STATUS_FUNCTIONS
from gpuwheel.runner.language.shapes import ANYTHING, PROSE, Shape

# More contexts become available as a run goes from the workflow to a job, a matrix cell, its runner and a step.
_WORKFLOW_CONTEXTS = frozenset({"github", "inputs", "vars"})
_JOB_CONTEXTS = _WORKFLOW_CONTEXTS | {"needs"}
_CELL_CONTEXTS = _JOB_CONTEXTS | {"strategy", "matrix"}
_RUNNER_CONTEXTS = _CELL_CONTEXTS | {"secrets", "steps", "job", "runner", "env"}
_STEP_CONTEXTS = _RUNNER_CONTEXTS | {"hashfiles"}
# An action is handed what it needs through its inputs.
_ACTION_CONTEXTS = _STEP_CONTEXTS - {"secrets", "needs", "vars"}

TEXT = Shape(frozenset({"text"}))
FLAG = Shape(frozenset({"boolean"}))
NUMBER = Shape(frozenset({"number"}))
SCALAR = Shape(ANYTHING.scalars)
TEXTS = replace(TEXT, items=TEXT)


def _within(contexts: frozenset[str], shape: Shape) -> Shape:
    """Return a shape whose expressions may use the given contexts."""
    return replace(shape, contexts=contexts)


def _one_of(*choices: str) -> Shape:
    return replace(TEXT, choices=choices)


def _mapping_with(keys: dict[str, Shape], *required: str, or_else: str = "") -> Shape:
    """Return the shape of a mapping with fixed keys. `or_else` lists the kinds of scalar that may replace it."""
    return Shape(frozenset(or_else.split()), keys=keys, required=required)


def _mapping_of(value: Shape, or_else: str = "") -> Shape:
    """Return the shape of a mapping with any keys. `or_else` lists the kinds of scalar that may replace it."""
    return Shape(frozenset(or_else.split()), keys={}, other_keys=value)


def _condition(contexts: frozenset[str]) -> Shape:
    """Return the shape of an `if`, which may call the status functions but cannot read secrets."""
    return Shape(frozenset({"condition"}), contexts=contexts - {"secrets"} | STATUS_FUNCTIONS)


def _event(keys: dict[str, Shape]) -> Shape:
    """Return the shape of an event's settings, in which GitHub ignores unknown keys. Only workflow_call is stricter."""
    return replace(_mapping_with(keys, or_else="null"), ignores_other_keys=True)


def _filters(*names: str) -> Shape:
    """Return the shape of an event whose settings are all filters, such as `branches`."""
    return _event(dict.fromkeys(names, TEXTS))


_INPUT_TYPES = ("string", "boolean", "number")
_INPUT_KEYS = {"description": PROSE, "required": FLAG, "default": _within(_WORKFLOW_CONTEXTS, SCALAR)}
_CALL_INPUT = _mapping_with(_INPUT_KEYS | {"type": _one_of(*_INPUT_TYPES)}, "type", or_else="null")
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
    "schedule": Shape(items=_mapping_with({"cron": TEXT, "timezone": TEXT}, "cron")),
    "workflow_dispatch": _event({"inputs": _mapping_of(_DISPATCH_INPUT, "null")}),
    "workflow_call": _mapping_with(
        {
            "inputs": _mapping_of(_CALL_INPUT, "null"),
            "secrets": _mapping_of(_mapping_with({"description": PROSE, "required": FLAG}, or_else="null"), "null"),
            "outputs": _mapping_of(
                _mapping_with({"description": PROSE, "value": _within(_WORKFLOW_CONTEXTS | {"jobs"}, TEXT)}, "value")
            ),
        },
        or_else="null",
    ),
}

_PERMISSIONS = replace(_mapping_of(_one_of("read", "write", "none"), "text"), choices=("read-all", "write-all"))
_CONCURRENCY = _mapping_with(
    {"group": TEXT, "cancel-in-progress": FLAG, "queue": _one_of("single", "max")}, "group", or_else="text"
)
_RUN_DEFAULTS = _mapping_with({"shell": TEXT, "working-directory": TEXT})
_CONTAINER_KEYS = {
    "image": TEXT,
    "options": TEXT,
    "env": _within(_RUNNER_CONTEXTS, _mapping_of(TEXT)),
    "ports": Shape(items=TEXT),
    "volumes": Shape(items=TEXT),
    "credentials": _within(_CELL_CONTEXTS | {"secrets", "env"}, _mapping_with({"username": TEXT, "password": TEXT})),
}

PREVIEW_STEP_KEYS = ("background", "wait", "wait-all", "cancel", "parallel")
"""The keys of step features that GitHub has in preview. They are accepted, but such a job does not run."""


def _steps(contexts: frozenset[str], shell: Shape) -> Shape:
    """Return the shape of a list of steps. A job's and an action's differ in their contexts and in `shell`."""
    computed = {
        "name": TEXT,
        "run": TEXT,
        "working-directory": TEXT,
        "env": _mapping_of(TEXT),
        "with": _mapping_of(TEXT),
    }
    computed |= {"continue-on-error": FLAG, "timeout-minutes": NUMBER}
    keys = {name: _within(contexts, shape) for name, shape in computed.items()}
    keys |= {"id": TEXT, "uses": TEXT, "shell": shell, "if": _condition(contexts)}
    preview = _within(contexts, replace(_mapping_of(ANYTHING, "text boolean null"), items=ANYTHING))
    return Shape(items=_mapping_with(keys | dict.fromkeys(PREVIEW_STEP_KEYS, preview)))


_MATRIX_ENTRIES = Shape(items=_mapping_of(ANYTHING))
_MATRIX = Shape(keys={"include": _MATRIX_ENTRIES, "exclude": _MATRIX_ENTRIES}, other_keys=Shape(items=ANYTHING))
_COMMON_JOB_KEYS = {
    "name": _within(_CELL_CONTEXTS, TEXT),
    "needs": TEXTS,
    "if": _condition(_JOB_CONTEXTS),
    "permissions": _PERMISSIONS,
    "concurrency": _within(_CELL_CONTEXTS, _CONCURRENCY),
    "strategy": _within(_JOB_CONTEXTS, _mapping_with({"fail-fast": FLAG, "max-parallel": NUMBER, "matrix": _MATRIX})),
}
CALLER_KEYS = {
    "uses": TEXT,
    "with": _mapping_of(_within(_CELL_CONTEXTS, SCALAR)),
    "secrets": replace(_mapping_of(_within(_CELL_CONTEXTS | {"secrets"}, TEXT), "text"), choices=("inherit",)),
}
"""The keys that only a job that calls a workflow may have."""
RUNNER_KEYS = {
    "runs-on": _within(_CELL_CONTEXTS, replace(TEXTS, keys={"group": TEXT, "labels": TEXTS})),
    "timeout-minutes": _within(_CELL_CONTEXTS, NUMBER),
    "cancel-timeout-minutes": _within(_CELL_CONTEXTS, NUMBER),
    "continue-on-error": _within(_CELL_CONTEXTS, FLAG),
    "container": _within(_CELL_CONTEXTS, _mapping_with(_CONTAINER_KEYS, or_else="text")),
    "services": _within(
        _CELL_CONTEXTS,
        _mapping_of(_mapping_with(_CONTAINER_KEYS | {"entrypoint": TEXT, "command": TEXT}, or_else="text")),
    ),
    "env": _within(_CELL_CONTEXTS | {"secrets"}, _mapping_of(TEXT)),
    "environment": _within(
        _CELL_CONTEXTS,
        _mapping_with(
            {"name": TEXT, "url": _within(_RUNNER_CONTEXTS - {"secrets"}, TEXT), "deployment": FLAG},
            "name",
            or_else="text",
        ),
    ),
    "outputs": _mapping_of(_within(_RUNNER_CONTEXTS, TEXT)),
    "defaults": _mapping_with({"run": _within(_CELL_CONTEXTS | {"env"}, _RUN_DEFAULTS)}),
    "snapshot": _within(_CELL_CONTEXTS, _mapping_of(TEXT, "text")),
    "steps": _steps(_STEP_CONTEXTS, TEXT),
}
"""The keys that only a job that runs steps may have."""

WORKFLOW = _mapping_with(
    {
        "name": PROSE,
        "description": PROSE,
        "run-name": _within(_WORKFLOW_CONTEXTS, TEXT),
        "on": replace(_one_of(*EVENTS), items=_one_of(*EVENTS), keys=EVENTS),
        "permissions": _PERMISSIONS,
        "env": _within(_WORKFLOW_CONTEXTS | {"secrets"}, _mapping_of(TEXT)),
        "defaults": _mapping_with({"run": _RUN_DEFAULTS}),
        "concurrency": _within(_WORKFLOW_CONTEXTS, _CONCURRENCY),
        "jobs": _mapping_of(_mapping_with(_COMMON_JOB_KEYS | CALLER_KEYS | RUNNER_KEYS)),
    },
    "on",
    "jobs",
)

_ACTION_INPUT = Shape(frozenset({"null"}), keys={"default": _within(_ACTION_CONTEXTS, TEXT)}, ignores_other_keys=True)
_ACTION_RUNS = {
    "steps": _steps(_ACTION_CONTEXTS, _within(_ACTION_CONTEXTS, TEXT)),
    "pre-if": _condition(_ACTION_CONTEXTS),
    "post-if": _condition(_ACTION_CONTEXTS),
    "args": Shape(items=PROSE),
    "env": _mapping_of(PROSE),
}
ACTION = Shape(
    keys={
        "name": PROSE,
        "description": PROSE,
        "inputs": _mapping_of(_ACTION_INPUT, "null"),
        "outputs": _mapping_of(
            Shape(frozenset({"null"}), keys={"value": _within(_ACTION_CONTEXTS, TEXT)}, other_keys=PROSE), "null"
        ),
        "runs": Shape(keys=_ACTION_RUNS, other_keys=TEXT, required=("using",)),
    },
    other_keys=ANYTHING,
    required=("runs",),
)
