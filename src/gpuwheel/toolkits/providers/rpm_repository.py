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
    name: str
    version: str
    release: str
    location: str
    """Its path below the repository's URL."""
    size: int
    sha256: str
    requires: tuple[str, ...]

    @property
    def order(self) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", f"{self.version}-{self.release}")]


def newest_packages(url: str) -> dict[str, Rpm]:
    """Return the newest version of each package for x86-64, by name. Raises ValueError for a damaged list."""
    try:
        contents = ElementTree.fromstring(web.fetch(f"{url}/repodata/repomd.xml", {})[0])
        location = _child(contents, "{*}data[@type='primary']/{*}location").attrib["href"]
        decompress = _DECOMPRESSORS[location.rpartition(".")[2]]
        listing = ElementTree.fromstring(decompress(web.fetch(f"{url}/{location}", {})[0]))
        packages = [_read(each) for each in listing if each.findtext("{*}arch") in ("x86_64", "noarch")]
    except (ElementTree.ParseError, KeyError, OSError, EOFError, lzma.LZMAError, zstd.ZstdError) as error:
        raise ValueError(repr(error)) from error
    return {package.name: package for package in sorted(packages, key=lambda package: package.order)}


def with_requirements(names: Iterable[str], packages: Mapping[str, Rpm]) -> list[Rpm]:
    """Return some packages with all that they require from the same repository. The rest is the system's."""
    found: dict[str, Rpm] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in packages and name not in found:
            found[name] = packages[name]
            waiting += packages[name].requires
    return [found[name] for name in sorted(found)]


def _read(package: ElementTree.Element) -> Rpm:
    version = _child(package, "{*}version").attrib
    requirements = package.iterfind("{*}format/{*}requires/{*}entry")
    return Rpm(
        name=package.findtext("{*}name", ""),
        version=version["ver"],
        release=version["rel"],
        location=_child(package, "{*}location").attrib["href"],
        size=int(_child(package, "{*}size").attrib["package"]),
        sha256=package.findtext("{*}checksum[@type='sha256']", ""),
        requires=tuple(entry.attrib["name"].removesuffix("(x86-64)") for entry in requirements),
    )


def _child(element: ElementTree.Element, path: str) -> ElementTree.Element:
    child = element.find(path)
    if child is None:
        raise KeyError(path)
    return child
