"""Keeps receipts as JSON files, in a folder beside the files that they are about."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from gpuwheel.core import limits
from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.files import replacing
from gpuwheel.wheels.receipts.records import FORMAT, BuildReceipt, Receipt, TestReceipt

FOLDER_NAME = ".receipts"
"""It is hidden, so that a command such as `twine upload wheelhouse/*` does not get it."""


@dataclass
class Receipts:
    """The receipts in one folder."""

    folder: Path
    builds: list[BuildReceipt] = field(default_factory=list)
    tests: list[TestReceipt] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """The names of the files that are not valid receipts."""

    @classmethod
    def beside(cls, files_folder: Path) -> "Receipts":
        """Read the receipts of the files in a folder. It need not have any."""
        receipts = cls(files_folder / FOLDER_NAME)
        for path in sorted(receipts.folder.glob("*.json")):
            receipt = _read(path)
            if isinstance(receipt, BuildReceipt):
                receipts.builds.append(receipt)
            elif isinstance(receipt, TestReceipt):
                receipts.tests.append(receipt)
            else:
                receipts.unreadable.append(path.name)
        return receipts

    def of_build(self, digests: dict[str, str]) -> BuildReceipt | None:
        """Return the receipt of the build that made exactly these files."""
        for receipt in self.builds:
            if receipt.files == digests:
                return receipt
        return None

    def path_of(self, receipt: Receipt) -> Path:
        return self.folder / _file_name(receipt)


def digests_of(files: Iterable[Path]) -> dict[str, str]:
    """Return the sha256 of each file, by file name."""
    return {file.name: file_digest(file) for file in files}


def write_receipt(receipt: Receipt, folder: Path) -> None:
    """Save a receipt, replacing that of an earlier attempt at the same build or test of the same file."""
    path = folder / _file_name(receipt)
    if isinstance(receipt, TestReceipt):
        if receipt.status == "not-run" and path.exists():
            return  # Keep the result from a machine that could run the test.
        if receipt.status == "passed" and not receipt.conditions.is_custom:
            (folder / _test_file_name(receipt, is_custom=True)).unlink(missing_ok=True)

    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(receipt), indent=2) + b"\n")


def _file_name(receipt: Receipt) -> str:
    """Return the name under which a receipt is saved, which has its id and a digest of its files."""
    if isinstance(receipt, TestReceipt):
        return _test_file_name(receipt, is_custom=receipt.conditions.is_custom)
    return f"{receipt.id}.{short_digest(*sorted(receipt.files.values()))}.json"


def _test_file_name(receipt: TestReceipt, *, is_custom: bool) -> str:
    """Return the name under which a test's receipt is saved.

    A run with custom settings has a file of its own, so that it cannot erase a failure of the real tests.
    """
    stem = f"{receipt.id}.{receipt.conditions.sha256[:12]}"
    if is_custom:
        stem += ".custom"
    return f"{stem}.json"


def _read(path: Path) -> Receipt | None:
    """Read a receipt. Returns None if the file is damaged, is of a later format, or has another receipt's name."""
    try:
        if not path.is_file() or path.stat().st_size > limits.RECEIPT_BYTES:
            return None
        receipt: Receipt = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Receipt)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None

    if receipt.format != FORMAT or path.name != _file_name(receipt):
        return None
    return receipt
