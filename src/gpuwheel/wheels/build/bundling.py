"""The part of a repair that differs by system: auditwheel, delvewheel or delocate, and how other wheels are found."""

import os
import posixpath
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolkits.hosts import manylinux
from gpuwheel.wheels.audit.linkage import is_relative_rpath, is_stubs_rpath
from gpuwheel.wheels.audit.tags import check_symbol_versions
from gpuwheel.wheels.build.suppliers import DRIVER_PATTERNS, Supplier, cuda_patterns
from gpuwheel.wheels.config.values import parse_manylinux
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.formats.wheels import installed_path
from gpuwheel.wheels.plan.cells import BuildCell

Suppliers = Mapping[str, Sequence[Supplier]]
"""For each binary, by path."""


def for_cell(cell: BuildCell, scratch: Path, log: Path) -> "Linux | Windows | MacOS":
    kinds: dict[str, type[Linux | Windows | MacOS]] = {"linux": Linux, "windows": Windows, "macos": MacOS}
    return kinds[cell.platform.system](cell, scratch, log)


@dataclass(frozen=True)
class _System:
    cell: BuildCell
    scratch: Path
    log: Path

    def _raw(self, tree: WheelTree) -> Path:
        tree.set_fields("WHEEL", "Root-Is-Purelib", ["false"])
        return tree.pack(self.scratch / "unrepaired", compress=False)

    def _repaired_by(self, tree: WheelTree, module: str, arguments: Sequence[str], env: Mapping[str, str]) -> WheelTree:
        out = self.scratch / "repaired"
        command: process.Command = [sys.executable, "-m", module, *arguments, "--wheel-dir", out, self._raw(tree)]
        process.run(command, env={**process.clean_environment(), **env}, cwd=self.scratch, log=self.log)
        return WheelTree.unpack(next(out.glob("*.whl")), tree.root)


class Linux(_System):
    def bundle(
        self, tree: WheelTree, binaries: Sequence[Binary], exclude: Sequence[str], search: Sequence[Path]
    ) -> WheelTree:
        tag = f"manylinux_{parse_manylinux(self.cell.settings.manylinux)}_{self.cell.platform.machine}"
        _check_symbol_versions(binaries, tag)
        self._name_modules_for_target(tree)
        # What the build linked by absolute path is still there to be bundled from.
        rpaths = [
            Path(entry) for binary in binaries if binary.host for entry in binary.host.rpaths if entry.startswith("/")
        ]
        exclude = [*DRIVER_PATTERNS, *cuda_patterns(), *exclude, *(binary.name for binary in binaries)]
        out = self.scratch / "repaired"
        wheel = manylinux.repair(
            self._raw(tree), out, tag=tag, exclude=exclude, search=[*search, *rpaths], log=self.log
        )
        tree = WheelTree.unpack(wheel, tree.root)
        if not any(each.endswith(tag) for each in tree.fields("WHEEL", "Tag")):
            _set_platform(tree, tag)
        return tree

    def make_loadable(self, tree: WheelTree, binaries: Sequence[Binary], suppliers: Suppliers) -> None:
        for binary in binaries:
            assert binary.host is not None
            inside = [_installed_folder(other.path) for other in binaries if other.name in binary.needed]
            added = _relative("$ORIGIN", binary, [*inside, *(each.folder for each in suppliers[binary.path])])
            kept = [entry for entry in binary.host.rpaths if is_relative_rpath(entry) and not is_stubs_rpath(entry)]
            if (entries := tuple(dict.fromkeys([*kept, *added]))) != binary.host.rpaths:
                manylinux.set_rpath(tree.root / binary.path, entries, self.log)

    def _name_modules_for_target(self, tree: WheelTree) -> None:
        """In a cross build, a backend may take names and tags from the Python that runs it."""
        machine = self.cell.platform.machine
        for file in tree.files().values():
            file.rename(file.with_name(re.sub(r"(?<=\d|t)-\w+(?=-linux-gnu\.so$)", f"-{machine}", file.name)))
        _set_platform(tree, f"linux_{machine}")


