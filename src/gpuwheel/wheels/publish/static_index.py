"""A PEP 503 index in a folder, with one index for each toolkit."""

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from gpuwheel.core import progress, web
from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.publish import static_pages
from gpuwheel.wheels.publish.destination import Destination, conflict
from gpuwheel.wheels.publish.file_set import FileSet
from gpuwheel.wheels.publish.files import ReleaseFile
from gpuwheel.wheels.publish.simple import Link
from gpuwheel.wheels.publish.static_pages import MARK, Pages

_FILES = "files"


class StaticIndex(Destination):
    """It lists wheels alone: an sdist in a toolkit's folder would be built with whatever toolkit is at hand."""

    def __init__(self, found: FileSet, settings: ReleaseSettings, tag: str) -> None:
        assert settings.static_index is not None
        super().__init__("static-index", settings.static_index, [file for file in found.files if file.cell])
        self._root = found.plan.config.project / settings.static_index
        self._toolkits = found.plan.config.toolkits
        self._site = settings.static_index_url and settings.static_index_url.rstrip("/") + "/"
        self._files_url = settings.files_url and settings.files_url.replace("{tag}", quote(tag)).rstrip("/")
        self._served: Pages = {}

    def check(self) -> Iterator[GpuwheelError]:
        nearest = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError("a static index cannot be written there", where=self.where, remedy="Name another folder.")
        for path, _ in static_pages.render(self._with_ours({})):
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
            for file in self.unsent if not self._files_url else ():
                with replacing(self._root / _FILES / file.name) as scratch:
                    shutil.copyfile(file.path, scratch)
            self._restore_served_files()
            for path, text in static_pages.render(self._with_ours(pages)):
                with replacing(self._root / path) as scratch:
                    scratch.write_text(text, encoding="utf-8")
            written = static_pages.read_folder(self._root)
        for file in self.unsent:
            self.statuses[file.name] = "sent" if self._holds(written, file) else "failed"
        if "failed" in self.statuses.values():
            raise GpuwheelError("does not hold what was written", where=self.where, remedy="Run the command again.")

    def install_lines(self) -> list[str]:
        if not self._site:
            return []
        lines = (
            shlex.join(
                ["pip", "install", f"{file.project}=={file.version}", "--extra-index-url", f"{self._site}{name}/"]
            )
            for file in self.files
            for name, _ in self._pages_of(file)
        )
        return list(dict.fromkeys(lines))

    def _pages_of(self, file: ReleaseFile) -> list[tuple[str, str]]:
        """A wheel without device code goes with every toolkit, so that each folder is enough to install from."""
        assert file.cell is not None
        toolkits = [code.toolkit for code in file.cell.shipped_code] or self._toolkits
        return [(_folder_name(toolkit), file.project) for toolkit in toolkits]

    def _with_ours(self, pages: Pages) -> Pages:
        for file in self.files:
            folder = self._files_url or f"../../{_FILES}"
            attributes: dict[str, str | None] = {"href": f"{folder}/{quote(file.name)}#sha256={file.sha256}"}
            if file.requires_python:
                attributes["data-requires-python"] = file.requires_python
            for key in self._pages_of(file):
                links = pages.setdefault(key, {})
                # A mark that a person added, such as data-yanked, stays.
                links[file.name] = Link((links[file.name].attributes if file.name in links else {}) | attributes)
        return pages

    def _conflicts(self, pages: Pages) -> Iterator[GpuwheelError]:
        for file in self.files:
            links = [links[file.name] for links in pages.values() if file.name in links]
            if any(link.hashes.get("sha256") != file.sha256 for link in links):
                yield conflict(file, "the static index")

    def _holds(self, pages: Pages, file: ReleaseFile) -> bool:
        copy = self._root / _FILES / file.name
        is_listed = all(file.name in pages.get(key, {}) for key in self._pages_of(file))
        return is_listed and bool(self._files_url or (copy.is_file() and file_digest(copy) == file.sha256))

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


def _folder_name(toolkit: Toolkit) -> str:
    """As in a local version: `cu128`, `rocm6.4`."""
    return VENDORS[toolkit.backend].local_label(toolkit.version)
