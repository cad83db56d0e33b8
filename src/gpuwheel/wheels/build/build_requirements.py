"""The Python packages that a cell's build installs: which it asks for, and the versions that the lock pins."""

import re
import sys
import tempfile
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


def own_requirements(cell: BuildCell) -> list[str]:
    """Return what the table adds to a cell's build requirements."""
    return [*cell.settings.build.requires, *([cell.built_against.requirement] if cell.built_against else [])]


def is_url_or_path(requirement: str) -> bool:
    return "@" in requirement or "/" in requirement.partition(";")[0]


@dataclass(frozen=True)
class BuildRequirements:
    """What a cell's build asks an index for, as far as that is known without running its backend."""

    specs: tuple[str, ...]
    options: tuple[str, ...]
    """uv's options that decide which index is asked, and as of when."""

    @classmethod
    def of(cls, cell: BuildCell, config: Config) -> "BuildRequirements":
        runs_backend = cell.kind != "library" and not cell.parts
        listed = [*(read_build_system(cell.package.folder).requires if runs_backend else ()), *own_requirements(cell)]
        siblings = {normalised(package.name or "") for package in config.packages}
        specs = sorted({each for each in listed if name_in(each) not in siblings and not is_url_or_path(each)})

        options = cell.built_against.index_options if cell.built_against else []
        if day := cell.settings.build.requires_as_of:
            moment = f"{day}T23:59:59Z"
            if cell.built_against:  # The table names that release, and the release names its dependencies.
                others = sorted(set(map(name_in, specs)) - {cell.built_against.name})
                options += [f"--exclude-newer-package={name}={moment}" for name in others]
            else:
                options.append(f"--exclude-newer={moment}")
        return cls(() if cell.parts else tuple(specs), tuple(options))

    def is_answered_by(self, locked: LockedRequirements) -> bool:
        return (locked.specs, locked.options) == (self.specs, self.options)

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
