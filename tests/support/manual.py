"""The manual's example tables, which tests use as they stand."""

import re

from support.cli import REPOSITORY


def pattern(heading):
    """Return the TOML below a heading, without a first line of [tool.gpuwheel]."""
    pages = [page.read_text() for page in (REPOSITORY / "docs").glob("*.md")]
    (page,) = [text for text in pages if f"## {heading}\n" in text]
    section = page.partition(f"## {heading}\n")[2]
    return re.search(r"```toml\n(?:\[tool.gpuwheel\]\n)?(.*?)```", section, re.DOTALL)[1]
