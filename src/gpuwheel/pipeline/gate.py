"""Judges a run by the results of its jobs and by their receipts. This is the gate, the workflow's last job.

Whatever is missing, empty or unreadable counts as not done.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import InputError
from gpuwheel.core.git import commit_of
from gpuwheel.core.wording import some_of
from gpuwheel.pipeline.jobs import SIFTING_JOB, PlannedJobs
from gpuwheel.pipeline.own_jobs import gated_own_jobs
from gpuwheel.wheels.products import find_files
from gpuwheel.wheels.receipts.evidence import gather_evidence

Conclusion = Literal["success", "failure", "partial", "skipped"]
_UNPROVEN_PROMOTION = "the promoted run's receipts do not prove the plan"
_UNPROVEN_JOBS = "the jobs succeeded, but their receipts do not"
_RESULT_PREFIX = "RESULT_OF_"
_DROPPED_OUTPUT = "A runner drops an output that contains the value of a secret; see the warnings of the job `plan`."


@dataclass(frozen=True)
class GateVerdict:
    """The gate's conclusion on a run, with its reason."""

    conclusion: Conclusion
    jobs: dict[str, str]
    """What became of each job, in words, by the job's id."""
    reason: str = ""
    left_tests: Sequence[str] = ()
    """The ids of the tests that are left to the maintainer's own GPU."""
    is_complete: bool = False
    """Whether the run has done all that its runners can do for a release."""


@dataclass(frozen=True)
class _JobOutcome:
    """The gate's conclusion on one job, and the words that report it."""

    conclusion: Conclusion
    description: str


_SUCCEEDED = _JobOutcome("success", "success")
_WRONGLY_SKIPPED = _JobOutcome("failure", "skipped, although it was planned")


@dataclass(frozen=True)
class _Expected:
    """The jobs that have to succeed, and the reasons of `PlannedJobs` for leaving others out."""

    jobs: list[str]
    skipped: str
    withheld: str
    own_jobs: Sequence[str] = ()
    """The project's own jobs. They must be in the workflow, but their conditions may skip them."""


@dataclass(frozen=True)
class JobResult:
    """What the `needs` context says of a job as a whole."""

    result: str
    """`success`, `failure`, `cancelled` or `skipped`. It is empty if it cannot be read."""
    not_run: Sequence[str] = ()
    """The names of its cells that gpuwheel's own engine did not run."""


def job_result(env: Mapping[str, str], job: str) -> JobResult:
    """Return a job's result from the variables that the workflow gives to the gate."""
    return _parse_result(env.get(variable_of(job), ""))


def _parse_result(text: str) -> JobResult:
    """Parse a job's entry in the `needs` context from JSON. Anything unreadable gives an empty result."""
    try:
        job = json.loads(text)
        return JobResult(job["result"], job.get("not-run", ()))
    except (ValueError, LookupError, TypeError):
        return JobResult("")


def variable_of(job: str) -> str:
    """Return the name of the variable in which the gate gets a job's entry in the `needs` context."""
    return _RESULT_PREFIX + job.upper().replace("-", "_")


def judge(
    env: Mapping[str, str], planned: PlannedJobs | None, folder: Path | None, *, takes_reused: bool = False
) -> GateVerdict:
    """Return the verdict on a run. It passes only if each planned job succeeded, and the receipts show the same.

    `env` has the variables that the workflow sets. `planned` is what the gate has worked out for itself, since the
    outputs of the job `plan` can get lost. They are used only where there is no configuration to plan from. The
    receipts are checked only if their `folder` is given, and `takes_reused` says whether those of earlier runs count.
    """
    if "PLAN_RESULT" not in env:
        raise InputError("this is the last job of the generated workflow", remedy="Use `gpuwheel run`.")
    if env["PLAN_RESULT"] != "success":
        return GateVerdict("failure", {"plan": env["PLAN_RESULT"]}, "nothing was planned")

    expected = _expected_jobs(env, planned)
    is_promotion = bool(planned and planned.promoted_run and folder)
    if not (expected.jobs or expected.skipped or is_promotion):
        return GateVerdict("failure", {}, f"the plan's outputs are empty. {_DROPPED_OUTPUT}")

    outcomes = _judge_jobs(env, expected, has_receipts=bool(planned and folder))
    jobs = {job: outcome.description for job, outcome in outcomes.items()}
    if failed := _jobs_with_conclusion(outcomes, "failure"):
        return _verdict_with_failures(jobs, failed)
    if incomplete := _jobs_with_conclusion(outcomes, "partial"):
        return GateVerdict("partial", jobs, f"not all of {', '.join(incomplete)} ran here")

    if planned is None:
        return _verdict_without_failures(jobs, expected, [])
    if folder and (unproven := _find_unproven(planned, folder, takes_reused)):
        problem = _UNPROVEN_PROMOTION if is_promotion else _UNPROVEN_JOBS
        return GateVerdict("failure", jobs, f"{problem}: {some_of(unproven, 10)}")
    return _verdict_without_failures(jobs, expected, [test.id for test in planned.left_tests])


