"""Reports on the pipeline's plan and gate: in the terminal, in the job's summary, and as the job's outputs."""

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
from gpuwheel.pipeline.jobs import PlannedJobs
from gpuwheel.pipeline.matrices import MatrixEntry, matrix_text
from gpuwheel.pipeline.runners import Runners, unmatched_globs
from gpuwheel.pipeline.steps import FOR_GPU_TESTS
from gpuwheel.pipeline.triggers import RECEIPTS_INPUT, RUN_INPUT
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import plan_checks
from gpuwheel.wheels.publish.release_notes import code_block
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.views.plan import gap_lines
from gpuwheel.wheels.views.test_results import tell_ci_of_tests


def show_jobs(plan: Plan, jobs: PlannedJobs, runs: dict[str, str]) -> None:
    """Show the planned jobs, and set them as outputs. `runs` are the further outputs that name earlier runs."""
    set_outputs(jobs.outputs() | runs)
    show_unmatched_runners(plan)

    rows = []
    counts = []
    for job, entries in jobs.matrices.items():
        counts.append([job, str(len(entries))])
        for entry in entries:
            rows.append([job, entry.name, ", ".join(entry.runner)])
    show_table(["", "", ""], rows)

    summary = ["### Plan", *markdown_table(["Job", "Cells"], counts), ""]
    for remark in _plan_remarks(plan, jobs, runs):
        show(remark)
        summary.append(f"- {markdown_text(remark)}")
    add_summary("\n".join(summary) + "\n")


def _plan_remarks(plan: Plan, jobs: PlannedJobs, runs: dict[str, str]) -> list[str]:
    """Return the lines that say what a run leaves out, and what it takes from earlier runs."""
    remarks = []
    if jobs.skipped:
        remarks.append(f"Skipping: {jobs.skipped}")
    if jobs.withheld:
        remarks.append(f"Withheld: {jobs.withheld}")
    if jobs.left_tests:
        test_ids = [test.id for test in jobs.left_tests]
        remarks.append(f"Left to a GPU of your own: {some_of(test_ids, 10)}")
    if "promoted" in runs:
        remarks.append(f"Nothing is built: the release has the files of run {runs['promoted']}.")
    if "runs" in runs:
        remarks.append(f"Siblings come from these branches and runs: {runs['runs']}")
    if not jobs.skipped:
        remarks += gap_lines(plan)
    return remarks


def show_unmatched_runners(plan: Plan) -> None:
    """Warn of each glob in `runners` that selects no cell."""
    for glob in unmatched_globs(plan):
        show(status("warning"), f": the runners for {glob} select no cell; `gpuwheel plan` shows the ids", stderr=True)


def show_reused_results(entries: Sequence[MatrixEntry], reused: Sequence[TestResult]) -> None:
    """Show which GPU tests have valid earlier results, and set the matrix of the others as an output."""
    set_outputs({"gpu-tests": matrix_text(entries)})
    show_table(["", ""], ([result.id, result.reason] for result in reused))
    show(f"{counted(len(reused), 'result')} taken from earlier runs; {counted(len(entries), 'job')} left for GPUs.")
    tell_ci_of_tests(reused)


def report_promise_to_ci(promise: Promise) -> None:
    """Hand the promise to gpuwheel's own engine, which shows it itself. Elsewhere, put it into the job's summary."""
    if in_own_engine():
        leave_report({"promise": msgspec.to_builtins(promise)})
    else:
        add_summary("\n".join(promise_markdown(promise, "### Promise")) + "\n\n")


def show_verdict(verdict: GateVerdict) -> None:
    """Show the gate's verdict, set it as outputs, and add it to the job's summary."""
    outputs: dict[str, str] = {"conclusion": verdict.conclusion}
    if verdict.is_complete:
        outputs["complete"] = "true"
    if verdict.left_tests:
        outputs["left-tests"] = "true"
    set_outputs(outputs)

    show_table(["", ""], verdict.jobs.items())
    reason = f": {verdict.reason}" if verdict.reason else ""
    show(status(verdict.conclusion), reason)
    if verdict.conclusion == "failure":
        annotate("error", verdict.conclusion, verdict.reason)
    elif verdict.conclusion == "partial":
        annotate("warning", verdict.conclusion, verdict.reason)

    summary = [f"### {verdict.conclusion.capitalize()}", "", markdown_text(verdict.reason)]
    summary += markdown_table(["Job", "Result"], verdict.jobs.items())
    if verdict.left_tests:
        advice = "In a checkout of this commit, on a machine with a GPU:"
        commands = _commands_for_own_gpu()
        show("\n  ".join([advice, *commands]))
        summary += ["", advice, *code_block(commands)]
    add_summary("\n".join(summary) + "\n")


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
    """Warn of each setting that makes the pipeline behave differently on GitHub than its author may expect."""
    table = plan.config.table
    gpu_checks = [check for check in plan_checks(plan) if check.environment.gpu]
    gpu_environments = [test.environment for test in plan.gpu_tests]
    gpu_environments += [check.environment for check in gpu_checks]

    warnings = []
    if table.workflow.gpu_runners is None and (labels := Runners(plan.config).default_gpu_labels(gpu_environments)):
        warnings.append(
            f"GPU jobs ask for your own runners, such as one with the labels {', '.join(labels)}. Without those they "
            "wait for a day and fail. Set workflow.gpu-runners to true if you have them, and else to false: you then "
            "run the GPU tests on any machine"
        )
    if table.workflow.gpu_runners is False and gpu_checks:
        warnings.append(f"without a GPU runner, GitHub leaves out {some_of(check.id for check in gpu_checks)}")
    if not table.python and str(Python.running()) != PYTHON:
        warnings.append(f"the table names no `python`, so GitHub builds for {PYTHON}, and not for {Python.running()}")

    for warning in warnings:
        show(status("warning"), f": {warning}.", stderr=True)
