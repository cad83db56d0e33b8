"""Reads from a run's files and receipts how far each wheel is proven on each GPU."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwheel.core.digests import file_digest
from gpuwheel.core.promise import TESTED_LEVELS, Level, Note, Proof, WheelProofs
from gpuwheel.gpus.models import Gpu
from gpuwheel.pipeline.gate import JobResult, job_result
from gpuwheel.pipeline.jobs import PlannedJobs
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell
from gpuwheel.wheels.products import best_for, find_files
from gpuwheel.wheels.receipts.folder import Receipts
from gpuwheel.wheels.receipts.records import TestReceipt
from gpuwheel.wheels.stamp import read_stamp

_NOT_RUN = "A test did not run"


def prove_wheels(plan: Plan, planned: PlannedJobs, folder: Path, env: Mapping[str, str]) -> list[WheelProofs]:
    """Return a row for each wheel in `folder`, and for each that the run was to build and did not.

    `plan` is the whole plan, of which `planned` is this run's part. `env` has the results of the jobs.
    """
    files = find_files(planned.work.wheels, folder.glob("*.whl"))
    cells_of: dict[Path, list[BuildCell]] = {}
    for cell in planned.work.wheels:
        for file in files.get(cell.id, ()):
            cells_of.setdefault(file, []).append(cell)

    jobs, receipts = _JobsOfCells(planned, env), Receipts.beside(folder).tests
    rows = [_missing_wheel(cell, jobs) for cell in planned.work.wheels if cell.id not in files]
    for file, cells in cells_of.items():
        ids = {cell.id for cell in cells}
        tests = [test for test in plan.tests if test.build.id in ids]
        rows.append(_Wheel(file, files[cells[0].id], cells[0], tests, receipts, jobs).row())
    return rows


def _promised_gpus(cell: BuildCell) -> list[Gpu]:
    return list(dict.fromkeys(gpu for code in cell.promised_code for gpu in code.gpus))


def _architecture(name: str) -> str:
    """Return an architecture without the features that an AMD target may have after it."""
    return name.partition(":")[0]


class _JobsOfCells:
    """Which job was to build or test each cell, and what became of it."""

    def __init__(self, planned: PlannedJobs, env: Mapping[str, str]) -> None:
        self._planned = planned
        self._jobs: dict[str, tuple[str, JobResult]] = {}
        for job, entries in planned.matrices.items():
            result = job_result(env, job)
            for entry in entries:
                for cell_id in entry.cells:
                    self._jobs.setdefault(cell_id, (entry.name, result))  # `sdist` lists some wheels once more.

    def name(self, cell_id: str) -> str:
        return self._jobs[cell_id][0] if cell_id in self._jobs else ""

    def failed_to_build(self, cell: BuildCell) -> bool:
        if cell.id not in self._jobs:
            return False
        name, job = self._jobs[cell.id]
        return job.result == "failure" and name not in job.not_run

    def why_nothing_from(self, cell_id: str) -> str:
        """Say why a cell has left no file, or no receipt."""
        if any(test.id == cell_id for test in self._planned.left_tests):
            return "there is no GPU runner, so it is left to a GPU of your own"
        if self._planned.promoted_run:
            return "the promoted run has no record of it"
        if cell_id not in self._jobs:
            return self._planned.withheld or self._planned.skipped or "this event does not ask for it"
        name, job = self._jobs[cell_id]
        if name in job.not_run:
            return "this run had no runner for it, or left it out"
        if job.result == "skipped":
            return "its job was skipped, as it is when an earlier one does not succeed"
        if job.result == "cancelled":
            return "its job was cancelled"
        if job.result == "failure":
            return "its job failed before it left a receipt"
        return "its job left no record of it"


def _missing_wheel(cell: BuildCell, jobs: _JobsOfCells) -> WheelProofs:
    job = jobs.name(cell.id)
    level: Level
    if jobs.failed_to_build(cell):
        level, note = "build failed", Note("No wheel", "its job failed to build, audit or load it", job)
    else:
        level, note = "not built", Note("No wheel", jobs.why_nothing_from(cell.id), job)
    gpus = {gpu.name: Proof(level) for gpu in _promised_gpus(cell)}
    return WheelProofs(cell.id, "", Proof(level, notes=(note,)), gpus)


class _Wheel:
    """One file, with the tests that are planned for it and the receipts that are about it."""

    def __init__(
        self,
        file: Path,
        variants: Sequence[Path],
        cell: BuildCell,
        tests: Sequence[TestCell],
        receipts: Sequence[TestReceipt],
        jobs: _JobsOfCells,
    ) -> None:
        self._file, self._variants, self._cell, self._tests, self._jobs = file, variants, cell, tests, jobs
        self._sha256 = file_digest(file)
        self._receipts = [receipt for receipt in receipts if receipt.conditions.sha256 == self._sha256]

    def row(self) -> WheelProofs:
        gpus = {gpu.name: self._on_gpu(gpu) for gpu in self._gpus()}
        return WheelProofs(self._file.name, self._sha256, self._on_cpu(), gpus)

    def _gpus(self) -> Sequence[Gpu]:
        stamp = read_stamp(self._file)
        if stamp and stamp.split is not None:
            return AuditOptions.for_file(self._cell, self._file).gpus
        return _promised_gpus(self._cell)

    def _on_cpu(self) -> Proof:
        notes = []
        for load in self._receipts:
            if load.kind == "load" and load.status == "failed":
                notes.append(Note(f"{load.id} failed", load.reason))
            elif load.kind == "load" and load.status == "not-run":
                notes.append(Note("A load check did not run", load.reason))
        tests = [test for test in self._tests if test.environment.gpu is None]
        receipts = [receipt for receipt in self._receipts if receipt.kind == "cpu"]
        return self._proof(tests, receipts, notes, capability=None)

    def _on_gpu(self, gpu: Gpu) -> Proof:
        architecture = _architecture(gpu.architecture)
        tests = []
        for test in self._tests:
            if test.environment.gpu and _architecture(test.environment.gpu.architecture) == architecture:
                tests.append(test)
        ids = {test.id for test in tests}
        receipts = []
        for receipt in self._receipts:
            used = receipt.conditions.gpu
            ran_on_it = receipt.kind == "gpu" and used is not None and _architecture(used.architecture) == architecture
            if ran_on_it or (receipt.id in ids and receipt.status != "passed"):
                receipts.append(receipt)
        notes = self._jit_notes(gpu)
        if not (tests or receipts):
            notes.append(Note("The table plans no test on this GPU"))
        return self._proof(tests, receipts, notes, gpu.capability if gpu.vendor == "nvidia" else None)

    def _jit_notes(self, gpu: Gpu) -> list[Note]:
        notes = []
        for code in self._cell.shipped_code:
            if code.cuda_targets and gpu in code.gpus and gpu not in code.native_gpus:
                notes.append(Note(f"JIT only with {code.toolkit}", "the driver has to compile PTX for this GPU"))
        return notes

    def _proof(
        self, tests: Sequence[TestCell], receipts: Sequence[TestReceipt], remarks: list[Note], capability: int | None
    ) -> Proof:
        """Weigh the receipts from one kind of device against the tests that are planned on it."""
        failed = [each for each in receipts if each.status == "failed"]
        passed = [each for each in receipts if each.status == "passed" and not each.conditions.is_custom]
        ended = {each.id for each in (*failed, *passed)}
        lacking = [test for test in tests if test.id not in ended]

        notes = [Note(f"{each.id} failed", each.reason, self._jobs.name(each.id)) for each in failed]
        notes += [self._why_not_run(test, capability) for test in lacking]
        notes += _launch_notes(passed)
        level = self._level(passed, failed)
        is_tested = level in TESTED_LEVELS
        models = [each.conditions.gpu.model for each in (*failed, *passed) if each.conditions.gpu]
        origins = [each.inputs.origin.run if each.inputs else "" for each in passed if each.is_reused]
        jobs = [self._jobs.name(each.id) for each in passed if not each.is_reused]
        jobs.append(self._jobs.name(self._cell.id))
        return Proof(
            level,
            models=tuple(dict.fromkeys(models)),
            kernels=_launches(passed) if is_tested else "",
            reused_from=tuple(dict.fromkeys(origins)),
            is_incomplete=is_tested and bool(lacking),
            notes=tuple(dict.fromkeys([*notes, *remarks])),
            jobs=tuple(dict.fromkeys(filter(None, jobs))),
        )

    def _level(self, passed: Sequence[TestReceipt], failed: Sequence[TestReceipt]) -> Level:
        loads = {receipt.status for receipt in self._receipts if receipt.kind == "load"}
        if "failed" in loads:
            return "load failed"
        if failed:
            return "test failed"
        if any(each.kernels and each.kernels.launched_count for each in passed):
            return "kernels launched"
        if passed:
            return "tested"
        return "loaded" if "passed" in loads else "built"

    def _why_not_run(self, test: TestCell, capability: int | None) -> Note:
        if best_for(self._variants, capability) != self._file:
            return Note("The tests use another variant of this wheel")
        job = self._jobs.name(test.id)
        for receipt in self._receipts:
            if receipt.id != test.id:
                continue
            if receipt.status == "not-run":
                return Note(_NOT_RUN, receipt.reason, job)
            if receipt.conditions.is_custom:
                return Note("A test does not count", "it ran with other settings than the table's", job)
            return Note("A test does not count", "it did not run on this GPU's architecture", job)
        return Note(_NOT_RUN, self._jobs.why_nothing_from(test.id), job)


def _launches(passed: Sequence[TestReceipt]) -> str:
    """Say how many kernels launched in the test that launched the most."""
    reports = [each.kernels for each in passed if each.kernels and each.kernels.observed]
    if not reports:
        return ""
    text = str(max(reports, key=lambda report: report.launched_count))
    if len({report.launched_count for report in reports}) > 1:
        return f"{text}, in the test that launched the most"
    return text


def _launch_notes(passed: Sequence[TestReceipt]) -> list[Note]:
    notes = []
    for receipt in passed:
        if receipt.kind == "gpu" and not (receipt.kernels and receipt.kernels.observed):
            notes.append(Note("Kernel launches were not observed", receipt.kernels.problem if receipt.kernels else ""))
    return notes
