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
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.terminal import without_controls
from gpuwheel.core.wording import counted, duration, size_text, timestamp
from gpuwheel.runner.insight.causes import causes_of, failures_of
from gpuwheel.runner.insight.grids import counts_of, natural_sort_key, stages_of
from gpuwheel.runner.insight.logs import read_outline, read_window
from gpuwheel.runner.insight.usage import Rates, cost_text, trend_of, usage_of
from gpuwheel.runner.pages.log_markup import folded
from gpuwheel.runner.store.artifacts import is_expired
from gpuwheel.runner.store.records import Artifact, FileAudit, JobRecord, RunRecord, StoredFile
from gpuwheel.runner.store.runs import Store
from gpuwheel.runner.views.usage import totals

STATIC = Path(__file__).with_name("static")

_LOGS_IN_A_REPORT = 20
_LINES_IN_A_REPORT = 200
_FEW_ARTIFACTS = 12
_LONGEST_SUMMARY = 2**16


def page(template: str, **values: Any) -> str:
    """Render the template of that name with some values."""
    return _environment().get_template(f"{template}.html").render(now=time.time(), **values)


def compile_templates() -> None:
    """Compile all templates in advance, so that the first visitor does not have to wait."""
    for name in _environment().list_templates():
        _environment().get_template(name)


def job_id(job: JobRecord) -> str:
    """Return the short id that stands for a job in addresses."""
    return short_digest(job.key)


def overview(run: RunRecord) -> dict[str, Any]:
    """Return what a run's first page shows. A failed test is not listed among the annotations as well."""
    failures = failures_of(run)
    tests = {failure.name for failure in failures}
    causes = [cause for cause in causes_of(run) if cause.first.title not in tests]
    return {"stages": stages_of(run), "causes": causes, "failures": failures, "families": _families(run.artifacts)}


def usage_page(store: Store, run: RunRecord, rates: Rates) -> dict[str, Any]:
    """Return the values that the page of a run's time and cost shows."""
    usage = usage_of(run, rates)
    return {"usage": usage, "totals": totals(usage), "trend": trend_of(store, run)}


def report(store: Store, run: RunRecord, rates: Rates) -> str:
    """Return a run's report as one self-contained HTML file, with the ends of the logs of the jobs that failed."""
    failed_jobs = [job for job in run.jobs if job.conclusion == "failure" and job.log]
    logs = []
    for job in failed_jobs[:_LOGS_IN_A_REPORT]:
        log = store.root / str(job.log)
        lines = read_window(log, None).lines[-_LINES_IN_A_REPORT:]
        logs.append((job, folded(lines, read_outline(log), job, None)))
    style = Markup((STATIC / "pages.css").read_text(encoding="utf-8"))
    return page("report", run=run, base=None, style=style, logs=logs, **overview(run), **usage_page(store, run, rates))


def _families(artifacts: Sequence[Artifact]) -> dict[str, list[Artifact]]:
    """Group many artifacts by how their names begin, up to the first word with a digit or a system in it."""
    if not artifacts:
        return {}
    if len(artifacts) <= _FEW_ARTIFACTS:
        return {"": list(artifacts)}

    families: dict[str, list[Artifact]] = {}
    for artifact in sorted(artifacts, key=lambda artifact: natural_sort_key(artifact.name)):
        stem = re.split(r"[-_ .](?=[a-z]*\d|linux|ubuntu|win|macos)", artifact.name, maxsplit=1)[0]
        families.setdefault(stem, []).append(artifact)
    return families


def _ref_text(run: RunRecord) -> str:
    """Return the name of a run's branch or tag. A pull request has its number, and the branch that it comes from."""
    if not run.ref.startswith("refs/pull/"):
        return run.ref.split("/", 2)[-1]
    number = f"pull request #{run.ref.split('/')[2]}"
    if not run.source:
        return number
    branch = run.source.ref.split("/", 2)[-1]
    return f"{branch}, {number}"


def _only_wheel(artifact: Artifact) -> StoredFile | None:
    """Return an artifact's one wheel, or None if it has any other files besides hidden ones such as receipts."""
    visible = [file for file in artifact.files if "/." not in f"/{file.path}"]
    if len(visible) == 1 and visible[0].path.endswith(".whl"):
        return visible[0]
    return None


def _stored_file(run: RunRecord, audit: FileAudit) -> tuple[Artifact, StoredFile] | None:
    """Return where the file that was audited is among a run's artifacts."""
    for artifact in run.artifacts:
        for file in artifact.files:
            if file.size == audit.size and file.path.rpartition("/")[2] == audit.name.rpartition("/")[2]:
                return artifact, file
    return None


def problem_page(problem: GpuwheelError, path: str) -> str:
    """Return the page that says what went wrong with a request, and leads back to its run."""
    match = re.match(r"/runs/([0-9]{1,18})/", path)
    run_id = match[1] if match else None
    return page("problem", problem=problem, run_id=run_id)


def _markdown(text: str) -> Markup:
    return Markup(_markdown_reader().render(text[:_LONGEST_SUMMARY]))


@cache
def _markdown_reader() -> MarkdownIt:
    """Return the Markdown parser for job summaries. It escapes HTML and ignores images, so nothing is fetched."""
    return MarkdownIt("js-default", {"html": False}).disable("image")


def _strip_controls(value: object) -> object:
    """Remove control characters from a plain string, since they could reorder or hide the text around them."""
    if type(value) is str and not value.isprintable():
        return without_controls(value)
    return value


@cache
def _environment() -> jinja2.Environment:
    """Return the Jinja environment, with the filters and tests that the templates use."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_strip_controls,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"duration": duration, "size": size_text, "timestamp": timestamp}
    environment.filters |= {"markdown": _markdown, "job_id": job_id, "counts": counts_of, "counted": counted}
    environment.filters |= {"cost": cost_text, "ref_text": _ref_text, "only_wheel": _only_wheel}
    environment.tests["expired"] = is_expired
    environment.globals["stored_file"] = _stored_file
    return environment
