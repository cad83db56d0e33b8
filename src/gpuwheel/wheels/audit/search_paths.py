"""Follows the search paths of ELF libraries as the dynamic loader does."""

import posixpath
import re
from collections.abc import Collection, Sequence

from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import installed_path

_ORIGIN = re.compile(r"^\$(ORIGIN\b|\{ORIGIN\})")


def libraries_found(binaries: Sequence[Binary], installed: Collection[str]) -> set[str]:
    """Return the names of the libraries that the loader finds, whichever of a wheel's binaries is loaded first.

    `installed` has the paths below site-packages of the libraries that the wheel and its dependencies install.
    """
    by_path = {installed_path(binary.path): binary for binary in binaries}
    found: set[str] = set()
    waiting: list[tuple[str, frozenset[str]]] = [(path, frozenset()) for path in by_path]
    seen = set(waiting)
    while waiting:
        path, inherited = waiting.pop()
        host = by_path[path].host
        if host is None:
            continue
        own = frozenset(_expanded(entry, path) for entry in host.rpaths if _ORIGIN.match(entry))
        has_runpath = bool(host.rpaths) and not host.passes_on_rpaths
        folders = own if has_runpath else own | inherited
        for name in host.needed:
            places = [_expanded(name, path)] if "/" in name else [posixpath.join(folder, name) for folder in folders]
            for place in filter(installed.__contains__, map(posixpath.normpath, places)):
                found.add(name)
                step = (place, inherited if has_runpath else folders)
                if place in by_path and step not in seen:
                    seen.add(step)
                    waiting.append(step)
    return found


def _expanded(entry: str, binary_path: str) -> str:
    return posixpath.normpath(_ORIGIN.sub(lambda _: posixpath.dirname(binary_path) or ".", entry))
