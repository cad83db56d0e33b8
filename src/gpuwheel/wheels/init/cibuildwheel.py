"""Reads the settings of `[tool.cibuildwheel]` that `init` carries over."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from wcmatch import fnmatch

from gpuwheel.core.platforms import Python
from gpuwheel.wheels.config.packages import value_at

# These lead to a toolkit or a compiler in cibuildwheel's container, or choose architectures. gpuwheel sets its own.
_REPLACED = re.compile(r".*PATH|CUDA.*|.*_ARCH.*|CC|CXX|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|PIP_.*|UV_.*")


def setting(document: dict[str, Any], key: str) -> Any:
    """Return the value of a key for Linux."""
    table = value_at(document, "tool", "cibuildwheel")
    return value_at(table, "linux", key) or value_at(table, key)


def words_of(document: dict[str, Any], key: str) -> list[str]:
    """Return the items of a key that is written as a list, or as one text with spaces between them."""
    value = setting(document, key) or []
    if isinstance(value, list):
        return list(map(str, value))
    return _split(str(value))


def selected_pythons(document: dict[str, Any], candidates: Sequence[Python]) -> list[Python]:
    """Return the Pythons that `build` and `skip` select. None are selected without `build`."""
    globs = {key: words_of(document, key) for key in ("build", "skip")}

    def matches(python: Python, key: str) -> bool:
        identifier = f"{python.abi_tag}-manylinux_x86_64"
        return bool(globs[key]) and fnmatch.fnmatch(identifier, globs[key], flags=fnmatch.BRACE)

    return [python for python in candidates if matches(python, "build") and not matches(python, "skip")]


def assignments(document: dict[str, Any], key: str) -> dict[str, str]:
    """Return `environment` or `config-settings`, without what needs a shell or what gpuwheel sets itself."""
    value = setting(document, key) or {}
    if isinstance(value, dict):
        pairs = list(value.items())
    else:
        pairs = []
        for word in _split(str(value)):
            name, _, text = word.partition("=")
            pairs.append((name, text))

    kept = {}
    for name, text in pairs:
        if isinstance(text, str) and not _REPLACED.fullmatch(name) and not re.search(r"\$|/usr/local/cuda", text):
            kept[name] = text
    return kept


def _split(text: str) -> list[str]:
    """Split text into words as a shell does. Text with unbalanced quotes has none."""
    try:
        return shlex.split(text)
    except ValueError:
        return []  # cibuildwheel would refuse it too.
