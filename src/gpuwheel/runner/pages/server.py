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
from gpuwheel.runner.pages.routes import Pages
from gpuwheel.runner.store.runs import Store

_SHORTEST_TOKEN = 16


def serve(
    store: Store, host: str, port: int, hosts: Sequence[str], rates: tuple[str, ...], announce: Callable[[str], None]
) -> None:
    """`announce` gets the address to open. Wherever others can reach the server, it needs a token."""
    parse_rates(rates)
    token = os.environ.get("GPUWHEEL_SERVE_TOKEN") or (
        None if is_loopback(host) and not hosts else secrets.token_urlsafe()
    )
    if token and not re.fullmatch(rf"[\w-]{{{_SHORTEST_TOKEN},}}", token, re.ASCII):
        remedy = f"Use {_SHORTEST_TOKEN} or more letters, digits and hyphens."
        raise InputError("will not do as a token", where="GPUWHEEL_SERVE_TOKEN", remedy=remedy)
    guard = Guard(token, [*hosts, *([host] if token else [])])
    pages = Pages(store, guard.form_secret, rates)
    app = Starlette(
        routes=pages.routes(),
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={HTTPException: pages.problem, GpuwheelError: pages.problem},
    )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} at port {port}: {error.strerror}", remedy="Choose another --port."
        ) from error
    render.compile_templates()
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    announce(f"http://{name}:{listener.getsockname()[1]}/" + (f"?token={token}" if token else ""))
    settings = uvicorn.Config(
        app, log_level="warning", server_header=False, proxy_headers=False, timeout_graceful_shutdown=2
    )
    uvicorn.Server(settings).run([listener])
