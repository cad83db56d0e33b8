"""Small cache entries that carry their own checksum."""

from __future__ import annotations

import hashlib
import os

_DIGEST_LENGTH = 64


def seal(name: str, content: bytes) -> bytes:
    """The checksum covers the name, so that no entry can stand in for another."""
    return hashlib.sha256(name.encode() + content).hexdigest().encode() + content


def unseal(name: str, sealed: bytes) -> bytes | None:
    content = sealed[_DIGEST_LENGTH:]
    return content if seal(name, content) == sealed else None


def read_sealed(folder: str, name: str) -> bytes | None:
    """A damaged entry is a miss."""
    path = os.path.join(folder, name)
    try:
        with open(path, "rb") as file:
            content = unseal(name, file.read())
        if os.access(path, os.W_OK):
            os.utime(path)  # The least recently used go first.
    except OSError:
        return None
    return content


def write_sealed(folder: str, name: str, content: bytes) -> None:
    path = os.path.join(folder, name)
    scratch = f"{path}.{os.urandom(6).hex()}.part"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(scratch, "wb") as file:
        file.write(seal(name, content))
    os.replace(scratch, path)
