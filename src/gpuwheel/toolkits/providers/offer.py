"""What a provider answers when it is asked for a toolkit."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ToolkitUnavailable:
    reason: str = ""
    """Why it could not be asked, or cannot serve at all."""
    versions: Iterable[str] = field(default_factory=tuple)
    """Those that it has instead, as major.minor."""
