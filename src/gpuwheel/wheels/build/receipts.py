"""Writes the receipts of a build: what each file was made from, and how its tests ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core.source_tree import SourceTree
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, Receipts, digests_of, write_receipt
from gpuwheel.wheels.receipts.records import FORMAT, BuildReceipt, Source
from gpuwheel.wheels.receipts.source import read_source, source_throughout
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.test.receipts import receipts_of


@dataclass
class BuildRecorder:
    """Records one run of `build`, in the folder that gets its files."""

    config: Config
    out: Path
    _reused: dict[str, Source | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._source_at_start = self._source_now()
        self._source_of_tests = read_source(self.config.project)

    def note_reused(self, cell: BuildCell, files: Sequence[Path], folder: Path) -> None:
        """Remember where a cell's files come from, which an earlier build left in `folder`."""
        receipt = Receipts.beside(folder).of_build(digests_of(files))
        self._reused[cell.id] = receipt.source if receipt else None

    def record_files(self, name: str, files: Sequence[Path], made_from: Sequence[BuildCell] = ()) -> None:
        """Write the receipt of files that have been delivered. `made_from` are the cells that went into them."""
        source = source_throughout(self._source_at_start, self._source_now())
        reused = {cell.id: self._reused[cell.id] for cell in made_from if cell.id in self._reused}
        write_receipt(BuildReceipt(FORMAT, name, digests_of(files), source, reused), self.out / FOLDER_NAME)

    def record_tests(self, results: Sequence[TestResult]) -> None:
        """Write the receipts of those tests whose wheel is in the folder.

        A wheel that fails is not delivered, but an earlier build that skipped the tests may have left the same file.
        """
        for receipt in receipts_of(results, self._source_of_tests):
            if (self.out / receipt.wheel).exists():
                write_receipt(receipt, self.out / FOLDER_NAME)

    def _source_now(self) -> Source:
        """Every file that a build gets counts, except those that gpuwheel itself has written into the project."""
        project, release = self.config.project, self.config.table.release
        outputs = [self.out]
        if release and release.static_index:
            outputs.append(project / release.static_index)
        files = (file for file in SourceTree.of(project).files if not any(map(file.is_relative_to, outputs)))
        return read_source(project, files)
