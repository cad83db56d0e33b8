"""Writes the receipts of a build: what each file was made from, and how its tests ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core.source_tree import SourceTree
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, Receipts, digests_of, write_receipt
from gpuwheel.wheels.receipts.records import FORMAT, BuildReceipt, CheckoutState
from gpuwheel.wheels.receipts.source import read_source, source_throughout
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.test.receipts import receipts_of


@dataclass
class BuildRecorder:
    """Writes the receipts of one run of `build` into `out`, the folder that gets its files."""

    config: Config
    out: Path
    _reused: dict[str, CheckoutState | None] = field(default_factory=dict)
    _used: dict[str, frozenset[Path] | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._source_at_start = read_source(self.config.project)

    def note_used(self, cell: BuildCell, files: frozenset[Path] | None) -> None:
        """Remember which of the project's files went into a cell. None means that this is not known."""
        self._used[cell.id] = files

    def note_reused(self, cell: BuildCell, files: Sequence[Path], folder: Path) -> None:
        """Remember from which checkout an earlier build made the files of a cell that it left in `folder`."""
        receipt = Receipts.beside(folder).of_build(digests_of(files))
        self._reused[cell.id] = receipt.source if receipt else None

    def record_files(self, name: str, files: Sequence[Path], made_from: Sequence[BuildCell] = ()) -> None:
        """Write the receipt of files that have been delivered. `made_from` are the cells that went into them."""
        source_now = read_source(self.config.project, self._files_of(made_from))
        source = source_throughout(self._source_at_start, source_now)
        reused = {cell.id: self._reused[cell.id] for cell in made_from if cell.id in self._reused}
        write_receipt(BuildReceipt(FORMAT, name, digests_of(files), source, reused), self.out / FOLDER_NAME)

    def record_tests(self, results: Sequence[TestResult]) -> None:
        """Write the receipts of those tests whose wheel is in the folder.

        A wheel that fails is not delivered, but an earlier build that skipped the tests may have left the same file.
        """
        for receipt in receipts_of(results, self._source_at_start):
            if (self.out / receipt.wheel).exists():
                write_receipt(receipt, self.out / FOLDER_NAME)

    def _files_of(self, cells: Sequence[BuildCell]) -> set[Path]:
        """Return the project's files that went into some cells.

        If that is not known for every cell, the result is all of the project's files except gpuwheel's own output.
        """
        used = [self._used[cell.id] for cell in cells if cell.id in self._used]
        known = [of_cell for of_cell in used if of_cell is not None]
        if known and len(known) == len(used):
            return set().union(*known)

        project, release = self.config.project, self.config.table.release
        outputs = [self.out]
        if release and release.static_index:
            outputs.append(project / release.static_index)

        files = set()
        for file in SourceTree.of(project).files:
            if not any(map(file.is_relative_to, outputs)):
                files.add(file)
        return files
