"""The build stage: builds each cell of a plan, audits and tests its output, and delivers what passes."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Literal

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import cache_path_advice, log_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import this_platform, why_not_here
from gpuwheel.core.process import check_time
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.wheels.build.auditing import audit_cell, split_into_variants
from gpuwheel.wheels.build.backend import check_backend_can_read
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.delivery import check_is_writable, deliver, remove_earlier_variants
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.library import BuiltLibraries
from gpuwheel.wheels.build.making import BuildProduct, CellBuilder
from gpuwheel.wheels.build.receipts import BuildRecorder
from gpuwheel.wheels.build.variants import write_index_files
from gpuwheel.wheels.build.wheel import make_merged_wheel
from gpuwheel.wheels.config.project import check_is_python_project
from gpuwheel.wheels.plan.cells import BuildCell, Plan
from gpuwheel.wheels.plan.planner import labels_to_build_with
from gpuwheel.wheels.products import find_files, find_wheels, installs_on
from gpuwheel.wheels.results import CellResult, Outcome, TestResult
from gpuwheel.wheels.siblings import Siblings, WheelsAtHand
from gpuwheel.wheels.test.run import try_new_wheel

Trial = Literal["none", "load", "test"]
"""How far a new wheel is checked: not at all, by importing it, or by running its tests too."""


def build(plan: Plan, out: Path, *, trial: Trial = "test", reuse: Path | None = None, cache: bool = True) -> Outcome:
    """Build every cell that this machine can. Only what passes all its checks reaches `out`.

    `reuse` is the `out` of earlier builds of the same sources, from which cells are taken as they are.
    """
    builder = _create_builder(plan, out, cache=cache)
    recorder = BuildRecorder(plan.config, out.resolve())
    if reuse:
        reuse = reuse.resolve()
    return _BuildRun(plan, builder, recorder, trial, reuse).build_all()


def build_sdists(plan: Plan, out: Path, *, trial: Trial = "test", cache: bool = True) -> Outcome:
    """Make each package's source distribution, and check it by building one wheel from it, which is not kept."""
    sample = plan.sample(this_platform())
    if not sample.builds:
        raise UnavailableError(
            f"no wheel is planned for {this_platform()}, so no sdist can be tried here",
            remedy=f"Use a machine of one of these: {', '.join(map(str, plan.config.platforms))}.",
        )

    with scratch_folder() as scratch:
        builder = replace(_create_builder(sample, out, cache=cache), sdists_folder=scratch)
        recorder = BuildRecorder(plan.config, out.resolve())
        outcome = _BuildRun(sample, builder, BuildRecorder(plan.config, scratch), trial, None).build_all()

        good = {result.id for result in outcome.cells if result.is_good}
        sdists = {}
        for cell in sample.wheels:
            if cell.id in good:
                sdists[cell.id] = deliver(builder.sdists[cell.package], recorder.out)
                recorder.record_files(cell.package.id_of("sdist"), [sdists[cell.id]])

    results = []
    for result in outcome.cells:
        if result.id in sdists:
            result = replace(result, files=(sdists[result.id],))
        results.append(result)
    return Outcome(tuple(results), outcome.tests, (), tuple(sdists.values()))


def _create_builder(plan: Plan, out: Path, *, cache: bool) -> CellBuilder:
    """Return the builder for a plan, after checking for the mistakes that would otherwise show after a long build."""
    environments = Environments(plan)
    for cell in plan.wheels:
        check_is_python_project(cell.package.folder)
        check_backend_can_read(cell.package.folder / "pyproject.toml")
    check_is_writable(out)
    if advice := cache_path_advice():
        progress.say(advice)

    # These calls raise an error if the lock is out of date.
    for cell in plan.builds:
        if not _why_not_here(cell):
            for recipe in environments.recipes_of(cell):
                environments.locked(recipe)
        environments.locked_requirements(cell)

    store = CacheStore(plan.config.table.cache) if cache else None
    return CellBuilder(plan, environments, store)


