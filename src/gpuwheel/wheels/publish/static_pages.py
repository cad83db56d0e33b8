"""The pages of a static index. They are its only record, so they are read back in order to add to it."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from gpuwheel.core import web
from gpuwheel.wheels.publish.front_page import Choices, render_front_page
from gpuwheel.wheels.publish.simple import Link, links_in

Pages = dict[tuple[str, str], dict[str, Link]]
"""For each setting's folder and each project, the links by file name."""

PAGE = "index.html"
MARK = '<meta name="generator" content="gpuwheel">'

_FOLDER = re.compile(r"[a-z0-9][a-z0-9.-]*/")


def read_folder(root: Path) -> Pages:
    return {
        (page.parent.parent.name, page.parent.name): {link.name: link for link in links_in(text)}
        for page in sorted(root.glob(f"*/*/{PAGE}"))
        if MARK.encode() in (text := page.read_bytes())
    }


def read_site(url: str) -> Pages:
    """Read the pages as they are served. A site that is not there yet has none."""
    try:
        toolkits = _folders_at(url)
    except web.WebError as error:
        if error.status == 404:
            return {}
        raise
    return {
        (toolkit, project): {link.name: link for link in links_in(_page_at(f"{url}{toolkit}/{project}/"))}
        for toolkit in toolkits
        for project in _folders_at(f"{url}{toolkit}/")
    }


def render(pages: Pages, choices: Choices, site: str | None) -> Iterator[tuple[Path, str]]:
    """Yield each page after those that it links to."""
    for (toolkit, project), links in sorted(pages.items()):
        yield Path(toolkit, project, PAGE), _page(f"Links for {project}", (links[name] for name in sorted(links)))
    toolkits = sorted({toolkit for toolkit, _ in pages})
    for toolkit in toolkits:
        projects = sorted(project for folder, project in pages if folder == toolkit)
        yield Path(toolkit, PAGE), _page(f"Packages for {toolkit}", (Link({"href": f"{name}/"}) for name in projects))
    yield Path(PAGE), render_front_page(choices, toolkits, site, MARK)


def _page_at(url: str) -> bytes:
    return web.fetch(url, {"Cache-Control": "no-cache"})[0]


def _folders_at(url: str) -> list[str]:
    page = _page_at(url)
    return [link.name for link in links_in(page) if _FOLDER.fullmatch(link.url)] if MARK.encode() in page else []


def _page(title: str, links: Iterable[Link]) -> str:
    head = ['<meta charset="utf-8">', '<meta name="pypi:repository-version" content="1.0">', MARK]
    lines = ["<!DOCTYPE html>", '<html lang="en">', "<head>", *head, f"<title>{escape(title)}</title>", "</head>"]
    return "\n".join([*lines, "<body>", f"<h1>{escape(title)}</h1>", *map(_anchor, links), "</body>", "</html>", ""])


def _anchor(link: Link) -> str:
    kept = {name: value for name, value in link.attributes.items() if re.fullmatch(r"href|data-[a-z-]+", name)}
    attributes = " ".join(f'{name}="{escape(value or "")}"' for name, value in kept.items())
    return f"<a {attributes}>{escape(link.name)}</a><br>"
