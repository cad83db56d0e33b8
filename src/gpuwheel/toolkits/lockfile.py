"""The lock file: exact packages for each environment, without URLs, so that any mirror serves it."""

import json
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import replacing
from gpuwheel.toolkits.recipes import Recipe

FORMAT = 2
"""Format 1 is the same without build requirements, and is written where there are none."""
_REMAKE = "Restore the file, or delete it and run `gpuwheel lock`."

# These become parts of paths and URLs.
_Word = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.+!-]*$")]
_Sha256 = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class CondaPackage(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    name: _Word
    version: _Word
    build: _Word
    subdir: _Word
    size: int
    sha256: _Sha256
    archive: _Word = "conda"

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}-{self.build}.{self.archive}"


class Archive(msgspec.Struct, frozen=True, order=True):
    """A part of a toolkit that is no conda package: a wheel, one of NVIDIA's archives, or one of AMD's packages."""

    name: _Word
    version: _Word
    platform: _Word
    file: Annotated[str, msgspec.Meta(pattern=r"^(\w[\w.+-]*/)*\w[\w.+-]*$")]
    size: int
    sha256: _Sha256


class LockedEnvironment(msgspec.Struct, frozen=True):
    name: str
    platform: str
    specs: tuple[str, ...]
    packages: tuple[CondaPackage, ...]
    provider: Literal["conda", "pypi", "nvidia", "amd", "installed", "image"] = "conda"
    """Where its toolkit comes from."""
    archives: tuple[Archive, ...] = ()
    image: str = ""
    """By digest."""

    @property
    def size(self) -> int:
        return sum(each.size for each in self.packages) + sum(each.size for each in self.archives)

    def answers(self, recipe: Recipe) -> bool:
        return (self.platform, self.specs) == (recipe.platform.name, recipe.specs)


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of a Python package, with the digests of all its files."""

    name: _Word
    version: _Word
    sha256: tuple[_Sha256, ...]
    marker: Annotated[str, msgspec.Meta(pattern=r"^[\w '\"().,*<>=!~-]*$")] = ""


class LockedRequirements(msgspec.Struct, frozen=True):
    """What some build requirements come to, with their dependencies."""

    specs: tuple[str, ...]
    options: tuple[str, ...]
    """The options with which uv solved them."""
    python: Annotated[str, msgspec.Meta(pattern=r"^3\.\d+$")]
    """The oldest Python that the pins are for."""
    pins: tuple[Pin, ...]

    def constraints(self) -> Iterator[str]:
        """Yield the lines of a constraints file. uv refuses a file whose digest is not among them."""
        for pin in self.pins:
            marker = f" ; {pin.marker}" if pin.marker else ""
            yield f"{pin.name}=={pin.version}{marker}" + "".join(f" --hash=sha256:{each}" for each in pin.sha256)


class Lock(msgspec.Struct, frozen=True):
    environments: tuple[LockedEnvironment, ...] = msgspec.field(name="environment", default=())
    requirements: tuple[LockedRequirements, ...] = ()

    def find(self, recipe: Recipe) -> LockedEnvironment | None:
        return next((environment for environment in self.environments if environment.answers(recipe)), None)


def read_lock(path: Path) -> Lock | None:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        version = document.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"has format {version}, and this gpuwheel reads up to {FORMAT}",
                where=str(path),
                remedy="Upgrade gpuwheel.",
            )
        if version not in (1, FORMAT):
            raise InputError("is not a gpuwheel lock file", where=str(path), remedy=_REMAKE)
        return msgspec.convert(document, Lock)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {error}", where=str(path), remedy=_REMAKE) from error


def write_lock(path: Path, lock: Lock) -> None:
    """Write one line for each package, so that an upgrade reads well as a diff."""
    lines = [
        "# Written by `gpuwheel lock`. Commit it; do not edit it.",
        f"format = {FORMAT if lock.requirements else 1}",
    ]
    for environment in lock.environments:
        lines += ["", "[[environment]]", f"name = {json.dumps(environment.name)}"]
        lines += [
            f"platform = {json.dumps(environment.platform)}",
            f"specs = {json.dumps(environment.specs)}",
        ]
        lines.append(f"provider = {json.dumps(environment.provider)}")
        lines += [f"image = {json.dumps(environment.image)}"] if environment.image else []
        lines += _array("packages", environment.packages)
        lines += _array("archives", environment.archives) if environment.archives else []
    for requirements in lock.requirements:
        lines += ["", "[[requirements]]"]
        lines += [f"{key} = {json.dumps(getattr(requirements, key))}" for key in ("specs", "options", "python")]
        lines += _array("pins", requirements.pins)
    with replacing(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


def _array(name: str, items: Iterable[CondaPackage | Archive | Pin]) -> Iterator[str]:
    yield f"{name} = ["
    for item in items:
        fields = msgspec.to_builtins(item).items()
        yield "    { " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields) + " },"
    yield "]"
