"""Renders a run's time and cost, for the terminal and as JSON."""

from collections.abc import Sequence
from typing import Any

from gpuwheel.core.terminal import Span, bold, show, show_table, status
from gpuwheel.core.wording import duration
from gpuwheel.runner.insight.usage import JobUsage, TrendPoint, Usage, cost_text

Trend = Sequence[TrendPoint]

_TIMELINE_WIDTH = 30


def totals(usage: Usage) -> dict[str, str]:
    """Return a run's total times and its cost as text, by their titles."""
    figures = {
        "Job time": duration(usage.seconds),
        "Wall time": duration(usage.wall_seconds),
        "Critical path": duration(usage.critical_seconds),
        "GPU time": duration(usage.gpu_seconds),
        "Queue time": duration(usage.queue_seconds),
        "Saved by the cache": duration(usage.saved_seconds),
    }
    if usage.cost is not None:
        figures["Cost"] = cost_text(usage.cost)
    return figures


def usage_json(usage: Usage, trend: Trend) -> dict[str, Any]:
    """Return the JSON document of a run's usage: its totals, its jobs, and the trend of its workflow."""
    return {
        "id": usage.run.id,
        "attempt": usage.run.attempt,
        "seconds": usage.seconds,
        "wall_seconds": usage.wall_seconds,
        "critical_seconds": usage.critical_seconds,
        "gpu_seconds": usage.gpu_seconds,
        "queue_seconds": usage.queue_seconds,
        "saved_seconds": usage.saved_seconds,
        "cost": usage.cost,
        "jobs": [_job_json(cell, with_cost=bool(usage.rates)) for cell in usage.jobs],
        "trend": [_trend_point_json(point) for point in trend],
    }


def _job_json(cell: JobUsage, *, with_cost: bool) -> dict[str, Any]:
    """Return one entry of the document's `jobs`."""
    return {
        "id": cell.job.id,
        "name": cell.job.name,
        "offset": cell.offset,
        "seconds": cell.seconds,
        "gpu_seconds": cell.seconds * cell.job.gpus,
        "queue_seconds": cell.queue_seconds,
        "saved_seconds": cell.job.saved_seconds,
        "cost": cell.cost if with_cost else None,
        "critical": cell.is_critical,
    }


def _trend_point_json(point: TrendPoint) -> dict[str, Any]:
    """Return one entry of the document's `trend`."""
    return {
        "id": point.run.id,
        "attempts": point.run.attempt,
        "conclusion": point.run.conclusion,
        "seconds": point.seconds,
        "wall_seconds": point.wall_seconds,
    }


def show_usage(usage: Usage, trend: Trend) -> None:
    """Print a timeline of a run's jobs, the times of the workflow's last runs, and the run's totals."""
    cost_heading = "cost" if usage.rates else ""
    rows = [_job_row(cell, usage) for cell in usage.jobs]
    show_table(["job", "time", "queued", cost_heading, "timeline (# is the critical path)"], rows)

    if len(trend) > 1:
        show("\n", bold("The last runs of this workflow"))
        trend_rows = [_trend_row(point) for point in trend[-10:]]
        show_table(["run", "conclusion", "attempts", "job time", "wall time"], trend_rows)

    show()
    show_table(["", ""], totals(usage).items())


def _job_row(cell: JobUsage, usage: Usage) -> list[str]:
    """Return a job's row of the table: its name, time, time in the queue, cost, and bar on the timeline."""
    queued = ""
    if cell.queue_seconds >= 1:
        queued = duration(cell.queue_seconds)
    cost = ""
    if usage.rates:
        cost = cost_text(cell.cost)

    scale = _TIMELINE_WIDTH / (usage.wall_seconds or 1)
    indent = " " * int(cell.offset * scale)
    symbol = "#" if cell.is_critical else "-"
    bar = symbol * max(1, round(cell.seconds * scale))
    return [cell.job.name, duration(cell.seconds), queued, cost, f"|{indent}{bar}"]


def _trend_row(point: TrendPoint) -> list[str | Span]:
    """Return a past run's row of the table: its id, conclusion, number of attempts, job time and wall time."""
    run = point.run
    return [
        str(run.id),
        status(run.conclusion),
        str(run.attempt),
        duration(point.seconds),
        duration(point.wall_seconds),
    ]
