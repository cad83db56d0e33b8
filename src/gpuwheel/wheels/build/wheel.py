"""Takes one wheel from the backend to its final bytes, and makes the files that go beside it."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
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
from gpuwheel.wheels.build.shared_requirements import check_prediction, predict_suppliers
from gpuwheel.wheels.build.shipped_sources import missing_sources
from gpuwheel.wheels.build.workspace import Workspace
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import name_in, normalised
from gpuwheel.wheels.formats.reader import read_file
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.frameworks import is_framework_library
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell


@dataclass(frozen=True)
class BuiltWheel:
    """A finished wheel, and what was learnt while making it."""

    path: Path
    findings: list[Finding]
    """The problems that an audit could not find without the sources."""
    binaries: list[BuiltBinary]
    """The binaries that came from the backend, as they were before the repair."""


def make_wheel(
    workspace: Workspace, libraries: Sequence[BuiltLibraries], pythons: tuple[str, ...], out: Path
) -> BuiltWheel:
    """Run the backend, add the `libraries`, repair the wheel, declare what it needs, and pack it into `out`."""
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
            assembled = {}
            if libraries:
                assembled = assemble(tree, cell, libraries)
            from_backend = {name: file for name, file in tree.files().items() if name not in assembled}
            outputs = read_outputs(from_backend)
            _note_what_may_be_bundled(workspace, outputs)

            used = repair(workspace, tree, assembled)
            predicted = predict_suppliers(cell, workspace.attempt.environments)
            declare_suppliers(tree, cell, used, predicted)
            findings += check_prediction(cell, used, predicted)

        if release := _release_built_against(workspace):
            declare_framework(tree, cell, release, [output.binary for output in outputs])
        return BuiltWheel(_stamp_and_pack(tree, cell, pythons, out), findings, outputs)


def _release_built_against(workspace: Workspace) -> FrameworkRelease | None:
    """Return the framework release whose headers the wheel was built with, or None.

    Where the configuration names none, the installed release counts if the framework is header-only or its stable ABI
    is used. For any other framework, the repair finds the requirement from the libraries that are linked.
    """
    if workspace.cell.built_against:
        return workspace.cell.built_against

    framework = workspace.facts.framework
    if framework is None or workspace.venv is None:
        return None
    if not framework.is_header_only and workspace.cell.settings.wheel.framework_abi != "stable":
        return None

    version = workspace.venv.versions().get(framework.name)
    if not version:
        return None
    return FrameworkRelease(framework, ".".join(version.split(".")[:2]))


def make_merged_wheel(cell: BuildCell, parts: Sequence[Path], config: Config, out: Path) -> None:
    """Merge the wheels of a cell's parts into one in `out`. The files beside it are those of the newest part."""
    with progress.task(f"{cell.id}: merging"), tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        _stamp_and_pack(merge_parts(cell, parts, Path(scratch)), cell, named_pythons(config), out)
    if (extras := parts[-1].with_name(cell.parts[-1].id)).is_dir():
        shutil.copytree(extras, out / cell.id)


def named_pythons(config: Config) -> tuple[str, ...]:
    """Return the Pythons that the configuration names, which a wheel records."""
    if not config.table.python:
        return ()
    return tuple(map(str, config.pythons))


def _stamp_and_pack(tree: WheelTree, cell: BuildCell, pythons: tuple[str, ...], out: Path) -> Path:
    """Give a wheel its final name and its stamp, pack it into `out`, and return the file."""
    mark_variant(tree, cell)
    (tree.dist_info / stamp.FILE_NAME).write_bytes(stamp.Stamp.of(cell, pythons).encode())
    return tree.pack(out)


