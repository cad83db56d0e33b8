"""Puts finished files into the output folder."""

import glob
import os
import shutil
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import remove_tree, replacing
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.stamp import read_stamp


def check_is_writable(out: Path) -> None:
    """Raise InputError unless the output folder can be written to, or can be created."""
    nearest = out.absolute()
    while not nearest.exists() and nearest != nearest.parent:
        nearest = nearest.parent
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"wheels cannot be written to {out}", remedy="Name another folder with --out.")


def deliver(source: Path, out: Path, name: str = "") -> Path:
    """Move a file, or copy a folder, into `out` and return its new path. A new `out` is hidden from git."""
    if not out.exists():
        out.mkdir(parents=True)
        (out / ".gitignore").write_text("*\n")

    target = out / (name or source.name)
    if source.is_dir():
        remove_tree(target)
        return Path(shutil.copytree(source, target))
    with replacing(target) as scratch:
        shutil.move(source, scratch)
    return target


def remove_earlier_variants(cell: BuildCell, new: Path, out: Path) -> None:
    """Remove the wheels that an earlier build of a cell left in `out` and that differ from `new` only by label."""
    plain = split_label(new.name)[0]
    for file in out.glob(f"{glob.escape(plain.removesuffix('.whl'))}*.whl"):
        stamp = read_stamp(file)
        if stamp and stamp.cell == cell.id and split_label(file.name)[0] == plain:
            file.unlink()
