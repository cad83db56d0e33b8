"""Publishes to a folder of PEP 503 indexes: one for each toolkit, framework and architecture that a user may have."""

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
from gpuwheel.wheels.publish.destination import Destination, conflict_error
from gpuwheel.wheels.publish.file_set import FileSet
from gpuwheel.wheels.publish.files import ReleaseFile
from gpuwheel.wheels.publish.front_page import CHOICES, Choices, read_choices, with_latest
from gpuwheel.wheels.publish.offers import Offer, Offers
from gpuwheel.wheels.publish.simple import Link
from gpuwheel.wheels.publish.static_pages import MARK, Pages

_FILES = "files"
_FIELDS_OF_CHOICES = ("project", "version", "toolkit", "framework", "gpus", "driver", "pythons", "platforms")


class StaticIndex(Destination):
    """A folder of static pages from which pip and uv can install.

    It lists only wheels: an sdist on a toolkit's page would be built with whatever toolkit the user has at hand.
    """

    def __init__(self, found: FileSet, settings: ReleaseSettings, tag: str) -> None:
        assert settings.static_index is not None
        super().__init__("static-index", settings.static_index, [file for file in found.files if file.cell])
        self._root = found.plan.config.project / settings.static_index
        self._offers = Offers(self.files, found.plan.config.toolkits)
        self._variant_lists: dict[str, bytes] = {}
        self._site: str | None = None
        if settings.static_index_url:
            self._site = settings.static_index_url.rstrip("/") + "/"
        self._files_url: str | None = None
        if settings.files_url:
            self._files_url = settings.files_url.replace("{tag}", quote(tag)).rstrip("/")
        self._served: Pages = {}
        self._served_choices: Choices = {}

    def check(self) -> Iterator[GpuwheelError]:
        """Check that the folder is writable, and yield a problem for each foreign page or conflicting file in it."""
        nearest = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError("a static index cannot be written there", where=self.where, remedy="Name another folder.")
        try:
            self._variant_lists = index_files((file.name, file.variant) for file in self.files)
        except GpuwheelError as problem:
            yield problem
            return

        for path, _ in static_pages.render(self._add_links({}), {}, self._site):
            if (self._root / path).is_file() and MARK.encode() not in (self._root / path).read_bytes():
                remedy = "Give the static index a folder of its own."
                yield GpuwheelError(
                    "is a page that gpuwheel did not write", where=f"{self.where}/{path}", remedy=remedy
                )
        yield from self._conflicts(static_pages.read_folder(self._root))

    def survey(self) -> Iterator[GpuwheelError]:
        """Read the served site and the folder, mark the files that are present, and yield any conflicts."""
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
            if self._has_file(pages, file):
                self.statuses[file.name] = "present"

    def send(self) -> None:
        """Write the files and the pages into the folder, keep earlier releases, and read the result back."""
        lock = cache_folder("static-indexes") / short_digest(str(self._root.resolve()))
        with exclusive(lock, f"writing {self.where}"), progress.task(f"Writing the static index in {self.where}"):
            pages = static_pages.read_folder(self._root)
            for key, links in self._served.items():
                pages[key] = links | pages.get(key, {})
            self._write_files()
            self._restore_served_files()
            for path, text in static_pages.render(self._add_links(pages), self._write_choices(), self._site):
                with replacing(self._root / path) as scratch:
                    scratch.write_text(text, encoding="utf-8")
            written = static_pages.read_folder(self._root)

        for file in self.unsent:
            self.statuses[file.name] = "sent" if self._has_file(written, file) else "failed"
        if "failed" in self.statuses.values():
            raise GpuwheelError("does not hold what was written", where=self.where, remedy="Run the command again.")

    def install_lines(self) -> list[str]:
        return list(dict.fromkeys(str(row["pip"]) for row in self.choices()))

    def choices(self) -> list[dict[str, object]]:
        """Return a row with a pip and a uv command for each page. There are none unless the site's URL is known."""
        if not self._site:
            return []
        rows = []
        for choice in self._offers.choices():
            fields = {name: getattr(choice, name) for name in _FIELDS_OF_CHOICES}
            rows.append(fields | {"pip": choice.pip_line(self._site), "uv": choice.uv_line(self._site)})
        return rows

    def _is_kept_here(self, offer: Offer) -> bool:
        """Say whether the folder has a file, and not only a link to it. No other place has the copies for pip."""
        return offer.is_for_pip or not self._files_url

    def _write_files(self) -> None:
        """Copy the new wheels into the folder, and write the lists of variants beside them."""
        wanted = {offer.name: offer.file for offer in self._offers.all if self._is_kept_here(offer)}
        for name, file in wanted.items():
            if file in self.unsent:
                with replacing(self._root / _FILES / name) as scratch:
                    shutil.copyfile(file.path, scratch)
        for name, content in self._variant_lists.items():
            with replacing(self._root / _FILES / name) as scratch:
                scratch.write_bytes(content)

    def _write_choices(self) -> Choices:
        """Merge this release's rows of the front page with the earlier ones, store them and return them."""
        new_choices = defaultdict(list)
        for choice in self._offers.choices():
            new_choices[project_of(choice.project)].append(choice)

        file = self._root / CHOICES
        stored_choices: Choices = {}
        if file.is_file():
            stored_choices = read_choices(file.read_bytes())

        choices = with_latest(self._served_choices, stored_choices, new_choices)
        with replacing(file) as scratch:
            scratch.write_bytes(msgspec.json.encode(choices, order="sorted"))
        return choices

    def _add_links(self, pages: Pages) -> Pages:
        """Add the links to this release's files to `pages`, and return it."""
        for offer in self._offers.all:
            file = offer.file
            links = pages.setdefault((offer.setup.page, file.project), {})
            folder = f"../../{_FILES}" if self._is_kept_here(offer) else self._files_url

            attributes: dict[str, str | None] = {}
            if offer.name in links:  # A mark that a person added, such as data-yanked, stays.
                attributes.update(links[offer.name].attributes)
            attributes["href"] = f"{folder}/{quote(offer.name)}#sha256={file.sha256}"
            if file.requires_python:
                attributes["data-requires-python"] = file.requires_python
            links[offer.name] = Link(attributes)

            if file.label and not offer.is_for_pip:
                name = index_file_name(file.name)
                digest = hashlib.sha256(self._variant_lists[name]).hexdigest()
                links[name] = Link({"href": f"../../{_FILES}/{quote(name)}#sha256={digest}"})
        return pages

    def _conflicts(self, pages: Pages) -> Iterator[GpuwheelError]:
        """Yield a problem for each file that a page already lists with another hash."""
        for file in self.files:
            links = [page[file.name] for page in pages.values() if file.name in page]
            if any(link.hashes.get("sha256") != file.sha256 for link in links):
                yield conflict_error(file, "the static index")

    def _has_file(self, pages: Pages, file: ReleaseFile) -> bool:
        """Say whether a file is linked from all of its pages, and is intact in the folder if it is kept there."""
        for offer in self._offers.all:
            if offer.file != file:
                continue
            copy = self._root / _FILES / offer.name
            if offer.name not in pages.get((offer.setup.page, file.project), {}):
                return False
            if self._is_kept_here(offer) and not (copy.is_file() and file_digest(copy) == file.sha256):
                return False
        return True

    def _restore_served_files(self) -> None:
        """Download the earlier releases' files into the folder, which replaces the whole site when it is deployed."""
        for links in self._served.values():
            for link in links.values():
                self._restore_file(link)

    def _restore_file(self, link: Link) -> None:
        """Download a linked file and check its hash, unless it is hosted elsewhere or the folder has it already."""
        is_on_site = link.url == f"../../{_FILES}/{quote(link.name)}" and Path(link.name).name == link.name
        if not is_on_site:
            return
        copy = self._root / _FILES / link.name
        if copy.exists():
            return

        url = f"{self._site}{_FILES}/{quote(link.name)}"
        with replacing(copy) as scratch, scratch.open("wb") as stream:
            if web.download(url, {}, stream) != link.hashes.get("sha256"):
                raise GpuwheelError("is not the file that its page lists", where=url, remedy="Restore it there.")
