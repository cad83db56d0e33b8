"""Identifies the exact code of the running gpuwheel, since many commits share one version number."""

from functools import cache
from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest


@cache
def own_code_digest() -> str:
    """Return a digest of gpuwheel's own Python and TOML files."""
    root = Path(__file__).parents[1]
    files = sorted([*root.rglob("*.py"), *root.rglob("*.toml")])
    return short_digest(*map(file_digest, files))
