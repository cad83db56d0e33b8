"""How library code says what it is doing. The caller owns the terminal, and installs a reporter."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]


class Reporter:
    """Receives progress messages. This base class discards them, and views override the methods that they show."""

    def say(self, text: str) -> None:
        """Report one line of progress."""

    def output(self, text: str) -> None:
        """Report one line that a child process printed."""

    def task(self, title: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
        """Report work that takes a while. The context gives a function to call with bytes done so far."""
        return nullcontext(lambda _done: None)


_SILENT = Reporter()
_reporter: ContextVar[Reporter] = ContextVar("reporter", default=_SILENT)


@contextmanager
def reporting_to(reporter: Reporter) -> Iterator[None]:
    """Send the progress of the code inside the `with` block to a reporter."""
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


def say(text: str) -> None:
    _reporter.get().say(text)


def output(text: str) -> None:
    _reporter.get().output(text)


def task(title: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
    return _reporter.get().task(title, total_bytes)
