"""Times, sizes, counts and lists as people read them."""

import time
from collections.abc import Iterable


def duration(seconds: float) -> str:
    if 0 < seconds < 9.95 and seconds != round(seconds):
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m {rest}s"
    return f"{minutes}m {rest}s" if minutes else f"{rest}s"


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def size_text(size: float) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(items: Iterable[str], most: int = 4) -> str:
    """Join names for a message, without letting it grow with the input."""
    names = list(dict.fromkeys(items))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
