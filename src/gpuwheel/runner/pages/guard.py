"""Decides which requests the server answers.

A page of another site must get nothing, even through a host name that resolves to this machine.
"""

import ipaddress
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.pages.render import problem_page

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"}
_LARGEST_FORM = 4096


def is_loopback(host: str) -> bool:
    """Check whether a host is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Guard:
    """Middleware that checks each request's host, origin, token and CSRF secret, and adds security headers."""

    token: str | None
    hosts: Collection[str] = ()
    """Further names under which the server is reached."""
    form_secret: str = field(default_factory=secrets.token_urlsafe)

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await self._refusal(request)
        if response is None:
            response = await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _refusal(self, request: Request) -> Response | None:
        """Return the response that refuses or redirects a request, or None if the request may go on."""
        host = request.headers.get("host", "")
        if not self._is_known_host(host):
            return PlainTextResponse("This server is not known by that name. See --allow-host.", 421)

        origin = request.headers.get("origin")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other sites are refused.", 403)

        if self.token and (refusal := self._check_token(request, self.token)):
            return refusal

        if request.method not in ("GET", "HEAD") and not await self._has_form_secret(request):
            remedy = "The server has started again since the page was loaded. Nothing was done; try once more."
            problem = GpuwheelError("the form is out of date", remedy=remedy)
            return HTMLResponse(problem_page(problem, request.url.path), 403)
        return None

    async def _has_form_secret(self, request: Request) -> bool:
        """Check that a form carries this server's CSRF secret. A body of unknown or excessive length is not read."""
        length = request.headers.get("content-length", "")
        body = b""
        if length.isdecimal() and int(length) <= _LARGEST_FORM:
            body = await request.body()
        fields = parse_qs(body.decode(errors="replace"))
        return _matches_secret(fields.get("csrf", [""])[0], self.form_secret)

    def _is_known_host(self, host: str) -> bool:
        """Check a Host header. With a token, this machine's name and any IP address are accepted too."""
        if host.startswith("["):
            name = host[1:].partition("]")[0].lower()
        else:
            name = host.partition(":")[0].lower()

        if is_loopback(name) or name in map(str.lower, self.hosts):
            return True
        if not self.token:
            return False
        return name == socket.gethostname().lower() or _is_ip_address(name)

    def _check_token(self, request: Request, token: str) -> Response | None:
        """Return None if a request has the token in a header or a cookie, and otherwise the response to send.

        A token in the address is moved into a cookie, by a redirect to the same address without it.
        """
        # Browsers share cookies between ports, so the name includes the port.
        cookie = f"gpuwheel-{request.scope['server'][1]}"
        if _matches_secret(request.query_params.get("token", ""), token):
            location = "/" + quote(request.scope["path"].lstrip("/"))
            other_parameters = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
            if other_parameters:
                location += f"?{urlencode(other_parameters)}"
            response = RedirectResponse(location, 303)
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
            return response

        given = request.headers.get("authorization", "").removeprefix("Bearer ") or request.cookies.get(cookie, "")
        if _matches_secret(given, token):
            return None
        return PlainTextResponse("Open the address that `gpuwheel serve` printed, with its token.", 401)


def _matches_secret(given: str, secret: str) -> bool:
    """Compare a value with a secret in constant time."""
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _is_ip_address(name: str) -> bool:
    """Check whether a host is given as an IPv4 or IPv6 address."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
