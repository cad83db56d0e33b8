"""The build stage: one sequence for both shapes."""

import glob
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError, InputError, UnavailableError
from gpuwheel.core.files import make_empty, remove_tree, replacing
from gpuwheel.core.locations import cache_path_advice, log_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import this_platform, why_not_here
from gpuwheel.core.process import check_time
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.wheels.audit.findings import Finding, settle
from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.build.backend import check_backend_can_read
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.library import BuiltLibraries
from gpuwheel.wheels.build.making import BuildProduct, CellBuilder
from gpuwheel.wheels.build.receipts import BuildRecorder
from gpuwheel.wheels.build.variants import make_variants, write_index_files
from gpuwheel.wheels.build.wheel import make_merged_wheel
from gpuwheel.wheels.config.project import check_is_python_project
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.plan.cells import BuildCell, Plan
from gpuwheel.wheels.plan.planner import labels_to_build_with
from gpuwheel.wheels.products import find_files, find_wheels, installs_on
from gpuwheel.wheels.results import CellResult, Outcome
from gpuwheel.wheels.siblings import Siblings, WheelsAtHand
from gpuwheel.wheels.stamp import read_stamp
from gpuwheel.wheels.test.run import try_new_wheel

Trial = Literal["none", "load", "test"]
"""How far a new wheel is tried."""


def build(plan: Plan, out: Path, *, trial: Trial = "test", reuse: Path | None = None, cache: bool = True) -> Outcome:
    """Build every cell that this machine can. Only what passes all its checks reaches `out`.

    `reuse` is the `out` of earlier builds of the same sources, from which cells are taken as they are.
    """
    maker = _maker(plan, out, cache=cache)
    return _Run(plan, maker, BuildRecorder(plan.config, out.resolve()), trial, reuse and reuse.resolve()).build_all()


def build_sdists(plan: Plan, out: Path, *, trial: Trial = "test", cache: bool = True) -> Outcome:
    """Make each package's source distribution, and prove it by building one wheel from it. The wheel is not kept."""
    sample = plan.sample(this_platform())
    if not sample.builds:
        raise UnavailableError(
            f"no wheel is planned for {this_platform()}, so no sdist can be tried here",
            remedy=f"Use a machine of one of these: {', '.join(map(str, plan.config.platforms))}.",
        )
    with scratch_folder() as scratch:
        maker = replace(_maker(sample, out, cache=cache), sdists_folder=scratch)
        recorder = BuildRecorder(plan.config, out.resolve())
        outcome = _Run(sample, maker, BuildRecorder(plan.config, scratch), trial, None).build_all()
        good = {cell.id for cell in outcome.cells if cell.is_good}
        made = {}
        for cell in (each for each in sample.wheels if each.id in good):
            made[cell.id] = _deliver(maker.sdists[cell.package], recorder.out)
            recorder.record_files(cell.package.id_of("sdist"), [made[cell.id]])
    cells = (replace(cell, files=(made[cell.id],)) if cell.id in made else cell for cell in outcome.cells)
    return Outcome(tuple(cells), outcome.tests, (), tuple(made.values()))


def _maker(plan: Plan, out: Path, *, cache: bool) -> CellBuilder:
    """Find the mistakes that would show only after a long build."""
    environments = Environments(plan)
    for cell in plan.wheels:
        check_is_python_project(cell.package.folder)
        check_backend_can_read(cell.package.folder / "pyproject.toml")
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"wheels cannot be written to {out}", remedy="Name another folder with --out.")
    if advice := cache_path_advice():
        progress.say(advice)
    for cell in plan.builds:
        for recipe in environments.recipes_of(cell) if not _why_not_here(cell) else ():
            environments.locked(recipe)
        environments.locked_requirements(cell)
    return CellBuilder(plan, environments, CacheStore(plan.config.table.cache) if cache else None)


