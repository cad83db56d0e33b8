"""The Python packages that a cell's build installs: which it asks for, and the versions that the lock pins."""

import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Python
from gpuwheel.toolkits.lockfile import LockedRequirements, Pin
from gpuwheel.toolkits.uv import ask_uv
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import name_in, normalised
from gpuwheel.wheels.config.project import read_build_system
from gpuwheel.wheels.plan.cells import BuildCell

_PINNED = re.compile(r"^([\w.-]+)==([^\s;\\]+)(?: ; ([^\\\n]+?))?( \\\n(?:\s+--hash=.*\n?)+)", re.MULTILINE)


def table_requirements(cell: BuildCell) -> list[str]:
    """Return the build requirements that gpuwheel's table adds: `build.requires`, and the cell's framework."""
    requirements = list(cell.settings.build.requires)
    if cell.built_against:
        requirements.append(cell.built_against.requirement)
    return requirements


def is_url_or_path(requirement: str) -> bool:
    """Return whether a requirement names a URL or a path, rather than a release on an index."""
    return "@" in requirement or "/" in requirement.partition(";")[0]


@dataclass(frozen=True)
class BuildRequirements:
    """The requirements that a cell's build takes from an index, as far as they are known without its backend."""

    specs: tuple[str, ...]
    options: tuple[str, ...]
    """uv's options that decide which index is asked, and as of when."""

    @classmethod
    def of(cls, cell: BuildCell, config: Config) -> "BuildRequirements":
        """Return a cell's requirements, without URLs, paths and the repository's own packages."""
        listed: list[str] = []
        if cell.kind != "library" and not cell.parts:  # Only such a cell runs the backend.
            listed += read_build_system(cell.package.folder).requires
        listed += table_requirements(cell)
        siblings = {normalised(package.name or "") for package in config.packages}
        from_index = set()
        for spec in listed:
            if name_in(spec) not in siblings and not is_url_or_path(spec):
                from_index.add(spec)
        specs = sorted(from_index)

        options = _index_options(cell, specs)
        if cell.parts:
            return cls((), options)  # Merging installs nothing.
        return cls(tuple(specs), options)

    def find_in(self, candidates: Iterable[LockedRequirements]) -> LockedRequirements | None:
        """Return the first of a lock's entries that pins exactly these requirements, or None."""
        for locked in candidates:
            if locked.specs == self.specs and locked.options == self.options:
                return locked
        return None

    def solve(self, oldest: Python) -> LockedRequirements:
        """Pin the requirements and their dependencies, for every platform and every Python from `oldest` on."""
        command = ["pip", "compile", "--quiet", "--universal", "--generate-hashes", "--no-header", "--no-annotate"]
        command += ["--python", sys.executable, "--python-version", oldest.version, *self.options, "wanted.txt"]
        with progress.task(f"Solving {', '.join(self.specs)}"), tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "wanted.txt").write_text("\n".join(self.specs), encoding="utf-8")
            try:
                listing = ask_uv(command, Path(scratch))
            except process.CommandError as error:
                raise GpuwheelError(
                    f"cannot pin the build requirements {', '.join(self.specs)}",
                    detail=error.detail,
                    remedy="Mend the one that uv names, in [build-system] or build.requires, or narrow `python`.",
                ) from error

        pins = []
        for name, version, marker, hashes in _PINNED.findall(listing):
            pins.append(Pin(name, version, tuple(re.findall(r"sha256:(\w+)", hashes)), marker))
        return LockedRequirements(self.specs, self.options, oldest.version, tuple(pins))


def _index_options(cell: BuildCell, specs: list[str]) -> tuple[str, ...]:
    """Return uv's options for the framework's index, and for the date in `build.requires-as-of`."""
    release = cell.built_against
    options: list[str] = []
    if release:
        options += release.index_options

    if day := cell.settings.build.requires_as_of:
        moment = f"{day}T23:59:59Z"
        if release:  # The framework is exempt: the table names its release, and that names its dependencies.
            others = sorted(set(map(name_in, specs)) - {release.name})
            options += [f"--exclude-newer-package={name}={moment}" for name in others]
        else:
            options.append(f"--exclude-newer={moment}")
    return tuple(options)
