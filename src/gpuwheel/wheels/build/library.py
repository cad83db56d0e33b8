"""Builds one toolkit's shared libraries, and puts those of all toolkits into one wheel."""

import filecmp
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.lockfile import LockedEnvironment
from gpuwheel.toolkits.prefix import OWN_FOLDER
from gpuwheel.toolkits.vendors import is_toolkit_library
from gpuwheel.wheels.build.bundling import wheel_target
from gpuwheel.wheels.build.variables import architecture_variables
from gpuwheel.wheels.build.workspace import Workspace
from gpuwheel.wheels.config.schema import LibrarySettings
from gpuwheel.wheels.formats.reader import read_file
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.cells import BuildCell

_MANIFEST = "gpuwheel-cell.json"
_ON_EVERY_SYSTEM = ("libstdc++.so.6", "libgcc_s.so.1")
_TRIAL_FOLDERS = {"CMakeFiles", "meson-private"}


@dataclass(frozen=True)
class BuiltLibraries:
    """The output folder of a library cell. It has all that another machine needs to put the libraries in a wheel."""

    cell: BuildCell
    files: tuple[Path, ...]
    toolchain: LockedEnvironment
    runtime_folder: Path
    """The folder with those of the toolchain's libraries that the files need."""

    @property
    def all_files(self) -> list[Path]:
        return [*self.files, *sorted(self.runtime_folder.glob("*"))]

    @classmethod
    def read(cls, cell: BuildCell, folder: Path) -> "BuiltLibraries | None":
        """Read a cell's output folder and verify it against its manifest. Returns None if it has no manifest."""
        if not (folder / _MANIFEST).is_file():
            return None
        remedy = "Build that cell again."
        try:
            manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
        except msgspec.DecodeError as error:
            raise GpuwheelError(f"cannot be read: {error}", where=str(folder / _MANIFEST), remedy=remedy) from error
        if manifest.cell != cell.id or manifest.files != _digests(folder):
            raise GpuwheelError(f"does not hold what {cell.id} made", where=str(folder), remedy=remedy)
        files = tuple(folder / name for name in manifest.files if "/" not in name)
        return cls(cell, files, manifest.toolchain, folder / "lib")


class _Manifest(msgspec.Struct):
    """The record in a library cell's output folder: the cell's id, the digest of each file, and the toolchain."""

    cell: str
    files: dict[str, str]
    toolchain: LockedEnvironment


def build_libraries(workspace: Workspace, out: Path) -> None:
    """Build a library cell, and fill `out` with the stripped libraries, what they need, and a manifest."""
    settings = _settings(workspace.cell)
    build = Path(workspace.placeholders["build"])
    build.mkdir(exist_ok=True)
    before = {}  # The files that match already, with their modification times, so that stale ones are not taken.
    for file in _matching_files(settings, workspace.scratch / "source"):
        before[file] = file.stat().st_mtime_ns

    if settings.command:
        workspace.run_script(settings.command)
    else:
        _run_cmake(workspace, settings, build)

    found = [*_matching_files(settings, workspace.scratch / "source"), *_matching_files(settings, build)]
    fresh = [file for file in found if before.get(file) != file.stat().st_mtime_ns]
    if not fresh:
        raise GpuwheelError(
            f"the build made no file that matches {', '.join(settings.files)}",
            remedy="Build a SHARED library below the project or {build}, or correct library.files.",
        )

    make_empty(out)
    for file in fresh:
        # Wheels cannot hold links, so a library goes in under the name that was asked for.
        shutil.copy(file, out / file.name)
    assert workspace.toolchain is not None
    files = tuple(sorted(out.iterdir()))
    strip(workspace, files)
    for folder in dict.fromkeys([workspace.runtime_folder, workspace.toolchain.prefix / OWN_FOLDER / "lib"]):
        _copy_dependencies(files, folder, out / "lib")

    manifest = _Manifest(workspace.cell.id, _digests(out), workspace.toolchain.environment)
    (out / _MANIFEST).write_bytes(msgspec.json.encode(manifest))


def strip(workspace: Workspace, files: Sequence[Path]) -> None:
    """Remove the debug information from binaries, unless `wheel.strip` is off.

    nvcc leaves the names of temporary files in it, which would make every build differ.
    """
    host = host_of(workspace.cell.platform)
    if not (workspace.cell.settings.wheel.strip and host.strip_command):
        return
    for file in files:
        binary = read_file(file, file.name)
        if binary and binary.format == host.binary_format and binary.host:
            workspace.run([*host.strip_command, file])


def _copy_dependencies(files: Sequence[Path], source: Path, target: Path) -> None:
    """Copy the libraries that `files` need, directly or not, from `source` to `target`.

    These may have to be bundled later. GPU vendors' libraries never are, so they are left out.
    """
    queue = list(files)
    for file in queue:
        binary = read_file(file, file.name)
        if binary is None:
            continue
        for name in binary.needed:
            if is_toolkit_library(name) or name in _ON_EVERY_SYSTEM:
                continue
            if (source / name).is_file() and not (target / name).exists():
                target.mkdir(exist_ok=True)
                queue.append(Path(shutil.copy(source / name, target / name)))


