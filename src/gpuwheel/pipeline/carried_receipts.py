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
"""The longest text of receipts. GitHub takes 65,535 characters for all the inputs of a run."""
_MOST_BYTES = 64 * 2**20


def as_text(folder: Path) -> str:
    """Return the receipts of the GPU tests of a folder's wheels, failed ones included, as compressed base64 text."""
    digests = digests_of(folder.glob("*.whl")).values()
    receipts = []
    for receipt in Receipts.beside(folder).tests:
        if receipt.kind == "gpu" and receipt.conditions.sha256 in digests:
            receipts.append(_without_kernel_names(receipt))
    if not receipts:
        raise InputError(
            "its wheels have no receipt of a GPU test",
            where=str(folder),
            remedy=f"Run `gpuwheel test` on a machine with a GPU. If that is another one, copy {FOLDER_NAME} back.",
        )

    compressed = lzma.compress(msgspec.json.encode(receipts))
    text = base64.b64encode(compressed).decode()
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"the receipts take {len(text):,} characters, and a workflow's input holds {_MOST_CHARACTERS:,}",
            remedy="Release from this folder, with `gpuwheel publish`.",
        )
    return text


def unpack(text: str, folder: Path) -> list[TestReceipt]:
    """Decode a text from `as_text`, write its receipts beside a folder's wheels, and return them.

    Nothing is written unless every receipt is for a GPU test of one of those very wheels.
    """
    try:
        compressed = base64.b64decode(text)
        document = lzma.LZMADecompressor(memlimit=_MOST_BYTES).decompress(compressed, _MOST_BYTES)
        receipts = msgspec.json.decode(document, type=list[TestReceipt])
    except (ValueError, lzma.LZMAError, msgspec.DecodeError) as error:
        raise _input_error("is not the whole text that `gpuwheel receipts` prints") from error

    digests = digests_of(folder.glob("*.whl"))
    for receipt in receipts:
        if receipt.kind != "gpu" or receipt.format != FORMAT or Path(receipt.id).name != receipt.id:
            raise _input_error("holds something other than receipts of GPU tests from this release of gpuwheel")
        if digests.get(receipt.wheel) != receipt.conditions.sha256:
            raise _input_error(f"has a receipt for another {receipt.wheel} than the promoted run has built")

    for receipt in receipts:
        write_receipt(receipt, folder / FOLDER_NAME)
    return receipts


def _without_kernel_names(receipt: TestReceipt) -> TestReceipt:
    """Return a receipt without the names of its kernels, which can be most of its size. Their counts stay."""
    if receipt.kernels is None:
        return receipt
    kernels = structs.replace(receipt.kernels, launched=(), not_launched=())
    return structs.replace(receipt, kernels=kernels)


def _input_error(problem: str) -> InputError:
    remedy = "Test the wheels of the run that is to be released, and pass on all that `gpuwheel receipts` prints."
    return InputError(problem, where=f"the input {RECEIPTS_INPUT}", remedy=remedy)
