"""Loads the catalogue of GPUs, CUDA releases, drivers and libraries: the shipped file, and the user's additions."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gpuwheel.core.errors import InputError

_Version = Annotated[str, msgspec.Meta(pattern=r"^[0-9]+\.[0-9]+$")]
_RENAMED_TABLES = {"intel-devices": "pci-devices"}


class _Table(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """A TOML table whose keys have hyphens. Unknown keys are refused."""


class ReleaseEntry(_Table, frozen=True):
    """A CUDA release: its PTX version, its newest GCC, and the compute capabilities that it adds and drops."""

    ptx: _Version
    max_gcc: int
    adds: tuple[int, ...] = ()
    drops: tuple[int, ...] = ()


class LibraryEntry(_Table, frozen=True):
    """One of NVIDIA's libraries: its conda-forge package, its wheel, and the names of its files."""

    conda: str
    wheel: str = ""
    always_suffixed: bool = False
    folder: str = ""
    stems: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    offset: int | None = None
    systems: tuple[str, ...] = ()


class RocmLibraryEntry(_Table, frozen=True):
    """One of ROCm's libraries, by the names of the packages that supply it."""

    package: str
    core_sdk: str


class VendorEntry(_Table, frozen=True):
    """A GPU vendor: how its architectures are spelt, and how its GPUs are found and hidden."""

    title: str
    architectures: re.Pattern[str]
    visible_devices: str
    device_files: tuple[str, ...] = ()
    pci_vendor: str = ""


class Catalogue(_Table, frozen=True):
    """All tables of the catalogue. The comments in catalogue.toml describe each one."""

    common: tuple[str, ...]
    tegra: frozenset[int]
    zstd_driver: int
    renamed: dict[int, int]
    vendors: dict[str, VendorEntry]
    gpus: dict[str, str]
    amd_generic: dict[str, tuple[str, ...]]
    oldest_driver: dict[int, int]
    ptx_driver: dict[_Version, int]
    driver_functions: dict[int, tuple[str, ...]]
    cuda: dict[_Version, ReleaseEntry]
    max_msvc: dict[_Version, _Version]
    torch: dict[_Version, tuple[_Version, ...]]
    torch_functions: dict[_Version, tuple[str, ...]]
    jax: dict[_Version, tuple[_Version, ...]]
    pci_devices: dict[str, tuple[str, ...]]
    libraries: dict[str, LibraryEntry]
    rocm_libraries: dict[str, RocmLibraryEntry]


@cache
def catalogue() -> Catalogue:
    """Return the shipped catalogue, merged with the file that GPUWHEEL_CATALOGUE names, if any."""
    data = _read(Path(__file__).with_name("catalogue.toml"))
    additions = os.environ.get("GPUWHEEL_CATALOGUE", "")
    try:
        if additions:
            _merge(data, _read(Path(additions).expanduser()))
        return msgspec.convert(data, Catalogue, str_keys=True, dec_hook=_compile)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the catalogue: {error}",
            where=additions,
            remedy="GPUWHEEL_CATALOGUE must name a TOML file in UTF-8, in the format of docs/gpus.md. "
            'Versions and capabilities go in quotes, as in cuda."14.0" and gpus.z100 = "13.0".',
        ) from error


def _merge(data: dict[str, Any], additions: dict[str, Any]) -> None:
    """Add the user's entries to the catalogue's tables. Any value that is not a table replaces the shipped one."""
    for key, value in additions.items():
        key = _RENAMED_TABLES.get(key, key)
        if isinstance(value, dict) and isinstance(data.get(key), dict):
            data[key] = data[key] | value
        else:
            data[key] = value


def _compile(_type: type, text: str) -> re.Pattern[str]:
    """Compile a regular expression, which is the catalogue's only type that msgspec does not know."""
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(path.read_text(encoding="utf-8-sig"))