def _digests(folder: Path) -> dict[str, str]:
    """Return the digest of each file below a folder except the manifest, by its relative path."""
    digests = {}
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file.name != _MANIFEST:
            digests[file.relative_to(folder).as_posix()] = file_digest(file)
    return digests


def assemble(tree: WheelTree, cell: BuildCell, built: Sequence[BuiltLibraries]) -> dict[str, BuiltLibraries]:
    """Add the built libraries to an unpacked wheel and retag it. Returns their origins, by path in the wheel."""
    _drop_stale_libraries(tree, cell)
    origins: dict[str, BuiltLibraries] = {}
    for libraries in built:
        package = PurePosixPath(_settings(libraries.cell).package)
        if not (tree.root / package.parts[0]).is_dir():
            raise _missing_package_error(tree, package.parts[0])

        (tree.root / package).mkdir(parents=True, exist_ok=True)
        for file in libraries.files:
            path = str(package / file.name)
            if path in origins and not filecmp.cmp(file, tree.root / path, shallow=False):
                raise GpuwheelError(
                    f"{origins[path].cell.id} and {libraries.cell.id} both make {file.name}",
                    remedy="Put the toolkit into the library's name, as in libname_cuda128.so. "
                    "The variables GPUWHEEL_BACKEND and GPUWHEEL_CUDA tell the build which it is.",
                )
            shutil.copy(file, tree.root / path)
            origins[path] = libraries
    _retag(tree, cell)
    return origins


def _missing_package_error(tree: WheelTree, package: str) -> GpuwheelError:
    """Return the error for a `library.package` that the wheel does not have. It lists the folders that it has."""
    folders = sorted(path.name for path in tree.root.iterdir() if path.is_dir() and "." not in path.name)
    return GpuwheelError(
        f"the wheel has no package {package!r} to hold the libraries",
        remedy=f"Set library.package to a folder of the wheel: {', '.join(folders) or 'it has none'}.",
    )


def _settings(cell: BuildCell) -> LibrarySettings:
    assert cell.settings.library is not None
    return cell.settings.library


def _run_cmake(workspace: Workspace, settings: LibrarySettings, build: Path) -> None:
    """Configure and build the library's CMake project in the folder `build`."""
    source = workspace.project / settings.source
    if not (source / "CMakeLists.txt").is_file():
        raise GpuwheelError(
            f"there is no CMakeLists.txt in {settings.source!r}",
            remedy="Name its folder in library.source, or give another way to build in library.command.",
        )
    options = ["-G", "Ninja", "--no-warn-unused-cli", "-DCMAKE_BUILD_TYPE=Release"]
    options += architecture_variables(workspace.cell, "cmake").get("CMAKE_ARGS", "").split()
    workspace.run(["cmake", "-S", source, "-B", build, *options, *map(workspace.fill, settings.cmake_args)])
    workspace.run(["cmake", "--build", build])


def _matching_files(settings: LibrarySettings, root: Path) -> Iterator[Path]:
    """Yield the files below `root` that match `library.files`, except those from a build system's trials."""
    for pattern in settings.files:
        for file in sorted(root.rglob(pattern)):
            if file.is_file() and _TRIAL_FOLDERS.isdisjoint(file.relative_to(root).parts):
                yield file


def _drop_stale_libraries(tree: WheelTree, cell: BuildCell) -> None:
    """Remove GPU libraries that the backend packed from the package's folder.

    An earlier build by hand has left them there, and they belong to no cell.
    """
    settings = _settings(cell)
    for file in list(_matching_files(settings, tree.root / settings.package)):
        binary = read_file(file, file.name)
        if binary and binary.vendors:
            file.unlink()


def _retag(tree: WheelTree, cell: BuildCell) -> None:
    """Tag a wheel with libraries for its platform and for any Python, or for the stable ABI if it uses that."""
    if tied := tree.modules_of_one_python():
        raise GpuwheelError(
            f"{tied[0]} ties the wheel to one Python, but the library shape makes one wheel for all",
            remedy="Build that module for the stable ABI, or remove [tool.gpuwheel.library] to get a wheel per Python.",
        )

    stable = [tag.rpartition("-")[0] for tag in tree.fields("WHEEL", "Tag") if "-abi3-" in tag]
    python_and_abi = stable[0] if stable else "py3-none"
    tree.set_fields("WHEEL", "Tag", [f"{python_and_abi}-{platform_tag(cell)}"])
    tree.set_fields("WHEEL", "Root-Is-Purelib", ["false"])


def platform_tag(cell: BuildCell) -> str:
    """Return the platform tag that a cell's wheel has before it is repaired."""
    return host_of(cell.platform).platform_tag(wheel_target(cell))