class Windows(_System):
    def bundle(
        self, tree: WheelTree, _binaries: Sequence[Binary], exclude: Sequence[str], search: Sequence[Path]
    ) -> WheelTree:
        # Libraries that Python opens with ctypes are no extension modules, and have to be asked for.
        arguments = [
            "repair",
            "--analyze-existing",
            "--ignore-existing",
            "--add-path",
            os.pathsep.join(map(str, search)),
        ]
        arguments += ["--exclude", os.pathsep.join(exclude)] if exclude else []
        tree = self._repaired_by(tree, "delvewheel", arguments, {})
        (tree.dist_info / "DELVEWHEEL").unlink(missing_ok=True)  # It holds paths of this machine.
        return tree

    def make_loadable(self, tree: WheelTree, _binaries: Sequence[Binary], suppliers: Suppliers) -> None:
        """A DLL cannot name folders to search, so a .pth file adds those of NVIDIA's wheels as Python starts."""
        used = (each for own in suppliers.values() for each in own if each.cuda_major)
        folders = sorted({each.folder.removesuffix("lib") + name for each in used for name in ("bin", "bin/x86_64")})
        if folders:
            line = (
                "import os, sys, functools; "
                "join = functools.partial(os.path.join, sys._getframe(1).f_locals['sitedir']); "
                f"paths = map(os.path.normpath, map(join, {folders})); "
                "list(map(os.add_dll_directory, filter(os.path.isdir, paths)))\n"
            )
            (tree.root / f"{tree.dist_info.stem.partition('-')[0]}_dlls.pth").write_text(line, encoding="utf-8")


class MacOS(_System):
    def bundle(
        self, tree: WheelTree, _binaries: Sequence[Binary], exclude: Sequence[str], search: Sequence[Path]
    ) -> WheelTree:
        arguments = ["--require-archs", self.cell.platform.machine, "--sanitize-rpaths"]
        arguments += [word for name in exclude for word in ("--exclude", name.strip("*"))]
        arguments += ["--ignore-missing-dependencies"] if exclude else []
        env = {
            "DYLD_LIBRARY_PATH": os.pathsep.join(map(str, search)),
            "MACOSX_DEPLOYMENT_TARGET": self.cell.settings.macos,
        }
        return self._repaired_by(tree, "delocate.cmd.delocate_wheel", arguments, env)

    def make_loadable(self, tree: WheelTree, binaries: Sequence[Binary], suppliers: Suppliers) -> None:
        for binary in binaries:
            assert binary.host is not None
            wanted = _relative("@loader_path", binary, [each.folder for each in suppliers[binary.path]])
            if added := [word for entry in wanted if entry not in binary.host.rpaths for word in ("-add_rpath", entry)]:
                for command in (["install_name_tool", *added], ["codesign", "--force", "--sign", "-"]):
                    process.run([*command, tree.root / binary.path], env=process.clean_environment(), log=self.log)


def _set_platform(tree: WheelTree, platform: str) -> None:
    tags = [f"{tag.rpartition('-')[0]}-{platform}" for tag in tree.fields("WHEEL", "Tag")]
    tree.set_fields("WHEEL", "Tag", dict.fromkeys(tags))


def _check_symbol_versions(binaries: Sequence[Binary], tag: str) -> None:
    """auditwheel would refuse as well, but without naming the library or the symbol."""
    policy = manylinux.strictest_policy([tag])
    assert policy is not None
    if findings := list(check_symbol_versions([each for each in binaries if each.format == "elf"], policy)):
        raise GpuwheelError(
            f"the wheel cannot be tagged {tag}",
            detail="\n".join(f"{each.binary} {each.message} [{each.code}]" for each in findings),
            remedy=f"{findings[0].remedy} The keys are `manylinux` and `toolchain.libstdcxx`; "
            "a library that was compiled elsewhere has to be rebuilt.",
        )


def _relative(origin: str, binary: Binary, folders: Sequence[str]) -> list[str]:
    here = _installed_folder(binary.path)
    paths = (posixpath.relpath(folder, here) for folder in dict.fromkeys(folders) if here and folder)
    return [posixpath.join(origin, path).removesuffix("/.") for path in paths]


def _installed_folder(path: str) -> str:
    """Return a member's folder below site-packages, or nothing for scripts and data, which go elsewhere."""
    path = installed_path(path)
    return "" if re.match(r"[^/]+\.data/", path) else posixpath.dirname(path) or "."
