"""Groups cells into the entries of the jobs' matrices, and works out which artifacts each entry downloads."""

import json
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError
from gpuwheel.core.git import repository_of
from gpuwheel.pipeline.container_checks import container_script
from gpuwheel.pipeline.runners import Labels, Runners
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.frameworks import versions_by_framework
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell, TestEnvironment
from gpuwheel.wheels.plan.checks import Check, main_platform


@dataclass(frozen=True)
class MatrixEntry:
    """One row of a job's matrix."""

    name: str
    """The name under which it runs, which is also the name of its artifact."""
    runner: Labels
    cells: tuple[str, ...] = ()
    """The ids of the cells that it builds or tests."""
    downloads: tuple[str, ...] = ()
    """The names or globs of the artifacts that it needs."""
    uploads: tuple[str, ...] = ()
    """The globs of the files that a check keeps as its artifact."""
    script: str = ""
    """The shell script of a check that runs in a container."""
    axes: Mapping[str, object] = field(default_factory=dict)
    """The values by which `--matrix` selects it, and by which the run's pages lay out their grids."""
    branches: tuple[str, ...] = ()
    """The branches from whose last green run its cells take siblings."""
    caches: tuple[str, ...] = ()
    """The jobs that have compiled the same sources before it."""

    def to_json(self) -> dict[str, str | Labels]:
        """Return the entry as the workflow's `matrix` context has it. Empty fields are left out."""
        download_glob = ",".join(self.downloads)
        if "," in download_glob:
            download_glob = "{" + download_glob + "}"

        row: dict[str, str | Labels] = {
            "name": self.name,
            "runner": self.runner,
            "cells": " ".join(self.cells),
            "downloads": download_glob,
        }
        for axis, value in self.axes.items():
            row[axis] = str(value or "")
        row["uploads"] = "\n".join(self.uploads)
        row["script"] = self.script
        row["branches"] = self.branches
        row["caches"] = self.caches
        return {key: value for key, value in row.items() if value}


def matrix_text(entries: Sequence[MatrixEntry]) -> str:
    """Return a job's matrix as the text of an output. Without entries it is empty, and the job is skipped."""
    if not entries:
        return ""
    rows = [entry.to_json() for entry in entries]
    return json.dumps({"include": rows}, separators=(",", ":"))


def sample_wheels(plan: Plan) -> tuple[BuildCell, ...]:
    """Return one wheel of each package, for the work that is done once."""
    if not plan.wheels:
        return ()
    return plan.sample(main_platform(plan)).wheels


