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
_NOT_OBSERVED = "Kernel launches were not observed"


def prove_wheels(plan: Plan, planned: PlannedJobs, folder: Path, env: Mapping[str, str]) -> list[WheelProofs]:
    """Return a row for each wheel in `folder`, and for each that the run was to build and did not.

    `plan` is the whole plan, of which `planned` is this run's part. `env` has the results of the jobs.
    """
    files = find_files(planned.work.wheels, folder.glob("*.whl"))
    cells_of: dict[Path, list[BuildCell]] = {}
    for cell in planned.work.wheels:
        for file in files.get(cell.id, ()):
            cells_of.setdefault(file, []).append(cell)

    jobs = _CellJobs(planned, env)
    receipts = Receipts.beside(folder).tests
    rows = [_missing_wheel(cell, jobs) for cell in planned.work.wheels if cell.id not in files]
    for file, cells in cells_of.items():
        ids = {cell.id for cell in cells}
        tests = [test for test in plan.tests if test.build.id in ids]
        variants = files[cells[0].id]
        rows.append(_WheelProver(file, variants, cells[0], tests, receipts, jobs).row())
    return rows


def _promised_gpus(cell: BuildCell) -> list[Gpu]:
    """Return each GPU that a cell's wheel is promised to run on, once."""
    gpus: list[Gpu] = []
    for code in cell.promised_code:
        gpus += code.gpus
    return list(dict.fromkeys(gpus))


def _architecture(name: str) -> str:
    """Return an architecture without the features that an AMD target may have after it."""
    return name.partition(":")[0]


class _CellJobs:
    """Knows which job was to build or test each cell, and what became of that job."""

    def __init__(self, planned: PlannedJobs, env: Mapping[str, str]) -> None:
        self._planned = planned
        self._jobs: dict[str, tuple[str, JobResult]] = {}
        for job, entries in planned.matrices.items():
            result = job_result(env, job)
            for entry in entries:
                for cell_id in entry.cells:
                    self._jobs.setdefault(cell_id, (entry.name, result))  # `sdist` lists some wheels once more.

    def name(self, cell_id: str) -> str:
        """Return the name of a cell's job, or an empty string if this run has none for it."""
        if cell_id not in self._jobs:
            return ""
        name, _ = self._jobs[cell_id]
        return name

    def failed_to_build(self, cell: BuildCell) -> bool:
        """Say whether the job that was to build a cell ran and failed."""
        if cell.id not in self._jobs:
            return False
        name, job = self._jobs[cell.id]
        return job.result == "failure" and name not in job.not_run

    def why_no_result(self, cell_id: str) -> str:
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


def _missing_wheel(cell: BuildCell, jobs: _CellJobs) -> WheelProofs:
    """Return the row of a cell that has no wheel, with the reason."""
    job = jobs.name(cell.id)
    level: Level
    if jobs.failed_to_build(cell):
        level = "build failed"
        reason = "its job failed to build, audit or load it"
    else:
        level = "not built"
        reason = jobs.why_no_result(cell.id)

    note = Note("No wheel", reason, job)
    gpus = {gpu.name: Proof(level) for gpu in _promised_gpus(cell)}
    return WheelProofs(cell.id, "", Proof(level, notes=(note,)), gpus)


