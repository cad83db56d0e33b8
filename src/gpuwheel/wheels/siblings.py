"""Makes sure that a repository's packages come from its own build, whoever requires them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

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
    """Something requires a package of the repository whose wheel is not at hand."""


@dataclass(frozen=True)
class Siblings:
    """Where each of a repository's other packages comes from if it is required, by its normalised name."""

    wheels: Mapping[str, Path] = field(default_factory=dict)
    """Those of this build."""
    of_branches: Mapping[str, Path] = field(default_factory=dict)
    ranges: Mapping[str, str] = field(default_factory=dict)
    """The versions of those that the table takes from the index."""
    absent: tuple[str, ...] = ()
    outside: OutsideSiblings = field(default_factory=dict)

    @property
    def files(self) -> dict[str, Path]:
        return {**self.wheels, **self.of_branches}

    @property
    def to_install(self) -> list[Path]:
        """The paths by which uv gets their files."""
        return list(map(installable, self.files.values()))

    def constraints(self) -> list[str]:
        """Return the lines of a constraints file, which hold for indirect requirements too."""
        lines = [f"{_name_of(wheel)} @ {installable(wheel).resolve().as_uri()}" for wheel in self.files.values()]
        lines += [name + versions for name, versions in self.ranges.items() if versions]
        return lines + [f"{name}=={_NO_VERSION}" for name in self.absent]

    def in_place_of(self, requirements: Sequence[str]) -> list[str]:
        """Replace each requirement on a sibling by its wheel, whose name may have a suffix and whose version any."""
        replaced = []
        for requirement in requirements:
            wheel = self.files.get(name_in(requirement))
            if wheel is None:
                replaced.append(requirement)
                continue
            specified, separator, marker = requirement.partition(";")
            extras = re.search(r"\[.*\]", specified)
            replaced.append(f"{_name_of(wheel)}{extras[0] if extras else ''}{separator}{marker}")
        return replaced

    def missing_in(self, output: str) -> MissingSiblingError | None:
        """Return an error if what a failed installation printed shows that it needed a sibling that is absent."""
        for name in self.absent:
            if re.search(rf"(?<![\w-]){name}(\[[^\]]*\])?(\{{[^}}]*\}})?=={re.escape(_NO_VERSION)}", output):
                return self._missing(name)
        return None

    def _missing(self, name: str) -> MissingSiblingError:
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
    files: Sequence[Path]
    """The wheels of this build."""
    folder: Path
    """The folder below which those of other branches are."""
    capability: int | None = None
    """That of the NVIDIA GPU that they are to run on, which decides among the variants of one wheel."""

    def siblings_of(
        self, project: str | None, place: Coordinates, config: Config | None, outside: OutsideSiblings
    ) -> Siblings:
        """Return a project's siblings for one platform, Python, toolkit and framework.

        Without a table, every other project among the files counts as one.
        """
        of_this_build = self._fitting(self.files, place)
        names = [normalised(package.name or "") for package in config.packages] if config else list(of_this_build)
        wheels, of_branches, ranges, absent = {}, {}, {}, []
        for name in (each for each in names if each != normalised(project or "")):
            origin = outside.get(name)
            if isinstance(origin, FromIndex):
                ranges[name] = origin.versions
            elif origin and (wheel := self._fitting((self.folder / origin.folder).glob("*.whl"), place).get(name)):
                of_branches[name] = wheel
            elif origin is None and name in of_this_build:
                wheels[name] = of_this_build[name]
            else:
                absent.append(name)
        return Siblings(wheels, of_branches, ranges, tuple(absent), outside)

    def _fitting(self, files: Iterable[Path], place: Coordinates) -> dict[str, Path]:
        """Return for each project a wheel that goes into an environment: the latest of the newest toolkit."""
        builds: dict[tuple[str, Coordinates, str], list[Path]] = {}
        for file in files:
            stamp = read_stamp(file) if WheelName.parse(file.name) else None
            if stamp is None or stamp.project is None or not stamp.coordinates.suits(place, any_python=True):
                continue
            if place.python is None or installs_on(file, place.python):
                build = normalised(stamp.project), stamp.coordinates, split_label(file.name)[0]
                builds.setdefault(build, []).append(file)
        candidates = []
        for (name, coordinates, _), variants in builds.items():
            file = best_for(variants, self.capability)
            candidates.append((coordinates.toolkit_order, file.stat().st_mtime_ns, name, file))
        return {name: file for _, _, name, file in sorted(candidates)}


def _name_of(wheel: Path) -> str:
    return normalised(wheel.name.partition("-")[0])
