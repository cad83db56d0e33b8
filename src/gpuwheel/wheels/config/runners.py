"""Checks `[tool.gpuwheel.runners]`."""

import re
from collections.abc import Mapping, Sequence

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.platforms import PLATFORMS
from gpuwheel.gpus.models import find_gpu
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.schema import Table

_PLATFORM_PLACEHOLDERS = ("os", "arch")
_GPU_PLACEHOLDERS = ("gpu", "count", "several", "driver-mode")


def selects_by_id(key: str) -> bool:
    """Say whether a key is a cell's id or a glob of ids, and not the name of a platform or a GPU."""
    return bool(re.match(r"(lib|wheel|test|check|benchmark)-|.*[*?]", key))


def check_runners(table: Table, where: str) -> None:
    """Check every key of `runners`, and its labels."""
    for key, labels in table.runners.items():
        with located(f"{where}.runners.{key}"):
            _check_labels(key, labels)
            _check_key(key, table.catalogue)


def _check_key(key: str, gpu_names: Mapping[str, str]) -> None:
    """Refuse a key that is not `default`, `gpu`, a platform, a GPU's name or a glob of cell ids."""
    if key in ("default", "gpu", *PLATFORMS) or selects_by_id(key):
        return
    try:
        find_gpu(key, gpu_names)
    except InputError:
        remedy = "Use default, gpu, a platform, a GPU's name, or a glob of cell ids."
        raise InputError("unknown key", remedy=suggest(key, PLATFORMS, otherwise=remedy)) from None


def _check_labels(key: str, labels: Sequence[str]) -> None:
    """Refuse empty labels, and placeholders that have no value under this key."""
    if not labels or not all(labels):
        raise InputError("has an empty label", remedy='Write one like "ubuntu-24.04".')
    known = _placeholders_for(key)
    for placeholder in re.findall(r"\{([a-z-]+)\}", " ".join(labels)):
        if placeholder not in known:
            remedy = f"Its placeholders are {', '.join(known) or 'none'}."
            raise InputError(f"{{{placeholder}}} stands for nothing here", remedy=remedy)


def _placeholders_for(key: str) -> tuple[str, ...]:
    """Return the placeholders that the labels under a key may use."""
    if key == "default":
        return ()
    if key in PLATFORMS:
        return _PLATFORM_PLACEHOLDERS
    return _PLATFORM_PLACEHOLDERS + _GPU_PLACEHOLDERS
