"""The last job's verdict on all the others. Whatever is missing, empty or unreadable counts as not done."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import InputError
from gpuwheel.core.git import commit_of
from gpuwheel.core.wording import some_of
from gpuwheel.pipeline.jobs import SIFTING_JOB, PlannedJobs, is_gated
from gpuwheel.pipeline.own_jobs import gated_own_jobs
from gpuwheel.wheels.products import find_files
from gpuwheel.wheels.receipts.evidence import weigh

Conclusion = Literal["success", "failure", "partial", "skipped"]
_UNPROVEN_PROMOTION = "the promoted run's receipts do not prove the plan"
_SUCCEEDED: tuple[Conclusion, str] = "success", "success"
_WRONGLY_SKIPPED: tuple[Conclusion, str] = "failure", "skipped, although it was planned"
_PREFIX = "RESULT_OF_"
_DROPPED_OUTPUT = "A runner drops an output that contains the value of a secret; see the warnings of the job `plan`."


@dataclass(frozen=True)
class GateVerdict:
    conclusion: Conclusion
    jobs: dict[str, str]
    """What became of each."""
    reason: str = ""
    left_tests: Sequence[str] = ()
    """The ids of the tests that are left to the maintainer's own GPU."""
    is_complete: bool = False
    """Whether the run has done all that its runners can do for a release."""


@dataclass(frozen=True)
class _Expected:
    jobs: list[str]
    skipped: str
    withheld: str
    own_jobs: Sequence[str] = ()
    """The project's own. They must be in the workflow, but their conditions may skip them."""


@dataclass(frozen=True)
class JobResult:
    """What the `needs` context says of a job as a whole."""

    result: str
    """Empty if it cannot be read."""
    not_run: Sequence[str] = ()
    """The names of its cells that gpuwheel's own engine did not run."""


def job_result(env: Mapping[str, str], job: str) -> JobResult:
    return _read_result(env.get(variable_of(job), ""))


def _read_result(described: str) -> JobResult:
    try:
        job = json.loads(described)
        return JobResult(job["result"], job.get("not-run", ()))
    except (ValueError, LookupError, TypeError):
        return JobResult("")


def variable_of(job: str) -> str:
    return _PREFIX + job.upper().replace("-", "_")


def judge(
    env: Mapping[str, str], planned: PlannedJobs | None, folder: Path | None, *, takes_reused: bool = False
) -> GateVerdict:
    """Pass only if each planned job succeeded, and the receipts in `folder`, if it is given, show the same.

    `env` has the variables that the workflow sets. `planned` is what the gate has worked out for itself, since the
    outputs of the job `plan` can get lost. They are used only where there is no table to plan from.
    """
    if "PLAN_RESULT" not in env:
        raise InputError("this is the last job of the generated workflow", remedy="Use `gpuwheel run`.")
    if env["PLAN_RESULT"] != "success":
        return GateVerdict("failure", {"plan": env["PLAN_RESULT"]}, "nothing was planned")
    expected = _expected(env, planned)
    is_promotion = bool(planned and planned.promoted_run and folder)
    if not (expected.jobs or expected.skipped or is_promotion):
        return GateVerdict("failure", {}, f"the plan's outputs are empty. {_DROPPED_OUTPUT}")

    fates = _fates(env, expected, has_receipts=bool(planned and folder))
    jobs = {job: text for job, (_, text) in fates.items()}
    if bad := [job for job, (conclusion, _) in fates.items() if conclusion == "failure"]:
        reason = f"{', '.join(bad)} did not succeed"
        if all(jobs[job].startswith("skipped") for job in bad):
            reason += f". {_DROPPED_OUTPUT}"
        return GateVerdict("failure", jobs, reason)
    if absent := [job for job, (conclusion, _) in fates.items() if conclusion == "partial"]:
        return GateVerdict("partial", jobs, f"not all of {', '.join(absent)} ran here")
    if planned and folder and (unproven := _unproven(planned, folder, takes_reused)):
        lead = _UNPROVEN_PROMOTION if is_promotion else "the jobs succeeded, but their receipts do not"
        return GateVerdict("failure", jobs, f"{lead}: {some_of(unproven, 10)}")
    return _passed(jobs, expected, [test.id for test in planned.left_tests] if planned else [])


def _passed(jobs: dict[str, str], expected: _Expected, left_tests: Sequence[str]) -> GateVerdict:
    """Return the verdict on a run in which all that was planned has succeeded."""
    if expected.withheld:
        return GateVerdict("partial", jobs, expected.withheld)
    if left_tests:
        reason = f"not tested, since there is no GPU runner: {some_of(left_tests, 10)}"
        return GateVerdict("partial", jobs, reason, left_tests, is_complete=not expected.skipped)
    if expected.skipped:
        return GateVerdict("skipped", jobs, expected.skipped)
    return GateVerdict("success", jobs, is_complete=True)


def _expected(env: Mapping[str, str], planned: PlannedJobs | None) -> _Expected:
    if planned:
        gated = [job for job in planned.matrices if is_gated(job)]
        return _Expected(gated, planned.skipped, planned.withheld, gated_own_jobs(planned.work.config.table.workflow))
    return _Expected(env.get("GATED", "").split(), env.get("SKIPPED", ""), env.get("WITHHELD", ""))


def _fates(env: Mapping[str, str], expected: _Expected, *, has_receipts: bool) -> dict[str, tuple[Conclusion, str]]:
    """Judge each job. `has_receipts` says that the receipts are going to be checked too."""
    named = [name.removeprefix(_PREFIX).lower().replace("_", "-") for name in sorted(env) if name.startswith(_PREFIX)]
    listed = [*expected.jobs, *expected.own_jobs, *named]
    fates = {job: _fate(env.get(variable_of(job)), job in expected.jobs) for job in listed}
    if has_receipts and fates.get("gpu-tests") == _WRONGLY_SKIPPED and fates.get(SIFTING_JOB) == _SUCCEEDED:
        fates["gpu-tests"] = "success", "not needed: the results of earlier runs still hold"
    return fates


def _fate(described: str | None, is_planned: bool) -> tuple[Conclusion, str]:
    """Judge one job from its entry in the `needs` context, as JSON."""
    if described is None:
        return "failure", "is not in the workflow; run `gpuwheel generate`"
    job = _read_result(described)
    result, not_run = job.result, job.not_run
    if result in ("failure", "cancelled"):
        return "failure", result
    if not_run:
        return "partial", f"{len(not_run)} not run"
    if result == "skipped":
        return _WRONGLY_SKIPPED if is_planned else ("skipped", "not planned")
    return _SUCCEEDED if result == "success" else ("failure", "has no readable result")


def _unproven(planned: PlannedJobs, folder: Path, takes_reused: bool) -> list[str]:
    """Return all that the jobs were to build and test, and that the files and receipts in a folder do not show."""
    plan = planned.work
    wheels = find_files(plan.wheels, folder.glob("*.whl"))
    sdists = sorted(folder.glob("*.tar.gz"))
    unproven = [f"{cell.id} has no wheel" for cell in plan.wheels if cell.id not in wheels]
    if len(sdists) < planned.sdists:
        unproven.append("an sdist is missing")
    evidence = weigh(plan, wheels, sdists, folder, commit_of(plan.config.project, "HEAD"), takes_reused=takes_reused)
    unproven += [f"{refusal.where} {refusal.message}" for refusal in evidence.refusals]
    return unproven + [f"none for {each}" for each in evidence.missing]