def _jobs_with_conclusion(outcomes: Mapping[str, _JobOutcome], conclusion: Conclusion) -> list[str]:
    return [job for job, outcome in outcomes.items() if outcome.conclusion == conclusion]


def _verdict_with_failures(jobs: dict[str, str], failed: Sequence[str]) -> GateVerdict:
    """Return the verdict on a run in which some jobs did not succeed."""
    reason = f"{', '.join(failed)} did not succeed"
    if all(jobs[job].startswith("skipped") for job in failed):
        reason += f". {_DROPPED_OUTPUT}"
    return GateVerdict("failure", jobs, reason)


def _verdict_without_failures(jobs: dict[str, str], expected: _Expected, left_tests: Sequence[str]) -> GateVerdict:
    """Return the verdict on a run in which all that was planned has succeeded."""
    if expected.withheld:
        return GateVerdict("partial", jobs, expected.withheld)
    if left_tests:
        reason = f"not tested, since there is no GPU runner: {some_of(left_tests, 10)}"
        return GateVerdict("partial", jobs, reason, left_tests, is_complete=not expected.skipped)
    if expected.skipped:
        return GateVerdict("skipped", jobs, expected.skipped)
    return GateVerdict("success", jobs, is_complete=True)


def _expected_jobs(env: Mapping[str, str], planned: PlannedJobs | None) -> _Expected:
    """Return what the gate expects: from its own plan if it has one, or else from the outputs of the job `plan`."""
    if planned:
        own_jobs = gated_own_jobs(planned.work.config.table.workflow)
        return _Expected(planned.gated, planned.skipped, planned.withheld, own_jobs)
    return _Expected(env.get("GATED", "").split(), env.get("SKIPPED", ""), env.get("WITHHELD", ""))


def _judge_jobs(env: Mapping[str, str], expected: _Expected, *, has_receipts: bool) -> dict[str, _JobOutcome]:
    """Judge each job that is expected or has a result. `has_receipts` says that the receipts will be checked too."""
    jobs = [*expected.jobs, *expected.own_jobs]
    for variable in sorted(env):
        if variable.startswith(_RESULT_PREFIX):
            jobs.append(variable.removeprefix(_RESULT_PREFIX).lower().replace("_", "-"))

    outcomes = {}
    for job in jobs:
        outcomes[job] = _judge_job(env.get(variable_of(job)), is_planned=job in expected.jobs)

    # The GPU tests are rightly skipped if earlier results stand for all of them, which only the receipts can show.
    if has_receipts and outcomes.get("gpu-tests") == _WRONGLY_SKIPPED and outcomes.get(SIFTING_JOB) == _SUCCEEDED:
        outcomes["gpu-tests"] = _JobOutcome("success", "not needed: the results of earlier runs still hold")
    return outcomes


def _judge_job(text: str | None, *, is_planned: bool) -> _JobOutcome:
    """Judge one job from its entry in the `needs` context, as JSON. `text` is None if it has no entry."""
    if text is None:
        return _JobOutcome("failure", "is not in the workflow; run `gpuwheel generate`")

    job = _parse_result(text)
    if job.result in ("failure", "cancelled"):
        return _JobOutcome("failure", job.result)
    if job.not_run:
        return _JobOutcome("partial", f"{len(job.not_run)} not run")
    if job.result == "skipped" and is_planned:
        return _WRONGLY_SKIPPED
    if job.result == "skipped":
        return _JobOutcome("skipped", "not planned")
    if job.result == "success":
        return _SUCCEEDED
    return _JobOutcome("failure", "has no readable result")


def _find_unproven(planned: PlannedJobs, folder: Path, takes_reused: bool) -> list[str]:
    """Return all that the jobs were to build and test, and that the files and receipts in a folder do not show."""
    plan = planned.work
    wheels = find_files(plan.wheels, folder.glob("*.whl"))
    sdists = sorted(folder.glob("*.tar.gz"))
    unproven = [f"{cell.id} has no wheel" for cell in plan.wheels if cell.id not in wheels]
    if len(sdists) < planned.sdists:
        unproven.append("an sdist is missing")

    evidence = gather_evidence(
        plan, wheels, sdists, folder, commit_of(plan.config.project, "HEAD"), takes_reused=takes_reused
    )
    for refusal in evidence.refusals:
        unproven.append(f"{refusal.where} {refusal.message}")
    for missing in evidence.missing:
        unproven.append(f"none for {missing}")
    return unproven
