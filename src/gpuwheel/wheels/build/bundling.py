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
"""For each binary, by path."""


def wheel_target(cell: BuildCell) -> WheelTarget:
    return WheelTarget(cell.platform, parse_manylinux(cell.settings.manylinux), cell.settings.macos)


@dataclass(frozen=True)
class Bundler:
    """Changes the unpacked wheel of a cell in place."""

    cell: BuildCell
    scratch: Path
    log: Path

    def bundle(
        self, tree: WheelTree, binaries: Sequence[Binary], exclude: Sequence[str], search: Sequence[Path]
    ) -> None:
        """Copy in the libraries that the binaries need, from the `search` folders, except the excluded ones."""
        host, target = host_of(self.cell.platform), wheel_target(self.cell)
        if policy := host.symbol_policy(target):
            _check_symbol_versions(binaries, policy)
        repair = Repair(
            target=target,
            binaries=_describe(binaries, {}),
            exclude=exclude,
            toolkit_globs=[glob for vendor in VENDORS.values() for glob in vendor.library_globs()],
            search=search,
            scratch=self.scratch,
            log=self.log,
        )
        host.bundle(tree, repair)

    def make_loadable(self, tree: WheelTree, binaries: Sequence[Binary], suppliers: Suppliers) -> None:
        """Make the binaries find each other, and the libraries of their suppliers."""
        host_of(self.cell.platform).make_loadable(tree, _describe(binaries, suppliers), self.log)


def _describe(binaries: Sequence[Binary], suppliers: Suppliers) -> list[LinkedBinary]:
    described = []
    for binary in binaries:
        assert binary.host is not None
        own_suppliers = suppliers.get(binary.path, ())
        linked = LinkedBinary(
            path=binary.path,
            folder=_installed_folder(binary.path),
            rpaths=binary.host.rpaths,
            needed=tuple(binary.needed),
            own_folders=tuple(_installed_folder(other.path) for other in binaries if other.name in binary.needed),
            supplier_folders=tuple(supplier.folder for supplier in own_suppliers),
            toolkit_folders=tuple(supplier.folder for supplier in own_suppliers if supplier.cuda_major),
        )
        described.append(linked)
    return described


def _check_symbol_versions(binaries: Sequence[Binary], policy: Policy) -> None:
    """Refuse binaries that are too new for their tag. auditwheel would too, but without naming the symbol."""
    if findings := list(check_symbol_versions([each for each in binaries if each.format == "elf"], policy)):
        raise GpuwheelError(
            f"the wheel cannot be tagged {policy.name}_{policy.machine}",
            detail="\n".join(f"{each.binary} {each.message} [{each.code}]" for each in findings),
            remedy=f"{findings[0].remedy} The keys are `manylinux` and `toolchain.libstdcxx`; "
            "a library that was compiled elsewhere has to be rebuilt.",
        )


def _installed_folder(path: str) -> str:
    """Return a member's folder below site-packages, or nothing for scripts and data, which go elsewhere."""
    path = installed_path(path)
    if re.match(r"[^/]+\.data/", path):
        return ""
    return posixpath.dirname(path) or "."
