"""Makes sure that a repository's packages come from its own build, whoever requires them.

A package's siblings are the other packages of its repository.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuwheel.core.errors import UnavailableError
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import name_in, normalised
from gpuwheel.wheels.config.siblings import FromBranch, FromIndex, OutsideSiblings
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.plan.cells import Coordinates
from gpuwheel.wheels.products import best_for, installable, installs_on
from gpuwheel.wheels.stamp import read_stamp

_NO_VERSION = "0+not.from.an.index"
"""No index has a release with this version, so a constraint to it fails whatever requires the package."""


class MissingSiblingError(UnavailableError):
    """Something requires a package of the repository, and no suitable wheel of it is available."""


@dataclass(frozen=True)
class Siblings:
    """Where each of a repository's other packages comes from if it is required, by its normalised name."""

    wheels: Mapping[str, Path] = field(default_factory=dict)
    """The wheels that this build made."""
    of_branches: Mapping[str, Path] = field(default_factory=dict)
    """The wheels that the table takes from the builds of other branches."""
    ranges: Mapping[str, str] = field(default_factory=dict)
    """The version ranges of the packages that the table takes from the index."""
    absent: tuple[str, ...] = ()
    """The packages that have no suitable wheel, so that requiring one is an error."""
    outside: OutsideSiblings = field(default_factory=dict)
    """The table's `siblings` setting, which names the packages that do not come from this build."""

    @property
    def files(self) -> dict[str, Path]:
        """The wheels of this build and of other branches together."""
        return {**self.wheels, **self.of_branches}

    @property
    def to_install(self) -> list[Path]:
        """The paths by which uv gets their files."""
        return list(map(installable, self.files.values()))

    def constraints(self) -> list[str]:
        """Return the lines of a constraints file that pins each sibling, even where it is required indirectly."""
        lines = []
        for wheel in self.files.values():
            lines.append(f"{_name_of(wheel)} @ {installable(wheel).resolve().as_uri()}")
        for name, versions in self.ranges.items():
            if versions:
                lines.append(name + versions)
        for name in self.absent:
            lines.append(f"{name}=={_NO_VERSION}")
        return lines

    def in_place_of(self, requirements: Sequence[str]) -> list[str]:
        """Return the requirements, with each one on a sibling rewritten to match that sibling's wheel.

        The wheel's name may have a suffix for the toolkit, and it may have any version. Extras and markers are kept.
        """
        replaced = []
        for requirement in requirements:
            wheel = self.files.get(name_in(requirement))
            if wheel is None:
                replaced.append(requirement)
                continue

            specified, separator, marker = requirement.partition(";")
            name = _name_of(wheel)
            if extras := re.search(r"\[.*\]", specified):
                name += extras[0]
            replaced.append(name + separator + marker)
        return replaced

    def missing_in(self, output: str) -> MissingSiblingError | None:
        """Return an error if the output of a failed installation shows that it needed an absent sibling."""
        for name in self.absent:
            if re.search(rf"(?<![\w-]){name}(\[[^\]]*\])?(\{{[^}}]*\}})?=={re.escape(_NO_VERSION)}", output):
                return self._missing_error(name)
        return None

    def _missing_error(self, name: str) -> MissingSiblingError:
        """Return the error that says that a sibling has no wheel, and how to get one."""
        if isinstance(origin := self.outside.get(name), FromBranch):
            return MissingSiblingError(
                f"needs a wheel of {name} from the branch {origin.name}, and none that fits is at hand",
                remedy=f"Put that branch's wheels into {origin.folder}/, below the folder of this build's wheels.",
            )
        return MissingSiblingError(
            f"needs {name}, a package of this repository of which no wheel that fits is at hand",
            remedy=f"Build it too, and list it earlier in `packages`. If only a script's code names it for the build, "
            f'add it to build.requires. To take a release of it, set siblings.{name} to a range such as "==1.*".',
        )


@dataclass(frozen=True)
class WheelsAtHand:
    """The wheels among which a package's siblings are looked for."""

    files: Sequence[Path]
    """The wheels of this build."""
    folder: Path
    """The folder below which the wheels of other branches are."""
    capability: int | None = None
    """The compute capability of the NVIDIA GPU that they are to run on, which decides among a wheel's variants."""

    def siblings_of(
        self, project: str | None, coordinates: Coordinates, config: Config | None, outside: OutsideSiblings
    ) -> Siblings:
        """Return a project's siblings for one platform, Python, toolkit and framework.

        Without a table, every other project among the files counts as one.
        """
        of_this_build = self._suitable_wheels(self.files, coordinates)
        if config:
            names = [normalised(package.name or "") for package in config.packages]
        else:
            names = list(of_this_build)

        wheels, of_branches, ranges, absent = {}, {}, {}, []
        for name in names:
            if name == normalised(project or ""):
                continue
            origin = outside.get(name)
            if isinstance(origin, FromIndex):
                ranges[name] = origin.versions
            elif origin:
                of_branch = self._suitable_wheels((self.folder / origin.folder).glob("*.whl"), coordinates)
                if name in of_branch:
                    of_branches[name] = of_branch[name]
                else:
                    absent.append(name)
            elif name in of_this_build:
                wheels[name] = of_this_build[name]
            else:
                absent.append(name)
        return Siblings(wheels, of_branches, ranges, tuple(absent), outside)

    def _suitable_wheels(self, files: Iterable[Path], coordinates: Coordinates) -> dict[str, Path]:
        """Return one wheel of each project that suits an environment: the latest build for the newest toolkit."""
        variants_by_build: dict[_Build, list[Path]] = {}
        for file in files:
            if not WheelName.parse(file.name):
                continue
            stamp = read_stamp(file)
            if stamp is None or stamp.project is None or not stamp.coordinates.suits(coordinates, any_python=True):
                continue
            if coordinates.python is None or installs_on(file, coordinates.python):
                build = _Build(normalised(stamp.project), stamp.coordinates, split_label(file.name)[0])
                variants_by_build.setdefault(build, []).append(file)

        candidates = []
        for build, variants in variants_by_build.items():
            file = best_for(variants, self.capability)
            preference = (build.coordinates.toolkit_order, file.stat().st_mtime_ns)
            candidates.append((preference, build.project, file))
        # The most preferred wheel of a project comes last, and so replaces the others.
        return {project: file for _, project, file in sorted(candidates)}


class _Build(NamedTuple):
    """What the variants of one wheel have in common."""

    project: str
    coordinates: Coordinates
    unlabelled_file_name: str


def _name_of(wheel: Path) -> str:
    """Return the normalised distribution name in a wheel's file name."""
    return normalised(wheel.name.partition("-")[0])
