"""Renders a run as Markdown."""

from gpuwheel.core.ci_output import markdown_table, markdown_text
from gpuwheel.core.promise import promise_markdown
from gpuwheel.core.wording import duration, size_text, timestamp
from gpuwheel.runner.insight.causes import causes_of, failures_of
from gpuwheel.runner.insight.usage import Usage
from gpuwheel.runner.views.promise import promise_of
from gpuwheel.runner.views.usage import totals


def run_markdown(usage: Usage) -> str:
    """Return a run's report: its promise, annotations, failed tests, jobs, usage and artifacts."""
    run = usage.run
    facts = [run.conclusion, f"run {run.id}, attempt {run.attempt}", run.workflow, run.event, run.ref, run.sha[:12]]
    lines = [f"# {markdown_text(run.title)}", "", markdown_text(" · ".join([*facts, timestamp(run.started)]))]
    if promise := promise_of(run):
        lines += ["", *promise_markdown(promise, "## Promise")]

    causes = [[cause.first.level, str(len(cause.jobs)), cause.title, cause.message] for cause in causes_of(run)]
    lines += _section("Annotations", ["Level", "Jobs", "Title", "Message"], causes)

    failures = [[test.name, test.pattern, test.message] for test in failures_of(run)]
    lines += _section("Failed tests", ["Test", "Where", "Message"], failures)

    jobs = [[job.name, job.conclusion, duration(job.seconds), job.reason] for job in run.jobs]
    lines += _section("Jobs", ["Job", "Conclusion", "Time", "Remark"], jobs)

    figures = [[title, figure] for title, figure in totals(usage).items()]
    lines += _section("Usage", ["", ""], figures)

    artifacts = [[artifact.name, size_text(artifact.size), artifact.sha256] for artifact in run.artifacts]
    lines += _section("Artifacts", ["Name", "Size", "sha256"], artifacts)
    return "\n".join(lines) + "\n"


def _section(title: str, headings: list[str], rows: list[list[str]]) -> list[str]:
    """Return the lines of a section with one table, or no lines if the table has no rows."""
    if not rows:
        return []
    return ["", f"## {title}", *markdown_table(headings, rows)]
