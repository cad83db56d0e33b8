"""Formats times, sizes, counts and lists for messages."""

import time
from collections.abc import Iterable


def duration(seconds: float) -> str:
    """Format seconds as in `0.4s`, `12s` or `1h 2m 3s`."""
    if 0 < seconds < 9.95 and seconds != round(seconds):
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m {rest}s"
    if minutes:
        return f"{minutes}m {rest}s"
    return f"{rest}s"


def timestamp(seconds: float) -> str:
    """Format seconds since the epoch as an ISO 8601 time in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def size_text(size: float) -> str:
    """Format a number of bytes as in `1.5 MiB`."""
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, in the plural unless the number is 1."""
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"


def some_of(items: Iterable[str], most: int = 4) -> str:
    """Join the first few distinct names with commas, and say how many more there are."""
    names = list(dict.fromkeys(items))
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text
