"""The values that a build hands to a host system so that it can tag and repair a wheel."""

import posixpath
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuwheel.core import process
from gpuwheel.core.platforms import Platform

_RELATIVE_RPATH = re.compile(r"\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path|@rpath")


@dataclass(frozen=True)
class WheelTarget:
    """The platform of a wheel, and the oldest versions of the systems that it has to run on."""

    platform: Platform
    manylinux: str
    """The glibc version of its manylinux tag, such as `2_28`."""
    macos: str
    """The macOS deployment target, such as `11.0`."""


class UnpackedWheel(Protocol):
    """A wheel that is unpacked into a folder. `wheels.formats.wheel_tree` has the implementation."""

    @property
    def root(self) -> Path: ...

    @property
    def dist_info(self) -> Path: ...

    def files(self) -> dict[str, Path]: ...

    def fields(self, file: str, name: str) -> list[str]: ...

    def set_fields(self, file: str, name: str, values: Iterable[str]) -> None: ...

    def pack(self, folder: Path, *, compress: bool = True) -> Path: ...

    @classmethod
    def unpack(cls, wheel: Path, root: Path) -> "UnpackedWheel": ...


@dataclass(frozen=True)
class LinkedBinary:
    """A binary of a wheel, and where its libraries will be. Every folder is relative to site-packages."""

    path: str
    """Its path in the wheel."""
    folder: str
    """The folder that it is installed in. It is empty for scripts and data, which are installed elsewhere."""
    rpaths: tuple[str, ...]
    needed: tuple[str, ...]
    """The names of all the libraries that it links."""
    own_folders: tuple[str, ...]
    """The folders of the libraries that it needs from the same wheel."""
    supplier_folders: tuple[str, ...]
    """The folders of the libraries that it needs from other wheels."""
    toolkit_folders: tuple[str, ...]
    """The folders among `supplier_folders` that belong to the wheels of a GPU toolkit."""

    def rpaths_to(self, folders: Sequence[str], origin: str) -> list[str]:
        """Return an rpath entry that leads from this binary to each folder.

        `origin` is the loader's token for the binary's own folder, such as `$ORIGIN`.
        """
        if not self.folder:
            return []
        entries = []
        for folder in dict.fromkeys(folders):
            if folder:
                relative = posixpath.relpath(folder, self.folder)
                entries.append(posixpath.join(origin, relative).removesuffix("/."))
        return entries


@dataclass(frozen=True)
class Repair:
    """The job of repairing one wheel: which libraries to bundle, where to find them, and where to work."""

    target: WheelTarget
    binaries: Sequence[LinkedBinary]
    exclude: Sequence[str]
    """Globs of the libraries that the wheel's binaries need and that must stay out."""
    toolkit_globs: Sequence[str]
    """Globs of the ELF libraries of GPU toolkits and drivers, which stay out even if a bundled library needs them."""
    search: Sequence[Path]
    """The folders that libraries are bundled from."""
    scratch: Path
    log: Path

    @property
    def output_folder(self) -> Path:
        return self.scratch / "repaired"

    def pack(self, wheel: UnpackedWheel) -> Path:
        """Write the wheel file that a repair tool is given."""
        wheel.set_fields("WHEEL", "Root-Is-Purelib", ["false"])
        return wheel.pack(self.scratch / "unrepaired", compress=False)

    def run_tool(self, wheel: UnpackedWheel, module: str, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        """Run a repair tool that takes --wheel-dir, and replace the wheel's files with those of its result."""
        out = self.output_folder
        command: process.Command = [sys.executable, "-m", module, *arguments, "--wheel-dir", out, self.pack(wheel)]
        process.run(command, env={**process.clean_environment(), **env}, cwd=self.scratch, log=self.log)
        wheel.unpack(next(out.glob("*.whl")), wheel.root)


def is_relative_rpath(entry: str) -> bool:
    """Say whether an rpath entry is relative to a binary, and so stays valid wherever the wheel is installed."""
    return bool(_RELATIVE_RPATH.match(entry))


def is_stubs_rpath(entry: str) -> bool:
    """Say whether an rpath entry leads to a toolkit's stub libraries, which can be linked but not run."""
    return "stubs" in entry.split("/")
