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
    # Each step is a binary to load, with the RPATH folders that it inherits from the binaries that loaded it.
    pending: list[tuple[str, frozenset[str]]] = [(path, frozenset()) for path in by_path]
    seen = set(pending)
    while pending:
        path, inherited = pending.pop()
        host = by_path[path].host
        if host is None:
            continue

        own = frozenset(_expand_origin(entry, path) for entry in host.rpaths if _ORIGIN.match(entry))
        has_runpath = bool(host.rpaths) and not host.passes_on_rpaths
        if has_runpath:
            # A RUNPATH hides the inherited folders from this binary, and is not passed on itself.
            searched = own
            passed_on = inherited
        else:
            searched = passed_on = own | inherited

        for name in host.needed:
            for candidate in _candidate_paths(name, path, searched):
                if candidate not in installed:
                    continue
                found.add(name)
                step = (candidate, passed_on)
                if candidate in by_path and step not in seen:
                    seen.add(step)
                    pending.append(step)
    return found


def _candidate_paths(name: str, binary_path: str, folders: Collection[str]) -> list[str]:
    """Return the paths at which the loader looks for a library. A name with a slash is a path, and is not searched."""
    if "/" in name:
        return [_expand_origin(name, binary_path)]
    return [posixpath.normpath(posixpath.join(folder, name)) for folder in folders]


def _expand_origin(entry: str, binary_path: str) -> str:
    """Replace a leading `$ORIGIN` with the binary's folder, and normalise the path."""
    origin = posixpath.dirname(binary_path) or "."
    return posixpath.normpath(_ORIGIN.sub(lambda _: origin, entry))
