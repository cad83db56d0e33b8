"""A run as Markdown."""

from gpuwheel.core.ci_output import markdown_table, markdown_text
from gpuwheel.core.promise import promise_markdown
from gpuwheel.core.wording import duration, size_text, timestamp
from gpuwheel.runner.insight.causes import causes_of, failures_of
from gpuwheel.runner.insight.usage import Usage
from gpuwheel.runner.views.promise import promise_of
from gpuwheel.runner.views.usage import totals


def run_markdown(usage: Usage) -> str:
    run = usage.run
    facts = [run.conclusion, f"run {run.id}, attempt {run.attempt}", run.workflow, run.event, run.ref, run.sha[:12]]
    lines = [f"# {markdown_text(run.title)}", "", markdown_text(" · ".join([*facts, timestamp(run.started)]))]
    if promise := promise_of(run):
        lines += ["", *promise_markdown(promise, "## Promise")]
    causes = [[each.first.level, str(len(each.jobs)), each.title, each.message] for each in causes_of(run)]
    tables = {
        "Annotations": (["Level", "Jobs", "Title", "Message"], causes),
        "Failed tests": (
            ["Test", "Where", "Message"],
            [[each.name, each.pattern, each.message] for each in failures_of(run)],
        ),
        "Jobs": (
            ["Job", "Conclusion", "Time", "Remark"],
            [[job.name, job.conclusion, duration(job.seconds), job.reason] for job in run.jobs],
        ),
        "Usage": (["", ""], [list(pair) for pair in totals(usage).items()]),
        "Artifacts": (
            ["Name", "Size", "sha256"],
            [[each.name, size_text(each.size), each.sha256] for each in run.artifacts],
        ),
    }
    for title, (headings, rows) in tables.items():
        lines += ["", f"## {title}", *markdown_table(headings, rows)] if rows else []
    return "\n".join(lines) + "\n"
