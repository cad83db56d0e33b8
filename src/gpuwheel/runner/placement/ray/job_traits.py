"""Reads from a job's definition which secrets it uses, and whether it is safe to run twice."""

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
    """Return the job with only the secrets that its expressions name, and GITHUB_TOKEN.

    A job that uses the whole `secrets` context, or computes a name, keeps them all.
    """
    texts = _expressions([spec.job, spec.workflow.env])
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
    """Guess whether a job publishes or deploys something, in which case it must not be run twice."""
    if spec.job.has_environment:
        return True
    for step in spec.job.steps:
        if request.allow_publish and actions.publishes(step.uses):
            return True
        if _PUBLISHING.search(source_of(step.run)):
            return True
    return False


def _expressions(value: object) -> Iterator[str]:
    """Yield the source of each expression in a part of a workflow, however deeply it is nested."""
    if isinstance(value, Template):
        yield from re.findall(r"\$\{\{(?:'[^']*'|[^'])*?\}\}", value.source) or [value.source]
    elif isinstance(value, Struct):
        yield from _expressions(astuple(value))
    elif isinstance(value, dict):
        yield from _expressions(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _expressions(item)