@dataclass
class _Run:
    plan: Plan
    maker: CellBuilder
    recorder: BuildRecorder
    trial: Trial
    reuse: Path | None
    libraries: dict[str, BuiltLibraries] = field(default_factory=dict)
    wheels: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each cell: one wheel, or several variants."""
    parts: dict[str, Path] = field(default_factory=dict)
    statuses: dict[str, str] = field(default_factory=dict)

    def build_all(self) -> Outcome:
        project = self.plan.config.project
        logs = log_folder("logs", project)
        with exclusive(logs, f"building {project.name}"):
            results = [self._build_cell(cell, logs / cell.id) for cell in self.plan.builds]
            cells = tuple(map(self._tried_with_later_siblings, self.plan.builds, results))
        if self.maker.store and any(cell.status != "cached" for cell in cells):
            self.maker.store.trim()
        if any(cell.is_variant for cell in self.plan.builds):
            write_index_files(self.recorder.out)
        delivered = (cell for cell in cells if cell.is_good and cell.id in self.wheels)
        made = (file for cell in delivered for file in cell.files)
        return Outcome(cells, tuple(test for cell in cells for test in cell.tests), tuple(dict.fromkeys(made)))

    @property
    def _all_wheels(self) -> list[Path]:
        return list(dict.fromkeys(file for files in self.wheels.values() for file in files))

    def _build_cell(self, cell: BuildCell, home: Path) -> CellResult:
        started = time.monotonic()
        log = make_empty(home) / "build.log"
        log.touch()
        try:
            result = self._obtain(cell, log)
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

    def _obtain(self, cell: BuildCell, log: Path) -> CellResult:
        if reused := self._reused(cell):
            return reused
        if reason := _why_not_here(cell):
            return CellResult(cell.id, "not-run", reason)
        if cell.kind == "part" and self._is_merged_already(cell):
            return CellResult(cell.id, "cached", "a wheel that holds it is there already")
        shared = find_files([cell], self._all_wheels).get(cell.id)
        for need in () if shared else (*cell.libraries, *cell.parts, *cell.siblings):
            if need.id not in self.libraries | self.parts | self.wheels:
                fate = "failed" if self.statuses[need.id] == "failed" else "did not run"
                return CellResult(cell.id, "not-run", f"needs {need.id}, which {fate}")
        if shared:
            other = next(name for name, wheel in self.wheels.items() if wheel == shared)
            self.wheels[cell.id] = shared
            result = CellResult(cell.id, "cached", f"the wheel of {other} serves this Python too", files=tuple(shared))
            return self._tried(cell, result, log)

        check_time()
        kept = log.with_name("out")
        made = self._make(cell, kept, log)
        self.recorder.note_used(cell, made.used_files)
        if cell.kind == "library":
            result = self._check_libraries(cell, kept, made)
        else:
            result = self._check_wheel(cell, kept, made, log)
        result = replace(result, miss=made.miss, compiled=made.journal.compiled, reused=made.journal.reused)
        result = replace(result, saved_seconds=made.journal.saved_seconds, times=made.journal.times)
        return replace(result, status="cached") if result.is_good and not made.miss else result

    def _make(self, cell: BuildCell, kept: Path, log: Path) -> BuildProduct:
        if cell.parts:
            make_merged_wheel(cell, [self.parts[part.id] for part in cell.parts], self.plan.config, kept)
            is_new = any(self.statuses[part.id] == "built" for part in cell.parts)
            return BuildProduct((), miss="a part of it was built" if is_new else "", used_files=frozenset())
        libraries = [self.libraries[each.id] for each in cell.libraries]
        return self.maker.make(cell, libraries, self._siblings_to_build_with(cell), kept, log)

    def _siblings_to_build_with(self, cell: BuildCell) -> Siblings:
        """Offer a build only the wheels that it may need, since each is among the inputs of its cache entry."""
        config = self.plan.config
        labels, installs_own_wheel = labels_to_build_with(config, cell), bool(cell.settings.build.extra_command)
        needed = [each for each in cell.siblings if installs_own_wheel or each.package.label in labels]
        files = [file for each in needed for file in self.wheels[each.id]]
        place = replace(cell.coordinates, platform=cell.platform, python=cell.python or config.pythons[0])
        return self._at_hand(files).siblings_of(cell.package.name, place, config, cell.outside_siblings)

    def _at_hand(self, files: Iterable[Path]) -> WheelsAtHand:
        return WheelsAtHand(list(dict.fromkeys(files)), self.reuse or self.recorder.out)

    def _is_merged_already(self, part: BuildCell) -> bool:
        """Say whether the wheel that a part goes into is at hand: from --reuse, or as the wheel of another Python."""
        merged = [cell for cell in self.plan.wheels if part.id in (each.id for each in cell.parts)]
        files = [*self._all_wheels, *(self.reuse.glob("*.whl") if self.reuse else ())]
        return bool(find_wheels(merged, dict.fromkeys(files)))

    def _reused(self, cell: BuildCell) -> CellResult | None:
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

    def _check_libraries(self, cell: BuildCell, kept: Path, made: BuildProduct) -> CellResult:
        built = BuiltLibraries.read(cell, kept)
        assert built is not None
        result = _audited(cell, kept, built.files, made.findings)
        if not result.is_good:
            return result
        self.libraries[cell.id] = built
        if any(each.id == cell.id for wheel in self.plan.wheels for each in wheel.libraries):
            return result
        delivered = _deliver(kept, self.recorder.out, cell.id)
        files = tuple(delivered / file.name for file in built.files)
        self.recorder.record_files(cell.id, files, [cell])
        return replace(result, files=files)

    def _check_wheel(self, cell: BuildCell, kept: Path, made: BuildProduct, log: Path) -> CellResult:
        wheel = next(kept.glob("*.whl"))
        result = _audited(cell, wheel, (wheel,), made.findings)
        if not result.is_good:
            return result
        if cell.kind == "part":
            self.parts[cell.id] = wheel
            return result
        if self.trial == "load" and cell.abi == "python":
            self._check_serves_no_other_job(cell, wheel)
        if cell.is_variant:
            result = _as_variants(cell, result, log.with_name("variants"))
        if result.is_good:
            result = self._tried(cell, result, log)
        return self._delivered(cell, result, kept) if result.is_good else result

    def _delivered(self, cell: BuildCell, result: CellResult, kept: Path) -> CellResult:
        names = {file.name for file in result.files}
        for other, files in self.wheels.items():
            if twins := names.intersection(file.name for file in files):
                raise GpuwheelError(
                    f"{other} has already made a wheel named {min(twins)}",
                    remedy="Give the two cells wheels of different names or tags, or skip one of them.",
                )
        _remove_earlier_variants(cell, result.files[0], self.recorder.out)
        if (kept / cell.id).exists():
            _deliver(kept / cell.id, self.recorder.out)
        self.wheels[cell.id] = [_deliver(file, self.recorder.out) for file in result.files]
        self.recorder.record_files(cell.id, self.wheels[cell.id], list(cell.with_needs()))
        return replace(result, files=tuple(self.wheels[cell.id]))

    def _check_serves_no_other_job(self, cell: BuildCell, wheel: Path) -> None:
        """Two jobs would upload files of one name, and the one that is released might not be the tested one."""
        built_here = {each.python for each in self.plan.wheels if each.package == cell.package}
        others = [each for each in self.plan.config.pythons if each not in built_here and installs_on(wheel, each)]
        if others and cell.settings.wheel.abi == "auto" and not cell.package.declares_stable_abi:
            raise GpuwheelError(
                f"{wheel.name} also serves Python {others[0]}, for which another job builds it again",
                remedy='Set wheel.abi = "stable".',
            )

    def _tried_with_later_siblings(self, cell: BuildCell, result: CellResult) -> CellResult:
        """Try a wheel again that needed one which has been built since. If it fails now, take it out again."""
        if not (result.is_good and result.log and any(test.lacks_sibling for test in result.tests)):
            return result
        log = result.log
        result = self._tried(cell, result, log)
        self.recorder.record_tests(result.tests)
        if not result.is_good:
            return replace(result, files=tuple(Path(shutil.move(file, log.parent)) for file in result.files))
        return result

    def _tried(self, cell: BuildCell, result: CellResult, log: Path) -> CellResult:
        if self.trial == "none":
            return result
        at_hand, load_only = self._at_hand(self._all_wheels), self.trial == "load"
        tests = tuple(try_new_wheel(self.plan, cell, result.files, at_hand, log.parent, load_only=load_only))
        if failed := next((test for test in tests if test.status == "failed"), None):
            return replace(result, status="failed", reason=f"{failed.id} failed", tests=tests)
        return replace(result, tests=tests)


def _why_not_here(cell: BuildCell) -> str:
    if cell.built_against and cell.platform != this_platform():
        title = cell.built_against.framework.title
        return f"needs a {cell.platform} machine, since {title} extensions are not cross-compiled"
    return "" if cell.abi == "pure" else why_not_here(cell.platform)


def _deliver(made: Path, out: Path, name: str = "") -> Path:
    if not out.exists():
        out.mkdir(parents=True)
        (out / ".gitignore").write_text("*\n")
    target = out / (name or made.name)
    if made.is_dir():
        remove_tree(target)
        return Path(shutil.copytree(made, target))
    with replacing(target) as scratch:
        shutil.move(made, scratch)
    return target


def _remove_earlier_variants(cell: BuildCell, new: Path, out: Path) -> None:
    """Remove the files of the same release that an earlier build of a cell has left under other labels."""
    plain = split_label(new.name)[0]
    for file in out.glob(f"{glob.escape(plain.removesuffix('.whl'))}*.whl"):
        stamp = read_stamp(file)
        if stamp and stamp.cell == cell.id and split_label(file.name)[0] == plain:
            file.unlink()


def _as_variants(cell: BuildCell, whole: CellResult, folder: Path) -> CellResult:
    """Return a cell's result with its variants in place of its whole wheel. Each of them is audited too."""
    assert whole.audit is not None
    made = make_variants(cell, whole.files[0], folder)
    for file in made.files:
        report = audit_file(file, AuditOptions.for_file(cell, file))
        if report.errors:
            return replace(whole, status="failed", reason="the audit found errors", files=(file,), audit=report)
    findings = (*whole.audit.findings, *settle(made.findings, cell.settings.audit.waive))
    return replace(whole, files=made.files, audit=replace(whole.audit, findings=findings))


def _audited(cell: BuildCell, path: Path, files: tuple[Path, ...], known: Sequence[Finding] = ()) -> CellResult:
    options = AuditOptions.for_cell(cell)
    if cell.kind == "library":
        # Each library answers for its own toolkit. Its RPATH is mended when the wheel is made.
        options = replace(options, waivers=(*options.waivers, "rpath-absolute", "rpath-stubs"))
    if cell.is_variant and not cell.has_ordinary_wheel:
        options = replace(
            options, max_size=None, waivers=(*options.waivers, "size-limit")
        )  # Its variants answer for that.
    report = audit_file(path, options, known=known)
    if report.errors:
        return CellResult(cell.id, "failed", "the audit found errors", files=files, audit=report)
    return CellResult(cell.id, "built", files=files, audit=report)
