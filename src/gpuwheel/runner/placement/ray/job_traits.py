"""Reads from a job's definition which secrets it uses, and whether it is safe to run twice."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpuwheel.runner import actions
from gpuwheel.runner.context import JobSpec
from gpuwheel.runner.language.templates import Template, source_of
from gpuwheel.runner.request import RunRequest

_SECRET = re.compile(r"\bsecrets\b(?:\s*\.\s*([\w-]+)|\s*\[\s*'([\w-]+)'\s*\])?", re.IGNORECASE)
_PUBLISHING = re.compile(r"\b(publish|deploy|twine\s+upload|gh\s+release|(git|docker|podman)\s+push)\b")


def with_own_secrets(spec: JobSpec) -> JobSpec:
    """Returns the job with only the secrets that its expressions name, and GITHUB_TOKEN.

    A job that uses the whole `secrets` context, or computes a name, keeps them all.
    """
    texts = _expressions([spec.job, spec.workflow.document.get("env", {})])
    names = {"GITHUB_TOKEN"}
    for text in texts:
        for dotted, quoted in _SECRET.findall(text):
            names.add((dotted or quoted).upper())

    needs_all = "" in names
    secrets = {}
    for name, value in spec.scope["secrets"].items():
        if needs_all or name.upper() in names:
            secrets[name] = value
    return replace(spec, scope=spec.scope | {"secrets": secrets})


def may_publish(spec: JobSpec, request: RunRequest) -> bool:
    """Guesses whether a job publishes or deploys something, in which case it must not be run twice."""
    steps = spec.job["steps"]
    by_action = request.allow_publish and any(actions.publishes(step.get("uses", "")) for step in steps)
    return (
        "environment" in spec.job or by_action or any(_PUBLISHING.search(source_of(step.get("run"))) for step in steps)
    )


def _expressions(value: object) -> Iterator[str]:
    """Yields the source of each expression in a part of a workflow, however deeply it is nested."""
    if isinstance(value, Template):
        yield from re.findall(r"\$\{\{(?:'[^']*'|[^'])*?\}\}", value.source) or [value.source]
    elif isinstance(value, dict):
        for item in value.values():
            yield from _expressions(item)
    elif isinstance(value, list):
        for item in value:
            yield from _expressions(item)
