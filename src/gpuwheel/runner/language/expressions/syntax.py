"""Parses an expression into a tree."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from gpuwheel.core import limits
from gpuwheel.runner.language.expressions.values import ExpressionError, parse_number

STATUS_FUNCTIONS = frozenset({"always", "success", "failure", "cancelled"})
# The smallest and the largest number of arguments of each function.
_FUNCTIONS = {
    "contains": (2, 2),
    "startswith": (2, 2),
    "endswith": (2, 2),
    "format": (1, 255),
    "join": (1, 2),
    "tojson": (1, 1),
    "fromjson": (1, 1),
    "case": (3, 255),
}
# These exist only under the keys that allow them.
_RESTRICTED_FUNCTIONS = {"hashfiles": (1, 255), **dict.fromkeys(STATUS_FUNCTIONS, (0, 0))}

_LITERALS = {"true": True, "false": False, "null": None, "NaN": math.nan, "Infinity": math.inf}
# The binary operators, from those that bind most loosely to those that bind most tightly.
_PRECEDENCE = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="))
_OPERATOR = re.compile(r"&&|\|\||[=!<>]=|[()\[\],!<>*]")
_STRING = re.compile(r"'((?:[^']|'')*)'")
_WORD = re.compile(r"[^\s()\[\],.!<>=&|]+")
_NUMBER = re.compile(r"[^\s()\[\],!<>=&|]+")


class SyntaxNode(Struct, frozen=True):
    """A node of an expression's tree. `a.b` and `a['b']` are both an index, and `a.*` is a filter."""

    kind: Literal["literal", "context", "call", "index", "filter", "not", "binary"]
    value: Any = None
    """The literal, or the name of the context, function or operator."""
    operands: tuple["SyntaxNode", ...] = ()

    def calls(self, functions: Collection[str]) -> bool:
        """Say whether this node, or any below it, calls one of the functions."""
        if self.kind == "call" and self.value in functions:
            return True
        return any(operand.calls(functions) for operand in self.operands)

    def depth(self) -> int:
        return 1 + max((operand.depth() for operand in self.operands), default=0)


class _Token(NamedTuple):
    """A token, and the index in the expression at which it starts."""

    kind: Literal["operator", "literal", "name", "end"]
    value: Any
    position: int


def parse(text: str, names: Collection[str]) -> SyntaxNode:
    """Parse an expression. `names` are the contexts and restricted functions that it may use, in lower case."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise ExpressionError("parsing", f"the expression is longer than {limits.EXPRESSION_LENGTH} characters")
    try:
        tree = _Parser(text, names).parse()
        if tree.depth() <= limits.EXPRESSION_DEPTH:
            return tree
    except RecursionError:
        pass
    raise ExpressionError("parsing", f"the expression is nested deeper than {limits.EXPRESSION_DEPTH}")


def _tokenize(text: str) -> Iterator[_Token]:
    """Yield an expression's tokens, and then one of the kind `end`."""
    position = 0
    token = _Token("operator", "(", 0)  # The first token is read as if it followed an opening parenthesis.
    while position < len(text):
        if text[position].isspace():
            position += 1
            continue
        token, position = _read_token(text, position, previous=token)
        yield token
    yield _Token("end", None, position)


def _read_token(text: str, start: int, previous: _Token) -> tuple[_Token, int]:
    """Return the token that starts at an index, and the index after it."""
    if match := _OPERATOR.match(text, start):
        return _Token("operator", match[0], start), match.end()
    if match := _STRING.match(text, start):
        return _Token("literal", match[1].replace("''", "'"), start), match.end()

    # After a value, a dot accesses a property. Anywhere else it starts a number, as in `.5`.
    previous_operator = previous.value if previous.kind == "operator" else None
    follows_value = previous.kind == "name" or previous_operator in (")", "]", "*")
    if text[start] == "." and follows_value:
        return _Token("operator", ".", start), start + 1

    if text[start] in "+-.0123456789" and (match := _NUMBER.match(text, start)):
        number = parse_number(match[0])
        if not math.isnan(number):
            return _Token("literal", number, start), match.end()
    elif (match := _WORD.match(text, start)) and re.fullmatch(r"[A-Za-z_][\w-]*", match[0], re.ASCII):
        if match[0] in _LITERALS and previous_operator != ".":
            return _Token("literal", _LITERALS[match[0]], start), match.end()
        return _Token("name", match[0], start), match.end()

    symbol = match[0] if match else text[start]
    raise ExpressionError("lexing", f"unexpected {symbol!r} at position {start + 1} of: {text.strip()}")


