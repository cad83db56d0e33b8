"""Puts the promise of a run together: how far its wheels are proven, and whether they can be released."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.promise import Promise
from gpuwheel.core.wording import some_of
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.gate import GateVerdict
from gpuwheel.pipeline.jobs import PlannedJobs
from gpuwheel.pipeline.proofs import prove_wheels
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import packages_of_tag
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.products import find_files
from gpuwheel.wheels.publish.file_set import collect
from gpuwheel.wheels.publish.index import Index
from gpuwheel.wheels.publish.ref import find_ref, refuse_pull_requests
from gpuwheel.wheels.publish.selection import for_packages, in_tier
from gpuwheel.wheels.publish.versions import check_versions
from gpuwheel.wheels.receipts.evidence import Evidence, gather_evidence

_MOST_PROBLEMS = 3
_STILL_TO_CHECK = "`gpuwheel publish` still checks the tag and the destinations."
_RECEIPTS_ARE_OPTIONAL = (
    "The table does not set require-receipts, so missing receipts alone do not stop `gpuwheel publish` by hand."
)


def promise_of(
    plan: Plan, change: Change, planned: PlannedJobs, verdict: GateVerdict, folder: Path, env: Mapping[str, str]
) -> Promise:
    """Return how far the files and receipts in `folder` prove each wheel, and what stands in the way of a release.

    An error in reading the folder is not raised, but reported as an obstacle.
    """
    try:
        wheels = prove_wheels(plan, planned, folder, env)
        obstacles, advice = _ReleaseCheck(plan, change, folder).judge(verdict)
    except GpuwheelError as error:
        return Promise((), (), (_describe_problem(error),))

    gpus: list[str] = []
    for wheel in wheels:
        gpus += wheel.gpus
    return Promise(tuple(dict.fromkeys(gpus)), tuple(wheels), tuple(obstacles), advice)


class _ReleaseCheck:
    """Makes the checks of `gpuwheel publish --require-receipts` that need neither credentials nor a network."""

    def __init__(self, plan: Plan, change: Change, folder: Path) -> None:
        self._plan = plan
        self._change = change
        self._folder = folder
        self._config = plan.config
        self._settings = plan.config.table.release or ReleaseSettings()
        self._ref = find_ref(plan.config, None)
        self._packages = change.released or plan.config.packages
        self._is_rolling = bool(self._settings.rolling and self._ref.is_default_branch)

    def judge(self, verdict: GateVerdict) -> tuple[list[str], str]:
        """Return the obstacles to a release, and a sentence of advice about it, which may be empty."""
        try:
            refuse_pull_requests(self._config, self._ref)
        except GpuwheelError as refusal:
            return [refusal.message], ""
        if verdict.conclusion == "skipped":
            return [verdict.reason], ""

        plan = self._plan_to_prove()
        wheels = find_files(plan.wheels, self._folder.glob("*.whl"))
        sdists = sorted(self._folder.glob("*.tar.gz"))
        evidence = gather_evidence(plan, wheels, sdists, self._folder, self._ref.commit)
        unbuilt = [cell.id for cell in plan.wheels if cell.id not in wheels]
        obstacles = _obstacles_in(evidence, unbuilt)
        only_receipts_are_missing = bool(evidence.missing) and len(obstacles) == 1

        passes_gate = verdict.conclusion == "success" or (self._is_rolling and verdict.is_complete)
        if verdict.conclusion == "failure":
            return [verdict.reason, *obstacles], ""
        if only_receipts_are_missing and not self._config.table.require_receipts:
            return obstacles, _RECEIPTS_ARE_OPTIONAL
        if obstacles:
            return obstacles, ""
        if not passes_gate:
            return [verdict.reason], ""
        if problems := self._check_files():
            return _describe_first_problems(problems), ""
        return [], _STILL_TO_CHECK

    def _plan_to_prove(self) -> Plan:
        """Return the builds and tests that a release needs. A rolling one may need fewer tests than a tag."""
        plan = for_packages(self._plan, self._packages)
        if not self._is_rolling:
            return plan
        plan = in_tier(plan, self._change.tier)
        if self._config.table.workflow.gpu_runners is False:
            return plan.without_gpu_tests()
        return plan

    def _check_files(self) -> list[GpuwheelError]:
        """Check the files themselves. This audits every wheel, so it is done only if nothing else is in the way."""
        found = collect(self._config, self._folder, self._packages, needs_sdists=True)
        problems = [*found.problems, *check_versions(found.files, self._release_tag(), self._settings)]
        if self._settings.index and not self._is_rolling:
            problems += Index(found, self._settings).check()
        return problems

    def _release_tag(self) -> str | None:
        """Return the first tag of the commit that releases a package, if there is one."""
        for tag in self._ref.tags:
            if packages_of_tag(tag, self._settings, self._config.packages):
                return tag
        return None


def _obstacles_in(evidence: Evidence, unbuilt: Sequence[str]) -> list[str]:
    """Return a sentence for each way in which the receipts and wheels fall short of a release."""
    obstacles = _describe_first_problems(evidence.refusals)
    if evidence.uncommitted:  # The other files usually have the same changes.
        obstacles.append(_describe_problem(evidence.uncommitted[0]))
    if unbuilt:
        obstacles.append(f"there is no wheel for {some_of(unbuilt, 2)}")
    if evidence.missing:
        obstacles.append(f"there is no receipt for {some_of(evidence.missing, 2)}")
    return obstacles


def _describe_first_problems(problems: Sequence[GpuwheelError]) -> list[str]:
    """Return a line for each of the first few problems, and one that counts the rest."""
    texts = [_describe_problem(problem) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > len(texts):
        texts.append(f"and {len(problems) - len(texts)} more like these")
    return texts


def _describe_problem(problem: GpuwheelError) -> str:
    if problem.where:
        return f"{problem.where}: {problem.message}"
    return problem.message
