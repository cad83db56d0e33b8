"""Selects runs from the store: the filter, and the SQL conditions that it becomes."""

import re

import msgspec


class RunFilter(msgspec.Struct, frozen=True):
    """The criteria by which runs are listed. An empty field matches every run."""

    conclusion: str = ""
    workflow: str = ""
    event: str = ""
    ref: str = ""
    repository: str = ""
    text: str = ""
    """A part of the title, the commit's id or the branch; or `#12` for that run or pull request."""
    before: int = 0
    """Only runs with a lower id match."""
    after: int = 0
    """Only runs with a higher id match, and those that come next after it are listed instead of the newest."""
    part_of_ref: str = ""
    """A part of the ref. Unlike `ref`, this also finds the branch that a pull request comes from."""

    @property
    def stored_conclusion(self) -> str:
        """The conclusion to look for in the database. An interrupted run is stored as running, with a dead owner."""
        if self.conclusion == "interrupted":
            return "running"
        return self.conclusion


def sql_conditions(wanted: RunFilter) -> dict[str, str]:
    """Return the SQL conditions that a row of `attempts` must meet, each with the value of its one parameter."""
    conditions = {}
    if re.fullmatch(r"[\w./-]+", wanted.text, re.ASCII):
        # This rules most records out without parsing them.
        conditions["instr(lower(CAST(record AS TEXT)), ?)"] = wanted.text.lower()

    conditions[f"{record_field('conclusion')} = ?"] = wanted.stored_conclusion
    conditions[f"{record_field('workflow')} = ?"] = wanted.workflow
    conditions[f"{record_field('event')} = ?"] = wanted.event
    conditions[f"{record_field('repository')} = ?"] = wanted.repository

    # A ref matches in full, without refs/heads/, or without refs/tags/.
    ref = record_field("ref")
    conditions[f"? IN ({ref}, substr({ref}, 12), substr({ref}, 11))"] = wanted.ref
    refs = f"{ref} || ' ' || coalesce({record_field('source.ref')}, '')"
    conditions[_contains(refs, wanted.part_of_ref)] = wanted.part_of_ref.lower()

    if re.fullmatch("#[0-9]+", wanted.text):
        pull_request = f"'#' || replace(replace({ref}, 'refs/pull/', ''), '/merge', '')"
        conditions[f"? IN ('#' || run, {pull_request}, {_number_in_title(wanted.text)})"] = wanted.text
    else:
        words = f"{record_field('title')} || ' ' || {record_field('sha')} || ' ' || {refs}"
        conditions[_contains(words, wanted.text)] = wanted.text.lower()

    return {condition: value for condition, value in conditions.items() if value}


def record_field(name: str) -> str:
    """Return the SQL expression for one field of a row's JSON record."""
    return f"json_extract(CAST(record AS TEXT), '$.{name}')"


def _contains(expression: str, wanted: str) -> str:
    """Return the SQL condition that an expression, in lower case, has the parameter in it.

    SQLite's own `lower` is faster than ours, but only knows ASCII.
    """
    lower = "lower" if wanted.isascii() else "unicode_lower"
    return f"instr({lower}({expression}), ?)"


def _number_in_title(number: str) -> str:
    """Return the SQL for `#12` if a run's title has that number, as the title of a merged pull request does."""
    return f"iif({record_field('title')} || ' ' GLOB '*{number}[^0-9]*', '{number}', '')"
