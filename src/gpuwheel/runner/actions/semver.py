"""Reads ranges of versions in npm's notation, which is the one that actions use."""

import re

from packaging.specifiers import SpecifierSet

_COMPARISON = re.compile(r"(<=|>=|<|>|~>?|\^|)[v=]*((?:[0-9]{1,9}|[xX*])(?:\.(?:[0-9]{1,9}|[xX*])){0,2})")


def parse_range(text: str, *, loose: bool = False) -> list[SpecifierSet]:
    """Return the alternatives of a range, or none if it is invalid. With `loose`, invalid parts are left out."""
    alternatives = []
    without_hyphens = re.sub(r"([^\s|]+)\s+-\s+([^\s|]+)", r">=\1 <=\2", text)
    for alternative in without_hyphens.split("||"):
        words = re.sub(r"(?<=[<>=~^])\s+", "", alternative).split()
        specifiers = []
        for word in words:
            if match := _COMPARISON.fullmatch(word):
                specifiers.append(_specifiers(match[1], match[2]))
            elif not loose:
                return []
        if not specifiers:
            return []
        alternatives.append(SpecifierSet(",".join(specifiers)))
    return alternatives


def _specifiers(operator: str, version: str) -> str:
    """Translate one npm comparison into PEP 440 specifiers.

    A partial version, such as 3.12 or 3.12.x, stands for all versions that start with it.
    """
    numbers = [int(number) for number in re.split(r"[xX*]", version)[0].split(".") if number]
    if not numbers:
        return ""
    first = ".".join(map(str, numbers))
    if operator.startswith("~"):
        numbers = numbers[:2]
    elif operator == "^":
        while any(numbers[:-1]):  # What follows the first number other than zero may change.
            numbers.pop()
    end = ".".join(map(str, [*numbers[:-1], numbers[-1] + 1]))
    one_sided = {">=": f">={first}", ">": f">={end}", "<": f"<{first}", "<=": f"<{end}"}
    return one_sided.get(operator, f">={first},<{end}")
