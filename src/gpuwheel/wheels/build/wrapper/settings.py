"""What gpuwheel tells the wrapper about the build, and how the wrapper answers."""

from __future__ import annotations

import hashlib
import json
import os
import zlib

from gpuwheel.wheels.build.wrapper.sealed import read_sealed, write_sealed
from gpuwheel.wheels.build.wrapper.stable_paths import StablePaths

INSIDE = "GPUWHEEL_IN_COMPILER"
"""Set for the compiler, whose own calls of the host compiler are no business of the cache's."""
TRIAL = "GPUWHEEL_TRIAL"
"""Set where a build system only tries the compiler on a tiny program."""
TRIAL_HEADER = "GPUWHEEL_TRIAL_HEADER"
"""Names a header that such a program gets, if it is in CUDA."""

_FORMAT = "3"
"""Part of the name of each entry. Change it with their layout."""


class WrapperSettings:
    def __init__(self, file: str) -> None:
        values = json.loads(read_file(file))
        self.home = os.path.dirname(file)
        """The wrapper's own folder for this build."""
        self.readable: list[str] = values["read"]
        self.writable: str = values["write"]
        """The folder of the build cache. Empty if the cache is off."""
        self.toolchain: str = values["toolchain"]
        self.toolchain_folders: tuple[str, ...] = tuple(values["folders"])
        """The folders whose contents follow from `toolchain`."""
        self.paths = StablePaths(values["scratch"], values["cache"])
        self.cache: str = values["cache"]
        self.temp: str = values["temp"]
        self.slots: str = values["slots"]
        self.jobs: int = values["jobs"]
        self.targets: list[str] = values["targets"]
        self.replaces_targets: bool = values["replace"]
        self.takes_seed: bool = values["takes seed"]

    def key(self, parts: list[str]) -> str:
        """Return a digest that names an entry of the cache."""
        return hashlib.sha256(os.fsencode("\0".join([_FORMAT, self.toolchain, *parts]))).hexdigest()[:40]

    def has_family(self, family: str) -> bool:
        """Say whether the cache has any entry in a folder."""
        return any(os.path.isdir(os.path.join(folder, family)) for folder in self.readable)

    def load(self, name: str) -> list[list[bytes]]:
        """Return the parts of an entry, from each scope of the cache that has it."""
        found = (read_sealed(folder, name) for folder in self.readable)
        return [_split(zlib.decompress(content)) for content in found if content is not None]

    def save(self, name: str, parts: list[bytes]) -> None:
        lengths = b" ".join(b"%d" % len(part) for part in parts)
        write_sealed(self.writable, name, zlib.compress(b"".join([lengths, b"\n", *parts]), 1))

    def add_to_journal(self, line: dict[str, object]) -> None:
        with open(os.path.join(self.home, "journal"), "a", encoding="utf-8") as journal:
            journal.write(json.dumps(line) + "\n")

    def tell_user(self, kind: str, text: str) -> None:
        """Leave a message for gpuwheel to say, unless there is one of that kind already."""
        file = os.path.join(self.home, "notices", f"{kind}.txt")
        if not os.path.exists(file):
            with open(f"{file}.{os.getpid()}", "w", encoding="utf-8") as stream:
                stream.write(text)
            os.replace(stream.name, file)


def compiler_environment() -> dict[str, str]:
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
    start = content.index(b"\n") + 1
    parts = []
    for length in map(int, content[:start].split()):
        parts.append(content[start : start + length])
        start += length
    return parts
