"""The tables of docs/patterns.md, which tests use as they stand."""

import re

from support.cli import REPOSITORY


def pattern(heading):
    """Return the TOML below a heading, without a first line of [tool.gpuwheel]."""
    section = (REPOSITORY / "docs/patterns.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```toml\n(?:\[tool.gpuwheel\]\n)?(.*?)```", section, re.DOTALL)[1]
