"""Tells one commit of gpuwheel from the next, which its version number does not."""

from functools import cache
from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest


@cache
def own_code_digest() -> str:
    root = Path(__file__).parents[1]
    files = sorted(file for pattern in ("*.py", "*.toml") for file in root.rglob(pattern))
    return short_digest(*map(file_digest, files))
