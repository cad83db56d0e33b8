"""Decides which of a plan's builds, tests and checks an event needs, and shares them out among the workflow's jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuwheel.core.errors import InputError
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.matrices import MatrixBuilder, MatrixEntry, matrix_text, sample_wheels
from gpuwheel.pipeline.runners import Runners
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.siblings import FromBranch
from gpuwheel.wheels.plan.cells import Plan, TestCell
from gpuwheel.wheels.plan.checks import Check, plan_checks
from gpuwheel.wheels.publish.selection import for_packages, in_tier

MOST_IN_OUTPUTS = 500_000
"""The most characters in the outputs of the job `plan`. GitHub takes 1 MB from a job, and counts it in UTF-16."""
BUILD_JOBS = ("libraries", "base-wheels", "wheels")
"""The jobs that build, in order. Each waits for those before it."""
CACHING_JOBS = (*BUILD_JOBS, "api")
"""The jobs in which each entry of the matrix saves a build cache."""
SIFTING_JOB = "earlier-results"
"""The job that takes out of the matrix of `gpu-tests` the rows whose earlier results are still valid."""


@dataclass(frozen=True)
class PlannedJobs:
    """The jobs that one run of the pipeline is to have, and the reasons for whatever it leaves out."""

    matrices: dict[str, list[MatrixEntry]]
    """Each job's matrix, by the job's id. A job with nothing to do is absent."""
    work: Plan
    """The part of the plan that these jobs build and test."""
    skipped: str = ""
    """Why the change needs less than everything."""
    withheld: str = ""
    """Why some of the work that the change needs is not done."""
    sdists: int = 0
    """How many source distributions there have to be."""
    promoted_run: str = ""
    """The earlier run that has done `work`, in which case there are no jobs: its id, or `latest`."""
    released: tuple[Package, ...] = ()
    """The packages that a promotion publishes."""
    left_tests: tuple[TestCell, ...] = ()
    """The tests that are left to the maintainer's own GPU. They are not in `work`."""

    @property
    def branches(self) -> list[str]:
        """The branches from which any job takes siblings."""
        names: set[str] = set()
        for entries in self.matrices.values():
            for entry in entries:
                names.update(entry.branches)
        return sorted(names)

    @property
    def gated(self) -> list[str]:
        """The ids of the jobs that have to succeed for the gate to pass, which are all but the benchmarks."""
        return [job for job in self.matrices if not job.startswith("benchmark-")]

    def outputs(self) -> dict[str, str]:
        """Return the outputs of the job `plan`. Only workflows of earlier releases pass on the first three."""
        outputs = {"gated": " ".join(self.gated), "skipped": self.skipped, "withheld": self.withheld}
        for job, entries in self.matrices.items():
            outputs[job] = matrix_text(entries)
        return outputs

    def check_size(self) -> None:
        """Raise an error if the outputs are too large for GitHub. gpuwheel's own engine has no such limit."""
        size = sum(map(len, self.outputs().values()))
        if size > MOST_IN_OUTPUTS:
            raise InputError(
                f"the jobs' matrices have {size:,} characters, and GitHub passes on {MOST_IN_OUTPUTS:,}",
                remedy='Plan fewer tests, as with test-matrix.select = "pairwise".',
            )


