"""Passes the receipts of tests on from one run to the next, and leaves out the tests that they are valid for."""

import os
import time
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.ci_event import event_field
from gpuwheel.core.ci_output import set_outputs
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.jobs import PlannedJobs
from gpuwheel.pipeline.matrices import MatrixEntry
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, Receipts, write_receipt
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.test.run import reuse_without_gpus


def may_reuse_results(config: Config, change: Change) -> bool:
    """Say whether a run may leave out tests that have passed before. A run whose files can be released may not."""
    release = config.table.release
    is_default_branch = os.environ.get("GITHUB_REF") == f"refs/heads/{event_field('repository.default_branch')}"
    if change.is_pull_request:
        return True
    if not change.is_push_to_branch:
        return False
    if release is None:
        return True
    is_releasable = release.promote or (release.rolling and is_default_branch)
    return not is_releasable


def save_receipts_for_next_run(this_run: Path, earlier: Path) -> None:
    """Copy this run's test results into the folder that the CI cache keeps, so that the next run can reuse them.

    Each row of the test matrix keeps only its last receipt, so that a failure displaces a pass.
    """
    old = Receipts.beside(earlier)
    new = [receipt for receipt in Receipts.beside(this_run).tests if receipt.conditions.is_matrix_row]
    tested = {receipt.id for receipt in new}
    for receipt in old.tests:
        if receipt.id in tested:
            old.path_of(receipt).unlink()
    for receipt in new:
        write_receipt(receipt, earlier / FOLDER_NAME)
    if new:
        # GitHub never replaces an entry of its cache, so the time gives each one a new key.
        set_outputs({"now": str(time.time_ns())})


def without_proven_rows(
    jobs: PlannedJobs, wheels: Path, earlier: Path, out: Path
) -> tuple[list[MatrixEntry], list[TestResult]]:
    """Return the matrix of the GPU tests that still have to run, and the earlier results that stand for the rest.

    The receipts of those results are written to `out`.
    """
    results = reuse_without_gpus(jobs.work, jobs.work.gpu_tests, list(wheels.glob("*.whl")), earlier, out)
    proven = {result.id for result in results}

    entries = []
    for entry in jobs.matrices.get("gpu-tests", []):
        cells = tuple(cell for cell in entry.cells if cell not in proven)
        if cells:
            entries.append(replace(entry, cells=cells))
    return entries, results
