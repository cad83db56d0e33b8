"""Makes one wheel of the wheels that several toolkits have built, each of which is called a part."""

import filecmp
import re
import shutil
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from packaging.markers import Marker
from packaging.requirements import Requirement

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.schema import MergeSettings
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.cells import BuildCell


def move_into_own_folder(tree: WheelTree, part: BuildCell) -> None:
    """Move the contents of `wheel.merge.folder` into a subfolder named for the part's toolkit, such as `cu12`.

    This comes before the repair, so that the paths between libraries are those of the merged wheel.
    """
    settings = _settings(part)
    if settings.folder is None:
        return
    folder = tree.root / settings.folder
    if not folder.is_dir():
        raise GpuwheelError(f"the wheel has no folder {settings.folder}", remedy="Correct wheel.merge.folder.")

    moved = folder.rename(tree.root.with_name("moved"))
    folder.mkdir()
    own = moved.rename(folder / part.part_name)

    for file in list(own.rglob("*")):
        if not file.is_file():
            continue
        relative = file.relative_to(own)
        if _matches(relative.as_posix(), settings.shared):
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / relative)
    if (folder / "__init__.py").exists():
        # The shared __init__.py chooses a subfolder, and must not run a second time in that subfolder.
        (own / "__init__.py").write_bytes(b"")


def merge_parts(cell: BuildCell, wheels: Sequence[Path], scratch: Path) -> WheelTree:
    """Return the union of the parts' wheels, given in the order of `cell.parts`. The newest supplies the metadata."""
    trees = []
    for part, wheel in zip(cell.parts, wheels, strict=True):
        trees.append(WheelTree.unpack(wheel, scratch / part.part_name))
    merged = trees[-1]
    if len({tree.dist_info.name for tree in trees}) > 1:
        raise GpuwheelError(
            f"its parts differ in name or version: {some_of(wheel.name for wheel in wheels)}",
            remedy="Have the build give the same name and version with every toolkit.",
        )

    for part, tree in zip(cell.parts[:-1], trees, strict=False):
        _add_files(merged, tree, part)

    _merge_requirements(cell.parts, trees)
    for field in ("Provides-Extra", "Requires-External"):
        values = []
        for tree in trees:
            values += tree.fields("METADATA", field)
        merged.add_fields("METADATA", field, values)
    tag_lists = [tree.fields("WHEEL", "Tag") for tree in trees]
    merged.set_fields("WHEEL", "Tag", max(tag_lists, key=_oldest_system_version))

    for tree in trees[:-1]:
        remove_tree(tree.root)
    return merged


def _settings(cell: BuildCell) -> MergeSettings:
    assert cell.settings.wheel.merge is not None
    return cell.settings.wheel.merge


def _matches(name: str, globs: Sequence[str]) -> bool:
    """Return whether a file, or a folder that it is in, matches a glob."""
    path = PurePosixPath(name)
    for candidate in (path, *path.parents[:-1]):
        if any(fnmatchcase(str(candidate), glob.rstrip("/")) for glob in globs):
            return True
    return False


def _add_files(merged: WheelTree, tree: WheelTree, part: BuildCell) -> None:
    """Move an older part's files into the merged wheel.

    A file that is there already must have the same contents, unless `wheel.merge.shared` names it.
    """
    settings = _settings(part)
    prefix = ""
    if settings.folder:
        prefix = f"{PurePosixPath(settings.folder)}/"

    different = []
    for name, file in sorted(tree.files().items()):
        target = merged.root / name
        if name.startswith(f"{tree.dist_info.name}/"):
            continue
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)
        elif not (_matches(name.removeprefix(prefix), settings.shared) or filecmp.cmp(file, target, shallow=False)):
            different.append(name)
    if different:
        raise GpuwheelError(
            f"{part.id} and a newer toolkit's part have different files of one name: {some_of(different)}",
            remedy="Name the folder that holds them in wheel.merge.folder, so that each toolkit gets its own copy. "
            "If the newest toolkit's file serves all, add it to wheel.merge.shared.",
        )


def _merge_requirements(parts: Sequence[BuildCell], trees: Sequence[WheelTree]) -> None:
    """Write the requirements of the merged wheel, which is the last of `trees`.

    What every part requires is kept as it is. What only some require goes under each such part's extra, such as `cu12`.
    """
    lists = [tree.fields("METADATA", "Requires-Dist") for tree in trees]
    merged = trees[-1]
    lines = []
    for part, own in reversed(list(zip(parts, lists, strict=True))):
        for line in own:
            requirement = Requirement(line)
            if all(line in other for other in lists) or "extra" in str(requirement.marker):
                lines.append(line)
                continue

            marker = f'extra == "{part.part_name}"'
            if requirement.marker:
                marker = f"({requirement.marker}) and {marker}"
            requirement.marker = Marker(marker)
            lines.append(str(requirement))
            merged.add_fields("METADATA", "Provides-Extra", [part.part_name])
    merged.set_fields("METADATA", "Requires-Dist", dict.fromkeys(lines))


def _oldest_system_version(tags: Sequence[str]) -> tuple[int, ...]:
    """Return the oldest glibc or macOS that a wheel's tags allow. The merged wheel needs the newest of these."""
    versions = re.findall(r"(?:manylinux|macosx)_(\d+)_(\d+)_", " ".join(tags))
    return min((tuple(map(int, version)) for version in versions), default=())
