"""Parses an expression into a tree."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from gpuwheel.core import limits
from gpuwheel.runner.language.expressions.values import ExpressionError, parse_number

STATUS_FUNCTIONS = frozenset({"always", "success", "failure", "cancelled"})
# The fewest and the most arguments. Those of the second group exist only where a key allows them.
_FUNCTIONS = {"contains": (2, 2), "startswith": (2, 2), "endswith": (2, 2), "format": (1, 255), "join": (1, 2)}
_FUNCTIONS |= {"tojson": (1, 1), "fromjson": (1, 1), "case": (3, 255)}
_RESTRICTED_FUNCTIONS = {"hashfiles": (1, 255), **dict.fromkeys(STATUS_FUNCTIONS, (0, 0))}

_LITERALS = {"true": True, "false": False, "null": None, "NaN": math.nan, "Infinity": math.inf}
_PRECEDENCE = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="))
_OPERATOR = re.compile(r"&&|\|\||[=!<>]=|[()\[\],!<>*]")
_STRING = re.compile(r"'((?:[^']|'')*)'")
_WORD = re.compile(r"[^\s()\[\],.!<>=&|]+")
_NUMBER = re.compile(r"[^\s()\[\],!<>=&|]+")


class SyntaxNode(Struct, frozen=True):
    kind: Literal["literal", "context", "call", "index", "every", "not", "binary"]
    value: Any = None
    """The literal, or the name of the context, function or operator."""
    operands: tuple["SyntaxNode", ...] = ()

    def calls(self, functions: Collection[str]) -> bool:
        return (self.kind == "call" and self.value in functions) or any(each.calls(functions) for each in self.operands)

    def depth(self) -> int:
        return 1 + max((each.depth() for each in self.operands), default=0)


class _Token(NamedTuple):
    kind: Literal["operator", "literal", "name", "end"]
    value: Any
    position: int


def parse(text: str, names: Collection[str]) -> SyntaxNode:
    """`names` are the contexts and restricted functions that are available, in lower case."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise ExpressionError("parsing", f"the expression is longer than {limits.EXPRESSION_LENGTH} characters")
    try:
        tree = _Parser(text, names).whole()
        if tree.depth() <= limits.EXPRESSION_DEPTH:
            return tree
    except RecursionError:
        pass
    raise ExpressionError("parsing", f"the expression is nested deeper than {limits.EXPRESSION_DEPTH}")


def _tokens(text: str) -> Iterator[_Token]:
    at = 0
    previous = _Token("operator", "(", 0)
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        previous, at = _token_at(text, at, previous)
        yield previous
    yield _Token("end", None, at)


def _token_at(text: str, at: int, previous: _Token) -> tuple[_Token, int]:
    operator_before = previous.value if previous.kind == "operator" else None
    follows_value = previous.kind == "name" or operator_before in (")", "]", "*")
    if match := _OPERATOR.match(text, at):
        return _Token("operator", match[0], at), match.end()
    if match := _STRING.match(text, at):
        return _Token("literal", match[1].replace("''", "'"), at), match.end()
    if text[at] == "." and follows_value:
        return _Token("operator", ".", at), at + 1
    if text[at] in "+-.0123456789" and (match := _NUMBER.match(text, at)):
        if not math.isnan(number := parse_number(match[0])):
            return _Token("literal", number, at), match.end()
    elif (match := _WORD.match(text, at)) and re.fullmatch(r"[A-Za-z_][\w-]*", match[0], re.ASCII):
        is_literal = match[0] in _LITERALS and operator_before != "."
        return _Token("literal", _LITERALS[match[0]], at) if is_literal else _Token("name", match[0], at), match.end()
    symbol = match[0] if match else text[at]
    raise ExpressionError("lexing", f"unexpected {symbol!r} at position {at + 1} of: {text.strip()}")


class _Parser:
    def __init__(self, text: str, names: Collection[str]) -> None:
        self._text = text
        self._names = names
        self._tokens = list(_tokens(text))[::-1]

    def whole(self) -> SyntaxNode:
        tree = SyntaxNode("literal") if len(self._tokens) == 1 else self._binary(0)
        if self._tokens[-1].kind != "end":
            raise self._unexpected(self._tokens[-1])
        return tree

    def _take(self, *operators: str) -> str | None:
        token = self._tokens[-1]
        return str(self._tokens.pop().value) if token.kind == "operator" and token.value in operators else None

    def _expect(self, operator: str) -> None:
        if not self._take(operator):
            raise self._unexpected(self._tokens[-1])

    def _unexpected(self, token: _Token) -> ExpressionError:
        what = "end" if token.kind == "end" else repr(self._text[token.position :].split()[0])
        return ExpressionError(
            "parsing", f"unexpected {what} at position {token.position + 1} of: {self._text.strip()}"
        )

    def _binary(self, level: int) -> SyntaxNode:
        if level == len(_PRECEDENCE):
            return SyntaxNode("not", None, (self._binary(level),)) if self._take("!") else self._postfix()
        left = self._binary(level + 1)
        while operator := self._take(*_PRECEDENCE[level]):
            # A chain of && or || is one node, however long.
            is_chain = operator in ("&&", "||") and (left.kind, left.value) == ("binary", operator)
            left = SyntaxNode("binary", operator, (*(left.operands if is_chain else [left]), self._binary(level + 1)))
        return left

    def _postfix(self) -> SyntaxNode:
        node = self._primary()
        while operator := self._take(".", "["):
            if self._take("*"):
                node = SyntaxNode("every", None, (node,))
            elif operator == "[":
                node = SyntaxNode("index", None, (node, self._binary(0)))
            elif self._tokens[-1].kind == "name":
                node = SyntaxNode("index", None, (node, SyntaxNode("literal", self._tokens.pop().value)))
            else:
                raise self._unexpected(self._tokens[-1])
            if operator == "[":
                self._expect("]")
        return node

    def _primary(self) -> SyntaxNode:
        if self._take("("):
            inner = self._binary(0)
            self._expect(")")
            return inner
        if self._tokens[-1].kind not in ("literal", "name"):
            raise self._unexpected(self._tokens[-1])
        token = self._tokens.pop()
        if token.kind == "literal":
            return SyntaxNode("literal", token.value)
        name = token.value.lower()
        if self._take("("):
            return self._call(name, token.value)
        if name not in self._names or name in _RESTRICTED_FUNCTIONS:
            contexts = ", ".join(sorted(set(self._names) - _RESTRICTED_FUNCTIONS.keys()))
            raise ExpressionError("parsing", f"the context {token.value!r} is not available here, only {contexts}")
        return SyntaxNode("context", name)

    def _call(self, name: str, spelt: str) -> SyntaxNode:
        limits = _FUNCTIONS.get(name) or (_RESTRICTED_FUNCTIONS.get(name) if name in self._names else None)
        if limits is None:
            raise ExpressionError("parsing", f"the function {spelt!r} is not available here")
        arguments: list[SyntaxNode] = []
        while not self._take(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._binary(0))
        if not limits[0] <= len(arguments) <= limits[1] or (name == "case" and len(arguments) % 2 == 0):
            raise ExpressionError("parsing", f"{spelt} cannot take {len(arguments)} arguments")
        return SyntaxNode("call", name, tuple(arguments))
