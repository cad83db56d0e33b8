"""Expected failures. Each says what happened, where, and what to do about it."""

from collections.abc import Iterable
from typing import Any


class GpuwheelError(Exception):
    """A failure that is reported without a traceback."""

    exit_code = 1

    def __init__(self, message: str, *, where: str = "", remedy: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.where = where
        self.remedy = remedy
        self.detail = detail
        """Another program's own words, such as a compiler's error."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle any subclass as the base class, since subclasses take other constructor arguments."""
        return GpuwheelError, (self.message,), {"where": self.where, "remedy": self.remedy, "detail": self.detail}

    def to_json(self) -> dict[str, str]:
        return {"message": self.message, "where": self.where, "detail": self.detail, "remedy": self.remedy}

    def __str__(self) -> str:
        headline = self.message
        if self.where:
            headline = f"{self.where}: {self.message}"
        return "\n".join(part for part in (headline, self.detail, self.remedy) if part)


class InputError(GpuwheelError):
    """The command line, the configuration or an input file is wrong."""

    exit_code = 2


class UnavailableError(GpuwheelError):
    """This machine cannot do what was asked."""

    exit_code = 3


def suggest(word: str, choices: Iterable[str], *, otherwise: str = "") -> str:
    """Return a remedy that names the choice nearest to a misspelt word, or `otherwise` if none is near."""
    import difflib

    matches = difflib.get_close_matches(word.lower().replace("_", "-"), list(choices), n=1)
    if not matches:
        return otherwise
    return f"Did you mean {matches[0]!r}?"
