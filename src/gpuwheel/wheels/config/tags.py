"""The commits that refs name, and the versions that tags do."""

import re
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gpuwheel.core.source_tree import ask_git


def commit_of(folder: Path, ref: str) -> str | None:
    return ask_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}") or None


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
