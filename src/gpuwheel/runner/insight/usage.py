"""Where a run's time went, and what it cost."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpuwheel.core.errors import InputError
from gpuwheel.runner.insight.grids import is_within
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.runs import RunFilter, Store

_RUNS_IN_A_TREND = 30

Rates = dict[str, float]
"""Prices for a minute: of any `job`, of a `gpu` on top of that, or of a job whose runner has a label that matches."""


@dataclass(frozen=True)
class JobUsage:
    job: JobRecord
    offset: float
    """From the start of the run to the job's."""
    seconds: float
    queue_seconds: float
    cost: float
    is_critical: bool


@dataclass(frozen=True)
class Usage:
    run: RunRecord
    jobs: list[JobUsage]
    """Those that ran in this attempt, in the order of their starts."""
    wall_seconds: float
    rates: Rates

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.jobs)

    @property
    def gpu_seconds(self) -> float:
        return sum(each.seconds * each.job.gpus for each in self.jobs)

    @property
    def queue_seconds(self) -> float:
        return sum(each.queue_seconds for each in self.jobs)

    @property
    def saved_seconds(self) -> float:
        return sum(each.job.saved_seconds for each in self.jobs)

    @property
    def critical_seconds(self) -> float:
        return sum(each.seconds for each in self.jobs if each.is_critical)

    @property
    def cost(self) -> float | None:
        return sum(each.cost for each in self.jobs) if self.rates else None

    @property
    def by_job(self) -> list[tuple[str, list[JobUsage]]]:
        """The workflow's jobs with their cells, dearest first."""
        groups: dict[str, list[JobUsage]] = {}
        for each in self.jobs:
            groups.setdefault(each.job.path, []).append(each)
        return sorted(groups.items(), key=lambda item: -sum(each.seconds for each in item[1]))


@dataclass(frozen=True)
class TrendPoint:
    """One run. Its times are those of all its attempts, since a rerun of one job says nothing of the whole."""

    run: RunRecord
    seconds: float
    wall_seconds: float


def cost_text(cost: float) -> str:
    """Write a cost with two decimals, or with as many more as a small one needs for two digits."""
    decimals = 1 - math.floor(math.log10(cost)) if 0 < cost < 0.1 else 2
    return f"{cost:,.{min(decimals, 8)}f}"


def parse_rates(texts: Iterable[str]) -> Rates:
    rates = {}
    for text in (word for each in texts for word in each.split()):
        name, _, price = text.rpartition("=")
        try:
            rates[name or "job"] = number = float(price)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InputError(
                f"{text!r} is not a rate", remedy="Write a minute's price, as job=0.006, gpu=0.05 or windows*=0.01."
            )
    return rates


def usage_of(run: RunRecord, rates: Rates) -> Usage:
    """A job that was kept from an earlier attempt cost this one nothing."""
    now = time.time()
    ran = sorted((job for job in run.jobs if (job.started or 0) >= run.started), key=lambda job: job.started or 0)
    critical = {job.key for job in critical_path(ran)}
    jobs = []
    for job in ran:
        started = job.started or 0
        seconds = now - started if job.conclusion == "running" else job.seconds
        waited = max(0, started - (job.queued or started))
        jobs.append(
            JobUsage(
                job, started - run.started, seconds, waited, seconds / 60 * _price(job, rates), job.key in critical
            )
        )
    wall = now - run.started if run.conclusion == "running" else run.seconds
    return Usage(run, jobs, max([wall, *(each.offset + each.seconds for each in jobs)]), rates)


def critical_path(jobs: Sequence[JobRecord]) -> list[JobRecord]:
    """Return the last job to end, after the last of its needs to end, and so on."""
    last: dict[str, JobRecord] = {}
    for job in sorted(jobs, key=lambda job: job.ended):
        last[job.path] = job
    path: list[JobRecord] = []
    candidates = list(last.values())
    while candidates:
        path.insert(0, last.pop(max(candidates, key=lambda job: job.ended).path))
        needs = path[0].needs
        candidates = [last[need] for need in needs if need in last]
        candidates += [job for need in needs if need not in last for job in last.values() if is_within(job.path, need)]
    return path


def trend_of(store: Store, run: RunRecord) -> list[TrendPoint]:
    """Return the same workflow's runs up to this attempt, oldest first."""
    alike = RunFilter(workflow=run.workflow, repository=run.repository, before=run.id or 1)
    points = []
    for each in [*reversed(store.recent(_RUNS_IN_A_TREND - 1, alike)), run]:
        attempts = store.attempts_up_to(each)
        wall_seconds = sum(attempt.seconds for attempt in attempts)
        points.append(TrendPoint(each, sum(map(store.job_seconds, attempts)), wall_seconds))
    return points


def _price(job: JobRecord, rates: Rates) -> float:
    labels = job.runner.split(", ")
    for glob, price in reversed(rates.items()):
        if glob not in ("job", "gpu") and any(fnmatchcase(label, glob) for label in labels):
            return price
    return rates.get("job", 0) + job.gpus * rates.get("gpu", 0)
