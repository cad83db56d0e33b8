"""Carries the receipts of GPU tests from a maintainer's machine into a run, as the text of a workflow's input."""

import base64
import lzma
from pathlib import Path

import msgspec
from msgspec import structs

from gpuwheel.core.errors import InputError
from gpuwheel.pipeline.triggers import RECEIPTS_INPUT
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, Receipts, digests_of, write_receipt
from gpuwheel.wheels.receipts.records import FORMAT, TestReceipt

_MOST_CHARACTERS = 65_000
"""GitHub takes 65,535 for all the inputs of a run."""
_MOST_BYTES = 64 * 2**20


def as_text(folder: Path) -> str:
    """Return the receipts of the GPU tests of a folder's wheels, failed ones included."""
    digests = digests_of(folder.glob("*.whl")).values()
    tests = Receipts.beside(folder).tests
    receipts = [_without_names(each) for each in tests if each.kind == "gpu" and each.conditions.sha256 in digests]
    if not receipts:
        raise InputError(
            "its wheels have no receipt of a GPU test",
            where=str(folder),
            remedy=f"Run `gpuwheel test` on a machine with a GPU. If that is another one, copy {FOLDER_NAME} back.",
        )
    text = base64.b64encode(lzma.compress(msgspec.json.encode(receipts))).decode()
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"the receipts take {len(text):,} characters, and a workflow's input holds {_MOST_CHARACTERS:,}",
            remedy="Release from this folder, with `gpuwheel publish`.",
        )
    return text


def unpack(text: str, folder: Path) -> list[TestReceipt]:
    """Write the receipts in a text beside a folder's wheels, and return them."""
    try:
        document = lzma.LZMADecompressor(memlimit=_MOST_BYTES).decompress(base64.b64decode(text), _MOST_BYTES)
        receipts = msgspec.json.decode(document, type=list[TestReceipt])
    except (ValueError, lzma.LZMAError, msgspec.DecodeError) as error:
        raise _refusal("is not the whole text that `gpuwheel receipts` prints") from error
    digests = digests_of(folder.glob("*.whl"))
    for receipt in receipts:
        if receipt.kind != "gpu" or receipt.format != FORMAT or Path(receipt.id).name != receipt.id:
            raise _refusal("holds something other than receipts of GPU tests from this release of gpuwheel")
        if digests.get(receipt.wheel) != receipt.conditions.sha256:
            raise _refusal(f"has a receipt for another {receipt.wheel} than the promoted run has built")
    for receipt in receipts:
        write_receipt(receipt, folder / FOLDER_NAME)
    return receipts


def _without_names(receipt: TestReceipt) -> TestReceipt:
    """The names of kernels can be most of a receipt. Their counts stay."""
    kernels = receipt.kernels and structs.replace(receipt.kernels, launched=(), not_launched=())
    return structs.replace(receipt, kernels=kernels)


def _refusal(problem: str) -> InputError:
    remedy = "Test the wheels of the run that is to be released, and pass on all that `gpuwheel receipts` prints."
    return InputError(problem, where=f"the input {RECEIPTS_INPUT}", remedy=remedy)
