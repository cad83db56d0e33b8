"""Reads and writes small cache entries that are sealed, which means that they begin with their own checksum."""

from __future__ import annotations

import hashlib
import os

_DIGEST_LENGTH = 64


def seal(name: str, content: bytes) -> bytes:
    """Return `content` with a checksum in front. That covers the name too, so no entry can pass for another."""
    return hashlib.sha256(name.encode() + content).hexdigest().encode() + content


def unseal(name: str, sealed: bytes) -> bytes | None:
    """Return the content of a sealed entry, or None if its checksum is wrong."""
    content = sealed[_DIGEST_LENGTH:]
    if seal(name, content) != sealed:
        return None
    return content


def read_sealed(folder: str, name: str) -> bytes | None:
    """Return the content of an entry and mark it as used. Returns None if it is missing or damaged."""
    path = os.path.join(folder, name)
    try:
        with open(path, "rb") as file:
            content = unseal(name, file.read())
        if os.access(path, os.W_OK):
            os.utime(path)  # The least recently used entries are evicted first.
    except OSError:
        return None
    return content


def write_sealed(folder: str, name: str, content: bytes) -> None:
    """Write an entry atomically, so that no other process reads half of it."""
    path = os.path.join(folder, name)
    scratch = f"{path}.{os.urandom(6).hex()}.part"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(scratch, "wb") as file:
        file.write(seal(name, content))
    os.replace(scratch, path)
