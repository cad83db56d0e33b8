"""Makes a raw wheel fit for PyPI. Each library that it needs is bundled, or else is made loadable from elsewhere."""

import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

from gpuwheel.gpus.libraries import cuda_major_of, library_of
from gpuwheel.toolkits.hosts import HOSTS, manylinux
from gpuwheel.toolkits.vendors import VENDORS, is_toolkit_library
from gpuwheel.wheels.build import suppliers
from gpuwheel.wheels.build.bundling import Bundler
from gpuwheel.wheels.build.library import BuiltLibraries, strip
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.build.workspace import Workspace
from gpuwheel.wheels.build.wrapper.stable_paths import RPATH_PADDING
from gpuwheel.wheels.config.packages import name_in
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.reader import read_file
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.frameworks import OPENMP_LIBRARY, openmp_supplier


def repair(workspace: Workspace, tree: WheelTree, origins: Mapping[str, BuiltLibraries]) -> list[Supplier]:
    """Repair a wheel in place, and return the other wheels that it now relies on.

    `origins` are the cells that made some of the wheel's files, by path. The workspace's own cell made the rest.
    """
    binaries = _host_binaries(tree)
    if not binaries:
        return []  # Perhaps it holds only cubins. If not, the audit says so.

    own_files = [tree.root / binary.path for binary in binaries if binary.path not in origins]
    strip(workspace, own_files)  # Other cells have stripped theirs.
    has_padded_rpaths = any(RPATH_PADDING in "".join(binary.host.rpaths) for binary in binaries if binary.host)

    dependencies = _Dependencies(workspace, origins)
    from_wheels = dependencies.supplied_by_wheels(binaries)
    openmp = dependencies.shared_openmp(tree, from_wheels)
    from_wheels |= openmp

    exclude = dependencies.provided_elsewhere(binaries)
    exclude += from_wheels
    if openmp:
        exclude.append(OPENMP_LIBRARY)
    exclude += workspace.cell.settings.wheel.system_libraries
    bundler = Bundler(workspace.cell, workspace.scratch, workspace.log)
    bundler.bundle(tree, binaries, exclude, dependencies.folders)
    for name in openmp.keys() - {OPENMP_LIBRARY}:
        _rename_openmp(tree, name, workspace.log)

    binaries = _host_binaries(tree)  # Bundling has added some and changed others.
    by_path = {}
    for binary in binaries:
        by_path[binary.path] = dependencies.suppliers_of(binary, binaries, from_wheels)
    bundler.make_loadable(tree, binaries, by_path)
    if has_padded_rpaths:
        for binary in binaries:
            _erase_padded_rpath(tree.root / binary.path)

    external = sorted(filter(dependencies.is_system_library, _needed_by(binaries)))
    tree.add_fields("METADATA", "Requires-External", external)
    return list(chain.from_iterable(by_path.values()))


