"""Reads and renders a static index's pages. They are its only record, so adding a release starts by reading them."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from gpuwheel.core import web
from gpuwheel.wheels.publish.front_page import Choices, render_front_page
from gpuwheel.wheels.publish.simple import Link, links_in

Pages = dict[tuple[str, str], dict[str, Link]]
"""The links on each page by file name. A page's key is its folder, such as `cu128`, and its project."""

PAGE = "index.html"
MARK = '<meta name="generator" content="gpuwheel">'

_FOLDER = re.compile(r"[a-z0-9][a-z0-9.-]*/")


def read_folder(root: Path) -> Pages:
    """Read the projects' pages that gpuwheel wrote below `root`."""
    pages: Pages = {}
    for file in sorted(root.glob(f"*/*/{PAGE}")):
        html = file.read_bytes()
        if MARK.encode() in html:
            pages[file.parent.parent.name, file.parent.name] = _links_by_name(html)
    return pages


def read_site(url: str) -> Pages:
    """Download the project pages of the static package index at a URL. If nothing is served there yet, return none."""
    try:
        toolkits = _folders_at(url)
    except web.WebError as error:
        if error.status == 404:
            return {}
        raise

    pages: Pages = {}
    for toolkit in toolkits:
        for project in _folders_at(f"{url}{toolkit}/"):
            pages[toolkit, project] = _links_by_name(_page_at(f"{url}{toolkit}/{project}/"))
    return pages


def render(pages: Pages, choices: Choices, site: str | None) -> Iterator[tuple[Path, str]]:
    """Yield the path and the HTML of each page, after those that it links to."""
    project_links: dict[str, list[Link]] = {}
    for (toolkit, project), links in sorted(pages.items()):
        file_links = [links[name] for name in sorted(links)]
        yield Path(toolkit, project, PAGE), _page(f"Links for {project}", file_links)
        project_links.setdefault(toolkit, []).append(Link({"href": f"{project}/"}))

    for toolkit in project_links:
        yield Path(toolkit, PAGE), _page(f"Packages for {toolkit}", project_links[toolkit])
    yield Path(PAGE), render_front_page(choices, list(project_links), site, MARK)


def _page_at(url: str) -> bytes:
    return web.fetch(url, {"Cache-Control": "no-cache"})[0]


def _links_by_name(html: bytes) -> dict[str, Link]:
    return {link.name: link for link in links_in(html)}


def _folders_at(url: str) -> list[str]:
    """Return the subfolders that a served page links to, or none if gpuwheel did not write the page."""
    page = _page_at(url)
    if MARK.encode() not in page:
        return []
    return [link.name for link in links_in(page) if _FOLDER.fullmatch(link.url)]


def _page(title: str, links: Iterable[Link]) -> str:
    """Return the HTML of a PEP 503 page with these links."""
    head = ['<meta charset="utf-8">', '<meta name="pypi:repository-version" content="1.0">', MARK]
    lines = ["<!DOCTYPE html>", '<html lang="en">', "<head>", *head, f"<title>{escape(title)}</title>", "</head>"]
    return "\n".join([*lines, "<body>", f"<h1>{escape(title)}</h1>", *map(_anchor, links), "</body>", "</html>", ""])


def _anchor(link: Link) -> str:
    """Return the HTML of a link, with only its `href` and `data-` attributes."""
    attributes = []
    for name, value in link.attributes.items():
        if re.fullmatch(r"href|data-[a-z-]+", name):
            attributes.append(f'{name}="{escape(value or "")}"')
    return f"<a {' '.join(attributes)}>{escape(link.name)}</a><br>"
