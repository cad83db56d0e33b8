"""Reads the simple repository API, as HTML (PEP 503) and as JSON (PEP 691)."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

import msgspec

from gpuwheel.core import web
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.publish.files import ReleaseFile

_JSON = "application/vnd.pypi.simple.v1+json"
_HEADERS = {
    "Accept": f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Link:
    attributes: dict[str, str | None]
    """Those of an anchor, `href` among them."""

    @property
    def url(self) -> str:
        return (self.attributes["href"] or "").partition("#")[0]

    @property
    def name(self) -> str:
        return unquote(self.url.partition("?")[0].rstrip("/").rpartition("/")[2])

    @property
    def hashes(self) -> dict[str, str]:
        algorithm, _, digest = (self.attributes["href"] or "").partition("#")[2].partition("=")
        return {algorithm: digest.lower()} if digest else {}


class Listed(msgspec.Struct, frozen=True):
    """A file on an index."""

    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None


class _Project(msgspec.Struct):
    files: list[Listed]


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and dict(attrs).get("href"):
            self.links.append(Link(dict(attrs)))


def links_in(page: bytes) -> list[Link]:
    parser = _Anchors()
    parser.feed(page.decode(errors="replace"))
    return parser.links


@dataclass(frozen=True)
class SimpleIndex:
    url: str
    """It ends with a slash."""
    credentials: Mapping[str, str]
    """Headers for this server alone."""

    def files_of(self, project: str) -> dict[str, Listed]:
        """By file name. A project that the index does not have has none."""
        url = f"{self.url}{project}/"
        try:
            page, response = web.fetch(url, {**_HEADERS, **self.credentials}, may_leave=False)
        except web.WebError as error:
            # Private indexes send installers on to a public one for what they lack. That one's files are not theirs.
            if error.status and (error.status == 404 or 300 <= error.status < 400):
                return {}
            raise
        if response.headers.get_content_type().endswith("json"):
            try:
                files = msgspec.json.decode(page, type=_Project).files
            except msgspec.DecodeError as error:
                remedy = "Set release.check-url to the URL that pip takes as --index-url."
                raise GpuwheelError(f"is not a list of files: {error}", where=url, remedy=remedy) from error
        else:
            files = [Listed(link.name, link.url, link.hashes) for link in links_in(page)]
        return {each.filename: msgspec.structs.replace(each, url=urljoin(response.url, each.url)) for each in files}

    def exists(self) -> bool:
        try:
            with web.opened(self.url, {**_HEADERS, **self.credentials}, may_leave=False):
                return True
        except web.WebError as error:
            if error.may_pass:
                raise
            return False

    def has_same(self, listed: Listed, file: ReleaseFile) -> bool:
        """Compare by a hash that the index states, or else by downloading."""
        if "sha256" in listed.hashes:
            return listed.hashes["sha256"].lower() == file.sha256
        if algorithm := next((name for name in ("sha512", "sha384", "md5") if name in listed.hashes), None):
            with file.path.open("rb") as stream:
                return hashlib.file_digest(stream, algorithm).hexdigest() == listed.hashes[algorithm].lower()
        return web.download(listed.url, self._headers_for(listed)) == file.sha256

    def size_of(self, listed: Listed) -> int | None:
        if listed.size is not None:
            return listed.size
        try:
            with web.opened(listed.url, self._headers_for(listed), method="HEAD") as response:
                length = response.headers.get("Content-Length", "")
        except web.WebError:
            return None
        return int(length) if length.isdecimal() else None

    def _headers_for(self, listed: Listed) -> Mapping[str, str]:
        return self.credentials if web.is_same_server(self.url, listed.url) else {}
