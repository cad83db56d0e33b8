"""Makes a cell's wheel from that of an earlier build, when only Python files that it merely packed have changed."""

import shutil
from pathlib import Path

from msgspec import structs

from gpuwheel.core import progress
from gpuwheel.core.digests import file_digest
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.wheels.build.cache.cells import CachedBuild, CellCache
from gpuwheel.wheels.build.shipped_sources import MISSING_SOURCE, missing_sources
from gpuwheel.wheels.formats.wheel_tree import WheelTree


def repack(cache: CellCache, earlier: CachedBuild, out: Path) -> CachedBuild | None:
    """Fill `out` with an earlier build's wheel in which the changed Python files are replaced, and return its entry.

    Returns None if the earlier files are gone, so that the cell has to be built after all.
    """
    cell, sources = cache.cell, cache.sources
    if not cache.unpack(earlier, out):
        return None

    wheel = next(out.glob("*.whl"))
    facts = dict(earlier.facts)
    with progress.task(f"{cell.id}: putting the changed files into the earlier wheel"), scratch_folder() as scratch:
        tree = WheelTree.unpack(wheel, scratch / "wheel")
        for fact, member in earlier.packed.items():
            if sources.value_of(fact) != facts[fact]:
                (file,) = sources.files_in([fact])
                facts[fact] = file_digest(shutil.copyfile(file, tree.root / member))

        findings = list(missing_sources(tree, cell.package.folder, earlier.compiled))
        findings += [finding for finding in earlier.findings if finding.code != MISSING_SOURCE]
        shutil.move(tree.pack(scratch / "packed"), wheel)

    entry = structs.replace(earlier, facts=facts, findings=tuple(findings))
    try:
        cache.save(entry, out, objects=())
    except OSError as error:
        progress.say(f"{cell.id}: not kept in the cache: {error}")
    return entry
