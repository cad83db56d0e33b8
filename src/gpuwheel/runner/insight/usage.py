"""Works out where a run's time went, and what it cost."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpuwheel.core.errors import InputError
from gpuwheel.runner.insight.grids import is_within
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.run_filter import RunFilter
from gpuwheel.runner.store.runs import Store

_RUNS_IN_A_TREND = 30

Rates = dict[str, float]
"""Prices for a minute: of any `job`, of a `gpu` on top of that, or of a job whose runner has a label that matches."""


@dataclass(frozen=True)
class JobUsage:
    """The time and cost of one matrix cell of a job."""

    job: JobRecord
    offset: float
    """The seconds from the start of the run to the start of the job."""
    seconds: float
    queue_seconds: float
    cost: float
    is_critical: bool
    """Whether the job is on the run's critical path."""


@dataclass(frozen=True)
class Usage:
    """The time and cost of one attempt of a run, job by job and in total."""

    run: RunRecord
    jobs: list[JobUsage]
    """The jobs that ran in this attempt, in the order in which they started."""
    wall_seconds: float
    rates: Rates

    @property
    def seconds(self) -> float:
        return sum(cell.seconds for cell in self.jobs)

    @property
    def gpu_seconds(self) -> float:
        return sum(cell.seconds * cell.job.gpus for cell in self.jobs)

    @property
    def queue_seconds(self) -> float:
        return sum(cell.queue_seconds for cell in self.jobs)

    @property
    def saved_seconds(self) -> float:
        return sum(cell.job.saved_seconds for cell in self.jobs)

    @property
    def critical_seconds(self) -> float:
        return sum(cell.seconds for cell in self.jobs if cell.is_critical)

    @property
    def cost(self) -> float | None:
        """The total cost, or None if no rates were given."""
        if not self.rates:
            return None
        return sum(cell.cost for cell in self.jobs)

    @property
    def by_job(self) -> list[tuple[str, list[JobUsage]]]:
        """The path of each of the workflow's jobs with its cells, the job that took the most time first."""
        groups: dict[str, list[JobUsage]] = {}
        for cell in self.jobs:
            groups.setdefault(cell.job.path, []).append(cell)
        return sorted(groups.items(), key=lambda item: -sum(cell.seconds for cell in item[1]))


@dataclass(frozen=True)
class TrendPoint:
    """The times of one run, summed over all its attempts, since a rerun of one job says nothing of the whole."""

    run: RunRecord
    seconds: float
    wall_seconds: float


def cost_text(cost: float) -> str:
    """Write a cost with two decimals, or with as many more as a small one needs for two digits."""
    decimals = 2
    if 0 < cost < 0.1:
        decimals = 1 - math.floor(math.log10(cost))
    return f"{cost:,.{min(decimals, 8)}f}"


def parse_rates(texts: Iterable[str]) -> Rates:
    """Parse prices such as `gpu=0.05`, of which each text may have several. A bare number is the price of a job."""
    rates = {}
    for text in " ".join(texts).split():
        name, _, price = text.rpartition("=")
        try:
            number = float(price)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InputError(
                f"{text!r} is not a rate", remedy="Write a minute's price, as job=0.006, gpu=0.05 or windows*=0.01."
            )
        rates[name or "job"] = number
    return rates


def usage_of(run: RunRecord, rates: Rates) -> Usage:
    """Return the time and cost of an attempt. Jobs that were kept from an earlier attempt do not count."""
    now = time.time()
    ran = [job for job in run.jobs if (job.started or 0) >= run.started]
    ran.sort(key=lambda job: job.started or 0)
    critical_keys = {job.key for job in critical_path(ran)}

    wall_seconds = run.seconds
    if run.conclusion == "running":
        wall_seconds = now - run.started

    jobs = []
    for job in ran:
        started = job.started or 0
        seconds = job.seconds
        if job.conclusion == "running":
            seconds = now - started
        job_usage = JobUsage(
            job=job,
            offset=started - run.started,
            seconds=seconds,
            queue_seconds=max(0, started - (job.queued or started)),
            cost=seconds / 60 * _price_per_minute(job, rates),
            is_critical=job.key in critical_keys,
        )
        jobs.append(job_usage)
        wall_seconds = max(wall_seconds, job_usage.offset + seconds)
    return Usage(run, jobs, wall_seconds, rates)


def critical_path(jobs: Sequence[JobRecord]) -> list[JobRecord]:
    """Return the chain of jobs that decided how long a run took, in the order in which they ran.

    It is traced backwards: from the last job to end, to the last of that job's needs to end, and so on.
    """
    last_cells: dict[str, JobRecord] = {}
    for job in sorted(jobs, key=lambda job: job.ended):
        last_cells[job.path] = job

    chain: list[JobRecord] = []
    candidates = list(last_cells.values())
    while candidates:
        latest = max(candidates, key=lambda job: job.ended)
        chain.insert(0, last_cells.pop(latest.path))

        candidates = [last_cells[need] for need in latest.needs if need in last_cells]
        for need in latest.needs:
            if need not in last_cells:  # It may be a job that calls a workflow.
                candidates += [job for job in last_cells.values() if is_within(job.path, need)]
    return chain


def trend_of(store: Store, run: RunRecord) -> list[TrendPoint]:
    """Return the same workflow's runs up to this attempt, oldest first."""
    same_workflow = RunFilter(workflow=run.workflow, repository=run.repository, before=run.id or 1)
    points = []
    for past_run in [*reversed(store.recent(_RUNS_IN_A_TREND - 1, same_workflow)), run]:
        attempts = store.attempts_up_to(past_run)
        wall_seconds = sum(attempt.seconds for attempt in attempts)
        points.append(TrendPoint(past_run, sum(map(store.job_seconds, attempts)), wall_seconds))
    return points


def _price_per_minute(job: JobRecord, rates: Rates) -> float:
    """Return the price of a minute of a job: the last rate that matches a label, or the `job` and `gpu` rates."""
    labels = job.runner.split(", ")
    for glob, price in reversed(rates.items()):
        if glob not in ("job", "gpu") and any(fnmatchcase(label, glob) for label in labels):
            return price
    return rates.get("job", 0) + job.gpus * rates.get("gpu", 0)
