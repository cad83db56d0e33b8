"""A client for the parts of GitHub's REST API that gpuwheel uses: releases, tags and workflow runs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from gpuwheel.core import web
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.git import ask_git
from gpuwheel.wheels.config.release_values import check_url
from gpuwheel.wheels.config.values import parse_each

T = TypeVar("T")
_PAGE_SIZE = 100


class GithubRelease(msgspec.Struct, frozen=True):
    """A release as GitHub's API describes it."""

    id: int
    tag_name: str
    html_url: str
    upload_url: str
    draft: bool = False
    prerelease: bool = False
    immutable: bool = False
    body: str | None = None


class Asset(msgspec.Struct, frozen=True):
    """A file that is attached to a release."""

    id: int
    name: str
    size: int
    state: str = "uploaded"
    """A broken upload leaves an asset in another state."""
    digest: str | None = None


class RepositoryId(msgspec.Struct, frozen=True):
    """A repository in a workflow run's description, of which only the id is read."""

    id: int


class WorkflowRun(msgspec.Struct, frozen=True):
    """One run of a workflow on GitHub Actions."""

    id: int
    path: str
    event: str
    head_sha: str
    repository: RepositoryId
    head_repository: RepositoryId | None = None
    head_branch: str | None = None
    conclusion: str | None = None


class RunArtifact(msgspec.Struct, frozen=True):
    """An artifact that a workflow run uploaded."""

    name: str
    expired: bool


class RunStep(msgspec.Struct, frozen=True):
    """A step of a job, and how it ended."""

    name: str
    conclusion: str | None = None


class RunJob(msgspec.Struct, frozen=True):
    """A job of a workflow run, with its steps."""

    name: str
    steps: tuple[RunStep, ...] = ()


class _ActionsPage(msgspec.Struct, frozen=True):
    """One page of a list under `actions/`. Only the field that was asked for is filled."""

    workflow_runs: tuple[WorkflowRun, ...] = ()
    artifacts: tuple[RunArtifact, ...] = ()
    jobs: tuple[RunJob, ...] = ()