def plan_jobs(plan: Plan, change: Change, *, is_local: bool = False) -> PlannedJobs:
    """Return the jobs that a change needs. `is_local` says that they run on gpuwheel's own engine, not on GitHub."""
    if change.extent == "nothing":
        return PlannedJobs({}, plan.keeping([]), skipped="[no-ci] was asked for")

    settings = plan.config.table.workflow
    checks = plan_checks(plan)
    if change.extent == "docs":
        checks = [check for check in checks if not check.is_benchmark]
    selected = _select_cells(plan, change)
    sdists = 0
    if settings.sdist:
        sdists = len(sample_wheels(selected))

    left_tests: tuple[TestCell, ...] = ()
    if settings.gpu_runners is False and not is_local and not change.has_receipts:
        left_tests = selected.gpu_tests
        selected = selected.without_gpu_tests()
        checks = _without_gpu_checks(checks)

    if change.promoted_run:
        released = change.released or plan.config.packages
        return PlannedJobs(
            {}, selected, sdists=sdists, promoted_run=change.promoted_run, released=released, left_tests=left_tests
        )

    withheld = ""
    hosted_only = change.is_from_fork and not settings.forks_on_self_hosted
    if hosted_only and _needs_gpus(selected, checks):
        withheld = "a fork's code does not run on GPU runners"
        selected = selected.without_gpu_tests()
        checks = _without_gpu_checks(checks)

    # A check may need wheels that the change itself does not.
    builds = list(selected.builds)
    for check in checks:
        builds += check.wheels
    work = replace(plan.keeping(builds), tests=selected.tests)

    builder = MatrixBuilder(plan, Runners(plan.config, is_local, hosted_only=hosted_only))
    matrices = _make_matrices(builder, work, selected, checks)
    return PlannedJobs(
        _with_branches(matrices, plan),
        work,
        skipped=_why_less_is_needed(change),
        withheld=withheld,
        sdists=sdists,
        left_tests=left_tests,
    )


def _select_cells(plan: Plan, change: Change) -> Plan:
    """Return the part of a plan that a change needs: the tests of its tier, and the packages that it is about."""
    if change.extent == "docs":
        return plan.keeping([])
    selected = in_tier(plan, change.tier)
    packages = change.released or change.affected
    if packages:
        return for_packages(selected, packages)
    return selected


def _needs_gpus(plan: Plan, checks: Sequence[Check]) -> bool:
    return bool(plan.gpu_tests) or any(check.environment.gpu for check in checks)


def _without_gpu_checks(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if not check.environment.gpu]


def _make_matrices(
    builder: MatrixBuilder, work: Plan, selected: Plan, checks: Sequence[Check]
) -> dict[str, list[MatrixEntry]]:
    """Return the matrix of each job that has something to do. `work` is `selected` with the checks' wheels added."""
    matrices = builder.build_matrices(work)
    if selected.wheels:
        matrices |= builder.single_entry_matrices(selected)
    matrices["tests"] = builder.test_matrix(selected.without_gpu_tests().tests)
    matrices["gpu-tests"] = builder.test_matrix(selected.gpu_tests)
    for check in checks:
        matrices[check.id] = [builder.check_entry(check)]
    return {job: entries for job, entries in matrices.items() if entries}


def _why_less_is_needed(change: Change) -> str:
    """Return why a change does not need the whole pipeline, or an empty string if it does."""
    if change.extent == "docs":
        return "only documentation has changed"
    if change.affected:
        names = ", ".join(str(package.name) for package in change.affected)
        return f"the change affects only {names}"
    return ""


def _with_branches(matrices: dict[str, list[MatrixEntry]], plan: Plan) -> dict[str, list[MatrixEntry]]:
    """Return the matrices with each entry's `branches` set to those from which its cells take siblings."""
    branches_of_cell = _sibling_branches(plan)
    completed: dict[str, list[MatrixEntry]] = {}
    for job, entries in matrices.items():
        completed[job] = []
        for entry in entries:
            branches: set[str] = set()
            for cell_id in entry.cells:
                branches |= branches_of_cell[cell_id]
            completed[job].append(replace(entry, branches=tuple(sorted(branches))))
    return completed


def _sibling_branches(plan: Plan) -> dict[str, set[str]]:
    """Return, by cell id, the branches from which each test and each build takes siblings."""
    origins_of_cell = {test.id: list(test.outside_siblings.values()) for test in plan.tests}
    for cell in plan.builds:
        origins_of_cell[cell.id] = []
        for needed in cell.with_needs():
            origins_of_cell[cell.id] += needed.outside_siblings.values()

    branches = {}
    for cell_id, origins in origins_of_cell.items():
        branches[cell_id] = {origin.name for origin in origins if isinstance(origin, FromBranch)}
    return branches
