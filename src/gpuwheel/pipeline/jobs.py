"""Shares a plan's cells out among the jobs of the workflow."""

import json
import math
import shlex
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuwheel.core import limits, process
from gpuwheel.core.errors import InputError
from gpuwheel.core.git import repository_of
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.runners import Labels, Runners
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.requires import DependencyGroup, OwnExtras, RequirementFile, parse_item
from gpuwheel.wheels.config.siblings import FromBranch
from gpuwheel.wheels.frameworks import versions_by_framework
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell, TestEnvironment
from gpuwheel.wheels.plan.checks import Check, main_platform, plan_checks
from gpuwheel.wheels.publish.selection import for_packages, in_tier

MOST_IN_OUTPUTS = 500_000
"""In characters: GitHub takes 1 MB of outputs from a job, and counts them in UTF-16."""
BUILD_JOBS = ("libraries", "base-wheels", "wheels")
"""Each waits for those before it."""
CACHING_JOBS = (*BUILD_JOBS, "api")
"""Each of their cells saves a build cache."""
SIFTING_JOB = "earlier-results"
"""Takes the rows out of the matrix of `gpu-tests` whose earlier results still hold."""


@dataclass(frozen=True)
class MatrixEntry:
    """One row of a job's matrix."""

    name: str
    """Also that of its artifact."""
    runner: Labels
    cells: tuple[str, ...] = ()
    downloads: tuple[str, ...] = ()
    uploads: tuple[str, ...] = ()
    script: str = ""
    axes: Mapping[str, object] = field(default_factory=dict)
    """For `--matrix`, and for the grids of the run's pages."""
    branches: tuple[str, ...] = ()
    """Those from whose last green run its cells take siblings."""
    caches: tuple[str, ...] = ()
    """The jobs that have compiled the same sources before it."""

    def to_json(self) -> dict[str, str | Labels]:
        names = ",".join(self.downloads)
        fields = {"cells": " ".join(self.cells), "downloads": f"{{{names}}}" if "," in names else names}
        fields |= {axis: str(value or "") for axis, value in self.axes.items()}
        fields |= {"uploads": "\n".join(self.uploads), "script": self.script}
        row: dict[str, str | Labels] = {"name": self.name, "runner": self.runner, **fields, "branches": self.branches}
        row["caches"] = self.caches
        return {key: value for key, value in row.items() if value}


@dataclass(frozen=True)
class PlannedJobs:
    matrices: dict[str, list[MatrixEntry]]
    """By job id. A job with nothing to do is absent."""
    work: Plan
    """The part of the plan that these jobs build and test."""
    skipped: str = ""
    """Why the change needs less than everything."""
    withheld: str = ""
    """What the change needs, and does not get."""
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
        return sorted({name for entries in self.matrices.values() for entry in entries for name in entry.branches})

    def outputs(self) -> dict[str, str]:
        """Return the outputs of the job `plan`. Only workflows of earlier releases pass on the first three."""
        gated = " ".join(job for job in self.matrices if is_gated(job))
        texts = {job: matrix_text(entries) for job, entries in self.matrices.items()}
        return {"gated": gated, "skipped": self.skipped, "withheld": self.withheld, **texts}

    def check_size(self) -> None:
        """The limit binds on GitHub alone."""
        if (size := sum(map(len, self.outputs().values()))) > MOST_IN_OUTPUTS:
            raise InputError(
                f"the jobs' matrices have {size:,} characters, and GitHub passes on {MOST_IN_OUTPUTS:,}",
                remedy='Plan fewer tests, as with test-matrix.select = "pairwise".',
            )


def matrix_text(entries: Sequence[MatrixEntry]) -> str:
    """Return a job's matrix as an output. Without entries it is empty, and the job is skipped."""
    return json.dumps({"include": [entry.to_json() for entry in entries]}, separators=(",", ":")) if entries else ""


def is_gated(job: str) -> bool:
    return not job.startswith("benchmark-")


