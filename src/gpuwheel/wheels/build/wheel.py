"""Takes one wheel from the backend to its final bytes, and makes the files that go beside it."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty
from gpuwheel.gpus.libraries import library_of
from gpuwheel.wheels import stamp
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.build.backend import run_backend
from gpuwheel.wheels.build.cache.journal import Journal
from gpuwheel.wheels.build.library import BuiltLibraries, assemble, platform_tag
from gpuwheel.wheels.build.merging import merge_parts, move_into_own_folder
from gpuwheel.wheels.build.origins import BuiltBinary, read_outputs
from gpuwheel.wheels.build.repair import repair
from gpuwheel.wheels.build.requirements import declare_framework, declare_suppliers
from gpuwheel.wheels.build.shared_requirements import check_foreseen, foreseen_suppliers
from gpuwheel.wheels.build.shipped_sources import missing_sources
from gpuwheel.wheels.build.workspace import Workspace
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import name_in, normalised
from gpuwheel.wheels.formats.reader import read_file
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.frameworks import is_framework_library
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell


def make_wheel(
    workspace: Workspace, libraries: Sequence[BuiltLibraries], pythons: tuple[str, ...], out: Path
) -> tuple[Path, list[Finding], list[BuiltBinary]]:
    """Return the wheel, what an audit could not find without the sources, and the binaries that the backend gave."""
    cell = workspace.cell
    with progress.task(f"{cell.id}: building"):
        tree = WheelTree.unpack(run_backend(workspace), workspace.scratch / "wheel")
    if cell.settings.wheel.requires:
        tree.add_fields("METADATA", "Requires-Dist", cell.settings.wheel.requires)
    journal = Journal.read(workspace.scratch)
    findings = list(missing_sources(tree, cell.package.folder, {*journal.compiled, *journal.reused}))
    outputs: list[BuiltBinary] = []
    with progress.task(f"{cell.id}: repairing"):
        if cell.abi == "pure":
            _check_pure(tree)
        else:
            tag_for_python(tree, cell)
            if cell.kind == "part":
                move_into_own_folder(tree, cell)
            assembled = assemble(tree, cell, libraries) if libraries else {}
            outputs = read_outputs({name: file for name, file in tree.files().items() if name not in assembled})
            _note_what_may_be_bundled(workspace, outputs)
            used = repair(workspace, tree, assembled)
            foreseen = foreseen_suppliers(cell, workspace.site.environments)
            declare_suppliers(tree, cell, used, foreseen)
            findings += check_foreseen(cell, used, foreseen)
        if release := _release_built_against(workspace):
            declare_framework(tree, cell, release, [output.binary for output in outputs])
        return _finished(tree, cell, pythons, out), findings, outputs


def _release_built_against(workspace: Workspace) -> FrameworkRelease | None:
    """Return the release whose headers the wheel was built with. Where the table names none, the repair may find it."""
    framework = workspace.facts.framework
    is_stable = workspace.cell.settings.wheel.framework_abi == "stable"
    if workspace.cell.built_against or not (framework and (framework.is_header_only or is_stable) and workspace.venv):
        return workspace.cell.built_against
    version = workspace.venv.versions().get(framework.name)
    return FrameworkRelease(framework, ".".join(version.split(".")[:2])) if version else None


def make_merged_wheel(cell: BuildCell, parts: Sequence[Path], config: Config, out: Path) -> None:
    """Merge the wheels of a cell's parts into one in `out`. The files beside it are those of the newest part."""
    with progress.task(f"{cell.id}: merging"), tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        _finished(merge_parts(cell, parts, Path(scratch)), cell, named_pythons(config), out)
    if (extras := parts[-1].with_name(cell.parts[-1].id)).is_dir():
        shutil.copytree(extras, out / cell.id)


def named_pythons(config: Config) -> tuple[str, ...]:
    """Return the Pythons that the table names, which a wheel records."""
    return tuple(map(str, config.pythons)) if config.table.python else ()


def _finished(tree: WheelTree, cell: BuildCell, pythons: tuple[str, ...], out: Path) -> Path:
    mark_variant(tree, cell)
    (tree.dist_info / stamp.FILE_NAME).write_bytes(stamp.Stamp.of(cell, pythons).encode())
    return tree.pack(out)