@dataclass(frozen=True)
class _Dependencies:
    """Decides where each library that a wheel needs comes from: the wheel itself, another wheel, or the system."""

    workspace: Workspace
    origins: Mapping[str, BuiltLibraries]

    @property
    def folders(self) -> list[Path]:
        """The folders from which libraries are bundled."""
        of_other_cells = [origin.runtime_folder for origin in self.origins.values()]
        return list(dict.fromkeys([self.workspace.runtime_folder, *of_other_cells]))

    def is_system_library(self, name: str) -> bool:
        """Return whether a library is left to the user's system, and so belongs in Requires-External."""
        if any(vendor.is_installed_runtime(name) for vendor in VENDORS.values()):
            return True
        declared = self.workspace.cell.settings.wheel.system_libraries
        return any(fnmatchcase(name, pattern) for pattern in declared)

    def provided_elsewhere(self, binaries: list[Binary]) -> list[str]:
        """Return the needed libraries that are never bundled: those of a toolkit, and those of the user's system."""
        names = []
        for name in sorted(_needed_by(binaries)):
            if is_toolkit_library(name) or self.is_system_library(name):
                names.append(name)
        return names

    def supplied_by_wheels(self, binaries: list[Binary]) -> dict[str, Supplier]:
        """Return the needed libraries that only a build requirement has, each with that wheel. CUDA's are left out."""
        assert self.workspace.venv is not None
        offered = suppliers.libraries_of_wheels(self.workspace.venv.site_packages)
        wanted = {name.rpartition("/")[2] for name in _needed_by(binaries)}
        wanted -= {binary.name for binary in binaries}

        supplied = {}
        for name in sorted(wanted & offered.keys()):
            if not library_of(name) and not any((folder / name).exists() for folder in self.folders):
                supplied[name] = offered[name]
        return supplied

    def shared_openmp(self, tree: WheelTree, from_wheels: Mapping[str, Supplier]) -> dict[str, Supplier]:
        """Return the name and the supplier of the OpenMP runtime, if the wheel goes with a framework that has one."""
        assert self.workspace.venv is not None
        required = []
        for line in tree.fields("METADATA", "Requires-Dist"):
            if ";" not in line:  # A requirement with a marker may not be installed.
                required.append(name_in(line))
        for supplier in from_wheels.values():
            required.append(supplier.project)
        if self.workspace.cell.built_against:
            required.append(self.workspace.cell.built_against.name)
        framework = openmp_supplier(required)
        if framework is None:
            return {}

        # Older releases have a digest in the runtime's name. Where the build has no copy, the wheel is for any release.
        files = (self.workspace.venv.site_packages / framework.openmp_folder).glob("libgomp*.so*")
        name = max((file.name for file in files), default=OPENMP_LIBRARY)
        return {name: Supplier(framework.name, framework.openmp_folder, None)}

    def suppliers_of(
        self, binary: Binary, binaries: list[Binary], from_wheels: Mapping[str, Supplier]
    ) -> list[Supplier]:
        """Return the other wheels that supply the libraries which `binary`, one of the wheel's `binaries`, needs."""
        assert self.workspace.toolchain is not None
        if origin := self.origins.get(binary.path):
            cuda, toolchain = origin.cell.cuda, origin.toolchain
        else:
            cuda, toolchain = self.workspace.cell.cuda, self.workspace.toolchain.environment
        ceilings = suppliers.floor_ceilings(cuda, _needed_by(binaries))
        in_wheel = {other.name for other in binaries}

        found: list[Supplier] = []
        for needed in binary.needed:
            name = needed.rpartition("/")[2]
            if name in from_wheels:
                found.append(from_wheels[name])
            elif not self.is_system_library(name) and name not in in_wheel:
                major = cuda.major if cuda else cuda_major_of(name)
                library = library_of(name)
                if library and major:
                    found += suppliers.nvidia_suppliers(library, major, toolchain, ceilings)
        return found


def _needed_by(binaries: list[Binary]) -> set[str]:
    """Return the names of all the libraries that some binaries link."""
    names: set[str] = set()
    for binary in binaries:
        names.update(binary.needed)
    return names


def _rename_openmp(tree: WheelTree, name: str, log: Path) -> None:
    """Make the binaries that link the OpenMP runtime ask for it by `name`, which a framework's copy has."""
    for binary in _host_binaries(tree):
        if OPENMP_LIBRARY in binary.needed:
            manylinux.replace_needed(tree.root / binary.path, OPENMP_LIBRARY, name, log)


def _erase_padded_rpath(file: Path) -> None:
    """Overwrite the build's RPATH with zeros. It names this machine's folders, and patchelf leaves it in the file."""
    with file.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as content:
        while (padding := content.find(RPATH_PADDING.encode())) >= 0:
            start = content.rfind(b"\0", 0, padding) + 1
            end = content.find(b"\0", padding)
            content[start:end] = bytes(end - start)


def _host_binaries(tree: WheelTree) -> list[Binary]:
    """Return the shared libraries and programs in an unpacked wheel, sorted by path."""
    formats = {host.binary_format for host in HOSTS.values()}
    binaries = []
    for path, file in sorted(tree.files().items()):
        binary = read_file(file, path)
        if binary and binary.format in formats and binary.host:
            binaries.append(binary)
    return binaries
