"""Publishes to a GitHub release: a tag's, which never changes, or the rolling pre-release, which is replaced."""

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
from gpuwheel.wheels.publish.destination import Destination, conflict_error
from gpuwheel.wheels.publish.file_set import FileSet
from gpuwheel.wheels.publish.files import ReleaseFile
from gpuwheel.wheels.publish.github_api import Asset, GithubRelease, Repository
from gpuwheel.wheels.publish.release_notes import SUMS, checksums, with_notes

ASSET_LIMIT = 2 * 2**30
MOST_ASSETS = 1000


class _Upload(NamedTuple):
    """The content of an asset, which can be opened again for each attempt to upload it."""

    name: str
    size: int
    sha256: str
    open: Callable[[], IO[bytes]]

    @classmethod
    def of(cls, file: ReleaseFile) -> "_Upload":
        return cls(file.name, file.size, file.sha256, lambda: file.path.open("rb"))


class GithubDestination(Destination):
    """A release on GitHub. A new one stays a draft until it is complete, so nobody sees part of one."""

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
        """Prepare the release of `tag`. Its notes will also show how to install from `others`."""
        super().__init__("rolling" if is_rolling else "github", tag, found.files)
        self._project = found.plan.config.project
        self._untested_gpus = found.untested_gpus
        self._tag = tag
        self._commit = commit
        self._others = others
        self._is_rolling = is_rolling
        self._is_prerelease = is_prerelease
        self._release: GithubRelease | None = None
        self._assets: dict[str, Asset] = {}
        self._digests: dict[int, str] = {}

    def check(self) -> Iterator[GpuwheelError]:
        """Yield a problem for each of GitHub's limits on the number and size of assets that the files exceed."""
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
        """Mark the files that the release already has, and yield a problem if it cannot take the others."""
        with progress.task(f"Reading the release {self._tag} on GitHub"):
            self._release = release = self._repository.release_of(self._tag)
            if release is None:
                return
            self._assets = self._repository.assets_of(release)
        for file in self.files:
            asset = self._assets.get(file.name)
            if self._has_asset(_Upload.of(file)):
                self.statuses[file.name] = "present"
            elif asset and asset.state == "uploaded" and not (release.draft or self._is_rolling):
                yield conflict_error(file, "the GitHub release")
        if release.immutable and (self.unsent or self._is_rolling):
            remedy = "Release under a new tag. A rolling pre-release needs immutable releases turned off."
            yield GpuwheelError("is immutable, so it takes no more files", where=release.html_url, remedy=remedy)
        if self._is_rolling and not (release.prerelease or release.draft):
            remedy = "Choose another tag for release.rolling, or mark that release as a pre-release."
            yield GpuwheelError("is a full release, whose files would be lost", where=release.html_url, remedy=remedy)

    def send(self) -> None:
        """Attach the files and their checksums, verifies them, and then publishes the release with its notes."""
        assert self._commit is not None
        self._release = release = self._release or self._create()
        for file in self.unsent:
            self.statuses[file.name] = "failed"  # This stays if the upload raises an error.
            self._attach(release, _Upload.of(file))
            self.statuses[file.name] = "sent"

        text = checksums(self.files)
        sums = _Upload(SUMS, len(text), hashlib.sha256(text).hexdigest(), partial(io.BytesIO, text))
        self._attach(release, sums)
        self._verify(release, [*map(_Upload.of, self.files), sums])

        if self._is_rolling:
            outdated = self._assets.keys() - {SUMS, *self.statuses}
            for name in outdated:
                self._repository.delete(self._assets[name])
            self._repository.point_tag(self._tag, self._commit)
        self.where = self._publish_with_notes(release, self._commit).html_url

    def _publish_with_notes(self, release: GithubRelease, commit: str) -> GithubRelease:
        """Write the install commands into the release's text, and make a draft public. Returns the new state."""
        choices = []
        index_commands = []
        for other in self._others:
            if rows := other.choices():
                choices += rows
            else:
                index_commands += other.install_lines()
        link_commands = self.install_lines()
        body = with_notes(release.body or "", commit, choices, index_commands, link_commands, self._untested_gpus)
        if not release.draft and body == release.body:
            return release

        fields: dict[str, object] = {}
        if self._is_rolling:
            fields["prerelease"] = True
        elif release.draft and not release.prerelease:
            # By default, a fix for an old series would become the repository's latest release.
            fields["make_latest"] = "legacy"
        return self._repository.update_release(release, tag_name=self._tag, body=body, draft=False, **fields)

    def install_lines(self) -> list[str]:
        """Return a pip command for the download URL of each ordinary wheel."""
        if self._release is None:
            return []
        # The addresses that GitHub gives for a draft's assets change when it is published.
        folder = f"{self._release.html_url.rpartition('/releases/')[0]}/releases/download/{quote(self._tag)}/"
        urls = [folder + quote(file.name) for file in self.files if file.cell and not file.label]
        return [f"pip install {shlex.quote(url)}" for url in urls]

    @cached_property
    def _repository(self) -> Repository:
        return Repository.of(self._project)

    def _create(self) -> GithubRelease:
        """Create the release as a draft."""
        fields = {"tag_name": self._tag, "name": self._tag, "draft": True, "prerelease": self._is_prerelease}
        # GitHub refuses a workflow's token a commit whose workflows differ from the default branch's, but not a tag.
        if not self._repository.has_tag(self._tag):
            fields["target_commitish"] = self._commit
        return self._repository.create_release(**fields)

    def _has_asset(self, upload: _Upload) -> bool:
        """Say whether the release has a complete asset with this name and content."""
        asset = self._assets.get(upload.name)
        if asset is None or asset.state != "uploaded" or asset.size != upload.size:
            return False
        if asset.id not in self._digests:
            self._digests[asset.id] = self._repository.sha256_of(asset)
        return self._digests[asset.id] == upload.sha256

    def _attach(self, release: GithubRelease, upload: _Upload) -> None:
        """Upload an asset unless the release has it already, and retry after temporary failures."""
        tries = count()

        def attempt() -> None:
            is_retry = next(tries) > 0
            if is_retry:  # An upload that failed may have left a broken asset, or a whole one.
                self._assets = self._repository.assets_of(release)
            if not self._has_asset(upload):
                self._replace(release, upload)

        web.retrying(attempt)

    def _replace(self, release: GithubRelease, upload: _Upload) -> None:
        """Upload an asset in place of any of that name. Raises GpuwheelError if GitHub renames it."""
        if old := self._assets.get(upload.name):
            self._repository.delete(old)
        with progress.task(f"Attaching {upload.name}"), upload.open() as content:
            asset = self._repository.upload(release, upload.name, content, upload.size)
        if asset.name != upload.name:
            self._repository.delete(asset)
            message = f"GitHub renames it to {asset.name}, under which pip cannot install it"
            raise GpuwheelError(message, where=upload.name, remedy="Use a version without special characters.")

    def _verify(self, release: GithubRelease, uploads: Sequence[_Upload]) -> None:
        """List the assets again, and raise GpuwheelError if any is missing or differs from what was sent."""
        self._assets = self._repository.assets_of(release)
        if wrong := [upload.name for upload in uploads if not self._has_asset(upload)]:
            self.statuses |= {name: "failed" for name in wrong if name in self.statuses}
            raise GpuwheelError(
                f"does not hold {some_of(wrong)} as sent",
                where=release.html_url,
                remedy="Delete those assets if they are there, and run the same command again.",
            )