def make_extras(workspace: Workspace, wheel: Path, out: Path) -> None:
    """Run `build.extra-command` with the wheel installed, and keep `build.extra-files`."""
    settings = workspace.cell.settings.build
    if settings.extra_command:
        assert workspace.venv is not None
        with progress.task(f"{workspace.cell.id}: running build.extra-command"):
            wheels = [wheel, *workspace.site.siblings.to_install]
            workspace.venv.install(wheels, workspace.site.index_options, own_wheels=wheels)
            workspace.run_script(settings.extra_command)
    if settings.extra_files:
        make_empty(out)
    for pattern in settings.extra_files:
        files = [file for file in workspace.project.glob(pattern) if file.is_file()]
        if not files:
            raise GpuwheelError(f"the build made no file that matches {pattern}", remedy="Correct build.extra-files.")
        for file in files:
            workspace.session.note_read(file)
            shutil.copy(file, out / file.name)


def _note_what_may_be_bundled(workspace: Workspace, outputs: Sequence[BuiltBinary]) -> None:
    """Count the libraries that the repair can reach through an RPATH, and those that they need in turn."""
    hosts = [output.binary.host for output in outputs if output.binary.host]
    folders: list[Path] = []
    seen: set[Path] = set()
    for host in hosts:
        folders += [Path(entry) for entry in host.rpaths if entry.startswith("/")]
        for file in {folder / name for folder in folders for name in host.needed} - seen:
            seen.add(file)
            workspace.session.note_read(file)
            is_bundled = file.is_file() and not library_of(file.name) and not is_framework_library(file.name)
            if is_bundled and (binary := read_file(file, file.name)) and binary.host:
                rpaths = tuple(entry.replace("$ORIGIN", str(file.parent)) for entry in binary.host.rpaths)
                hosts.append(replace(binary.host, rpaths=rpaths))


def _check_pure(tree: WheelTree) -> None:
    if tied := [tag for tag in tree.fields("WHEEL", "Tag") if not tag.endswith("-none-any")]:
        raise GpuwheelError(
            f"it was planned as a pure wheel, but its backend tagged it {tied[0]}",
            remedy='Set wheel.abi = "python" for this package.',
        )


def tag_for_python(tree: WheelTree, cell: BuildCell) -> None:
    """A backend that only packs files tags its wheel for every Python, whatever modules are among them."""
    is_for_any_python = all("-none-" in tag for tag in tree.fields("WHEEL", "Tag"))
    if cell.python and cell.abi == "python" and is_for_any_python and tree.modules_of_one_python():
        tree.set_fields("WHEEL", "Tag", [f"cp3{cell.python.minor}-{cell.python.abi_tag}-{platform_tag(cell)}"])


def mark_variant(tree: WheelTree, cell: BuildCell) -> None:
    """Put the toolkit into the name or the version, and have the requirements follow."""
    (name,), (version,) = tree.fields("METADATA", "Name"), tree.fields("METADATA", "Version")
    variant = cell.variant
    is_named_for_it = name.replace("_", "-").endswith(variant)
    if variant.startswith("+"):
        tree.rename(name, f"{version}.{variant[1:]}" if "+" in version else version + variant)
    else:
        # Even with no suffix: an old backend does not normalise the file's name, and indexes then refuse it.
        tree.rename(name if is_named_for_it else name + variant, version)

    # A wheel for one toolkit needs its siblings' wheels for the same one.
    suffixes = {normalised(each.package.name or ""): each.variant for each in cell.siblings if "-" in each.variant}
    if variant.startswith("-"):
        # An extra may require the package's other extras, and the old name would come from an index.
        suffixes[normalised(name)] = "" if is_named_for_it else variant
    requirements = []
    for line in tree.fields("METADATA", "Requires-Dist"):
        needed = name_in(line)
        requirements.append(re.sub(r"^[\w.-]+", needed + suffixes[needed], line) if needed in suffixes else line)
    tree.set_fields("METADATA", "Requires-Dist", requirements)
