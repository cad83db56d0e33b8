"""Defines how a provider says that it cannot supply a toolkit."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ToolkitUnavailable:
    """A provider's answer that it does not have a toolkit. The next provider is then asked."""

    reason: str = ""
    """Why the provider could not be asked, or cannot supply any version."""
    versions: Iterable[str] = field(default_factory=tuple)
    """The versions that the provider has instead, as major.minor."""
