"""The pipeline's first and last job, in the terminal and to the runner."""

import os
import shlex
from collections.abc import Sequence

import msgspec

from gpuwheel.core.ci_event import in_own_engine
from gpuwheel.core.ci_output import add_summary, annotate, leave_report, markdown_table, markdown_text, set_outputs
from gpuwheel.core.platforms import Python
from gpuwheel.core.promise import Promise, promise_markdown
from gpuwheel.core.terminal import show, show_table, status
from gpuwheel.core.wording import counted, some_of
from gpuwheel.pipeline.gate import GateVerdict
from gpuwheel.pipeline.installing import PYTHON
from gpuwheel.pipeline.jobs import MatrixEntry, PlannedJobs, matrix_text
from gpuwheel.pipeline.runners import Runners, idle_globs
from gpuwheel.pipeline.steps import FOR_GPU_TESTS
from gpuwheel.pipeline.triggers import RECEIPTS_INPUT, RUN_INPUT
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import plan_checks
from gpuwheel.wheels.publish.release_notes import code_block
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.views.plan import gap_lines
from gpuwheel.wheels.views.test_results import tell_ci_of_tests


def show_jobs(plan: Plan, jobs: PlannedJobs, runs: dict[str, str]) -> None:
    """Show the jobs, and pass them on. `runs` are the further outputs that name earlier runs."""
    set_outputs(jobs.outputs() | runs)
    show_idle_runners(plan)
    show_table(
        ["", "", ""],
        ([job, each.name, ", ".join(each.runner)] for job, entries in jobs.matrices.items() for each in entries),
    )
    remarks = [f"{title}: {text}" for title, text in (("Skipping", jobs.skipped), ("Withheld", jobs.withheld)) if text]
    if jobs.left_tests:
        remarks.append(f"Left to a GPU of your own: {some_of((test.id for test in jobs.left_tests), 10)}")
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


def show_sifted(entries: Sequence[MatrixEntry], reused: Sequence[TestResult]) -> None:
    """Show which rows need no GPU, and pass on the jobs that do."""
    set_outputs({"gpu-tests": matrix_text(entries)})
    show_table(["", ""], ([result.id, result.reason] for result in reused))
    show(f"{counted(len(reused), 'result')} taken from earlier runs; {counted(len(entries), 'job')} left for GPUs.")
    tell_ci_of_tests(reused)


def tell_ci_of_promise(promise: Promise) -> None:
    """Hand the promise to gpuwheel's own engine, which shows it itself. Elsewhere, put it into the job's summary."""
    if in_own_engine():
        leave_report({"promise": msgspec.to_builtins(promise)})
    else:
        add_summary("\n".join(promise_markdown(promise, "### Promise")) + "\n\n")


def show_verdict(verdict: GateVerdict) -> None:
    flags = {"complete": verdict.is_complete, "left-tests": verdict.left_tests}
    set_outputs({"conclusion": verdict.conclusion} | {name: "true" for name, value in flags.items() if value})
    show_table(["", ""], verdict.jobs.items())
    show(status(verdict.conclusion), f": {verdict.reason}" if verdict.reason else "")
    if verdict.conclusion in ("failure", "partial"):
        annotate("error" if verdict.conclusion == "failure" else "warning", verdict.conclusion, verdict.reason)
    lines = [f"### {verdict.conclusion.capitalize()}", "", markdown_text(verdict.reason)]
    lines += markdown_table(["Job", "Result"], verdict.jobs.items())
    if verdict.left_tests:
        advice, commands = "In a checkout of this commit, on a machine with a GPU:", _commands_for_own_gpu()
        show("\n  ".join([advice, *commands]))
        lines += ["", advice, *code_block(commands)]
    add_summary("\n".join(lines) + "\n")


def _commands_for_own_gpu() -> list[str]:
    """Return the commands that test this run's wheels elsewhere and, for a tag, release them."""
    run = os.environ.get("GITHUB_RUN_ID", "RUN")
    commands = [f"gh run download {run} --name {FOR_GPU_TESTS} --dir wheelhouse", "gpuwheel test"]
    if os.environ.get("GITHUB_REF_TYPE") == "tag":
        workflow = [os.environ.get("GITHUB_WORKFLOW", ""), "--ref", os.environ.get("GITHUB_REF_NAME", "")]
        inputs = f"-f {RUN_INPUT}={run} -F {RECEIPTS_INPUT}=@-"
        commands.append(f"gpuwheel receipts | gh workflow run {shlex.join(workflow)} {inputs}")
    return commands


def show_what_github_lacks(plan: Plan) -> None:
    """Warn of whatever in the table would go otherwise on GitHub than its author may expect."""
    table, warnings = plan.config.table, []
    on_gpus = [test.environment for test in plan.tests if test.environment.gpu]
    checks = [check for check in plan_checks(plan) if check.environment.gpu]
    on_gpus += [check.environment for check in checks]
    if table.workflow.gpu_runners is None and (labels := Runners(plan.config).unnamed_for(on_gpus)):
        warnings.append(
            f"GPU jobs ask for your own runners, such as one with the labels {', '.join(labels)}. Without those they "
            "wait for a day and fail. Set workflow.gpu-runners to true if you have them, and else to false: you then "
            "run the GPU tests on any machine"
        )
    if table.workflow.gpu_runners is False and checks:
        warnings.append(f"without a GPU runner, GitHub leaves out {some_of(check.id for check in checks)}")
    if not table.python and str(Python.running()) != PYTHON:
        warnings.append(f"the table names no `python`, so GitHub builds for {PYTHON}, and not for {Python.running()}")
    for warning in warnings:
        show(status("warning"), f": {warning}.", stderr=True)
