"""Reads what the API check needs of a wheel: its project, where it runs, and its modules and libraries."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.tags import platform_tags
from packaging.version import Version

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Python
from gpuwheel.toolkits.vendors import is_toolkit_library
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.formats import zips
from gpuwheel.wheels.formats.exports import Exports, read_exports
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.wheels import WheelName, installed_path
from gpuwheel.wheels.products import installs_on, project_of
from gpuwheel.wheels.stamp import Stamp, read_stamp

_LIBRARY = re.compile(r".+\.(so(\.\d+)*|dll|pyd|dylib)", re.IGNORECASE)
_VENDORED = re.compile(r"(^|/)[^/]*\.(libs|dylibs)/")
_RUNTIME = re.compile(r"(lib)?(stdc\+\+|c\+\+(abi)?|gcc_s|[gi]?omp5?|gfortran|quadmath|msvcp\d+|vcruntime\d+)[-._]")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh")


@dataclass(frozen=True)
class Wheel:
    """A wheel file that is one side of a comparison."""

    path: Path
    name: WheelName

    @classmethod
    def open(cls, path: Path) -> "Wheel":
        """Return the wheel at a path. Raises InputError if the file is missing or is no wheel."""
        remedy = "Give a wheel, with the file name that it was built with."
        if not path.is_file():
            raise InputError("there is no such file", where=str(path), remedy=remedy)
        if (name := WheelName.parse(path.name)) is None:
            raise InputError("is not named like a wheel", where=str(path), remedy=remedy)

        wheel = cls(path.resolve(), name)
        if not any(member.endswith(".dist-info/METADATA") for member in wheel.files):
            raise InputError("has no metadata, so it is no wheel", where=str(path), remedy=remedy)
        return wheel

    @property
    def project(self) -> str:
        """The distribution's name, without any suffix for a toolkit or a framework."""
        return project_of(self.name.project)

    @cached_property
    def stamp(self) -> Stamp | None:
        return read_stamp(self.path)

    @cached_property
    def files(self) -> dict[str, zipfile.ZipInfo]:
        """The members, by their paths below site-packages."""
        try:
            members = zips.list_members(self.path)
        except MalformedError as error:
            raise self._damaged(error) from error

        files = {}
        for member in members:
            if not member.is_dir():
                files[installed_path(member.filename)] = member
        return files

    def read(self, file: str) -> bytes:
        """Return the contents of one of `files`."""
        try:
            return b"".join(zips.member_chunks(self.path, self.files[file]))
        except MalformedError as error:
            raise self._damaged(error) from error

    @property
    def runs_here(self) -> bool:
        return not {"any", *platform_tags()}.isdisjoint(self.name.platforms)

    @property
    def python(self) -> Python | None:
        """The CPython to import it with, or None if none can.

        That is the running one, unless the stamp names only others. Failing that, it is the oldest in the wheel's tags.
        """
        running = Python.running()
        candidates = [running, *self._pythons_in_tags()]
        if self.stamp:
            built_for = list(map(Python.parse, self.stamp.pythons))
            if running not in built_for:
                candidates = built_for + candidates

        for python in candidates:
            if installs_on(self.path, python):
                return python
        return None

    def _pythons_in_tags(self) -> list[Python]:
        """Return the CPythons from 3.8 on that the wheel's tags name, oldest first."""
        pythons = []
        for tag in self.name.tags:
            text = tag.interpreter
            if tag.abi.startswith("cp"):
                text = tag.abi
            if re.fullmatch(r"cp3([89]|\d\dt?)", text):
                pythons.append(Python.parse(text))
        return sorted(pythons)

    @property
    def has_headers(self) -> bool:
        return any(file.endswith(_HEADERS) for file in self.files)

    @cached_property
    def libraries(self) -> dict[str, Exports | MalformedError]:
        """The exports of each of its own shared libraries and extension modules, or the error of reading them."""
        found: dict[str, Exports | MalformedError] = {}
        for file, member in self.files.items():
            if _LIBRARY.fullmatch(file) and not self._is_vendored(file):
                try:
                    found[file] = read_exports(member.file_size, zips.member_chunks(self.path, member))
                except MalformedError as error:
                    found[file] = error
        return found

    @cached_property
    def extensions(self) -> dict[str, str]:
        """The file of each extension module, by dotted name.

        Libraries that export no `PyInit_` function are left out.
        """
        modules = {}
        for file, exports in self.libraries.items():
            if file.endswith((".so", ".pyd")) and (module := module_of(file)):
                stem = module.rpartition(".")[2]
                entries = {f"PyInit_{stem}", f"PyModExport_{stem}"}
                is_damaged = isinstance(exports, MalformedError) and not stem.startswith("lib")
                if is_damaged or (isinstance(exports, Exports) and entries & exports.symbols.keys()):
                    modules[module] = file
        return modules

    def modules(self, suffix: str) -> dict[str, str]:
        """Return the file of each module that has one with this suffix."""
        modules = {}
        for file in self.files:
            if file.endswith(suffix) and "__pycache__" not in file and (module := module_of(file)):
                modules[module] = file
        return modules

    def _is_vendored(self, file: str) -> bool:
        """Say whether a library is someone else's: bundled by a repair tool, a compiler's runtime or a toolkit's."""
        name = file.rpartition("/")[2]
        is_vendors = is_toolkit_library(name) and not self._is_named_for(name)
        return bool(_VENDORED.search(file) or _RUNTIME.match(name.lower()) or is_vendors)

    def _is_named_for(self, library: str) -> bool:
        """Say whether the project is named after a library, which is then its own even if a toolkit has it too."""
        return normalised(library.removeprefix("lib").partition(".")[0]) in self.project

    def _damaged(self, error: MalformedError) -> InputError:
        return InputError(error.message, where=str(self.path), remedy="Build or download the wheel again.")


def module_of(file: str) -> str | None:
    """Return the dotted name of the module in a file of a wheel, or None if that path cannot be imported."""
    *parts, name = file.split("/")
    stem = name.partition(".")[0]
    if stem != "__init__":
        parts.append(stem)

    if parts and all(part.isidentifier() for part in parts):
        return ".".join(parts)
    return None


def one_wheel_per_project(wheels: Iterable[Wheel]) -> dict[str, Wheel]:
    """Choose one wheel of each project, preferring what this machine can import.

    Raises InputError if the wheels of a project have different versions.
    """
    chosen: dict[str, Wheel] = {}
    for wheel in sorted(wheels, key=lambda wheel: (not wheel.runs_here, wheel.python != Python.running(), wheel.path)):
        first = chosen.setdefault(wheel.project, wheel)
        if Version(first.name.version).public != Version(wheel.name.version).public:
            raise InputError(
                f"{first.path.name} and {wheel.path.name} are two versions of one package",
                remedy="Keep only the new one. The baseline goes after --against.",
            )
    return chosen