class _WheelProver:
    """Works out how far one wheel file is proven, from the tests that are planned for it and from its receipts.

    `variants` are all the files that its cell has built, this one included.
    """

    def __init__(
        self,
        file: Path,
        variants: Sequence[Path],
        cell: BuildCell,
        tests: Sequence[TestCell],
        receipts: Sequence[TestReceipt],
        jobs: _CellJobs,
    ) -> None:
        self._file = file
        self._variants = variants
        self._cell = cell
        self._tests = tests
        self._jobs = jobs
        self._sha256 = file_digest(file)
        self._receipts = [receipt for receipt in receipts if receipt.conditions.sha256 == self._sha256]

    def row(self) -> WheelProofs:
        """Return the wheel's row: its proof on the CPU, and on each promised GPU."""
        gpus = {gpu.name: self._gpu_proof(gpu) for gpu in self._gpus()}
        return WheelProofs(self._file.name, self._sha256, self._cpu_proof(), gpus)

    def _gpus(self) -> Sequence[Gpu]:
        """Return the GPUs that this file is for. A wheel that was split by architecture has only some of its cell's."""
        stamp = read_stamp(self._file)
        if stamp and stamp.split is not None:
            return AuditOptions.for_file(self._cell, self._file).gpus
        return _promised_gpus(self._cell)

    def _cpu_proof(self) -> Proof:
        """Return the proof from the load checks, and from the tests that need no GPU."""
        notes = []
        for receipt in self._receipts:
            if receipt.kind != "load":
                continue
            if receipt.status == "failed":
                notes.append(Note(f"{receipt.id} failed", receipt.reason))
            elif receipt.status == "not-run":
                notes.append(Note("A load check did not run", receipt.reason))

        tests = [test for test in self._tests if test.environment.gpu is None]
        receipts = [receipt for receipt in self._receipts if receipt.kind == "cpu"]
        return self._proof(tests, receipts, notes, capability=None)

    def _gpu_proof(self, gpu: Gpu) -> Proof:
        """Return the proof on one GPU. A test on any GPU of the same architecture counts for it."""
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
        capability = None
        if gpu.vendor == "nvidia":
            capability = gpu.capability
        return self._proof(tests, receipts, notes, capability)

    def _jit_notes(self, gpu: Gpu) -> list[Note]:
        """Return a note for each toolkit whose code reaches a GPU only as PTX."""
        notes = []
        for code in self._cell.shipped_code:
            if code.cuda_targets and gpu in code.gpus and gpu not in code.native_gpus:
                notes.append(Note(f"JIT only with {code.toolkit}", "the driver has to compile PTX for this GPU"))
        return notes

    def _proof(
        self, tests: Sequence[TestCell], receipts: Sequence[TestReceipt], remarks: list[Note], capability: int | None
    ) -> Proof:
        """Return the proof on one kind of device, by comparing its receipts with the tests that are planned on it."""
        failed = []
        passed = []
        for receipt in receipts:
            if receipt.status == "failed":
                failed.append(receipt)
            elif receipt.status == "passed" and not receipt.conditions.is_custom:
                passed.append(receipt)
        finished = failed + passed
        finished_ids = {receipt.id for receipt in finished}
        unfinished = [test for test in tests if test.id not in finished_ids]

        notes = []
        for receipt in failed:
            notes.append(Note(f"{receipt.id} failed", receipt.reason, self._jobs.name(receipt.id)))
        for test in unfinished:
            notes.append(self._why_not_run(test, capability))
        notes += _launch_notes(passed)
        notes += remarks

        level = self._level(passed, failed)
        is_tested = level in TESTED_LEVELS
        kernels = ""
        if is_tested:
            kernels = _describe_launches(passed)

        models = [receipt.conditions.gpu.model for receipt in finished if receipt.conditions.gpu]
        return Proof(
            level,
            models=tuple(dict.fromkeys(models)),
            kernels=kernels,
            reused_from=_reused_runs(passed),
            is_incomplete=is_tested and bool(unfinished),
            notes=tuple(dict.fromkeys(notes)),
            jobs=self._proving_jobs(passed),
        )

    def _proving_jobs(self, passed: Sequence[TestReceipt]) -> tuple[str, ...]:
        """Return the names of this run's jobs that have passed the tests, and of the one that built the wheel."""
        cell_ids = [receipt.id for receipt in passed if not receipt.is_reused]
        names = []
        for cell_id in [*cell_ids, self._cell.id]:
            name = self._jobs.name(cell_id)
            if name and name not in names:
                names.append(name)
        return tuple(names)

    def _level(self, passed: Sequence[TestReceipt], failed: Sequence[TestReceipt]) -> Level:
        """Return how far the wheel is proven. Any failure outranks every pass."""
        loads = {receipt.status for receipt in self._receipts if receipt.kind == "load"}
        if "failed" in loads:
            return "load failed"
        if failed:
            return "test failed"
        if any(receipt.kernels and receipt.kernels.launched_count for receipt in passed):
            return "kernels launched"
        if passed:
            return "tested"
        if "passed" in loads:
            return "loaded"
        return "built"

    def _why_not_run(self, test: TestCell, capability: int | None) -> Note:
        """Return the note that explains why a planned test has no result that counts for this file."""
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
        return Note(_NOT_RUN, self._jobs.why_no_result(test.id), job)


def _describe_launches(passed: Sequence[TestReceipt]) -> str:
    """Say how many kernels launched in the test that launched the most."""
    reports = [receipt.kernels for receipt in passed if receipt.kernels and receipt.kernels.observed]
    if not reports:
        return ""
    text = str(max(reports, key=lambda report: report.launched_count))
    if len({report.launched_count for report in reports}) > 1:
        return f"{text}, in the test that launched the most"
    return text


def _launch_notes(passed: Sequence[TestReceipt]) -> list[Note]:
    """Return a note for each GPU test that passed without its kernel launches being observed."""
    notes = []
    for receipt in passed:
        if receipt.kind != "gpu":
            continue
        if receipt.kernels is None:
            notes.append(Note(_NOT_OBSERVED, ""))
        elif not receipt.kernels.observed:
            notes.append(Note(_NOT_OBSERVED, receipt.kernels.problem))
    return notes


def _reused_runs(passed: Sequence[TestReceipt]) -> tuple[str, ...]:
    """Return the earlier runs from which results were reused. An empty string stands for an unknown one."""
    runs = []
    for receipt in passed:
        if not receipt.is_reused:
            continue
        if receipt.inputs:
            runs.append(receipt.inputs.origin.run)
        else:
            runs.append("")
    return tuple(dict.fromkeys(runs))
