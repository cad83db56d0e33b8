import json
import os
from pathlib import Path

import pytest

from gpuwheel.runner.language.expressions.evaluate import evaluate
from gpuwheel.runner.language.expressions.syntax import parse
from gpuwheel.runner.language.expressions.values import ExpressionError

KINDS = {"Null": type(None), "Boolean": bool, "Number": (int, float), "String": str, "Array": list, "Object": dict}


def value_of(text, **contexts):
    scope = {name.lower(): value for name, value in contexts.items()}
    return evaluate(parse(text, scope), scope)


def conforms(case):
    try:
        value = value_of(case["expr"], **case.get("contexts") or {})
    except ExpressionError as error:
        return error.kind == case.get("err", {}).get("kind")
    expected = case.get("result")
    if not expected or not isinstance(value, KINDS[expected["kind"]]):
        return False
    return value == expected.get("value") and isinstance(value, bool) == (expected["kind"] == "Boolean")


@pytest.mark.skipif(
    not os.environ.get("GPUWHEEL_EXPRESSION_CASES"),
    reason="clone actions/languageservices from GitHub, and set GPUWHEEL_EXPRESSION_CASES to its expressions/testdata",
)
def test_githubs_own_cases():
    files = Path(os.environ["GPUWHEEL_EXPRESSION_CASES"]).glob("*.json")
    cases = [case for file in files for group in json.loads(file.read_text()).values() for case in group]
    assert len(cases) > 1000
    assert [case["expr"][:80] for case in cases if not conforms(case)] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'3.10' == 3.1 && 'ABC' == 'abc' && null == ''", True),
        ("runs.*.Name", ["a", "b"]),
        ("runs[2].name || 'none'", "none"),
        ("join(runs.*.name, '+')", "a+b"),
        ("format('{{{0}}} {1}', 2.0, true)", "{2} true"),
        ("case(false, 1, contains(runs.*.name, 'B'), 'it''s', 3)", "it's"),
        ("toJSON(fromJSON('[1.0]'))", "[\n  1\n]"),
    ],
)
def test_values(text, expected):
    assert value_of(text, runs=[{"name": "a"}, {"name": "b"}]) == expected