def plan_jobs(plan: Plan, change: Change, *, is_local: bool = False) -> PlannedJobs:
    if change.extent == "nothing":
        return PlannedJobs({}, plan.keeping([]), skipped="[no-ci] was asked for")
    guarded = change.is_from_fork and not plan.config.table.workflow.forks_on_self_hosted
    runners = Runners(plan.config, is_local, hosted_only=guarded)
    checks = [check for check in plan_checks(plan) if change.extent == "code" or not check.is_benchmark]
    chosen = in_tier(plan, change.tier)
    if packages := change.released or change.affected:
        chosen = for_packages(chosen, packages)
    if change.extent == "docs":
        chosen = plan.keeping([])
    sdists = len(_sample(chosen)) if plan.config.table.workflow.sdist else 0
    left: tuple[TestCell, ...] = ()
    if plan.config.table.workflow.gpu_runners is False and not (is_local or change.has_receipts):
        left = tuple(test for test in chosen.tests if test.environment.gpu)
        chosen = replace(chosen, tests=tuple(test for test in chosen.tests if not test.environment.gpu))
        checks = [check for check in checks if not check.environment.gpu]
    if change.promoted_run:
        released = change.released or plan.config.packages
        return PlannedJobs(
            {}, chosen, sdists=sdists, promoted_run=change.promoted_run, released=released, left_tests=left
        )
    tests = list(chosen.tests)
    wanted = len(tests) + len(checks)
    if guarded:
        tests = [test for test in tests if not test.environment.gpu]
        checks = [check for check in checks if not check.environment.gpu]
    built = plan.keeping([*chosen.builds, *(cell for check in checks for cell in check.wheels)])

    artifacts = _Artifacts()
    libraries, base, rest = _by_build_job(built)
    matrices = {"libraries": artifacts.made_by(_first_builds(libraries, runners))}
    # These are named for their packages, since `wheels` may have a job for the same environment.
    base_entries = _wheel_builds(base, runners, artifacts)
    matrices["base-wheels"] = artifacts.made_by(replace(entry, name=entry.cells[0]) for entry in base_entries)
    matrices["wheels"] = artifacts.made_by(_wheel_builds(rest, runners, artifacts))
    if chosen.wheels:
        matrices |= _once(chosen, runners, artifacts)
    for job, wants_gpu in (("tests", False), ("gpu-tests", True)):
        own = [test for test in tests if bool(test.environment.gpu) == wants_gpu]
        matrices[job] = _batched(_tests(plan, own, runners, artifacts))
    matrices |= {check.id: [_check(plan, check, runners, artifacts)] for check in checks}
    return PlannedJobs(
        {job: _with_branches(entries, plan) for job, entries in matrices.items() if entries},
        replace(built, tests=tuple(tests)),
        skipped=_why_less_is_needed(change),
        withheld="a fork's code does not run on GPU runners" if len(tests) + len(checks) < wanted else "",
        sdists=sdists,
        left_tests=left,
    )


def _why_less_is_needed(change: Change) -> str:
    if change.extent == "docs":
        return "only documentation has changed"
    if change.affected:
        return f"the change affects only {', '.join(str(package.name) for package in change.affected)}"
    return ""


def _with_branches(entries: Sequence[MatrixEntry], plan: Plan) -> list[MatrixEntry]:
    """Add to each entry the branches from which its cells take siblings."""
    origins = {test.id: list(test.outside_siblings.values()) for test in plan.tests}
    for cell in plan.builds:
        origins[cell.id] = [origin for each in cell.with_needs() for origin in each.outside_siblings.values()]
    completed = []
    for entry in entries:
        names = {origin.name for cell in entry.cells for origin in origins[cell] if isinstance(origin, FromBranch)}
        completed.append(replace(entry, branches=tuple(sorted(names))))
    return completed


def _sample(plan: Plan) -> tuple[BuildCell, ...]:
    """Return one wheel of each package, for the work that is done once."""
    return plan.sample(main_platform(plan)).wheels if plan.wheels else ()


