"""Finds the credentials with which uv reads a package index, for a file that gpuwheel downloads itself."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, urlsplit

from gpuwheel.core.web import is_same_server
from gpuwheel.toolkits.pip_settings import uv_settings

_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


def with_login(url: str, env: Mapping[str, str]) -> str:
    """Return a file's URL with the credentials of an index on the same server, if uv's settings have any."""
    parts = urlsplit(url)
    for name, index in _indexes(env):
        login_in_url = urlsplit(index).netloc.rpartition("@")[0]
        login = _login_by_name(name, env) or login_in_url
        if login and "@" not in parts.netloc and is_same_server(index, url):
            return parts._replace(netloc=f"{login}@{parts.netloc}").geturl()
    return url


def _indexes(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name, which may be empty, and the URL of each index."""
    for variable in _VARIABLES:
        yield from re.findall(r"(?:([\w.-]+)=)?(https?://[^\s,]+)", env.get(variable, ""))

    for settings in uv_settings(env):
        for index in settings.get("index", ()):
            yield index.get("name", ""), index.get("url", "")
        urls = [settings.get("index-url", ""), *settings.get("extra-index-url", ()), *settings.get("find-links", ())]
        for url in urls:
            yield "", url


def _login_by_name(name: str, env: Mapping[str, str]) -> str:
    """Return `user:password` from uv's variables for a named index, or an empty string if they are not set."""
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    user = quote(env.get(f"{prefix}_USERNAME", ""), safe="")
    password = quote(env.get(f"{prefix}_PASSWORD", ""), safe="")
    if user or password:
        return f"{user}:{password}"
    return ""
