"""A release on GitHub: a tag's, which never changes, or the rolling pre-release, which is replaced."""

import hashlib
import io
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import count
from typing import IO, NamedTuple
from urllib.parse import quote

from gpuwheel.core import progress, web
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.wording import size_text, some_of
from gpuwheel.wheels.publish.destination import Destination, conflict
from gpuwheel.wheels.publish.file_set import FileSet
from gpuwheel.wheels.publish.files import ReleaseFile
from gpuwheel.wheels.publish.github_api import Asset, GithubRelease, Repository
from gpuwheel.wheels.publish.release_notes import SUMS, checksums, with_notes

ASSET_LIMIT = 2 * 2**30
MOST_ASSETS = 1000


class _Upload(NamedTuple):
    name: str
    size: int
    sha256: str
    open: Callable[[], IO[bytes]]

    @classmethod
    def of(cls, file: ReleaseFile) -> "_Upload":
        return cls(file.name, file.size, file.sha256, lambda: file.path.open("rb"))


class GitHubRelease(Destination):
    """A new release stays a draft until it is whole, so nobody sees part of one."""

    def __init__(
        self,
        found: FileSet,
        tag: str,
        commit: str | None,
        *,
        is_rolling: bool = False,
        is_prerelease: bool = True,
        others: Sequence[Destination] = (),
    ) -> None:
        """The notes also say how to install from `others`."""
        super().__init__("rolling" if is_rolling else "github", tag, found.files)
        self._project, self._untested_gpus = found.plan.config.project, found.untested_gpus
        self._tag, self._commit, self._others = tag, commit, others
        self._is_rolling, self._is_prerelease = is_rolling, is_prerelease
        self._release: GithubRelease | None = None
        self._assets: dict[str, Asset] = {}
        self._digests: dict[int, str] = {}

    def check(self) -> Iterator[GpuwheelError]:
        if self._commit is None:
            raise InputError("a GitHub release needs a commit", remedy="Run this in the project's git checkout.")
        if len(self.files) >= MOST_ASSETS:
            message = f"{len(self.files)} files and {SUMS} are more than the {MOST_ASSETS} that a GitHub release holds"
            yield GpuwheelError(message, remedy="Build fewer wheels, or publish to an index.")
        for file in self.files:
            if file.size >= ASSET_LIMIT:
                message = f"is {size_text(file.size)}, and GitHub takes only files under 2 GiB"
                yield GpuwheelError(message, where=file.name, remedy="Drop architectures, or split the package.")

    def survey(self) -> Iterator[GpuwheelError]:
        with progress.task(f"Reading the release {self._tag} on GitHub"):
            self._release = release = self._repository.release_of(self._tag)
            if release is None:
                return
            self._assets = self._repository.assets_of(release)
        for file in self.files:
            asset = self._assets.get(file.name)
            if self._has(_Upload.of(file)):
                self.statuses[file.name] = "present"
            elif asset and asset.state == "uploaded" and not (release.draft or self._is_rolling):
                yield conflict(file, "the GitHub release")
        if release.immutable and (self.unsent or self._is_rolling):
            remedy = "Release under a new tag. A rolling pre-release needs immutable releases turned off."
            yield GpuwheelError("is immutable, so it takes no more files", where=release.html_url, remedy=remedy)
        if self._is_rolling and not (release.prerelease or release.draft):
            remedy = "Choose another tag for release.rolling, or mark that release as a pre-release."
            yield GpuwheelError("is a full release, whose files would be lost", where=release.html_url, remedy=remedy)

    def send(self) -> None:
        assert self._commit is not None
        self._release = release = self._release or self._create()
        for file in self.unsent:
            self.statuses[file.name] = "failed"
            self._put(release, _Upload.of(file))
            self.statuses[file.name] = "sent"
        text = checksums(self.files)
        sums = _Upload(SUMS, len(text), hashlib.sha256(text).hexdigest(), partial(io.BytesIO, text))
        self._put(release, sums)
        self._verify(release, [*map(_Upload.of, self.files), sums])
        if self._is_rolling:
            for name in self._assets.keys() - {SUMS, *self.statuses}:
                self._repository.delete(self._assets[name])
            self._repository.point_tag(self._tag, self._commit)

        choices = [row for other in self._others for row in other.choices()]
        named = [line for other in self._others if not other.choices() for line in other.install_lines()]
        body = with_notes(release.body or "", self._commit, choices, named, self.install_lines(), self._untested_gpus)
        if release.draft or body != release.body:
            fields: dict[str, object] = {}
            if self._is_rolling:
                fields["prerelease"] = True
            elif release.draft and not release.prerelease:
                # By default, a fix for an old series would become the repository's latest release.
                fields["make_latest"] = "legacy"
            release = self._repository.update_release(release, tag_name=self._tag, body=body, draft=False, **fields)
        self.where = release.html_url

    def install_lines(self) -> list[str]:
        if self._release is None:
            return []
        # The addresses that GitHub gives for a draft's assets change when it is published.
        folder = f"{self._release.html_url.rpartition('/releases/')[0]}/releases/download/{quote(self._tag)}/"
        return [
            f"pip install {shlex.quote(folder + quote(file.name))}"
            for file in self.files
            if file.cell and not file.label
        ]

    @cached_property
    def _repository(self) -> Repository:
        return Repository.of(self._project)

    def _create(self) -> GithubRelease:
        fields = {"tag_name": self._tag, "name": self._tag, "draft": True, "prerelease": self._is_prerelease}
        # GitHub refuses a workflow's token a commit whose workflows differ from the default branch's, but not a tag.
        if not self._repository.has_tag(self._tag):
            fields["target_commitish"] = self._commit
        return self._repository.create_release(**fields)

    def _has(self, upload: _Upload) -> bool:
        asset = self._assets.get(upload.name)
        if asset is None or asset.state != "uploaded" or asset.size != upload.size:
            return False
        if asset.id not in self._digests:
            self._digests[asset.id] = self._repository.sha256_of(asset)
        return self._digests[asset.id] == upload.sha256

    def _put(self, release: GithubRelease, upload: _Upload) -> None:
        tries = count()

        def attempt() -> None:
            if next(tries):  # An upload that failed may have left a broken asset, or a whole one.
                self._assets = self._repository.assets_of(release)
            if not self._has(upload):
                self._replace(release, upload)

        web.retrying(attempt)

    def _replace(self, release: GithubRelease, upload: _Upload) -> None:
        if old := self._assets.get(upload.name):
            self._repository.delete(old)
        with progress.task(f"Attaching {upload.name}"), upload.open() as content:
            asset = self._repository.upload(release, upload.name, content, upload.size)
        if asset.name != upload.name:
            self._repository.delete(asset)
            message = f"GitHub renames it to {asset.name}, under which pip cannot install it"
            raise GpuwheelError(message, where=upload.name, remedy="Use a version without special characters.")

    def _verify(self, release: GithubRelease, uploads: Sequence[_Upload]) -> None:
        self._assets = self._repository.assets_of(release)
        if wrong := [upload.name for upload in uploads if not self._has(upload)]:
            self.statuses |= {name: "failed" for name in wrong if name in self.statuses}
            raise GpuwheelError(
                f"does not hold {some_of(wrong)} as sent",
                where=release.html_url,
                remedy="Delete those assets if they are there, and run the same command again.",
            )
