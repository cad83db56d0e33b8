"""Hands the receipts of tests on from one run to the next, and leaves out the rows that they still answer for."""

import os
import time
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.ci_event import event_field
from gpuwheel.core.ci_output import set_outputs
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.jobs import MatrixEntry, PlannedJobs
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, Receipts, write_receipt
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.test.run import reuse_without_gpus


def may_reuse_results(config: Config, change: Change) -> bool:
    """Say whether a run may leave out tests that have passed before. None may whose files can be released."""
    release = config.table.release
    is_default_branch = os.environ.get("GITHUB_REF") == f"refs/heads/{event_field('repository.default_branch')}"
    is_releasable = bool(release and (release.promote or (release.rolling and is_default_branch)))
    return change.is_pull_request or (change.is_push_to_branch and not is_releasable)


def hand_on(this_run: Path, earlier: Path) -> None:
    """Bring the earlier receipts up to date. Each row keeps its last result, so that a failure displaces a pass."""
    old = Receipts.beside(earlier)
    new = [receipt for receipt in Receipts.beside(this_run).tests if receipt.conditions.is_matrix_row]
    tested = {receipt.id for receipt in new}
    for receipt in old.tests:
        if receipt.id in tested:
            old.path_of(receipt).unlink()
    for receipt in new:
        write_receipt(receipt, earlier / FOLDER_NAME)
    if new:
        set_outputs({"now": str(time.time_ns())})  # It names the entry of the cache, which can never be replaced.


def without_proven_rows(
    jobs: PlannedJobs, wheels: Path, earlier: Path, out: Path
) -> tuple[list[MatrixEntry], list[TestResult]]:
    """Return the jobs that still need a GPU, and the results that stand for the rest. Their receipts go to `out`."""
    rows = [row for row in jobs.work.tests if row.environment.gpu]
    results = reuse_without_gpus(jobs.work, rows, list(wheels.glob("*.whl")), earlier, out)
    proven = {result.id for result in results}
    entries = []
    for entry in jobs.matrices.get("gpu-tests", []):
        if cells := tuple(cell for cell in entry.cells if cell not in proven):
            entries.append(replace(entry, cells=cells))
    return entries, results
