"""Reads and writes the lock file. It pins each environment's packages without URLs, so that any mirror serves it."""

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

# Values of these types become parts of paths and URLs, so their characters are restricted.
_Word = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.+!-]*$")]
_Sha256 = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class CondaPackage(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    """One exact file of conda-forge."""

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
    """The exact packages that a recipe was solved to."""

    name: str
    platform: str
    specs: tuple[str, ...]
    packages: tuple[CondaPackage, ...]
    provider: Literal["conda", "pypi", "nvidia", "amd", "installed", "image"] = "conda"
    """Where its toolkit comes from."""
    archives: tuple[Archive, ...] = ()
    image: str = ""
    """The container image that holds its toolkit, pinned by digest. It is empty for other providers."""

    @property
    def size(self) -> int:
        """The total size of its downloads, in bytes."""
        conda_bytes = sum(package.size for package in self.packages)
        archive_bytes = sum(archive.size for archive in self.archives)
        return conda_bytes + archive_bytes

    def answers(self, recipe: Recipe) -> bool:
        """Say whether this was solved for the same platform and specifications as a recipe has."""
        return self.platform == recipe.platform.name and self.specs == recipe.specs


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of a Python package, with the digests of all its files."""

    name: _Word
    version: _Word
    sha256: tuple[_Sha256, ...]
    marker: Annotated[str, msgspec.Meta(pattern=r"^[\w '\"().,*<>=!~-]*$")] = ""


class LockedRequirements(msgspec.Struct, frozen=True):
    """The pinned versions of some build requirements and of their dependencies."""

    specs: tuple[str, ...]
    options: tuple[str, ...]
    """The options with which uv solved them."""
    python: Annotated[str, msgspec.Meta(pattern=r"^3\.\d+$")]
    """The oldest Python that the pins are for."""
    pins: tuple[Pin, ...]

    def constraints(self) -> Iterator[str]:
        """Yield the lines of a constraints file. uv refuses a file whose digest is not among them."""
        for pin in self.pins:
            line = f"{pin.name}=={pin.version}"
            if pin.marker:
                line += f" ; {pin.marker}"
            for digest in pin.sha256:
                line += f" --hash=sha256:{digest}"
            yield line


class Lock(msgspec.Struct, frozen=True):
    """The contents of a lock file."""

    environments: tuple[LockedEnvironment, ...] = msgspec.field(name="environment", default=())
    requirements: tuple[LockedRequirements, ...] = ()

    def find(self, recipe: Recipe) -> LockedEnvironment | None:
        """Return the environment that was locked for a recipe, if there is one."""
        for environment in self.environments:
            if environment.answers(recipe):
                return environment
        return None


def read_lock(path: Path) -> Lock | None:
    """Read and validate a lock file. Return None if it does not exist."""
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
    """Write a lock file. Each package has one line, so that an upgrade reads well as a diff."""
    version = FORMAT if lock.requirements else 1
    lines = ["# Written by `gpuwheel lock`. Commit it; do not edit it.", f"format = {version}"]
    for environment in lock.environments:
        lines += _environment_lines(environment)
    for requirements in lock.requirements:
        lines += _requirements_lines(requirements)

    with replacing(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


def _environment_lines(environment: LockedEnvironment) -> list[str]:
    """Return the lines of one [[environment]] table."""
    lines = [
        "",
        "[[environment]]",
        _toml_pair("name", environment.name),
        _toml_pair("platform", environment.platform),
        _toml_pair("specs", environment.specs),
        _toml_pair("provider", environment.provider),
    ]
    if environment.image:
        lines.append(_toml_pair("image", environment.image))
    lines += _toml_array("packages", environment.packages)
    if environment.archives:
        lines += _toml_array("archives", environment.archives)
    return lines


def _requirements_lines(requirements: LockedRequirements) -> list[str]:
    """Return the lines of one [[requirements]] table."""
    return [
        "",
        "[[requirements]]",
        _toml_pair("specs", requirements.specs),
        _toml_pair("options", requirements.options),
        _toml_pair("python", requirements.python),
        *_toml_array("pins", requirements.pins),
    ]


def _toml_pair(key: str, value: object) -> str:
    """Return `key = value` as TOML, which spells these strings, numbers and arrays as JSON does."""
    return f"{key} = {json.dumps(value)}"


def _toml_array(name: str, items: Iterable[CondaPackage | Archive | Pin]) -> Iterator[str]:
    """Yield the lines of a TOML array that has an inline table for each item."""
    yield f"{name} = ["
    for item in items:
        pairs = [_toml_pair(key, value) for key, value in msgspec.to_builtins(item).items()]
        yield "    { " + ", ".join(pairs) + " },"
    yield "]"