class _Parser:
    """A recursive-descent parser for one expression."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self._text = text
        self._names = names
        self._tokens = list(_tokenize(text))[::-1]
        """The tokens that are left, with the next one last."""

    def parse(self) -> SyntaxNode:
        """Parse the whole expression. An empty one is null."""
        is_empty = self._tokens[-1].kind == "end"
        if is_empty:
            return SyntaxNode("literal")
        tree = self._parse_binary(0)
        if self._tokens[-1].kind != "end":
            raise self._unexpected_token()
        return tree

    def _accept(self, *operators: str) -> str | None:
        """Consume and return the next token if it is one of the operators."""
        token = self._tokens[-1]
        if token.kind != "operator" or token.value not in operators:
            return None
        self._tokens.pop()
        return str(token.value)

    def _expect(self, operator: str) -> None:
        if not self._accept(operator):
            raise self._unexpected_token()

    def _unexpected_token(self) -> ExpressionError:
        """Return the error that says that the next token cannot stand where it does."""
        token = self._tokens[-1]
        if token.kind == "end":
            found = "end"
        else:
            found = repr(self._text[token.position :].split()[0])
        return ExpressionError(
            "parsing", f"unexpected {found} at position {token.position + 1} of: {self._text.strip()}"
        )

    def _parse_binary(self, level: int) -> SyntaxNode:
        """Parse the operators of one level of `_PRECEDENCE`, and all that bind more tightly, down to `!`."""
        if level == len(_PRECEDENCE):
            if self._accept("!"):
                return SyntaxNode("not", None, (self._parse_binary(level),))
            return self._parse_postfix()

        left = self._parse_binary(level + 1)
        while operator := self._accept(*_PRECEDENCE[level]):
            right = self._parse_binary(level + 1)
            # A chain of && or || is one node, however long.
            if operator in ("&&", "||") and left.kind == "binary" and left.value == operator:
                left = SyntaxNode("binary", operator, (*left.operands, right))
            else:
                left = SyntaxNode("binary", operator, (left, right))
        return left

    def _parse_postfix(self) -> SyntaxNode:
        """Parse a value and any `.name`, `[index]`, `.*` or `[*]` after it."""
        node = self._parse_primary()
        while operator := self._accept(".", "["):
            if self._accept("*"):
                node = SyntaxNode("filter", None, (node,))
            elif operator == "[":
                node = SyntaxNode("index", None, (node, self._parse_binary(0)))
            elif self._tokens[-1].kind == "name":
                key = SyntaxNode("literal", self._tokens.pop().value)
                node = SyntaxNode("index", None, (node, key))
            else:
                raise self._unexpected_token()

            if operator == "[":
                self._expect("]")
        return node

    def _parse_primary(self) -> SyntaxNode:
        """Parse a literal, a context, a call, or an expression in parentheses."""
        if self._accept("("):
            inner = self._parse_binary(0)
            self._expect(")")
            return inner

        if self._tokens[-1].kind not in ("literal", "name"):
            raise self._unexpected_token()
        token = self._tokens.pop()
        if token.kind == "literal":
            return SyntaxNode("literal", token.value)
        if self._accept("("):
            return self._parse_call(token.value)

        name = token.value.lower()
        if name not in self._names or name in _RESTRICTED_FUNCTIONS:
            contexts = ", ".join(sorted(set(self._names) - _RESTRICTED_FUNCTIONS.keys()))
            raise ExpressionError("parsing", f"the context {token.value!r} is not available here, only {contexts}")
        return SyntaxNode("context", name)

    def _parse_call(self, written_name: str) -> SyntaxNode:
        """Parse the arguments of a call, after its opening parenthesis, and check their number."""
        name = written_name.lower()
        if name in _FUNCTIONS:
            fewest, most = _FUNCTIONS[name]
        elif name in _RESTRICTED_FUNCTIONS and name in self._names:
            fewest, most = _RESTRICTED_FUNCTIONS[name]
        else:
            raise ExpressionError("parsing", f"the function {written_name!r} is not available here")

        arguments: list[SyntaxNode] = []
        while not self._accept(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._parse_binary(0))

        count = len(arguments)
        lacks_default = name == "case" and count % 2 == 0
        if not fewest <= count <= most or lacks_default:
            raise ExpressionError("parsing", f"{written_name} cannot take {count} arguments")
        return SyntaxNode("call", name, tuple(arguments))
