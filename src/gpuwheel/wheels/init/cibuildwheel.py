"""Reads what carries over from `[tool.cibuildwheel]`."""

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
    return list(map(str, value)) if isinstance(value, list) else _split(str(value))


def selected_pythons(document: dict[str, Any], candidates: Sequence[Python]) -> list[Python]:
    """Return the Pythons that `build` and `skip` select. None are selected without `build`."""
    globs = {key: words_of(document, key) for key in ("build", "skip")}

    def matches(python: Python, key: str) -> bool:
        return bool(globs[key]) and fnmatch.fnmatch(
            f"{python.abi_tag}-manylinux_x86_64", globs[key], flags=fnmatch.BRACE
        )

    return [python for python in candidates if matches(python, "build") and not matches(python, "skip")]


def assignments(document: dict[str, Any], key: str) -> dict[str, str]:
    """Return `environment` or `config-settings`, without what needs a shell or what gpuwheel sets itself."""
    value = setting(document, key) or {}
    pairs = value.items() if isinstance(value, dict) else (word.partition("=")[::2] for word in _split(str(value)))
    return {
        name: text
        for name, text in pairs
        if isinstance(text, str) and not _REPLACED.fullmatch(name) and not re.search(r"\$|/usr/local/cuda", text)
    }


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return []  # cibuildwheel would refuse it too.