def make_extras(workspace: Workspace, wheel: Path, out: Path) -> None:
    """Run `build.extra-command` with the wheel installed, and copy the `build.extra-files` into `out`."""
    settings = workspace.cell.settings.build
    if settings.extra_command:
        assert workspace.venv is not None
        with progress.task(f"{workspace.cell.id}: running build.extra-command"):
            wheels = [wheel, *workspace.attempt.siblings.to_install]
            workspace.venv.install(wheels, workspace.attempt.index_options, own_wheels=wheels)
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
    """Record the libraries that the repair may bundle as inputs of the build.

    Those are the ones that the binaries reach through an RPATH, and the ones that they need in turn.
    """
    hosts = [output.binary.host for output in outputs if output.binary.host]
    folders: list[Path] = []
    seen: set[Path] = set()
    for host in hosts:
        folders += [Path(entry) for entry in host.rpaths if entry.startswith("/")]
        candidates = {folder / name for folder, name in product(folders, host.needed)}
        for file in candidates - seen:
            seen.add(file)
            workspace.session.note_read(file)
            if not file.is_file() or library_of(file.name) or is_framework_library(file.name):
                continue
            binary = read_file(file, file.name)
            if binary and binary.host:
                rpaths = tuple(entry.replace("$ORIGIN", str(file.parent)) for entry in binary.host.rpaths)
                hosts.append(replace(binary.host, rpaths=rpaths))  # The outer loop reaches this later.


def _check_pure(tree: WheelTree) -> None:
    """Refuse a wheel that was planned as pure Python, but that its backend tagged for an ABI or a platform."""
    if tied := [tag for tag in tree.fields("WHEEL", "Tag") if not tag.endswith("-none-any")]:
        raise GpuwheelError(
            f"it was planned as a pure wheel, but its backend tagged it {tied[0]}",
            remedy='Set wheel.abi = "python" for this package.',
        )


def tag_for_python(tree: WheelTree, cell: BuildCell) -> None:
    """Retag a wheel for the cell's Python if it has modules for one Python but is tagged for all.

    A backend that only packs files tags its wheel for every Python, whatever modules are among them.
    """
    is_for_any_python = all("-none-" in tag for tag in tree.fields("WHEEL", "Tag"))
    if cell.python and cell.abi == "python" and is_for_any_python and tree.modules_of_one_python():
        tree.set_fields("WHEEL", "Tag", [f"cp3{cell.python.minor}-{cell.python.abi_tag}-{platform_tag(cell)}"])


def mark_variant(tree: WheelTree, cell: BuildCell) -> None:
    """Add the toolkit's suffix to the wheel's name or version, and to the requirements on renamed packages."""
    (name,) = tree.fields("METADATA", "Name")
    (version,) = tree.fields("METADATA", "Version")
    variant = cell.variant

    name_suffix = variant
    if name.replace("_", "-").endswith(variant):
        name_suffix = ""
    if not variant.startswith("+"):
        # This is done even with no suffix: an old backend does not normalise the file's name, and indexes refuse that.
        tree.rename(name + name_suffix, version)
    elif "+" in version:
        tree.rename(name, f"{version}.{variant[1:]}")
    else:
        tree.rename(name, version + variant)

    # A wheel for one toolkit needs its siblings' wheels for the same one.
    suffixes = {}
    for sibling in cell.siblings:
        if "-" in sibling.variant:
            suffixes[normalised(sibling.package.name or "")] = sibling.variant
    if variant.startswith("-"):
        # An extra may require the package's other extras, and the old name would come from an index.
        suffixes[normalised(name)] = name_suffix
    _rename_requirements(tree, suffixes)


def _rename_requirements(tree: WheelTree, suffixes: dict[str, str]) -> None:
    """Append a suffix to the name in each requirement whose project is a key of `suffixes`."""
    requirements = []
    for line in tree.fields("METADATA", "Requires-Dist"):
        project = name_in(line)
        if project in suffixes:
            line = re.sub(r"^[\w.-]+", project + suffixes[project], line)
        requirements.append(line)
    tree.set_fields("METADATA", "Requires-Dist", requirements)
