"""HTTP requests, with retries and with errors that never show a secret.

The libraries are imported when the first request is made, so that importing this module costs nothing.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, TypeVar
from urllib.parse import urljoin, urlsplit

from gpuwheel.core.errors import GpuwheelError

if TYPE_CHECKING:
    from requests import Response
    from tenacity import RetryCallState

T = TypeVar("T")

_PAUSES = (0.5, 2.0)
"""The seconds between tries, after a transient failure."""
_LONGEST_WAIT = 300
"""A server that asks for more seconds than this is not waited for."""
_UNSTATED_PAUSE = 60
"""The seconds to wait after a rate limit whose end the server does not state."""
_TIMEOUT = 120
_CHUNK_BYTES = 2**20


class WebError(GpuwheelError):
    """A request failed. `status` is None if no whole answer came."""

    def __init__(
        self, url: str, cause: str, *, status: int | None = None, detail: str = "", retry_after: int | None = None
    ) -> None:
        remedy = "Check the address, the credentials and the network, and run the same command again."
        if retry_after is not None:
            remedy = f"The server asks for a pause, as at a rate limit. Run the same command again in {retry_after} s."
        super().__init__(cause, where=_printable(url), detail=detail, remedy=remedy)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed if it is tried again soon."""
        if self.retry_after is not None:  # GitHub's rate limit may come as a 403.
            return self.retry_after <= _LONGEST_WAIT
        return self.status is None or self.status == 429 or self.status >= 500


def is_same_server(url: str, other: str) -> bool:
    """Say whether two URLs are on one server. A step from http to https stays on the server."""
    one, two = urlsplit(url), urlsplit(other)
    return (one.hostname, one.port) == (two.hostname, two.port) and two.scheme in (one.scheme, "https")


@contextmanager
def opened(
    url: str,
    headers: Mapping[str, str],
    *,
    method: str = "GET",
    body: bytes | IO[bytes] | None = None,
    follows_to_other_servers: bool = True,
) -> Iterator["Response"]:
    """Make one request, and yield the response if it is a success. Its body has not been read yet.

    Without an `Authorization` header, credentials come from the URL or the netrc file. Only GET and HEAD follow
    redirects. A redirect that is not followed is an error with its status.
    """
    from requests.exceptions import InvalidSchema, MissingSchema, TooManyRedirects
    from urllib3.exceptions import HTTPError

    from gpuwheel.core.web_session import CredentialSafeSession

    try:
        with (
            CredentialSafeSession(
                has_credentials="Authorization" in headers, follows_to_other_servers=follows_to_other_servers
            ) as session,
            session.request(method, url, headers=dict(headers), data=body, stream=True, timeout=_TIMEOUT) as response,
        ):
            if response.status_code >= 300:
                raise _refusal(response)
            yield response
    except TooManyRedirects as error:
        raise WebError(url, "redirects without end", status=400) from error
    except (InvalidSchema, MissingSchema) as error:
        raise WebError(url, "is not an http or https URL, or its proxy is not", status=400) from error
    except ValueError as error:
        # Its text can quote a header, and so a token.
        raise WebError(url, "the address or the credentials hold a character that HTTP forbids", status=400) from error
    except (OSError, HTTPError) as error:
        raise WebError(url, f"no whole answer came: {_first_cause(error)}") from error


def retrying(attempt: Callable[[], T]) -> T:
    """Call a function that makes requests, and call it again after a transient failure. It must be safe to repeat."""
    import tenacity

    retry = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, WebError) and error.is_transient),
        stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
        wait=_pause_after,
        reraise=True,
    )
    return retry(attempt)


def fetch(url: str, headers: Mapping[str, str], *, follows_to_other_servers: bool = True) -> tuple[bytes, "Response"]:
    """GET a small document, with retries."""

    def attempt() -> tuple[bytes, "Response"]:
        with opened(url, headers, follows_to_other_servers=follows_to_other_servers) as response:
            return response.content, response

    return retrying(attempt)


def download(url: str, headers: Mapping[str, str], into: IO[bytes] | None = None) -> str:
    """GET a file, with retries, and return its sha256. `into` is an empty file that gets the content."""

    def attempt() -> str:
        digest = hashlib.sha256()
        if into:
            into.seek(0)
            into.truncate()
        with opened(url, headers) as response:
            for chunk in chunks_of(response):
                digest.update(chunk)
                if into:
                    into.write(chunk)
        return digest.hexdigest()

    return retrying(attempt)


def chunks_of(response: "Response") -> Iterator[bytes]:
    """Yield a response's body exactly as it was sent.

    Some servers declare a `.tar.gz` as gzip-encoded, and it must not be unpacked on the way.
    """
    yield from response.raw.stream(_CHUNK_BYTES, decode_content=False)


def length_of(response: "Response") -> int | None:
    """Return the size that the server states for the body."""
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def _pause_after(state: "RetryCallState") -> float:
    """Return the seconds to wait before the next try: the usual pause, or a longer one that the server asked for."""
    usual = _PAUSES[min(state.attempt_number, len(_PAUSES)) - 1]
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, WebError)
    return max(usual, error.retry_after or 0)


def _refusal(response: "Response") -> WebError:
    """Make the error for a response whose status is not a success."""
    status = response.status_code
    if response.is_redirect:
        target = urljoin(response.url, response.headers["Location"])
        return WebError(response.url, f"redirects to {_printable(target)}", status=status)
    detail = next(response.iter_content(1000), b"").decode(errors="replace")
    pause = _pause_asked_for(response, detail)
    return WebError(
        response.url, f"answered {status} {response.reason}", status=status, detail=detail, retry_after=pause
    )


def _pause_asked_for(response: "Response", text: str) -> int | None:
    """Return the seconds that a refusal says to wait. GitHub tells of a rate limit in any of three ways."""
    pause = response.headers.get("Retry-After", "")
    reset = response.headers.get("X-RateLimit-Reset", "")
    if pause.isdecimal():
        return int(pause)
    if response.status_code not in (403, 429):
        return None
    if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(0, int(reset) - int(time.time()))
    if "rate limit" in text.lower():
        return _UNSTATED_PAUSE
    return None


def _first_cause(error: BaseException) -> BaseException:
    """Return the error that began a chain. Those that wrap it quote the URL's query, which may be a signature."""
    while True:
        cause = error.__cause__ or error.__context__
        if not isinstance(cause, Exception) or isinstance(cause, GpuwheelError):
            return error
        error = cause


def _printable(url: str) -> str:
    """Return a URL without the signature or the password that it may carry."""
    scheme, separator, rest = url.partition("?")[0].partition("://")
    server, slash, path = rest.partition("/")
    return scheme + separator + server.rpartition("@")[2] + slash + path
