"""Loads the catalogue: the shipped file, and the user's additions."""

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
    pass


class ReleaseEntry(_Table, frozen=True):
    ptx: _Version
    max_gcc: int
    adds: tuple[int, ...] = ()
    drops: tuple[int, ...] = ()


class LibraryEntry(_Table, frozen=True):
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
    package: str
    core_sdk: str


class VendorEntry(_Table, frozen=True):
    title: str
    architectures: re.Pattern[str]
    visible_devices: str
    device_files: tuple[str, ...] = ()
    pci_vendor: str = ""


class Catalogue(_Table, frozen=True):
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
    data = _read(Path(__file__).with_name("catalogue.toml"))
    additions = os.environ.get("GPUWHEEL_CATALOGUE", "")
    try:
        for key, value in (_read(Path(additions).expanduser()) if additions else {}).items():
            key = _RENAMED_TABLES.get(key, key)
            both_tables = isinstance(value, dict) and isinstance(data.get(key), dict)
            data[key] = data[key] | value if both_tables else value
        return msgspec.convert(data, Catalogue, str_keys=True, dec_hook=_compile)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the catalogue: {error}",
            where=additions,
            remedy="GPUWHEEL_CATALOGUE must name a TOML file in UTF-8, in the format of docs/gpus.md. "
            'Versions and capabilities go in quotes, as in cuda."14.0" and gpus.z100 = "13.0".',
        ) from error


def _compile(_type: type, text: str) -> re.Pattern[str]:
    """Read a regular expression, which is the catalogue's only type that msgspec does not know."""
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(path.read_text(encoding="utf-8-sig"))
