"""Gives the folders of a build names that are the same on every machine."""

from __future__ import annotations

import os
import re

BUILD = "/gpuwheel/build/"
"""The stable name of a cell's own folder."""
CACHE = "/gpuwheel/cache/"
"""The stable name of gpuwheel's cache, which holds the toolchains."""
RPATH_PADDING = "/gpuwheel/padding_"
"""How the last entry of a padded RPATH begins. The repair erases such an RPATH, but cannot free its space."""

_LONGEST_CACHE = 200
# nvcc splits the host compiler's options at commas and spaces, and passes them through a shell.
_PLAIN_PATH = re.compile(r"[\w./+@-]+")


class StablePaths:
    """Translates between this machine's build and cache folders and their stable names."""

    def __init__(self, scratch: str, cache: str) -> None:
        # A folder has two names if a link leads to it. The real one comes first, since the tracer reports that.
        self._names: dict[str, str] = {}
        for folder, name in ((scratch, BUILD), (cache, CACHE)):
            self._names[os.path.join(os.path.realpath(folder), "")] = name
            self._names[os.path.join(folder, "")] = name

    def stable(self, text: str) -> str:
        """Return a text with the stable names in place of this machine's."""
        return re.sub("|".join(map(re.escape, self._names)), lambda match: self._names[match[0]], text)

    def local(self, text: str) -> str:
        """Return a text with this machine's names in place of the stable ones."""
        for folder, name in self._names.items():
            text = text.replace(name, folder)
        return text

    def compiler_flags(self) -> list[str]:
        """Return the flags with which gcc and clang write the stable names into what they compile."""
        flags = []
        for folder, name in reversed(self._names.items()):  # The outermost comes first, since the last match wins.
            if _PLAIN_PATH.fullmatch(folder):
                flags.append(f"-ffile-prefix-map={folder}={name}")
        return flags

    def rpath_padding(self, rpaths: set[str]) -> str:
        """Return an RPATH entry that makes the whole RPATH equally long on every machine, wherever its cache is.

        The result is empty if no entry lies in the cache.
        """
        caches = [folder for folder, name in self._names.items() if name == CACHE]
        shortfalls = []
        for rpath in rpaths:
            for entry in rpath.split(":"):
                for cache in caches:
                    if entry.startswith(cache):
                        shortfalls.append(_LONGEST_CACHE - len(os.fsencode(cache)))
        if not shortfalls:
            return ""
        return RPATH_PADDING + "_" * sum(shortfalls)

    def in_line_markers(self, preprocessed: bytes) -> bytes:
        """Return a preprocessor's output with the stable names in its line markers, and nowhere else."""
        for folder, name in self._names.items():
            marker = rb'(\n# \d+ ")' + re.escape(os.fsencode(folder))
            preprocessed = re.sub(marker, rb"\1" + name.encode(), b"\n" + preprocessed)[1:]
        return preprocessed