class MatrixBuilder:
    """Makes the matrices of one run.

    Call `build_matrices` first. It records which artifact holds each cell's output, and the other jobs download those.
    """

    def __init__(self, plan: Plan, runners: Runners) -> None:
        self._plan = plan
        self._runners = runners
        self._artifact_of_cell: dict[str, str] = {}

    def build_matrices(self, built: Plan) -> dict[str, list[MatrixEntry]]:
        """Return the matrices of the jobs `libraries`, `base-wheels` and `wheels`, which build the cells of `built`."""
        base_packages = _base_packages(built)
        base_wheels = []
        other_wheels = []
        for cell in built.wheels:
            if cell.abi == "pure":
                continue
            if cell.package in base_packages:
                base_wheels.append(cell)
            else:
                other_wheels.append(cell)

        matrices = {}
        matrices["libraries"] = self._record_artifacts(self._independent_entries(built.builds))
        # These are named for their packages, since `wheels` may have a job for the same environment.
        base_entries = [replace(entry, name=entry.cells[0]) for entry in self._wheel_entries(base_wheels)]
        matrices["base-wheels"] = self._record_artifacts(base_entries)
        matrices["wheels"] = self._record_artifacts(self._wheel_entries(other_wheels))
        return matrices

    def single_entry_matrices(self, selected: Plan) -> dict[str, list[MatrixEntry]]:
        """Return the matrices of the jobs that run once for all wheels: `audit`, and `sdist` and `api` if enabled."""
        table = selected.config.table
        platform = main_platform(selected)
        wheels = sample_wheels(selected)

        matrices = {"audit": [MatrixEntry("audit", self._runners.on_cpu(["audit"], None), downloads=("wheel-*",))]}
        if table.workflow.sdist:
            runner = self._runners.on_cpu(["sdist"], platform)
            caches = self._artifacts_of(_with_needs(wheels))
            matrices["sdist"] = [MatrixEntry("sdist", runner, _ids_of(wheels), caches=caches)]
        if table.api.check:
            runner = self._runners.on_cpu(["api"], platform)
            matrices["api"] = [MatrixEntry("api", runner, downloads=self._artifacts_of(wheels))]
        return matrices

    def test_matrix(self, tests: Sequence[TestCell]) -> list[MatrixEntry]:
        """Return the matrix that runs some tests. The tests of all packages in one environment share an entry."""
        tests_by_environment: dict[str, list[TestCell]] = {}
        for test in tests:
            tests_by_environment.setdefault(test.environment.name, []).append(test)

        entries = []
        for name, cells in tests_by_environment.items():
            environment = cells[0].environment
            wheels: list[BuildCell] = []
            for cell in cells:
                wheels.append(cell.build)
                wheels += self._plan.companions(cell.build, environment)

            ids = _ids_of(cells)
            runner = self._runners.for_environment(ids, environment)
            downloads = self._artifacts_of(wheels)
            entries.append(MatrixEntry(f"test-{name}", runner, ids, downloads, axes=_test_axes(environment)))
        return _fit_matrix_limit(entries)

    def check_entry(self, check: Check) -> MatrixEntry:
        """Return the only entry of the job that runs one of the configuration's checks or benchmarks."""
        runner = self._runners.for_environment([check.id], check.environment)
        script = ""
        if check.settings.container:
            script = container_script(check)

        # An artifact's paths are relative to the repository, and the table's are relative to the project.
        project = self._plan.config.project
        folder = project.relative_to(repository_of(project) or project)
        uploads = tuple((folder / pattern).as_posix() for pattern in check.settings.artifact)
        return MatrixEntry(check.id, runner, downloads=self._artifacts_of(check.wheels), uploads=uploads, script=script)

    def _independent_entries(self, cells: Sequence[BuildCell]) -> Iterator[MatrixEntry]:
        """Yield the builds that need no other: an entry for each library, and one for all pure wheels together."""
        for cell in cells:
            if cell.kind == "library":
                runner = self._runners.on_cpu([cell.id], cell.platform)
                yield MatrixEntry(cell.id, runner, (cell.id,), axes=_common_axes(cell))

        pure_ids = tuple(cell.id for cell in cells if cell.abi == "pure")
        if pure_ids:
            yield MatrixEntry("wheel-any", self._runners.on_cpu(pure_ids, None), pure_ids)

    def _wheel_entries(self, cells: Sequence[BuildCell]) -> Iterator[MatrixEntry]:
        """Yield an entry for each group of compiled wheels that share a job."""
        for group in _group_by_job(cells):
            first = group[0]
            ids = _ids_of(group)
            runner = self._runners.on_cpu(ids, first.platform)
            downloads = self._artifacts_of(_with_needs(group))
            yield MatrixEntry(f"wheel-{first.coordinates}", runner, ids, downloads, axes=_common_axes(first))

    def _record_artifacts(self, entries: Iterable[MatrixEntry]) -> list[MatrixEntry]:
        """Fit the entries of a build job into one matrix, record each cell's artifact, and return the matrix."""
        matrix = _fit_matrix_limit(list(entries))
        for entry in matrix:
            for cell_id in entry.cells:
                self._artifact_of_cell[cell_id] = entry.name
        return matrix

    def _artifacts_of(self, cells: Iterable[BuildCell]) -> tuple[str, ...]:
        """Return the names of the artifacts in which earlier jobs leave the outputs of some cells."""
        names = []
        for cell in cells:
            if cell.id in self._artifact_of_cell:
                names.append(self._artifact_of_cell[cell.id])
        return tuple(dict.fromkeys(names))


def _ids_of(cells: Iterable[BuildCell | TestCell]) -> tuple[str, ...]:
    return tuple(cell.id for cell in cells)


def _with_needs(cells: Iterable[BuildCell]) -> Iterator[BuildCell]:
    """Yield some cells, and every cell that they need."""
    for cell in cells:
        yield from cell.with_needs()