@dataclass(frozen=True)
class Repository:
    """One repository on GitHub, reached through its API URL with a token."""

    url: str
    token: str = field(repr=False)

    @classmethod
    def of(cls, project: Path, purpose: str = "a GitHub release", permission: str = "contents: write") -> "Repository":
        """Return the repository that the environment or the project's git remote names.

        `purpose` and `permission` go into the error for a missing token.
        """
        token = os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip()
        if not token:
            raise InputError(f"{purpose} needs a token", remedy=f"Set GITHUB_TOKEN to one with {permission}.")

        api = os.environ.get("GITHUB_API_URL")
        name = os.environ.get("GITHUB_REPOSITORY", "")
        if not name:
            remote = ask_git(project, "remote", "get-url", "origin")
            match = re.search(r"([\w.-]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", remote)
            if match and (api or match[1] == "github.com"):
                name = match[2]
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII):
            remedy = "Set GITHUB_REPOSITORY to OWNER/NAME, and for GitHub Enterprise GITHUB_API_URL too."
            raise InputError("cannot tell the repository on GitHub", remedy=remedy)

        if api:
            parse_each([api], check_url, "GITHUB_API_URL")
        else:
            api = "https://api.github.com"
        return cls(f"{api.rstrip('/')}/repos/{name}", token)

    def release_of(self, tag: str) -> GithubRelease | None:
        """Return a tag's release, or None. A draft cannot be looked up by its tag, so the list is searched too."""
        if published := self._get_if_any(f"releases/tags/{quote(tag, safe='')}", GithubRelease):
            return published
        for release in self._pages("releases", list[GithubRelease]):
            if release.tag_name == tag:
                return release
        return None

    def create_release(self, **fields: Any) -> GithubRelease:
        return self._decoded(self._change("POST", "releases", fields), GithubRelease)

    def update_release(self, release: GithubRelease, **fields: Any) -> GithubRelease:
        return self._decoded(self._change("PATCH", f"releases/{release.id}", fields), GithubRelease)

    def assets_of(self, release: GithubRelease) -> dict[str, Asset]:
        return {asset.name: asset for asset in self._pages(f"releases/{release.id}/assets", list[Asset])}

    def upload(self, release: GithubRelease, name: str, content: IO[bytes], size: int) -> Asset:
        """Attach `content` to a release as an asset of this name."""
        url = f"{release.upload_url.partition('{')[0]}?name={quote(name, safe='')}"
        headers = self._headers | {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        with web.opened(url, headers, method="POST", body=content) as response:
            return self._decoded(response.content, Asset)

    def delete(self, asset: Asset) -> None:
        self._change("DELETE", f"releases/assets/{asset.id}", None)

    def sha256_of(self, asset: Asset) -> str:
        """Return an asset's SHA-256. It downloads the asset if GitHub states no digest, as for older assets."""
        if asset.digest and asset.digest.startswith("sha256:"):
            return asset.digest.removeprefix("sha256:")
        headers = self._headers | {"Accept": "application/octet-stream"}
        return web.download(f"{self.url}/releases/assets/{asset.id}", headers)

    def has_tag(self, tag: str) -> bool:
        return self._get_if_any(f"git/ref/tags/{quote(tag)}", dict[str, Any]) is not None

    def point_tag(self, tag: str, commit: str) -> None:
        """Move a tag to a commit, or create it there."""
        if self.has_tag(tag):
            self._change("PATCH", f"git/refs/tags/{quote(tag)}", {"sha": commit, "force": True})
        else:
            self._change("POST", "git/refs", {"ref": f"refs/tags/{tag}", "sha": commit})

    def workflow_run(self, run_id: int) -> WorkflowRun | None:
        return self._get_if_any(f"actions/runs/{run_id}", WorkflowRun)

    def workflow_runs(self, workflow: str, most: int, **filters: str) -> tuple[WorkflowRun, ...]:
        """Return the latest runs of a workflow file, newest first."""
        query = urlencode({**filters, "per_page": most})
        return self._get(f"actions/workflows/{quote(workflow, safe='')}/runs?{query}", _ActionsPage).workflow_runs

    def artifacts_of(self, run: WorkflowRun) -> list[RunArtifact]:
        artifacts: list[RunArtifact] = []
        for page in self._actions_pages(f"runs/{run.id}/artifacts"):
            artifacts += page.artifacts
        return artifacts

    def jobs_of(self, run: WorkflowRun) -> list[RunJob]:
        jobs: list[RunJob] = []
        for page in self._actions_pages(f"runs/{run.id}/jobs"):
            jobs += page.jobs
        return jobs

    def _actions_pages(self, path: str) -> Iterator[_ActionsPage]:
        """Yield each page of a list of artifacts or jobs."""
        for number in count(1):
            page = self._get(f"actions/{path}?per_page={_PAGE_SIZE}&page={number}", _ActionsPage)
            yield page
            if len(page.artifacts) + len(page.jobs) < _PAGE_SIZE:
                return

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
        """Fetch and decode a resource, or return None if there is none."""
        try:
            return self._get(path, kind)
        except web.WebError as error:
            if error.status == 404:
                return None
            raise

    def _pages(self, path: str, kind: type[list[T]]) -> list[T]:
        """Return the items on all pages of a list."""
        items: list[T] = []
        for number in count(1):
            page = self._get(f"{path}?per_page={_PAGE_SIZE}&page={number}", kind)
            items += page
            if len(page) < _PAGE_SIZE:
                break
        return items

    def _change(self, method: str, path: str, fields: dict[str, Any] | None) -> bytes:
        """Send a request that changes the repository, with `fields` as JSON, and return the response's body."""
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
        """Decode a JSON response. Raises GpuwheelError if it does not have the expected shape."""
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            message = f"does not answer as GitHub's API does: {error}"
            raise GpuwheelError(message, where=self.url, remedy="Check GITHUB_API_URL.") from error
