"""A PEP 503 index in a folder, with one index for each toolkit, framework and architecture that a user may have."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from gpuwheel.core import progress, web
from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.formats.variants import index_file_name, index_files
from gpuwheel.wheels.products import project_of
from gpuwheel.wheels.publish import static_pages
from gpuwheel.wheels.publish.destination import Destination, conflict
from gpuwheel.wheels.publish.file_set import FileSet
from gpuwheel.wheels.publish.files import ReleaseFile
from gpuwheel.wheels.publish.front_page import CHOICES, Choices, read_choices, with_latest
from gpuwheel.wheels.publish.offers import Offer, Offers
from gpuwheel.wheels.publish.simple import Link
from gpuwheel.wheels.publish.static_pages import MARK, Pages

_FILES = "files"
_FIELDS_OF_CHOICES = ("project", "version", "toolkit", "framework", "gpus", "driver", "pythons", "platforms")


class StaticIndex(Destination):
    """It lists wheels alone: an sdist in a toolkit's folder would be built with whatever toolkit is at hand."""

    def __init__(self, found: FileSet, settings: ReleaseSettings, tag: str) -> None:
        assert settings.static_index is not None
        super().__init__("static-index", settings.static_index, [file for file in found.files if file.cell])
        self._root = found.plan.config.project / settings.static_index
        self._offers = Offers(self.files, found.plan.config.toolkits)
        self._variant_lists: dict[str, bytes] = {}
        self._site = settings.static_index_url and settings.static_index_url.rstrip("/") + "/"
        self._files_url = settings.files_url and settings.files_url.replace("{tag}", quote(tag)).rstrip("/")
        self._served: Pages = {}
        self._served_choices: Choices = {}

    def check(self) -> Iterator[GpuwheelError]:
        nearest = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError("a static index cannot be written there", where=self.where, remedy="Name another folder.")
        try:
            self._variant_lists = index_files((file.name, file.variant) for file in self.files)
        except GpuwheelError as problem:
            yield problem
            return
        for path, _ in static_pages.render(self._with_ours({}), {}, self._site):
            if (self._root / path).is_file() and MARK.encode() not in (self._root / path).read_bytes():
                remedy = "Give the static index a folder of its own."
                yield GpuwheelError(
                    "is a page that gpuwheel did not write", where=f"{self.where}/{path}", remedy=remedy
                )
        yield from self._conflicts(static_pages.read_folder(self._root))

    def survey(self) -> Iterator[GpuwheelError]:
        if self._site:
            with progress.task(f"Reading {self._site}"):
                self._served = static_pages.read_site(self._site)
                with suppress(web.WebError):  # A site from before the front page has none.
                    self._served_choices = read_choices(web.fetch(self._site + CHOICES, {})[0])
            yield from self._conflicts(self._served)
        pages = static_pages.read_folder(self._root)
        if not (pages or self._site):
            self.notes.append(f"{self.where} held no earlier release. To keep those of a site, set static-index-url.")
        for file in self.files:
            if self._holds(pages, file):
                self.statuses[file.name] = "present"

    def send(self) -> None:
        lock = cache_folder("static-indexes") / short_digest(str(self._root.resolve()))
        with exclusive(lock, f"writing {self.where}"), progress.task(f"Writing the static index in {self.where}"):
            pages = static_pages.read_folder(self._root)
            for key, links in self._served.items():
                pages[key] = links | pages.get(key, {})
            self._write_files()
            self._restore_served_files()
            for path, text in static_pages.render(self._with_ours(pages), self._write_choices(), self._site):
                with replacing(self._root / path) as scratch:
                    scratch.write_text(text, encoding="utf-8")
            written = static_pages.read_folder(self._root)
        for file in self.unsent:
            self.statuses[file.name] = "sent" if self._holds(written, file) else "failed"
        if "failed" in self.statuses.values():
            raise GpuwheelError("does not hold what was written", where=self.where, remedy="Run the command again.")

    def install_lines(self) -> list[str]:
        return list(dict.fromkeys(str(row["pip"]) for row in self.choices()))

    def choices(self) -> list[dict[str, object]]:
        rows = []
        for choice in self._offers.choices() if self._site else ():
            fields = {name: getattr(choice, name) for name in _FIELDS_OF_CHOICES}
            rows.append(fields | {"pip": choice.pip_line(str(self._site)), "uv": choice.uv_line(str(self._site))})
        return rows

    def _is_kept_here(self, offer: Offer) -> bool:
        """Say whether the folder has a file, and not only a link to it. No other place has the copies for pip."""
        return offer.is_for_pip or not self._files_url

    def _write_files(self) -> None:
        wanted = {offer.name: offer.file for offer in self._offers.all if self._is_kept_here(offer)}
        for name, file in wanted.items():
            if file in self.unsent:
                with replacing(self._root / _FILES / name) as scratch:
                    shutil.copyfile(file.path, scratch)
        for name, content in self._variant_lists.items():
            with replacing(self._root / _FILES / name) as scratch:
                scratch.write_bytes(content)

    def _write_choices(self) -> Choices:
        """Bring the rows of the front page up to date, and return them."""
        file, ours = self._root / CHOICES, defaultdict(list)
        for choice in self._offers.choices():
            ours[project_of(choice.project)].append(choice)
        choices = with_latest(self._served_choices, read_choices(file.read_bytes()) if file.is_file() else {}, ours)
        with replacing(file) as scratch:
            scratch.write_bytes(msgspec.json.encode(choices, order="sorted"))
        return choices

    def _with_ours(self, pages: Pages) -> Pages:
        for offer in self._offers.all:
            file, links = offer.file, pages.setdefault((offer.setting.page, offer.file.project), {})
            folder = f"../../{_FILES}" if self._is_kept_here(offer) else self._files_url
            attributes: dict[str, str | None] = {"href": f"{folder}/{quote(offer.name)}#sha256={file.sha256}"}
            if file.requires_python:
                attributes["data-requires-python"] = file.requires_python
            # A mark that a person added, such as data-yanked, stays.
            links[offer.name] = Link((links[offer.name].attributes if offer.name in links else {}) | attributes)
            if file.label and not offer.is_for_pip:
                name = index_file_name(file.name)
                digest = hashlib.sha256(self._variant_lists[name]).hexdigest()
                links[name] = Link({"href": f"../../{_FILES}/{quote(name)}#sha256={digest}"})
        return pages

    def _conflicts(self, pages: Pages) -> Iterator[GpuwheelError]:
        for file in self.files:
            links = [links[file.name] for links in pages.values() if file.name in links]
            if any(link.hashes.get("sha256") != file.sha256 for link in links):
                yield conflict(file, "the static index")

    def _holds(self, pages: Pages, file: ReleaseFile) -> bool:
        for offer in (each for each in self._offers.all if each.file == file):
            copy = self._root / _FILES / offer.name
            if offer.name not in pages.get((offer.setting.page, file.project), {}):
                return False
            if self._is_kept_here(offer) and not (copy.is_file() and file_digest(copy) == file.sha256):
                return False
        return True

    def _restore_served_files(self) -> None:
        """The folder replaces the whole site when it is deployed, so it needs the earlier releases' files too."""
        for link in (link for links in self._served.values() for link in links.values()):
            is_inside = link.url == f"../../{_FILES}/{quote(link.name)}" and Path(link.name).name == link.name
            if not is_inside or (copy := self._root / _FILES / link.name).exists():
                continue
            url = f"{self._site}{_FILES}/{quote(link.name)}"
            with replacing(copy) as scratch, scratch.open("wb") as stream:
                if web.download(url, {}, stream) != link.hashes.get("sha256"):
                    raise GpuwheelError("is not the file that its page lists", where=url, remedy="Restore it there.")
