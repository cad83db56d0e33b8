"""The part of GitHub's REST API that releases need."""

import os
import re
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import quote

import msgspec

from gpuwheel.core import web
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.git import ask_git
from gpuwheel.wheels.config.release_values import check_url
from gpuwheel.wheels.config.values import parse_each

T = TypeVar("T")
_PAGE = 100


class Release(msgspec.Struct, frozen=True):
    id: int
    tag_name: str
    html_url: str
    upload_url: str
    draft: bool = False
    prerelease: bool = False
    immutable: bool = False
    body: str | None = None


class Asset(msgspec.Struct, frozen=True):
    id: int
    name: str
    size: int
    state: str = "uploaded"
    """A broken upload leaves an asset in another state."""
    digest: str | None = None


@dataclass(frozen=True)
class Repository:
    url: str
    token: str = field(repr=False)

    @classmethod
    def of(cls, project: Path) -> "Repository":
        token = os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip()
        if not token:
            raise InputError("a GitHub release needs a token", remedy="Set GITHUB_TOKEN to one with contents: write.")
        name, api = os.environ.get("GITHUB_REPOSITORY"), os.environ.get("GITHUB_API_URL")
        if not name:
            remote = ask_git(project, "remote", "get-url", "origin")
            match = re.search(r"([\w.-]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", remote)
            name = match[2] if match and (api or match[1] == "github.com") else ""
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII):
            remedy = "Set GITHUB_REPOSITORY to OWNER/NAME, and for GitHub Enterprise GITHUB_API_URL too."
            raise InputError("cannot tell the repository on GitHub", remedy=remedy)
        parse_each([api] if api else [], check_url, "GITHUB_API_URL")
        return cls(f"{(api or 'https://api.github.com').rstrip('/')}/repos/{name}", token)

    def release_of(self, tag: str) -> Release | None:
        """A draft cannot be looked up by its tag, so it has to be found in the list."""
        if published := self._get_if_any(f"releases/tags/{quote(tag, safe='')}", Release):
            return published
        return next((each for each in self._pages("releases", list[Release]) if each.tag_name == tag), None)

    def create_release(self, **fields: Any) -> Release:
        return self._decoded(self._change("POST", "releases", fields), Release)

    def update_release(self, release: Release, **fields: Any) -> Release:
        return self._decoded(self._change("PATCH", f"releases/{release.id}", fields), Release)

    def assets_of(self, release: Release) -> dict[str, Asset]:
        return {asset.name: asset for asset in self._pages(f"releases/{release.id}/assets", list[Asset])}

    def upload(self, release: Release, name: str, content: IO[bytes], size: int) -> Asset:
        url = f"{release.upload_url.partition('{')[0]}?name={quote(name, safe='')}"
        headers = self._headers | {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        with web.opened(url, headers, method="POST", body=content) as response:
            return self._decoded(response.content, Asset)

    def delete(self, asset: Asset) -> None:
        self._change("DELETE", f"releases/assets/{asset.id}", None)

    def sha256_of(self, asset: Asset) -> str:
        """Older assets and older servers state no digest."""
        if asset.digest and asset.digest.startswith("sha256:"):
            return asset.digest.removeprefix("sha256:")
        headers = self._headers | {"Accept": "application/octet-stream"}
        return web.download(f"{self.url}/releases/assets/{asset.id}", headers)

    def point_tag(self, tag: str, commit: str) -> None:
        if self._get_if_any(f"git/ref/tags/{quote(tag)}", dict[str, Any]):
            self._change("PATCH", f"git/refs/tags/{quote(tag)}", {"sha": commit, "force": True})
        else:
            self._change("POST", "git/refs", {"ref": f"refs/tags/{tag}", "sha": commit})

    @property
    def _headers(self) -> dict[str, str]:
        return {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self.token}",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    def _get(self, path: str, kind: type[T]) -> T:
        return self._decoded(web.fetch(f"{self.url}/{path}", self._headers)[0], kind)

    def _get_if_any(self, path: str, kind: type[T]) -> T | None:
        try:
            return self._get(path, kind)
        except web.WebError as error:
            if error.status == 404:
                return None
            raise

    def _pages(self, path: str, kind: type[list[T]]) -> list[T]:
        items: list[T] = []
        for number in count(1):
            page = self._get(f"{path}?per_page={_PAGE}&page={number}", kind)
            items += page
            if len(page) < _PAGE:
                break
        return items

    def _change(self, method: str, path: str, fields: dict[str, Any] | None) -> bytes:
        body = None if fields is None else msgspec.json.encode(fields)
        headers = self._headers | {"Content-Type": "application/json"}
        try:
            with web.opened(f"{self.url}/{path}", headers, method=method, body=body) as response:
                return response.content
        except web.WebError as error:
            if error.status in (403, 404) and error.retry_after is None:
                error.remedy = "Give GITHUB_TOKEN the permission contents: write, and run the same command again."
            raise

    def _decoded(self, answer: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            message = f"does not answer as GitHub's API does: {error}"
            raise GpuwheelError(message, where=self.url, remedy="Check GITHUB_API_URL.") from error