class _Artifacts:
    """Which artifact holds each cell's output."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def made_by(self, entries: Iterable[MatrixEntry]) -> list[MatrixEntry]:
        batches = _batched(entries)
        self._names |= {cell: entry.name for entry in batches for cell in entry.cells}
        return batches

    def holding(self, cells: Iterable[BuildCell]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._names[cell.id] for cell in cells if cell.id in self._names))


def _by_build_job(plan: Plan) -> tuple[list[BuildCell], list[BuildCell], list[BuildCell]]:
    """Return the cells of each of BUILD_JOBS.

    A wheel that serves every Python gets a job before the extensions that need it. Otherwise they would all have to
    share its job, and be built one after the other.
    """
    extensions = (cell for cell in plan.wheels if not cell.libraries)
    shared = (sibling for cell in extensions for sibling in cell.siblings if sibling.abi == "stable")
    base_packages = {each.package for cell in shared for each in cell.with_needs()}
    first = [cell for cell in plan.builds if cell.kind == "library" or cell.abi == "pure"]
    compiled = [cell for cell in plan.wheels if cell.abi != "pure"]
    base = [cell for cell in compiled if cell.package in base_packages]
    return first, base, [cell for cell in compiled if cell.package not in base_packages]


def _first_builds(cells: Sequence[BuildCell], runners: Runners) -> Iterator[MatrixEntry]:
    """What needs nothing else: each library, and all pure wheels together."""
    for cell in cells:
        if cell.kind == "library":
            yield MatrixEntry(cell.id, runners.on_cpu([cell.id], cell.platform), (cell.id,), axes=_axes_of(cell))
    if pure := tuple(cell.id for cell in cells if cell.abi == "pure"):
        yield MatrixEntry("wheel-any", runners.on_cpu(pure, None), pure)


def _wheel_builds(cells: Sequence[BuildCell], runners: Runners, artifacts: _Artifacts) -> Iterator[MatrixEntry]:
    for group in _sharing_a_job(cells):
        first, ids = group[0], tuple(cell.id for cell in group)
        name = f"wheel-{first.coordinates}"
        needs = artifacts.holding(each for cell in group for each in cell.with_needs())
        yield MatrixEntry(name, runners.on_cpu(ids, first.platform), ids, needs, axes=_axes_of(first))


def _sharing_a_job(cells: Sequence[BuildCell]) -> list[list[BuildCell]]:
    """Wheels share a job if they are for one environment, if one needs the other, or if they are the same file."""
    ids = {cell.id for cell in cells}
    groups: list[tuple[set[Hashable], list[BuildCell]]] = []
    for cell in cells:
        ties: set[Hashable] = {cell.id, cell.coordinates}
        ties |= {sibling.id for sibling in cell.siblings} & ids
        if cell.abi == "stable":
            ties.add((cell.package, replace(cell.coordinates, python=None)))
        members, apart = [], []
        for other_ties, others in groups:
            if other_ties & ties:
                ties |= other_ties
                members += others
            else:
                apart.append((other_ties, others))
        groups = [*apart, (ties, [*members, cell])]
    return [members for _, members in groups]


def _once(plan: Plan, runners: Runners, artifacts: _Artifacts) -> dict[str, list[MatrixEntry]]:
    table, platform = plan.config.table, main_platform(plan)
    wheels = _sample(plan)
    sample = artifacts.holding(wheels)
    sdist = MatrixEntry("sdist", runners.on_cpu(["sdist"], platform), tuple(cell.id for cell in wheels))
    sdist = replace(sdist, caches=artifacts.holding(each for cell in wheels for each in cell.with_needs()))
    return {
        "audit": [MatrixEntry("audit", runners.on_cpu(["audit"], None), downloads=("wheel-*",))],
        "sdist": [sdist] if table.workflow.sdist else [],
        "api": [MatrixEntry("api", runners.on_cpu(["api"], platform), downloads=sample)] if table.api.check else [],
    }


def _tests(plan: Plan, tests: Sequence[TestCell], runners: Runners, artifacts: _Artifacts) -> Iterator[MatrixEntry]:
    """The tests of all packages in one environment share a job."""
    rows: dict[str, list[TestCell]] = {}
    for test in tests:
        rows.setdefault(test.environment.name, []).append(test)
    for name, cells in rows.items():
        ids, row = tuple(cell.id for cell in cells), cells[0].environment
        wheels = (each for cell in cells for each in (cell.build, *plan.companions(cell.build, row)))
        axes = _axes_of(row)
        if row.gpu:
            axes |= {"runtime": row.runtime, "source": row.source, "gpu": row.gpu.name, "gpu-count": str(row.gpu_count)}
            axes |= {"driver-mode": row.driver_mode, "sanitizer": row.sanitizer}
            axes |= {f"axis-{axis}": value for axis, value in row.axes}
        yield MatrixEntry(f"test-{name}", runners.for_environment(ids, row), ids, artifacts.holding(wheels), axes=axes)


def _axes_of(cell: BuildCell | TestEnvironment) -> dict[str, object]:
    frameworks = versions_by_framework(cell.framework)
    return {"platform": cell.platform, "python": cell.python, **frameworks, "toolkit": cell.toolkit}


def _check(plan: Plan, check: Check, runners: Runners, artifacts: _Artifacts) -> MatrixEntry:
    settings, runner = check.settings, runners.for_environment([check.id], check.environment)
    script = _container_script(check) if settings.container else ""
    project = plan.config.project
    folder = project.relative_to(repository_of(project) or project)
    uploads = tuple((folder / pattern).as_posix() for pattern in settings.artifact)
    return MatrixEntry(check.id, runner, (), artifacts.holding(check.wheels), uploads, script)


def _container_script(check: Check) -> str:
    """An image brings its own tools, and gpuwheel is not among them."""
    settings, values = check.settings, {"project": ".", "junit": "junit.xml"}
    lines = [f"export {shlex.quote(f'{name}={process.fill(text, values)}')}" for name, text in settings.env.items()]
    names = [f"{cell.package.name}{cell.variant if '-' in cell.variant else ''}" for cell in check.wheels]
    if names:  # First alone, so that no index can stand in for them.
        lines.append(
            f'python3 -m pip install --no-index --no-deps --find-links "$RUNNER_TEMP/dist" {shlex.join(names)}'
        )
    if names or settings.requires:
        wanted = [word for item in settings.requires for word in _for_pip(item, names)]
        lines.append(f"python3 -m pip install {shlex.join([*names, *wanted])}")
    return "\n".join([*lines, process.fill(settings.command, values)])


def _for_pip(text: str, own_names: Sequence[str]) -> list[str]:
    """Return pip's arguments for an item of `requires`."""
    item = parse_item(text)
    if isinstance(item, OwnExtras):
        return [f"{name}[{','.join(item.names)}]" for name in own_names[:1]]
    if isinstance(item, DependencyGroup):
        return ["--group", item.name]
    return ["--requirement", item.path] if isinstance(item, RequirementFile) else [text]


