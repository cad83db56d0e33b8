"""Makes a raw wheel fit for PyPI. Each library that it needs is bundled, or else is made loadable from elsewhere."""

import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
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
    strip(workspace, [tree.root / binary.path for binary in binaries if binary.path not in origins])
    has_padded_rpaths = any(RPATH_PADDING in "".join(each.host.rpaths) for each in binaries if each.host)
    needs = _Needs(workspace, origins)
    bundler = Bundler(workspace.cell, workspace.scratch, workspace.log)
    from_wheels = needs.of_other_wheels(binaries)
    wanted = {name for binary in binaries for name in binary.needed}
    openmp = needs.shared_openmp(tree, from_wheels)
    from_wheels |= openmp
    outside = [name for name in sorted(wanted) if is_toolkit_library(name) or needs.is_users_own(name)]
    exclude = [
        *outside,
        *from_wheels,
        *([OPENMP_LIBRARY] if openmp else []),
        *workspace.cell.settings.wheel.system_libraries,
    ]
    bundler.bundle(tree, binaries, exclude, needs.folders)

    for name in openmp.keys() - {OPENMP_LIBRARY}:
        for binary in (each for each in _host_binaries(tree) if OPENMP_LIBRARY in each.needed):
            manylinux.replace_needed(tree.root / binary.path, OPENMP_LIBRARY, name, workspace.log)
    binaries = _host_binaries(tree)
    used = {binary.path: needs.suppliers_of(binary, binaries, from_wheels) for binary in binaries}
    bundler.make_loadable(tree, binaries, used)
    for binary in binaries if has_padded_rpaths else ():
        _erase_padded_rpath(tree.root / binary.path)
    external = sorted(name for binary in binaries for name in binary.needed if needs.is_users_own(name))
    tree.add_fields("METADATA", "Requires-External", external)
    return [supplier for own in used.values() for supplier in own]


@dataclass(frozen=True)
class _Needs:
    workspace: Workspace
    origins: Mapping[str, BuiltLibraries]

    @property
    def folders(self) -> list[Path]:
        """Where libraries are bundled from."""
        of_other_cells = (each.runtime_folder for each in self.origins.values())
        return list(dict.fromkeys([self.workspace.runtime_folder, *of_other_cells]))

    def is_users_own(self, name: str) -> bool:
        """Say whether a library is left to the user's system, and so belongs in Requires-External."""
        if any(vendor.is_installed_runtime(name) for vendor in VENDORS.values()):
            return True
        declared = self.workspace.cell.settings.wheel.system_libraries
        return any(fnmatchcase(name, pattern) for pattern in declared)

    def of_other_wheels(self, binaries: list[Binary]) -> dict[str, Supplier]:
        assert self.workspace.venv is not None
        offered = suppliers.libraries_of_wheels(self.workspace.venv.site_packages)
        needed = (name for binary in binaries for name in binary.needed)
        wanted = {name.rpartition("/")[2] for name in needed} - {binary.name for binary in binaries}
        return {
            name: offered[name]
            for name in sorted(wanted & offered.keys())
            if not library_of(name) and not any((folder / name).exists() for folder in self.folders)
        }

    def shared_openmp(self, tree: WheelTree, from_wheels: Mapping[str, Supplier]) -> dict[str, Supplier]:
        """Return the name and the supplier of the OpenMP runtime, if the wheel goes with a framework that has one."""
        assert self.workspace.venv is not None
        required = [name_in(line) for line in tree.fields("METADATA", "Requires-Dist") if ";" not in line]
        required += [supplier.project for supplier in from_wheels.values()]
        required += [self.workspace.cell.built_against.name] if self.workspace.cell.built_against else []
        framework = openmp_supplier(required)
        if framework is None:
            return {}
        # Older releases have a digest in its name. Where the build has no copy, the wheel is for any release.
        files = (self.workspace.venv.site_packages / framework.openmp_folder).glob("libgomp*.so*")
        name = max((file.name for file in files), default=OPENMP_LIBRARY)
        return {name: Supplier(framework.name, framework.openmp_folder, None)}

    def suppliers_of(
        self, binary: Binary, binaries: list[Binary], from_wheels: Mapping[str, Supplier]
    ) -> list[Supplier]:
        assert self.workspace.toolchain is not None
        origin = self.origins.get(binary.path)
        cuda = (origin or self.workspace).cell.cuda
        toolchain = origin.toolchain if origin else self.workspace.toolchain.environment
        ceilings = suppliers.floor_ceilings(cuda, (name for each in binaries for name in each.needed))
        found: list[Supplier] = []
        for name in (each.rpartition("/")[2] for each in binary.needed):
            if name in from_wheels:
                found.append(from_wheels[name])
            elif not (self.is_users_own(name) or any(name == other.name for other in binaries)):
                major = cuda.major if cuda else cuda_major_of(name)
                if (library := library_of(name)) and major:
                    found += suppliers.nvidia_suppliers(library, major, toolchain, ceilings)
        return found


def _erase_padded_rpath(file: Path) -> None:
    """Overwrite the RPATH of the build, which names this machine's folders. patchelf leaves it behind, unused."""
    with file.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as content:
        while (padding := content.find(RPATH_PADDING.encode())) >= 0:
            start, end = content.rfind(b"\0", 0, padding) + 1, content.find(b"\0", padding)
            content[start:end] = bytes(end - start)


def _host_binaries(tree: WheelTree) -> list[Binary]:
    binaries = (read_file(file, path) for path, file in sorted(tree.files().items()))
    formats = {host.binary_format for host in HOSTS.values()}
    return [binary for binary in binaries if binary and binary.format in formats and binary.host]
