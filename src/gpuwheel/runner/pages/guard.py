"""Decides who may ask. A page of another site must get nothing, even through a name that resolves to this machine."""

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
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Guard:
    token: str | None
    hosts: Collection[str] = ()
    """Further names under which the server is reached."""
    form_secret: str = field(default_factory=secrets.token_urlsafe)

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await self._refusal(request) or await answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not self._is_ours(host):
            return PlainTextResponse("This server is not known by that name. See --allow-host.", 421)
        origin = request.headers.get("origin")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if self.token and (refusal := self._without_token(request, self.token)):
            return refusal
        if request.method not in ("GET", "HEAD"):
            length = request.headers.get("content-length", "")
            body = await request.body() if length.isdecimal() and int(length) <= _LARGEST_FORM else b""
            if not _is_same(parse_qs(body.decode(errors="replace")).get("csrf", [""])[0], self.form_secret):
                remedy = "The server has started again since the page was loaded. Nothing was done; try once more."
                problem = GpuwheelError("the form is out of date", remedy=remedy)
                return HTMLResponse(problem_page(problem, request.url.path), 403)
        return None

    def _is_ours(self, host: str) -> bool:
        name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
        if is_loopback(name) or name in map(str.lower, self.hosts):
            return True
        try:
            return bool(self.token and (name == socket.gethostname().lower() or ipaddress.ip_address(name)))
        except ValueError:
            return False

    def _without_token(self, request: Request, token: str) -> Response | None:
        """A token in the address becomes a cookie, and leaves the address. Cookies ignore ports, so the name has it."""
        cookie = f"gpuwheel-{request.scope['server'][1]}"
        if _is_same(request.query_params.get("token", ""), token):
            rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
            response = RedirectResponse(
                "/" + quote(request.scope["path"].lstrip("/")) + (f"?{rest}" if rest else ""), 303
            )
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
            return response
        given = request.headers.get("authorization", "").removeprefix("Bearer ") or request.cookies.get(cookie, "")
        if _is_same(given, token):
            return None
        return PlainTextResponse("Open the address that `gpuwheel serve` printed, with its token.", 401)


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
