"""Sets up requests for `core.web`, which imports this module only when it makes a request."""

import ssl
from typing import Any
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter

from gpuwheel import __version__


class CredentialSafeSession(requests.Session):
    """A session for one request and its redirects. Credentials go only to the server that was asked first."""

    def __init__(self, *, has_credentials: bool, follows_to_other_servers: bool) -> None:
        super().__init__()
        self._may_leave = follows_to_other_servers
        self.mount("https://", _SystemCertificates())
        self.headers["User-Agent"] = f"gpuwheel/{__version__}"
        # Hashes and sizes are those of the file, and not of a compressed form of it.
        self.headers["Accept-Encoding"] = "identity"
        if has_credentials:
            # Without this, an entry in the netrc file would replace the caller's header.
            self.auth = lambda request: request

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        """Return where to go next, or None for a redirect that is not to be followed."""
        target = super().get_redirect_target(resp)
        if target is None or resp.request.method not in ("GET", "HEAD"):
            return None
        if not self._may_leave and self.should_strip_auth(resp.url, urljoin(resp.url, target)):
            return None
        return target

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Drop the credentials when a redirect leaves the server, and take no others from the netrc file."""
        if self.should_strip_auth(response.url, prepared_request.url or ""):
            prepared_request.headers.pop("Authorization", None)

    def rebuild_proxies(self, prepared_request: requests.PreparedRequest, proxies: Any) -> dict[str, str]:
        """Choose the proxy afresh after a redirect, so that NO_PROXY also holds for its target."""
        return super().rebuild_proxies(prepared_request, {})


class _SystemCertificates(HTTPAdapter):
    """Trusts the system's certificates and those in SSL_CERT_FILE, besides the bundle that requests uses."""

    def build_connection_pool_key_attributes(self, *arguments: Any, **keywords: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **keywords)
        return host, {**pool, "ssl_context": ssl.create_default_context()}
