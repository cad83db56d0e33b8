"""A run's usage, for the terminal and as JSON."""

from collections.abc import Sequence
from typing import Any

from gpuwheel.core.terminal import Span, bold, show, show_table, status
from gpuwheel.core.wording import duration
from gpuwheel.runner.insight.usage import TrendPoint, Usage, cost_text

Trend = Sequence[TrendPoint]

_TIMELINE_WIDTH = 30


def totals(usage: Usage) -> dict[str, str]:
    figures = {"Job time": usage.seconds, "Wall time": usage.wall_seconds, "Critical path": usage.critical_seconds}
    figures |= {
        "GPU time": usage.gpu_seconds,
        "Queue time": usage.queue_seconds,
        "Saved by the cache": usage.saved_seconds,
    }
    cost = {} if usage.cost is None else {"Cost": cost_text(usage.cost)}
    return {title: duration(seconds) for title, seconds in figures.items()} | cost


def usage_json(usage: Usage, trend: Trend) -> dict[str, Any]:
    names = ("seconds", "wall_seconds", "critical_seconds", "gpu_seconds", "queue_seconds", "saved_seconds", "cost")
    jobs = [
        {
            **{"id": each.job.id, "name": each.job.name, "offset": each.offset, "seconds": each.seconds},
            **{"gpu_seconds": each.seconds * each.job.gpus, "queue_seconds": each.queue_seconds},
            **{"saved_seconds": each.job.saved_seconds, "cost": each.cost if usage.rates else None},
            "critical": each.is_critical,
        }
        for each in usage.jobs
    ]
    runs = [
        {
            "id": each.run.id,
            "attempts": each.run.attempt,
            "conclusion": each.run.conclusion,
            "seconds": each.seconds,
            "wall_seconds": each.wall_seconds,
        }
        for each in trend
    ]
    return {
        "id": usage.run.id,
        "attempt": usage.run.attempt,
        **{name: getattr(usage, name) for name in names},
        "jobs": jobs,
        "trend": runs,
    }


def show_usage(usage: Usage, trend: Trend) -> None:
    scale = _TIMELINE_WIDTH / (usage.wall_seconds or 1)
    rows = (
        [
            each.job.name,
            duration(each.seconds),
            duration(each.queue_seconds) if each.queue_seconds >= 1 else "",
            cost_text(each.cost) if usage.rates else "",
            "|"
            + " " * int(each.offset * scale)
            + ("#" if each.is_critical else "-") * max(1, round(each.seconds * scale)),
        ]
        for each in usage.jobs
    )
    show_table(["job", "time", "queued", "cost" if usage.rates else "", "timeline (# is the critical path)"], rows)
    if len(trend) > 1:
        show("\n", bold("The last runs of this workflow"))
        runs: list[list[str | Span]] = [
            [
                str(each.run.id),
                status(each.run.conclusion),
                str(each.run.attempt),
                duration(each.seconds),
                duration(each.wall_seconds),
            ]
            for each in trend[-10:]
        ]
        show_table(["run", "conclusion", "attempts", "job time", "wall time"], runs)
    show()
    show_table(["", ""], totals(usage).items())