def _base_packages(plan: Plan) -> set[Package]:
    """Return the packages whose wheels are built by the job `base-wheels`.

    A wheel that serves every Python gets a job before the extensions that need it. Otherwise they would all have to
    share its job, and be built one after the other.
    """
    stable_siblings = []
    for cell in plan.wheels:
        if cell.libraries:
            continue
        for sibling in cell.siblings:
            if sibling.abi == "stable":
                stable_siblings.append(sibling)
    return {cell.package for cell in _with_needs(stable_siblings)}


@dataclass
class _JobGroup:
    """Wheels that are built in one job."""

    keys: set[Hashable]
    """Any other wheel that has one of these keys joins the group."""
    cells: list[BuildCell]


def _group_by_job(cells: Sequence[BuildCell]) -> list[list[BuildCell]]:
    """Divide wheels into the groups that share a job.

    Wheels share a job if they are for one environment, if one needs the other, or if they are the same file.
    """
    ids = set(_ids_of(cells))
    groups: list[_JobGroup] = []
    for cell in cells:
        keys: set[Hashable] = {cell.id, cell.coordinates}
        keys |= ids.intersection(_ids_of(cell.siblings))
        if cell.abi == "stable":  # Its cells for all Pythons give the same file.
            keys.add((cell.package, replace(cell.coordinates, python=None)))

        merged = _JobGroup(keys, [])
        unrelated = []
        for group in groups:
            if group.keys & merged.keys:
                merged.keys |= group.keys
                merged.cells += group.cells
            else:
                unrelated.append(group)
        merged.cells.append(cell)
        groups = [*unrelated, merged]
    return [group.cells for group in groups]


def _common_axes(cell: BuildCell | TestEnvironment) -> dict[str, object]:
    """Return the matrix axes that both builds and tests have."""
    frameworks = versions_by_framework(cell.framework)
    return {"platform": cell.platform, "python": cell.python, **frameworks, "toolkit": cell.toolkit}


def _test_axes(environment: TestEnvironment) -> dict[str, object]:
    """Return the matrix axes of a test. One that runs on a GPU has more than a build."""
    axes = _common_axes(environment)
    if environment.gpu:
        axes["runtime"] = environment.runtime
        axes["source"] = environment.source
        axes["gpu"] = environment.gpu.name
        axes["gpu-count"] = str(environment.gpu_count)
        axes["driver-mode"] = environment.driver_mode
        axes["sanitizer"] = environment.sanitizer
        for axis, value in environment.axes:
            axes[f"axis-{axis}"] = value
    return axes


def _fit_matrix_limit(entries: list[MatrixEntry]) -> list[MatrixEntry]:
    """Return at most as many entries as a matrix holds, by merging entries for the same runner if need be."""
    if len(entries) <= limits.MATRIX_CELLS:
        return entries

    by_runner: dict[Labels, list[MatrixEntry]] = {}
    for entry in entries:
        by_runner.setdefault(entry.runner, []).append(entry)
    if len(by_runner) > limits.MATRIX_CELLS:
        raise InputError(
            f"the jobs ask for {len(by_runner)} kinds of runner, and a matrix holds {limits.MATRIX_CELLS} jobs",
            remedy="Test on fewer kinds of GPU.",
        )

    batch_size = 2
    while sum(math.ceil(len(group) / batch_size) for group in by_runner.values()) > limits.MATRIX_CELLS:
        batch_size += 1

    batches = []
    for group in by_runner.values():
        for start in range(0, len(group), batch_size):
            batches.append(_merge_entries(group[start : start + batch_size]))
    return batches


def _merge_entries(entries: Sequence[MatrixEntry]) -> MatrixEntry:
    """Return one entry that does the work of several, and is named after the first."""
    name = entries[0].name
    if len(entries) > 1:
        name += f"-and-{len(entries) - 1}-more"

    cells: list[str] = []
    downloads: list[str] = []
    for entry in entries:
        cells += entry.cells
        downloads += entry.downloads
    return replace(entries[0], name=name, cells=tuple(cells), downloads=tuple(dict.fromkeys(downloads)))
