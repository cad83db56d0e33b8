"""What a job's own text says: which secrets it uses, and whether it is safe to run twice."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import astuple, replace

from gpuwheel.runner import actions
from gpuwheel.runner.context import JobSpec
from gpuwheel.runner.language.templates import Template, source_of
from gpuwheel.runner.request import RunRequest

_SECRET = re.compile(r"\bsecrets\b(?:\s*\.\s*([\w-]+)|\s*\[\s*'([\w-]+)'\s*\])?", re.IGNORECASE)
_PUBLISHING = re.compile(r"\b(publish|deploy|twine\s+upload|gh\s+release|(git|docker|podman)\s+push)\b")


def with_own_secrets(spec: JobSpec) -> JobSpec:
    """A job that takes the whole context, or computes a name, gets them all."""
    texts = _expressions([spec.job, spec.workflow.env])
    names = {(dotted or quoted).upper() for text in texts for dotted, quoted in _SECRET.findall(text)} | {
        "GITHUB_TOKEN"
    }
    secrets = {name: value for name, value in spec.scope["secrets"].items() if "" in names or name.upper() in names}
    return replace(spec, scope=spec.scope | {"secrets": secrets})


def may_publish(spec: JobSpec, request: RunRequest) -> bool:
    steps = spec.job.steps
    by_action = request.allow_publish and any(actions.publishes(step.uses) for step in steps)
    return spec.job.has_environment or by_action or any(_PUBLISHING.search(source_of(step.run)) for step in steps)


def _expressions(value: object) -> Iterator[str]:
    if isinstance(value, Template):
        yield from re.findall(r"\$\{\{(?:'[^']*'|[^'])*?\}\}", value.source) or [value.source]
    elif isinstance(value, Struct):
        yield from _expressions(astuple(value))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _expressions(each)
