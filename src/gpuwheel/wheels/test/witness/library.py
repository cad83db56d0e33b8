"""Locates the sources and the prebuilt copies of the witness's native library, which a digest ties together."""

import hashlib
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
MACHINES = ("x86_64", "aarch64")

DRIVER = "libcuda.so.1"
DRIVER_LINK = "libgpuwheel-driver.so"
"""The library depends on this name. A link beside it leads to the real driver."""


def prebuilt_library(machine: str) -> Path:
    return NATIVE / f"witness-{machine}.so"


def source_digest() -> str:
    """Return the digest of the sources, which each prebuilt library holds as text."""
    digest = hashlib.sha256()
    for source in sorted(NATIVE.glob("*.[ch]")):
        # Reading as text gives the same digest in a checkout with Windows line endings.
        digest.update(source.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
