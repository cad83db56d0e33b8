"""Fills the templates. They escape everything that is not markup of our own."""

import re
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from gpuwheel.core.digests import short_digest
from gpuwheel.core.terminal import without_controls
from gpuwheel.core.wording import counted, duration, size_text, timestamp
from gpuwheel.runner.insight.causes import causes_of, failures_of
from gpuwheel.runner.insight.grids import counts_of, natural, stages_of
from gpuwheel.runner.insight.logs import read_window
from gpuwheel.runner.insight.usage import Rates, trend_of, usage_of
from gpuwheel.runner.pages.log_markup import folded
from gpuwheel.runner.store.artifacts import is_expired
from gpuwheel.runner.store.records import Artifact, JobRecord, RunRecord
from gpuwheel.runner.store.runs import Store
from gpuwheel.runner.views.usage import totals

STATIC = Path(__file__).with_name("static")

_LOGS_IN_A_REPORT = 20
_LINES_IN_A_REPORT = 200
_FEW_ARTIFACTS = 12
_LONGEST_SUMMARY = 2**16


def page(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(now=time.time(), **values)


def compile_templates() -> None:
    """Spare the first visitor the wait."""
    for name in _environment().list_templates():
        _environment().get_template(name)


def job_id(job: JobRecord) -> str:
    return short_digest(job.key)


def overview(run: RunRecord) -> dict[str, Any]:
    """Return what a run's first page shows. A failed test is not listed among the annotations as well."""
    failures = failures_of(run)
    tests = {failure.name for failure in failures}
    causes = [cause for cause in causes_of(run) if cause.first.title not in tests]
    return {"stages": stages_of(run), "causes": causes, "failures": failures, "families": _families(run.artifacts)}


def usage_page(store: Store, run: RunRecord, rates: Rates) -> dict[str, Any]:
    usage = usage_of(run, rates)
    return {"usage": usage, "totals": totals(usage), "trend": trend_of(store, run)}


def report(store: Store, run: RunRecord, rates: Rates) -> str:
    """Return one file that needs no other, with the ends of the logs of the jobs that failed."""
    logs = []
    for job in [each for each in run.jobs if each.conclusion == "failure" and each.log][:_LOGS_IN_A_REPORT]:
        lines = read_window(store.root / str(job.log), None).lines[-_LINES_IN_A_REPORT:]
        logs.append((job, folded(lines, job, None)))
    style = Markup((STATIC / "pages.css").read_text(encoding="utf-8"))
    return page("report", run=run, base=None, style=style, logs=logs, **overview(run), **usage_page(store, run, rates))


def _families(artifacts: Sequence[Artifact]) -> dict[str, list[Artifact]]:
    """Group many artifacts by how their names begin, up to the first word with a digit or a system in it."""
    if len(artifacts) <= _FEW_ARTIFACTS:
        return {"": list(artifacts)} if artifacts else {}
    families: dict[str, list[Artifact]] = {}
    for artifact in sorted(artifacts, key=lambda each: natural(each.name)):
        stem = re.split(r"[-_ .](?=[a-z]*\d|linux|ubuntu|win|macos)", artifact.name, maxsplit=1)[0]
        families.setdefault(stem, []).append(artifact)
    return families


def _markdown(text: str) -> Markup:
    return Markup(_markdown_reader().render(text[:_LONGEST_SUMMARY]))


@cache
def _markdown_reader() -> MarkdownIt:
    """HTML stays text, and no image is fetched."""
    return MarkdownIt("js-default", {"html": False}).disable("image")


def _as_text(value: object) -> object:
    """Controls could reorder or hide the text around them."""
    return without_controls(value) if type(value) is str and not value.isprintable() else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"duration": duration, "size": size_text, "timestamp": timestamp}
    environment.filters |= {"markdown": _markdown, "job_id": job_id, "counts": counts_of, "counted": counted}
    environment.tests["expired"] = is_expired
    return environment
