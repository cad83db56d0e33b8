"""Reads the simple repository API, as HTML (PEP 503) and as JSON (PEP 691), through pypi-simple."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from gpuwheel.core import web
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.publish.files import ReleaseFile

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Link:
    """A link on a page of the static index, as it is written there."""

    attributes: dict[str, str | None]
    """The attributes of its anchor, `href` among them."""

    @property
    def url(self) -> str:
        return (self.attributes["href"] or "").partition("#")[0]

    @property
    def name(self) -> str:
        return _file_name(self.url)

    @property
    def hashes(self) -> dict[str, str]:
        """The hash in the URL's fragment, by its algorithm, if there is one."""
        fragment = (self.attributes["href"] or "").partition("#")[2]
        algorithm, _, digest = fragment.partition("=")
        if not digest:
            return {}
        return {algorithm: digest.lower()}


class _JsonPage(msgspec.Struct):
    """The part of a project's PEP 691 page that gpuwheel reads."""

    files: list[dict[str, Any]]


def links_in(page: bytes) -> list[Link]:
    """Return the links of a page that gpuwheel wrote, with every attribute, so that it can be written again."""
    from pypi_simple import RepositoryPage

    links = []
    for anchor in RepositoryPage.from_html(page, from_encoding="utf-8").links:
        links.append(Link({name: value for name, value in anchor.attrs.items() if isinstance(value, str)}))
    return links


@dataclass(frozen=True)
class SimpleIndex:
    """A package index as installers read it."""

    url: str
    """The index's URL, which ends with a slash."""
    credentials: Mapping[str, str]
    """The headers that log in. They are sent to this server alone."""

    def files_of(self, project: str) -> dict[str, DistributionPackage]:
        """Return a project's files by name. A project that the index does not have has none."""
        from pypi_simple import UnsupportedRepoVersionError

        url = f"{self.url}{project}/"
        try:
            page, response = web.fetch(url, {**_HEADERS, **self.credentials}, follows_to_other_servers=False)
        except web.WebError as error:
            # Private indexes send installers on to a public one for what they lack. That one's files are not theirs.
            if error.status and (error.status == 404 or 300 <= error.status < 400):
                return {}
            raise
        try:
            if "json" in response.headers.get("Content-Type", ""):
                return _files_in_json(page, response.url)
            return _files_in_html(page, response.url)
        except (ValueError, msgspec.DecodeError, UnsupportedRepoVersionError) as error:
            remedy = "Set release.check-url to the URL that pip takes as --index-url."
            raise GpuwheelError("is not a list of files", where=url, detail=str(error), remedy=remedy) from error

    def exists(self) -> bool:
        """Say whether the index's root page answers. A temporary failure raises WebError."""
        try:
            with web.opened(self.url, {**_HEADERS, **self.credentials}, follows_to_other_servers=False):
                return True
        except web.WebError as error:
            if error.is_transient:
                raise
            return False

    def has_same(self, listed: DistributionPackage, file: ReleaseFile) -> bool:
        """Say whether a listed file has the content of ours, by a hash that the index states or by downloading it."""
        if "sha256" in listed.digests:
            return listed.digests["sha256"].lower() == file.sha256
        for algorithm in ("sha512", "sha384", "md5"):
            if algorithm in listed.digests:
                with file.path.open("rb") as stream:
                    return hashlib.file_digest(stream, algorithm).hexdigest() == listed.digests[algorithm].lower()
        return web.download(listed.url, self._headers_for(listed)) == file.sha256

    def size_of(self, listed: DistributionPackage) -> int | None:
        """Return a listed file's size, from the listing or a HEAD request, or None if neither tells it."""
        if listed.size is not None:
            return listed.size
        try:
            with web.opened(listed.url, self._headers_for(listed), method="HEAD") as response:
                return web.length_of(response)
        except web.WebError:
            return None

    def _headers_for(self, listed: DistributionPackage) -> Mapping[str, str]:
        if web.is_same_server(self.url, listed.url):
            return self.credentials
        return {}


def _files_in_json(page: bytes, url: str) -> dict[str, DistributionPackage]:
    """Parse a JSON page. Like installers, it reads only the files, so the rest cannot stop a release."""
    from pypi_simple import DistributionPackage

    entries = msgspec.json.decode(page, type=_JsonPage).files
    files = [DistributionPackage.from_json_data(entry, base_url=url) for entry in entries]
    return {file.filename: file for file in files}


def _files_in_html(page: bytes, url: str) -> dict[str, DistributionPackage]:
    """Parse an HTML page. Like installers, it names files by their URLs: a server's listing may shorten link texts."""
    from pypi_simple import DistributionPackage, RepositoryPage

    links = RepositoryPage.from_html(page, base_url=url).links
    files = [DistributionPackage.from_link(link) for link in links]
    return {_file_name(file.url): file for file in files}


def _file_name(url: str) -> str:
    return unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
