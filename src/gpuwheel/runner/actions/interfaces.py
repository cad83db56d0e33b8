"""The inputs and outputs of the built-in actions, by release, and the checks that the real actions make of them."""

import math
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpuwheel.core.errors import InputError

_COMMIT_DIGITS = 12
_BOOLEANS = ("true", "True", "TRUE", "false", "False", "FALSE")


class ActionRelease(Struct, frozen=True):
    """The release of an action that a workflow names after the `@`."""

    numbers: tuple[int, ...]
    """`v4.1` has (4, 1). A branch, or a commit that is no known release, has none."""

    @classmethod
    def of(cls, uses: str) -> "ActionRelease":
        """Return the release that a `uses` value names, by a version tag or by a known commit."""
        name, _, ref = uses.partition("@")
        if re.fullmatch("[0-9a-f]{40}", ref):
            repository = "/".join(name.lower().split("/")[:2])
            version = _read_table("commits.toml").get(repository, {}).get(ref[:_COMMIT_DIGITS])
            if version:
                return cls(_parse_version(version))
        elif match := re.fullmatch(r"v([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})", ref):
            return cls(_parse_version(match[1]))
        return cls(())

    def is_before(self, version: str) -> bool:
        """Check whether this release is older than `version`.

        A tag such as `v4` stands for its last release, and a branch for the newest.
        """
        return (*self.numbers, math.inf) < _parse_version(version)

    def is_after(self, version: str) -> bool:
        """Check whether this may be a later release than `version`, which must have all three numbers."""
        return self.numbers != _parse_version(version) and not self.is_before(version)

    def is_since(self, version: str) -> bool:
        """Check whether this is known to be `version` or later. For a branch that is not known, so it is False."""
        return bool(self.numbers) and not self.is_before(version)


class ActionInput(Struct, frozen=True, forbid_unknown_fields=True):
    """One input of an action, as interfaces.toml describes it."""

    since: str = "0"
    """The first release that has it."""
    until: str = ""
    """The first release that no longer has it."""
    default: str | None = None
    """The value if the input is not given. As on GitHub, it does not replace an empty value."""
    default_since: dict[str, str] = {}
    """A default that has changed, under each release that changed it, oldest first."""
    required: bool = False
    boolean: bool = False
    """Whether the real action refuses what is neither true nor false. Others take that for false."""
    range: tuple[float, float] | None = None
    """The limits of a whole number, which may also be empty."""
    choices: tuple[str, ...] = ()
    choices_since: dict[str, tuple[str, ...]] = {}
    """Choices that grow in number, under the release that added them."""
    ignored: bool = False
    """Whether the built-in action does not obey it, although that would make a difference."""

    def exists_in(self, release: ActionRelease) -> bool:
        """Check whether a release of the action has this input."""
        was_removed = bool(self.until) and release.is_since(self.until)
        return not release.is_before(self.since) and not was_removed

    def default_in(self, release: ActionRelease) -> str | None:
        """Return the default that this input has in a release of the action."""
        default = self.default
        for version, value in self.default_since.items():
            if not release.is_before(version):
                default = value
        return default


class BuiltIn(Struct, frozen=True, forbid_unknown_fields=True):
    """One built-in action, as interfaces.toml describes it: its releases, inputs and outputs."""

    function: str
    """The module of this package, and its function, that does the work."""
    newest: str = "0"
    """The last release that this description covers."""
    since: str = "0"
    retired: tuple[tuple[str, str], ...] = ()
    """Ranges of releases that GitHub refuses to run. The second of each pair is the first that runs again."""
    only_full_tags_since: str = ""
    """The first release for which there is no tag such as `v8` or `v8.1`."""
    inputs: dict[str, ActionInput] = {}
    outputs: dict[str, str] = {}
    """The outputs that older releases lack, each with the first release that has it."""

    def check_release(self, uses: str) -> None:
        """Fail unless GitHub would find the release and run it."""
        release = ActionRelease.of(uses)
        remedy = f"Use {uses.partition('@')[0]}@v{self.newest}."
        if release.is_before(self.since):
            raise InputError(f"{uses} does not exist", remedy=remedy)
        if self.only_full_tags_since and release.is_since(self.only_full_tags_since) and len(release.numbers) < 3:
            raise InputError(f"{uses} does not exist, because its tags have all three numbers", remedy=remedy)
        if any(release.is_since(first) and release.is_before(end) for first, end in self.retired):
            raise InputError(f"GitHub has retired {uses}, and fails every job that uses it", remedy=remedy)

    def read_inputs(self, uses: str, given: Mapping[str, str]) -> dict[str, str]:
        """Return the inputs that the release has, checked and with their defaults."""
        release = ActionRelease.of(uses)
        values = {}
        for name, declared in self.inputs.items():
            if not declared.exists_in(release):
                continue
            value = given.get(name, declared.default_in(release))
            if declared.required and not (value or "").strip():
                raise InputError(f"{uses} needs the input {name!r}", remedy="Give it under `with`.")
            if value is not None:
                values[name] = value.strip()
                self._check_value(uses, name, values[name])
        return values

    def _check_value(self, uses: str, name: str, value: str) -> None:
        """Fail if an input's value is not the boolean, number or choice that the real action requires."""
        declared, release = self.inputs[name], ActionRelease.of(uses)
        problem = f"{uses} does not take {value!r} for {name}"
        if declared.boolean and value not in _BOOLEANS:
            raise InputError(problem, remedy="Write true or false.")
        if declared.range and value:
            number, (lowest, highest) = leading_integer(value), declared.range
            if number is None or not lowest <= number <= highest:
                if highest == math.inf:
                    raise InputError(problem, remedy=f"Give a whole number from {lowest:g} on.")
                raise InputError(problem, remedy=f"Give a whole number from {lowest:g} to {highest:g}.")

        choices = list(declared.choices)
        for version, added in declared.choices_since.items():
            if not release.is_before(version):
                choices += added
            elif value in added:
                raise InputError(problem, remedy=f"Use v{version} or later.")
        may_have_more = declared.choices_since and release.is_after(self.newest)
        if choices and value not in choices and not may_have_more:
            listed = ", ".join(choice for choice in choices if choice)
            raise InputError(problem, remedy=f"Write one of {listed}.")


@cache
def interfaces() -> dict[str, BuiltIn]:
    """Return the description of each built-in action, by its name in lower case."""
    return msgspec.convert(_read_table("interfaces.toml"), dict[str, BuiltIn])


@cache
def _read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def leading_integer(text: str) -> int | None:
    """Read a number as JavaScript's parseInt does, which stops at the first character that is not a digit."""
    match = re.match(r"\s*[+-]?[0-9]{1,18}", text)
    return int(match[0]) if match else None


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
