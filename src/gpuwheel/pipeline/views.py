"""The pipeline's first and last job, in the terminal and to the runner."""

from collections.abc import Sequence

from gpuwheel.core.ci_output import add_summary, annotate, markdown_table, markdown_text, set_outputs
from gpuwheel.core.terminal import show, show_table, status
from gpuwheel.core.wording import counted
from gpuwheel.pipeline.gate import Verdict
from gpuwheel.pipeline.jobs import Entry, Jobs, matrix_text
from gpuwheel.pipeline.runners import idle_globs
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.views.plan import gap_lines
from gpuwheel.wheels.views.test_results import tell_ci_of_tests


def show_jobs(plan: Plan, jobs: Jobs, runs: dict[str, str]) -> None:
    """Show the jobs, and pass them on. `runs` are the further outputs that name earlier runs."""
    set_outputs(jobs.outputs() | runs)
    show_idle_runners(plan)
    show_table(
        ["", "", ""],
        ([job, each.name, ", ".join(each.runner)] for job, entries in jobs.matrices.items() for each in entries),
    )
    remarks = [f"{title}: {text}" for title, text in (("Skipping", jobs.skipped), ("Withheld", jobs.withheld)) if text]
    if "promoted" in runs:
        remarks.append(f"Nothing is built: the release has the files of run {runs['promoted']}.")
    if "runs" in runs:
        remarks.append(f"Siblings come from these branches and runs: {runs['runs']}")
    remarks += gap_lines(plan) if not jobs.skipped else []
    for remark in remarks:
        show(remark)
    counts = markdown_table(["Job", "Cells"], ([job, str(len(entries))] for job, entries in jobs.matrices.items()))
    add_summary("\n".join(["### Plan", *counts, "", *(f"- {markdown_text(each)}" for each in remarks)]) + "\n")


def show_idle_runners(plan: Plan) -> None:
    for glob in idle_globs(plan):
        show(status("warning"), f": the runners for {glob} select no cell; `gpuwheel plan` shows the ids", stderr=True)


def show_sifted(entries: Sequence[Entry], reused: Sequence[TestResult]) -> None:
    """Show which rows need no GPU, and pass on the jobs that do."""
    set_outputs({"gpu-tests": matrix_text(entries)})
    show_table(["", ""], ([result.id, result.reason] for result in reused))
    show(f"{counted(len(reused), 'result')} taken from earlier runs; {counted(len(entries), 'job')} left for GPUs.")
    tell_ci_of_tests(reused)


def show_verdict(verdict: Verdict) -> None:
    set_outputs({"conclusion": verdict.conclusion})
    show_table(["", ""], verdict.jobs.items())
    show(status(verdict.conclusion), f": {verdict.reason}" if verdict.reason else "")
    if verdict.conclusion in ("failure", "partial"):
        annotate("error" if verdict.conclusion == "failure" else "warning", verdict.conclusion, verdict.reason)
    lines = [f"### {verdict.conclusion.capitalize()}", "", markdown_text(verdict.reason)]
    add_summary("\n".join([*lines, *markdown_table(["Job", "Result"], verdict.jobs.items())]) + "\n")