def _batched(entries: Iterable[MatrixEntry]) -> list[MatrixEntry]:
    """Past the limit, entries for the same runner share a job."""
    by_runner: dict[Labels, list[MatrixEntry]] = {}
    for entry in (listed := list(entries)):
        by_runner.setdefault(entry.runner, []).append(entry)
    if len(listed) <= limits.MATRIX_CELLS:
        return listed
    if len(by_runner) > limits.MATRIX_CELLS:
        raise InputError(
            f"the jobs ask for {len(by_runner)} kinds of runner, and a matrix holds {limits.MATRIX_CELLS} jobs",
            remedy="Test on fewer kinds of GPU.",
        )
    size = 2
    while sum(math.ceil(len(alike) / size) for alike in by_runner.values()) > limits.MATRIX_CELLS:
        size += 1
    return [_merged(alike[at : at + size]) for alike in by_runner.values() for at in range(0, len(alike), size)]


def _merged(entries: Sequence[MatrixEntry]) -> MatrixEntry:
    name = entries[0].name + (f"-and-{len(entries) - 1}-more" if entries[1:] else "")
    downloads = tuple(dict.fromkeys(each for entry in entries for each in entry.downloads))
    return replace(
        entries[0], name=name, cells=tuple(each for entry in entries for each in entry.cells), downloads=downloads
    )
