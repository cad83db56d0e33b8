"""Reads the version out of a release's tag."""

import re

from packaging.version import InvalidVersion, Version


def version_text(tag: str, pattern: str) -> str | None:
    """Return what stands for `{version}` in a tag, or None if the tag has another form."""
    before, _, after = pattern.partition("{version}")
    match = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", tag)
    return match[1] if match else None


def version_in(tag: str, pattern: str) -> Version | None:
    try:
        return Version(version_text(tag, pattern) or "")
    except InvalidVersion:
        return None