@dataclass
class _BuildRun:
    """One run of the build stage. It keeps what each cell has made, by the cell's id, for the cells that need it."""

    plan: Plan
    builder: CellBuilder
    recorder: BuildRecorder
    trial: Trial
    reuse: Path | None
    libraries: dict[str, BuiltLibraries] = field(default_factory=dict)
    wheels: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each cell: one wheel, or several variants."""
    parts: dict[str, Path] = field(default_factory=dict)
    statuses: dict[str, str] = field(default_factory=dict)

    def build_all(self) -> Outcome:
        """Build the cells in the plan's order, trims the cache, and return all results."""
        project = self.plan.config.project
        logs = log_folder("logs", project)
        with exclusive(logs, f"building {project.name}"):
            results = [self._build_cell(cell, logs / cell.id) for cell in self.plan.builds]
            cells = tuple(map(self._retest_with_later_siblings, self.plan.builds, results))

        if self.builder.store and any(cell.status != "cached" for cell in cells):
            self.builder.store.trim()
        if any(cell.is_variant for cell in self.plan.builds):
            write_index_files(self.recorder.out)

        tests: list[TestResult] = []
        wheels: list[Path] = []
        for result in cells:
            tests += result.tests
            if result.is_good and result.id in self.wheels:
                wheels += result.files
        return Outcome(cells, tuple(tests), tuple(dict.fromkeys(wheels)))

    @property
    def _all_wheels(self) -> list[Path]:
        """Every wheel that the cells have so far, each once."""
        return list(dict.fromkeys(chain.from_iterable(self.wheels.values())))

    def _build_cell(self, cell: BuildCell, home: Path) -> CellResult:
        """Build one cell with its logs in `home`, and return its result. An expected error becomes that result."""
        started = time.monotonic()
        log = make_empty(home) / "build.log"
        log.touch()
        try:
            result = self._process_cell(cell, log)
        except UnavailableError as error:
            result = CellResult(cell.id, "not-run", error.message)
        except GpuwheelError as error:
            result = CellResult(cell.id, "failed", error=error)
        except OSError as error:
            problem = GpuwheelError(str(error), remedy="Check the free space and the permissions there.")
            result = CellResult(cell.id, "failed", error=problem)

        self.statuses[cell.id] = result.status
        self.recorder.record_tests(result.tests)
        if result.status == "not-run":
            return result
        result = replace(result, log=log, seconds=time.monotonic() - started)
        progress.say(f"{cell.id}: {result.status} in {result.seconds:.0f} s")
        return result

    def _process_cell(self, cell: BuildCell, log: Path) -> CellResult:
        """Build a cell, unless its output exists already or it cannot be built here, and return its result."""
        if reused := self._take_reused(cell):
            return reused
        if reason := _why_not_here(cell):
            return CellResult(cell.id, "not-run", reason)
        if cell.kind == "part" and self._is_merged_already(cell):
            return CellResult(cell.id, "cached", "a wheel that holds it is there already")
        if shared := find_files([cell], self._all_wheels).get(cell.id):
            return self._share_wheel(cell, shared, log)

        for need in (*cell.libraries, *cell.parts, *cell.siblings):
            if need.id not in self.libraries | self.parts | self.wheels:
                if self.statuses[need.id] == "failed":
                    return CellResult(cell.id, "not-run", f"needs {need.id}, which failed")
                return CellResult(cell.id, "not-run", f"needs {need.id}, which did not run")
        return self._make_and_check(cell, log)

    def _share_wheel(self, cell: BuildCell, shared: list[Path], log: Path) -> CellResult:
        """Give a cell the wheel of an earlier cell that suits its Python too, and test it with that Python."""
        owners = [cell_id for cell_id, files in self.wheels.items() if files == shared]
        self.wheels[cell.id] = shared
        result = CellResult(cell.id, "cached", f"the wheel of {owners[0]} serves this Python too", files=tuple(shared))
        return self._test_wheel(cell, result, log)

    def _make_and_check(self, cell: BuildCell, log: Path) -> CellResult:
        """Make a cell's files in a staging folder, check them, and deliver them if they pass."""
        check_time()
        staging = log.with_name("out")
        made = self._make(cell, staging, log)
        self.recorder.note_used(cell, made.used_files)

        if cell.kind == "library":
            result = self._check_libraries(cell, staging, made)
        else:
            result = self._check_wheel(cell, staging, made, log)

        result = replace(
            result,
            miss=made.miss,
            compiled=made.journal.compiled,
            reused=made.journal.reused,
            saved_seconds=made.journal.saved_seconds,
            times=made.journal.times,
        )
        if result.is_good and not made.miss:
            return replace(result, status="cached")
        return result

    def _make(self, cell: BuildCell, staging: Path, log: Path) -> BuildProduct:
        """Fill `staging` with a cell's files, by merging its parts if it has any, and else through the builder."""
        if cell.parts:
            parts = [self.parts[part.id] for part in cell.parts]
            make_merged_wheel(cell, parts, self.plan.config, staging)
            miss = ""
            if any(self.statuses[part.id] == "built" for part in cell.parts):
                miss = "a part of it was built"
            return BuildProduct((), miss=miss, used_files=frozenset())

        libraries = [self.libraries[library.id] for library in cell.libraries]
        return self.builder.make(cell, libraries, self._siblings_to_build_with(cell), staging, log)

    def _siblings_to_build_with(self, cell: BuildCell) -> Siblings:
        """Return the wheels of the repository's other packages that a cell's build may install.

        Only those that it may need are offered, since each is an input of its cache entry.
        """
        config = self.plan.config
        labels = labels_to_build_with(config, cell)
        installs_own_wheel = bool(cell.settings.build.extra_command)
        files = []
        for sibling in cell.siblings:
            if installs_own_wheel or sibling.package.label in labels:
                files += self.wheels[sibling.id]

        place = replace(cell.coordinates, platform=cell.platform, python=cell.python or config.pythons[0])
        return self._available_wheels(files).siblings_of(cell.package.name, place, config, cell.outside_siblings)

    def _available_wheels(self, files: Iterable[Path]) -> WheelsAtHand:
        """Return `files` together with the folder in which the wheels of earlier builds are looked for."""
        return WheelsAtHand(list(dict.fromkeys(files)), self.reuse or self.recorder.out)

    def _is_merged_already(self, part: BuildCell) -> bool:
        """Return whether the wheel that a part goes into exists: from --reuse, or as the wheel of another Python."""
        merged = []
        for cell in self.plan.wheels:
            if any(other.id == part.id for other in cell.parts):
                merged.append(cell)

        files = self._all_wheels
        if self.reuse:
            files += self.reuse.glob("*.whl")
        return bool(find_wheels(merged, dict.fromkeys(files)))

    def _take_reused(self, cell: BuildCell) -> CellResult | None:
        """Take a cell's files from the --reuse folder and return its result, or None if they are not there."""
        if self.reuse is None:
            return None
        if cell.kind == "library" and (built := BuiltLibraries.read(cell, self.reuse / cell.id)):
            self.libraries[cell.id] = built
            self.recorder.note_reused(cell, built.files, self.reuse)
            return CellResult(cell.id, "cached", "taken from --reuse", files=built.files)
        if files := find_files([cell], self.reuse.glob("*.whl")).get(cell.id):
            self.wheels[cell.id] = files
            self.recorder.note_reused(cell, files, self.reuse)
            return CellResult(cell.id, "cached", "taken from --reuse")
        return None

    def _check_libraries(self, cell: BuildCell, staging: Path, made: BuildProduct) -> CellResult:
        """Audit a library cell's files. They are delivered only if no wheel of this run will contain them."""
        built = BuiltLibraries.read(cell, staging)
        assert built is not None
        result = audit_cell(cell, staging, built.files, made.findings)
        if not result.is_good:
            return result
        self.libraries[cell.id] = built
        for wheel in self.plan.wheels:
            if any(library.id == cell.id for library in wheel.libraries):
                return result

        delivered = deliver(staging, self.recorder.out, cell.id)
        files = tuple(delivered / file.name for file in built.files)
        self.recorder.record_files(cell.id, files, [cell])
        return replace(result, files=files)

    def _check_wheel(self, cell: BuildCell, staging: Path, made: BuildProduct, log: Path) -> CellResult:
        """Audit and test a cell's wheel, and deliver it if it passes. A part is only audited, and kept."""
        wheel = next(staging.glob("*.whl"))
        result = audit_cell(cell, wheel, (wheel,), made.findings)
        if not result.is_good:
            return result
        if cell.kind == "part":
            self.parts[cell.id] = wheel
            return result

        if self.trial == "load" and cell.abi == "python":
            self._check_serves_no_other_job(cell, wheel)
        if cell.is_variant:
            result = split_into_variants(cell, result, log.with_name("variants"))
        if result.is_good:
            result = self._test_wheel(cell, result, log)
        if not result.is_good:
            return result
        return self._deliver_wheel(cell, result, staging)

    def _deliver_wheel(self, cell: BuildCell, result: CellResult, staging: Path) -> CellResult:
        """Move a cell's wheels and extra files to the output folder, and write their receipt."""
        names = {file.name for file in result.files}
        for other, files in self.wheels.items():
            if duplicates := names.intersection(file.name for file in files):
                raise GpuwheelError(
                    f"{other} has already made a wheel named {min(duplicates)}",
                    remedy="Give the two cells wheels of different names or tags, or skip one of them.",
                )

        remove_earlier_variants(cell, result.files[0], self.recorder.out)
        if (staging / cell.id).exists():
            deliver(staging / cell.id, self.recorder.out)
        self.wheels[cell.id] = [deliver(file, self.recorder.out) for file in result.files]
        self.recorder.record_files(cell.id, self.wheels[cell.id], list(cell.with_needs()))
        return replace(result, files=tuple(self.wheels[cell.id]))

    def _check_serves_no_other_job(self, cell: BuildCell, wheel: Path) -> None:
        """Refuse a wheel that also installs on a Python for which another CI job builds.

        Both jobs would upload a file of the same name, and the released one might not be the tested one.
        """
        built_here = {other.python for other in self.plan.wheels if other.package == cell.package}
        others = []
        for python in self.plan.config.pythons:
            if python not in built_here and installs_on(wheel, python):
                others.append(python)

        if others and cell.settings.wheel.abi == "auto" and not cell.package.declares_stable_abi:
            raise GpuwheelError(
                f"{wheel.name} also serves Python {others[0]}, for which another job builds it again",
                remedy='Set wheel.abi = "stable".',
            )

    def _retest_with_later_siblings(self, cell: BuildCell, result: CellResult) -> CellResult:
        """Test a wheel again if its tests needed a sibling's wheel that had not been built yet.

        If it fails now, it is moved out of the output folder.
        """
        lacked_sibling = any(test.lacks_sibling for test in result.tests)
        if not (result.is_good and result.log and lacked_sibling):
            return result

        log = result.log
        result = self._test_wheel(cell, result, log)
        self.recorder.record_tests(result.tests)
        if not result.is_good:
            moved = []
            for file in result.files:
                moved.append(Path(shutil.move(file, log.parent)))
            return replace(result, files=tuple(moved))
        return result

    def _test_wheel(self, cell: BuildCell, result: CellResult, log: Path) -> CellResult:
        """Import or tests a cell's wheel, as `trial` says, and return the cell's result with the tests added."""
        if self.trial == "none":
            return result

        available = self._available_wheels(self._all_wheels)
        load_only = self.trial == "load"
        tests = tuple(try_new_wheel(self.plan, cell, result.files, available, log.parent, load_only=load_only))
        for test in tests:
            if test.status == "failed":
                return replace(result, status="failed", reason=f"{test.id} failed", tests=tests)
        return replace(result, tests=tests)


def _why_not_here(cell: BuildCell) -> str:
    """Return why this machine cannot build a cell, or an empty string if it can."""
    if cell.built_against and cell.platform != this_platform():
        title = cell.built_against.framework.title
        return f"needs a {cell.platform} machine, since {title} extensions are not cross-compiled"
    if cell.abi == "pure":
        return ""
    return why_not_here(cell.platform)
