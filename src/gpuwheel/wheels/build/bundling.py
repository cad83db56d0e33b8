"""Describes a wheel's binaries to its host system, which bundles their libraries and makes them loadable."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.hosts.manylinux import Policy
from gpuwheel.toolkits.hosts.repair import LinkedBinary, Repair, WheelTarget
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.tags import check_symbol_versions
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.config.values import parse_manylinux
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.formats.wheels import installed_path
from gpuwheel.wheels.plan.cells import BuildCell

Suppliers = Mapping[str, Sequence[Supplier]]
"""The wheels that supply each binary's libraries, by the binary's path."""


def wheel_target(cell: BuildCell) -> WheelTarget:
    """Return the platform of a cell's wheel, with the oldest glibc and macOS that it has to run on."""
    return WheelTarget(cell.platform, parse_manylinux(cell.settings.manylinux), cell.settings.macos)


@dataclass(frozen=True)
class Bundler:
    """Bundles libraries into the unpacked wheel of a cell, and makes its binaries loadable. It works in place."""

    cell: BuildCell
    scratch: Path
    log: Path

    def bundle(
        self, tree: WheelTree, binaries: Sequence[Binary], exclude: Sequence[str], search: Sequence[Path]
    ) -> None:
        """Copy the libraries that the binaries need from the `search` folders into the wheel, except `exclude`."""
        host, target = host_of(self.cell.platform), wheel_target(self.cell)
        if policy := host.symbol_policy(target):
            _check_symbol_versions(binaries, policy)

        toolkit_globs: list[str] = []
        for vendor in VENDORS.values():
            toolkit_globs += vendor.library_globs()
        repair = Repair(
            target=target,
            binaries=_describe(binaries, {}),
            exclude=exclude,
            toolkit_globs=toolkit_globs,
            search=search,
            scratch=self.scratch,
            log=self.log,
        )
        host.bundle(tree, repair)

    def make_loadable(self, tree: WheelTree, binaries: Sequence[Binary], suppliers: Suppliers) -> None:
        """Change the wheel so that its binaries find each other, and the libraries of their suppliers."""
        host_of(self.cell.platform).make_loadable(tree, _describe(binaries, suppliers), self.log)


def _describe(binaries: Sequence[Binary], suppliers: Suppliers) -> list[LinkedBinary]:
    """Return the binaries as a host system takes them, each with the folders in which its libraries will be."""
    described = []
    for binary in binaries:
        assert binary.host is not None
        own_folders = []
        for other in binaries:
            if other.name in binary.needed:
                own_folders.append(_installed_folder(other.path))

        supplier_folders, toolkit_folders = [], []
        for supplier in suppliers.get(binary.path, ()):
            supplier_folders.append(supplier.folder)
            if supplier.cuda_major:
                toolkit_folders.append(supplier.folder)

        linked = LinkedBinary(
            path=binary.path,
            folder=_installed_folder(binary.path),
            rpaths=binary.host.rpaths,
            needed=tuple(binary.needed),
            own_folders=tuple(own_folders),
            supplier_folders=tuple(supplier_folders),
            toolkit_folders=tuple(toolkit_folders),
        )
        described.append(linked)
    return described


def _check_symbol_versions(binaries: Sequence[Binary], policy: Policy) -> None:
    """Refuse binaries that are too new for their tag. auditwheel would too, but without naming the symbol."""
    elf_files = [binary for binary in binaries if binary.format == "elf"]
    if findings := list(check_symbol_versions(elf_files, policy)):
        raise GpuwheelError(
            f"the wheel cannot be tagged {policy.name}_{policy.machine}",
            detail="\n".join(f"{finding.binary} {finding.message} [{finding.code}]" for finding in findings),
            remedy=f"{findings[0].remedy} The keys are `manylinux` and `toolchain.libstdcxx`; "
            "a library that was compiled elsewhere has to be rebuilt.",
        )


def _installed_folder(path: str) -> str:
    """Return a member's folder below site-packages, or nothing for scripts and data, which go elsewhere."""
    path = installed_path(path)
    if re.match(r"[^/]+\.data/", path):
        return ""
    return posixpath.dirname(path) or "."
