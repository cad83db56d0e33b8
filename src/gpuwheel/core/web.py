"""HTTP requests whose credentials go to one server only."""

import hashlib
import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypeVar
from urllib.parse import urljoin, urlsplit

from gpuwheel import __version__
from gpuwheel.core.errors import GpuwheelError

T = TypeVar("T")

_PAUSES = (0.5, 2.0)
"""The seconds between tries, after a fault that may pass."""
_LONGEST_WAIT = 300
"""A server that asks for more seconds than this is not waited for."""
_REDIRECTS = (301, 302, 303, 307, 308)
_TIMEOUT = 120


class WebError(GpuwheelError):
    """A request failed. `status` is None if no whole answer came."""

    def __init__(
        self, url: str, cause: str, *, status: int | None = None, detail: str = "", retry_after: int | None = None
    ) -> None:
        remedy = "Check the address, the credentials and the network, and run the same command again."
        if retry_after is not None:
            remedy = f"The server asks for a pause. Run the same command again in {retry_after} s."
        super().__init__(cause, where=_printable(url), detail=detail, remedy=remedy)
        self.status = status
        self.retry_after = retry_after

    @property
    def may_pass(self) -> bool:
        if self.retry_after is not None:  # GitHub's rate limit may come as a 403.
            return self.retry_after <= _LONGEST_WAIT
        return self.status is None or self.status == 429 or self.status >= 500


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_arguments: Any, **_keywords: Any) -> None:
        return None


def is_same_server(url: str, other: str) -> bool:
    """A step from http to https stays on the server."""
    one, two = urlsplit(url), urlsplit(other)
    return (one.hostname, one.port) == (two.hostname, two.port) and two.scheme in (one.scheme, "https")


@contextmanager
def opened(
    url: str,
    headers: Mapping[str, str],
    *,
    method: str = "GET",
    body: bytes | IO[bytes] | None = None,
    may_leave: bool = True,
) -> Iterator[http.client.HTTPResponse]:
    """Yield a good answer. Unless `may_leave`, a redirect to another server is an error with that status."""
    try:
        with _follow(url, dict(headers), method, body, may_leave) as response:
            yield response
    except (OSError, http.client.HTTPException) as error:
        raise WebError(url, f"no whole answer came: {getattr(error, 'reason', error)}") from error
    except ValueError as error:
        # Its text can quote a header, and so a token.
        raise WebError(url, "the address or the credentials hold a character that HTTP forbids", status=400) from error


def retrying(attempt: Callable[[], T]) -> T:
    """Try again after a fault that may pass."""
    for pause in _PAUSES:
        try:
            return attempt()
        except WebError as error:
            if not error.may_pass:
                raise
            time.sleep(max(pause, error.retry_after or 0))
    return attempt()


def fetch(url: str, headers: Mapping[str, str], *, may_leave: bool = True) -> tuple[bytes, http.client.HTTPResponse]:
    """GET a small document."""

    def attempt() -> tuple[bytes, http.client.HTTPResponse]:
        with opened(url, headers, may_leave=may_leave) as response:
            return response.read(), response

    return retrying(attempt)


def download(url: str, headers: Mapping[str, str], into: IO[bytes] | None = None) -> str:
    """Return the sha256 of what is at a URL."""
    digest = hashlib.sha256()
    with opened(url, headers) as response:
        while chunk := response.read(2**20):
            digest.update(chunk)
            if into:
                into.write(chunk)
        if response.length:
            raise WebError(url, "the connection closed early")
    return digest.hexdigest()


def _follow(
    url: str, headers: dict[str, str], method: str, body: bytes | IO[bytes] | None, may_leave: bool
) -> http.client.HTTPResponse:
    opener = urllib.request.build_opener(_NoRedirects)
    for _ in range(10):
        if urlsplit(url).scheme not in ("http", "https"):
            raise WebError(url, "is not an http or https URL", status=400)
        request = urllib.request.Request(url, body, {"User-Agent": f"gpuwheel/{__version__}", **headers}, method=method)
        try:
            response: http.client.HTTPResponse = opener.open(request, timeout=_TIMEOUT)
        except urllib.error.HTTPError as error:
            with error:
                status, location = error.code, error.headers.get("Location")
                if not (status in _REDIRECTS and location and method in ("GET", "HEAD")):
                    raise _refusal(url, error) from error
            target = urljoin(url, location)
            if not is_same_server(url, target):
                if not may_leave:
                    raise WebError(url, f"redirects to {_printable(target)}", status=status) from error
                headers.pop("Authorization", None)
            url = target
        else:
            return response
    raise WebError(url, "redirects without end", status=400)


def _refusal(url: str, answer: urllib.error.HTTPError) -> WebError:
    pause = answer.headers.get("Retry-After", "")
    return WebError(
        url,
        f"answered {answer.code} {answer.reason}",
        status=answer.code,
        detail=answer.read(1000).decode(errors="replace"),
        retry_after=int(pause) if pause.isdecimal() else None,
    )


def _printable(url: str) -> str:
    """A link from a server may carry a signature or a password."""
    scheme, separator, rest = url.partition("?")[0].partition("://")
    server, slash, path = rest.partition("/")
    return scheme + separator + server.rpartition("@")[2] + slash + path
