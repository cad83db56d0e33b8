"""Publishes to a package index: checks what it would refuse, uploads what it lacks, and verifies the result."""

import os
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuwheel.core import progress, web
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.wording import size_text, some_of
from gpuwheel.wheels.audit.package import PYPI_FILE_LIMIT
from gpuwheel.wheels.config.release import PYPI, ReleaseSettings
from gpuwheel.wheels.config.release_values import check_url
from gpuwheel.wheels.config.values import parse_each, parse_size
from gpuwheel.wheels.publish import uploader
from gpuwheel.wheels.publish.destination import Destination, conflict_error
from gpuwheel.wheels.publish.file_set import FileSet
from gpuwheel.wheels.publish.files import ReleaseFile
from gpuwheel.wheels.publish.simple import SimpleIndex

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

PYPI_PROJECT_LIMIT = 10 * 2**30

_CHECK_URL_REMEDY = "Set release.check-url, or --check-url, to the URL that pip takes as --index-url."


class Index(Destination):
    """A package index that takes uploads, such as PyPI."""

    _login = uploader.LOGIN
    _check_url_remedy = _CHECK_URL_REMEDY

    def __init__(self, found: FileSet, settings: ReleaseSettings) -> None:
        self._found = found
        self._settings = settings
        self._is_pypi = settings.index == PYPI
        self._upload_url = settings.index
        self._check_url = settings.check_url
        if self._is_pypi:
            # `pypi` is uv's default, which uv's own variables can move.
            self._upload_url = _url_in("UV_PUBLISH_URL")
            self._check_url = settings.check_url or _url_in("UV_PUBLISH_CHECK_URL")
            if os.environ.get("UV_PUBLISH_INDEX"):
                remedy = "Unset it, or give that index's upload URL with --index."
                raise InputError("names an index, but the destination is PyPI", where="UV_PUBLISH_INDEX", remedy=remedy)

        for_static_index = []
        if self._is_pypi and settings.static_index:
            for file in found.files:
                if file.version != file.package_version:
                    for_static_index.append(file)
        variants = [file for file in found.files if file.label]
        files = [file for file in found.files if file not in (*for_static_index, *variants)]
        super().__init__("index", self._upload_url or "PyPI", files)

        if variants:
            self.notes.append(
                f"Variants cannot be uploaded to an index yet, so it does not get {len(variants)} of the wheels."
            )
        if for_static_index:
            names = some_of(file.name for file in for_static_index)
            self.notes.append(f"PyPI takes no local versions, so it does not get {names}.")

    def check(self) -> Iterator[GpuwheelError]:
        """Yield a problem for each file that the index would refuse, and for each quota that the files exceed."""
        has_variants = any(file.label for file in self._found.files)
        if has_variants and not (self._settings.static_index or self._settings.github):
            remedy = "Set release.static-index or release.github."
            yield GpuwheelError(
                "takes no variants, and the release has no other place for them", where=self.where, remedy=remedy
            )
        for file in self.files:
            # PyPI refuses such a file. uv from 0.12 passes it over, for any index, and reports success.
            if file.name != file.normal_name:
                remedy = "Build it with a newer version of the build backend."
                yield GpuwheelError(f"has to be named {file.normal_name} on an index", where=file.name, remedy=remedy)
            if file.cell is None:
                yield from self._check_sdist(file)
            elif self._is_pypi:
                for finding in self._found.pypi_refusals[file.name]:
                    yield GpuwheelError(finding.message, where=file.name, remedy=finding.remedy)
        for project in self._projects:
            yield from self._check_quota(project, {})

    def survey(self) -> Iterator[GpuwheelError]:
        """Mark the files that the index already has, and yield a problem for each conflict and exceeded quota."""
        with progress.task(f"Reading {self._simple.url}"):
            listings = self._listings()
        is_guessed = self._upload_url and not self._check_url
        if is_guessed and not any(listings.values()) and not self._simple.exists():
            yield GpuwheelError(
                "is no index, so uploads could not be verified", where=self._simple.url, remedy=self._check_url_remedy
            )

        for file in self.files:
            if listed := listings[file.project].get(file.name):
                if self._simple.has_same(listed, file):
                    self.statuses[file.name] = "present"
                else:
                    yield conflict_error(file, "the index")
        for project, listing in listings.items():
            yield from self._check_quota(project, listing)

        new = [project for project, listing in listings.items() if not listing]
        if self._is_pypi and len(new) > 1 and uploader.uses_trusted_publishing():
            self.notes.append(
                f"{some_of(new)} are new on PyPI, where a workflow can be the pending publisher of one project at a "
                "time. After each refusal, register the next one and run this again."
            )

    def send(self) -> None:
        """Upload the files that the index lacks, and wait until it lists them all."""
        for file in self.unsent:
            self.statuses[file.name] = "failed"  # This stays if the upload raises an error.
            try:
                with progress.task(f"Uploading {file.name}"):
                    uploader.upload(file.path, self._upload_url, self._login)
            except GpuwheelError:
                if not self._has_arrived(file):
                    raise
            self.statuses[file.name] = "sent"
        with progress.task("Verifying the index"):
            self._verify()

    def install_lines(self) -> list[str]:
        """Return a pip command for each project and version that has wheels."""
        source = ""
        if self._upload_url:
            source = f" --extra-index-url {shlex.quote(self._simple.url)}"
        pins = dict.fromkeys(f"{file.project}=={file.version}" for file in self.files if file.cell)
        return [f"pip install {shlex.quote(pin)}{source}" for pin in pins]

    @property
    def _projects(self) -> list[str]:
        return list(dict.fromkeys(file.project for file in self.files))

    @cached_property
    def _simple(self) -> SimpleIndex:
        """The index as installers read it. It gets the login only if it is on the same server as the upload URL."""
        credentials = {}
        if self._upload_url is None:
            url = self._check_url or uploader.default_index()
        else:
            url = self._check_url or self._upload_url.rstrip("/").removesuffix("/legacy") + "/simple"
            if web.is_same_server(self._upload_url, url):
                credentials = uploader.authorization(self._login)
        return SimpleIndex(url.rstrip("/") + "/", credentials)

    def _listings(self) -> dict[str, dict[str, "DistributionPackage"]]:
        """Fetch the files that the index has of each project, by project and file name."""
        return {project: self._simple.files_of(project) for project in self._projects}

    def _limit(self, stated: str | None, on_pypi: int) -> int | None:
        """Return a size limit in bytes: the one that the configuration states, or else PyPI's own if this is PyPI."""
        if stated:
            return parse_size(stated)
        return on_pypi if self._is_pypi else None

    def _check_sdist(self, file: ReleaseFile) -> Iterator[GpuwheelError]:
        """Yield a problem if an sdist is too large, or has a version that PyPI refuses. The audit checks wheels."""
        if self._is_pypi and file.version.local:
            message = f"PyPI would refuse the local version {file.version}"
            yield GpuwheelError(message, where=file.name, remedy="Build from a clean checkout of the tag.")
        limit = self._limit(self._found.plan.config.table.audit.max_size, PYPI_FILE_LIMIT)
        if limit and file.size > limit:
            yield GpuwheelError(
                f"is {size_text(file.size)}, over the limit of {size_text(limit)}",
                where=file.name,
                remedy="Leave files out of it, or set audit.max-size if the project's limit is higher.",
            )

    def _check_quota(self, project: str, listing: Mapping[str, "DistributionPackage"]) -> Iterator[GpuwheelError]:
        """Yield a problem if the unsent files, with those in `listing`, would exceed a project's quota."""
        quota = self._limit(self._settings.quota, PYPI_PROJECT_LIMIT)
        adding = sum(file.size for file in self.unsent if file.project == project)
        if quota is None or not adding:
            return
        sizes = [self._simple.size_of(listed) for listed in listing.values()]
        if None in sizes:
            self.notes.append(
                f"The index hides the size of some files of {project}, so its quota is not fully checked."
            )

        used = sum(size for size in sizes if size)
        if used + adding > quota:
            change = f"adding {size_text(adding)}"
            if used:
                change += f" to the {size_text(used)} there"
            yield GpuwheelError(
                f"{change} would pass the quota of {size_text(quota)}",
                where=project,
                remedy="Delete old releases, or have the index raise the limit and set release.quota to it.",
            )

    def _has_arrived(self, file: ReleaseFile) -> bool:
        """Say whether the index has a file although its upload failed.

        An index may store a file and lose its answer, or have got the file from a concurrent run.
        """
        with suppress(GpuwheelError):
            listed = self._simple.files_of(file.project).get(file.name)
            return listed is not None and self._simple.has_same(listed, file)
        return False

    def _verify(self) -> None:
        """Poll the index until it lists every file. Raises GpuwheelError after `verify-seconds`."""
        deadline = time.monotonic() + self._settings.verify_seconds
        pause = 0.5
        while absent := self._absent():
            left = deadline - time.monotonic()
            if left <= 0:
                raise GpuwheelError(
                    f"does not list {some_of(absent)} after {self._settings.verify_seconds} s",
                    where=self._simple.url,
                    remedy="If the index is slow, raise release.verify-seconds and try again. "
                    + self._check_url_remedy,
                )
            time.sleep(min(pause, left))
            pause = min(2 * pause, 10)

    def _absent(self) -> list[str]:
        """Return the names of the files that the index does not list yet. Raises an error for one that differs."""
        listings = self._listings()
        absent = []
        for file in self.files:
            listed = listings[file.project].get(file.name)
            if listed is None:
                absent.append(file.name)
            elif not self._simple.has_same(listed, file):
                self.statuses[file.name] = "failed"
                raise conflict_error(file, "after the upload, the index")
        return absent


class TrialIndex(Index):
    """The index that gets a release before any other destination does. It has a login of its own."""

    _login = uploader.TRIAL_LOGIN
    _check_url_remedy = "Set release.trial-check-url to the URL that pip takes as --index-url."

    def __init__(self, found: FileSet, settings: ReleaseSettings) -> None:
        """Prepare the upload. `found` holds the files that the real index is to get."""
        own = replace(settings, index=settings.trial_index, check_url=settings.trial_check_url, quota=None)
        super().__init__(found, own)
        self.kind = "trial-index"


def _url_in(variable: str) -> str | None:
    """Return the checked URL in an environment variable, or None if the variable is unset or empty."""
    if url := os.environ.get(variable):
        parse_each([url], check_url, variable)
    return url or None
