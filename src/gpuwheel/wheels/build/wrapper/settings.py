"""The settings that gpuwheel gives the wrapper, and the wrapper's access to the cache and the journal."""

from __future__ import annotations

import hashlib
import json
import os
import zlib

from gpuwheel.wheels.build.wrapper.sealed import read_sealed, write_sealed
from gpuwheel.wheels.build.wrapper.stable_paths import StablePaths

INSIDE = "GPUWHEEL_IN_COMPILER"
"""Set while the real compiler runs, so that its own calls of the host compiler are not wrapped again."""
TRIAL = "GPUWHEEL_TRIAL"
"""Set where a build system only tries the compiler on a tiny program."""
TRIAL_HEADER = "GPUWHEEL_TRIAL_HEADER"
"""Names a header that is included in such a program, if that is a CUDA source."""

_FORMAT = "3"
"""Part of every cache key. Change it whenever the layout of entries changes."""


class WrapperSettings:
    """The settings of one build, read from the file that `cache.compilers.wrap_compilers` writes."""

    def __init__(self, file: str) -> None:
        values = json.loads(read_file(file))
        self.home = os.path.dirname(file)
        """The wrapper's own folder for this build."""
        self.readable_caches: list[str] = values["read"]
        """The folders of the build cache's scopes that this build may read."""
        self.writable_cache: str = values["write"]
        """The folder of the scope that this build writes to. Empty if the cache is off."""
        self.toolchain: str = values["toolchain"]
        """The identity of the toolchain, which is part of every cache key."""
        self.toolchain_folders: tuple[str, ...] = tuple(values["folders"])
        """The folders whose contents that identity covers, so that their files need not be hashed."""
        self.paths = StablePaths(values["scratch"], values["cache"])
        self.cache: str = values["cache"]
        self.temp: str = values["temp"]
        self.slots: str = values["slots"]
        """The folder of the lock files that limit how many compilers run at once."""
        self.jobs: int = values["jobs"]
        self.targets: list[str] = values["targets"]
        """The cell's CUDA targets, such as `sm_90`."""
        self.replaces_targets: bool = values["replace"]
        self.supports_random_seed: bool = values["takes seed"]

    def key(self, parts: list[str]) -> str:
        """Return the cache key for some strings. It also covers the toolchain and the entries' format."""
        return hashlib.sha256(os.fsencode("\0".join([_FORMAT, self.toolchain, *parts]))).hexdigest()[:40]

    def has_family(self, family: str) -> bool:
        """Return whether any readable scope of the cache has the folder of a family of entries."""
        return any(os.path.isdir(os.path.join(folder, family)) for folder in self.readable_caches)

    def load(self, name: str) -> list[list[bytes]]:
        """Return the parts of an entry, from each scope of the cache that has it."""
        entries = []
        for folder in self.readable_caches:
            content = read_sealed(folder, name)
            if content is not None:
                entries.append(_split(zlib.decompress(content)))
        return entries

    def save(self, name: str, parts: list[bytes]) -> None:
        """Store an entry of several parts. Its first line gives their lengths."""
        lengths = b" ".join(b"%d" % len(part) for part in parts)
        write_sealed(self.writable_cache, name, zlib.compress(b"".join([lengths, b"\n", *parts]), 1))

    def add_to_journal(self, line: dict[str, object]) -> None:
        """Append a line of JSON to the journal, which gpuwheel reads after the build."""
        with open(os.path.join(self.home, "journal"), "a", encoding="utf-8") as journal:
            journal.write(json.dumps(line) + "\n")

    def tell_user(self, kind: str, text: str) -> None:
        """Leave a message for gpuwheel to show, unless there is one of that kind already."""
        file = os.path.join(self.home, "notices", f"{kind}.txt")
        if not os.path.exists(file):
            with open(f"{file}.{os.getpid()}", "w", encoding="utf-8") as stream:
                stream.write(text)
            os.replace(stream.name, file)


def compiler_environment() -> dict[str, str]:
    """Return the environment in which the real compiler runs."""
    return {**os.environ, INSIDE: "1"}


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write_file(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def digest_of(path: str) -> str:
    return hashlib.sha256(read_file(path)).hexdigest()


def _split(content: bytes) -> list[bytes]:
    """Split a stored entry into its parts, by the lengths on its first line."""
    start = content.index(b"\n") + 1
    parts = []
    for length in map(int, content[:start].split()):
        parts.append(content[start : start + length])
        start += length
    return parts
