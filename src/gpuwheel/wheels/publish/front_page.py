"""The static index's first page, on which a reader finds the command for their GPU, driver, framework and Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from gpuwheel.wheels.publish.offers import InstallChoice

CHOICES = "choices.json"
"""The file that stores the page's rows, so that releasing one package keeps those of the others."""
SITE_PLACEHOLDER = "INDEX_URL/"
"""Stands for the site's address where that is not known. The page's script replaces it."""

Choices = dict[str, list[InstallChoice]]
"""The rows of the latest release of each package."""


def read_choices(text: bytes) -> Choices:
    """Parse the stored rows. A damaged file counts as an empty one."""
    try:
        return msgspec.json.decode(text, type=Choices)
    except msgspec.DecodeError:
        return {}  # The next release of each package brings its rows back.


def with_latest(*sources: Mapping[str, list[InstallChoice]]) -> Choices:
    """Return each package's rows of the highest version. Among equals, the later source wins."""
    latest: Choices = {}
    for source in sources:
        for package, rows in source.items():
            if _version_of(rows) >= _version_of(latest.get(package, [])):
                latest[package] = rows
    return latest


def render_front_page(choices: Choices, folders: Sequence[str], site: str | None, mark: str) -> str:
    """Return the HTML of the front page. `mark` is the tag by which gpuwheel recognises its own pages."""
    import jinja2

    rows: list[InstallChoice] = []
    for package in sorted(choices):
        rows += choices[package]

    text = Path(__file__).with_name("front_page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, keep_trailing_newline=True).from_string(text)
    values = {"rows": rows, "menus": _menus(rows), "folders": folders, "mark": mark, "placeholder": SITE_PLACEHOLDER}
    return template.render(values, site=site or SITE_PLACEHOLDER)


def _menus(rows: Sequence[InstallChoice]) -> dict[str, tuple[str, list[str]]]:
    """Return the title and the options of each menu that filters the rows."""
    gpus: list[str] = []
    pythons: set[str] = set()
    platforms: set[str] = set()
    for row in rows:
        gpus += row.gpus
        pythons.update(row.pythons)
        platforms.update(row.platforms)
    return {
        "gpu": ("GPU", list(dict.fromkeys(gpus))),
        "framework": ("Framework", sorted({row.framework for row in rows if row.framework})),
        "python": ("Python", sorted(pythons, key=lambda name: (len(name), name))),
        "platform": ("Platform", sorted(platforms)),
    }


def _version_of(rows: Sequence[InstallChoice]) -> Version:
    """Return the public version of a package's rows, or the lowest possible version if they state none."""
    try:
        return Version(Version(rows[0].version).public)
    except (IndexError, InvalidVersion):
        return Version("0.dev0")
