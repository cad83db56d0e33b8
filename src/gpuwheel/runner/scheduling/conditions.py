"""Evaluates a job's `if`, and explains why a job does not run."""

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.language.expressions.values import is_truthy
from gpuwheel.runner.language.templates import ON_SUCCESS
from gpuwheel.runner.scheduling.graph import JobNode

_LONGEST_CONDITION = 70


def should_run(node: JobNode, *, is_cancelled: bool) -> bool:
    """Say whether a job's condition is true, given the results of the jobs that it needs."""
    results = node.upstream.results
    status_functions = {
        "always": lambda: True,
        "success": lambda: not is_cancelled and results <= {"success"},
        "failure": lambda: "failure" in results,
        "cancelled": lambda: is_cancelled,
    }
    condition = node.job.condition or ON_SUCCESS
    return is_truthy(condition.evaluate(node.scope() | status_functions))


def survives_cancellation(node: JobNode) -> bool:
    """Say whether a job goes on when the run is cancelled, as one with `if: always()` does.

    A workflow that such a job has called goes on as a whole.
    """
    try:
        if should_run(node, is_cancelled=True):
            return True
    except GpuwheelError:
        return False
    caller = node.call.caller
    return caller is not None and survives_cancellation(caller.node)


def why_skipped(node: JobNode) -> str:
    """Return the reason why a job is skipped: its own condition, or the needs that did not succeed."""
    condition = node.job.condition
    needs_succeeded = node.upstream.results <= {"success"}
    # Unless it calls a status function, a condition counts only once the needs have succeeded.
    if condition and (needs_succeeded or condition.calls({"always", "failure", "cancelled"})):
        text = " ".join(condition.source.split())
        if len(text) > _LONGEST_CONDITION:
            text = text[:_LONGEST_CONDITION] + "..."
        return f"its condition is false: {text}"

    unsuccessful = ", ".join(need.id for need in node.needs if need.result != "success")
    return f"needs {unsuccessful or 'an earlier job'}, which did not succeed"


def why_not_run(node: JobNode) -> str:
    """Return the reason for a job that would have run, had the jobs that it needs been able to run here."""
    not_run = ", ".join(need.id for need in node.needs if need.result == "not-run")
    return f"needs {not_run or 'an earlier job'}, which did not run"
