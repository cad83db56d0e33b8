"""Reads the list of packages of a dnf repository."""

import gzip
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

from gpuwheel.core import web

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gz": gzip.decompress,
    "xz": lzma.decompress,
    "zst": zstd.decompress,
}


@dataclass(frozen=True)
class Rpm:
    """One package in a repository's list."""

    name: str
    version: str
    release: str
    location: str
    """Its path below the repository's URL."""
    size: int
    sha256: str
    requires: tuple[str, ...]

    @property
    def sort_key(self) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", f"{self.version}-{self.release}")]


def newest_packages(url: str) -> dict[str, Rpm]:
    """Return the newest version of each package for x86-64, by name. Raises ValueError for a damaged list."""
    try:
        contents = ElementTree.fromstring(web.fetch(f"{url}/repodata/repomd.xml", {})[0])
        location = _required_child(contents, "{*}data[@type='primary']/{*}location").attrib["href"]
        decompress = _DECOMPRESSORS[location.rpartition(".")[2]]
        listing = ElementTree.fromstring(decompress(web.fetch(f"{url}/{location}", {})[0]))
        packages = []
        for element in listing:
            if element.findtext("{*}arch") in ("x86_64", "noarch"):
                packages.append(_parse_package(element))
    except (ElementTree.ParseError, KeyError, OSError, EOFError, lzma.LZMAError, zstd.ZstdError) as error:
        raise ValueError(repr(error)) from error

    # A later version of a package replaces an earlier one.
    packages.sort(key=lambda package: package.sort_key)
    return {package.name: package for package in packages}


def with_requirements(names: Iterable[str], packages: Mapping[str, Rpm]) -> list[Rpm]:
    """Return the named packages and all that they require, sorted by name.

    Requirements that the repository does not have are left to the system.
    """
    found: dict[str, Rpm] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in packages and name not in found:
            found[name] = packages[name]
            waiting += packages[name].requires
    return [found[name] for name in sorted(found)]


def _parse_package(package: ElementTree.Element) -> Rpm:
    """Convert a <package> element of the repository's list."""
    version = _required_child(package, "{*}version").attrib
    requirements = package.iterfind("{*}format/{*}requires/{*}entry")
    return Rpm(
        name=package.findtext("{*}name", ""),
        version=version["ver"],
        release=version["rel"],
        location=_required_child(package, "{*}location").attrib["href"],
        size=int(_required_child(package, "{*}size").attrib["package"]),
        sha256=package.findtext("{*}checksum[@type='sha256']", ""),
        requires=tuple(entry.attrib["name"].removesuffix("(x86-64)") for entry in requirements),
    )


def _required_child(element: ElementTree.Element, path: str) -> ElementTree.Element:
    """Return the first element at a path. Raise KeyError if there is none."""
    child = element.find(path)
    if child is None:
        raise KeyError(path)
    return child
