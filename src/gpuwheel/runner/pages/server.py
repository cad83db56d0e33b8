"""Serves the pages."""

import os
import re
import secrets
import socket
from collections.abc import Callable, Sequence

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner.insight.usage import parse_rates
from gpuwheel.runner.pages import render
from gpuwheel.runner.pages.guard import Guard, is_loopback
from gpuwheel.runner.pages.routes import error_response, make_routes
from gpuwheel.runner.store.runs import Store

_SHORTEST_TOKEN = 16


def serve(
    store: Store, host: str, port: int, hosts: Sequence[str], rates: tuple[str, ...], announce: Callable[[str], None]
) -> None:
    """Serve the pages of a run store until interrupted. `announce` is called with the address to open.

    `hosts` are further names under which the server is reached. If others can reach it, it requires a token.
    """
    parse_rates(rates)  # Invalid rates should fail now, and not on a page.
    token = _choose_token(host, hosts)
    allowed_hosts = list(hosts)
    if token:
        allowed_hosts.append(host)

    guard = Guard(token, allowed_hosts)
    app = Starlette(
        routes=make_routes(store, guard.form_secret, rates),
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={HTTPException: error_response, GpuwheelError: error_response},
    )
    listener = _listen(host, port)
    render.compile_templates()
    announce(_address_to_open(host, listener.getsockname()[1], token))

    settings = uvicorn.Config(
        app, log_level="warning", server_header=False, proxy_headers=False, timeout_graceful_shutdown=2
    )
    uvicorn.Server(settings).run([listener])


def _choose_token(host: str, hosts: Sequence[str]) -> str | None:
    """Return the access token: the user's own, a random one if others can reach the server, or else None."""
    if token := os.environ.get("GPUWHEEL_SERVE_TOKEN"):
        if not re.fullmatch(rf"[\w-]{{{_SHORTEST_TOKEN},}}", token, re.ASCII):
            remedy = f"Use {_SHORTEST_TOKEN} or more letters, digits and hyphens."
            raise InputError("will not do as a token", where="GPUWHEEL_SERVE_TOKEN", remedy=remedy)
        return token
    if is_loopback(host) and not hosts:
        return None
    return secrets.token_urlsafe()


def _listen(host: str, port: int) -> socket.socket:
    """Open the server's listening socket, or raise an InputError."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} at port {port}: {error.strerror}", remedy="Choose another --port."
        ) from error


def _address_to_open(host: str, port: int, token: str | None) -> str:
    """Return the URL at which a browser reaches the server, with the token if there is one."""
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    elif ":" in host:
        host = f"[{host}]"

    address = f"http://{host}:{port}/"
    if token:
        address += f"?token={token}"
    return address
