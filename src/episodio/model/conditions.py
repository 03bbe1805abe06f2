"""The language of --where. Python's parser gives the tree, and only the nodes named here have a meaning."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from episodio.model.errors import UsageError, unknown_name

Row = Mapping[str, Any]
Type = Literal["number", "text", "condition"]

COLUMN_TYPES: dict[str, Type] = {
    **dict.fromkeys(("episode", "length", "return"), "number"),
    **dict.fromkeys(("ending", "split", "task", "source", "name"), "text"),
}
_ENDINGS = ("terminated", "truncated", "unknown")
_EXAMPLE = "\"return > 100 and split == 'train'\""
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\w+|[<>!=]=|&&|\|\||\s+|.""", re.DOTALL)
_SPELLINGS = {"=": "==", "&&": " and ", "||": " or ", "return": "return_"}


def _divide(left: float, right: float) -> float:
    return left / right if right else math.nan


def _remainder(left: float, right: float) -> float:
    return left % right if right else math.nan


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: _remainder,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


class _Term(NamedTuple):
    type: Type
    value: Callable[[Row], Any]


class Condition:
    """`columns` are the index's columns that it uses, and `holds(row)` is its answer for one episode."""

    def __init__(self, text: str) -> None:
        self.text, self.columns = text, set[str]()
        try:
            self.holds = self._typed(ast.parse(_as_python(text), mode="eval").body, "condition")
        except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
            raise self._refusal("it is not a condition") from None

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"--where cannot use {str(self.text)[:200]!r}: {problem}. Write it like {_EXAMPLE}.")

    def _typed(self, node: ast.expr, wanted: Type) -> Callable[[Row], Any]:
        term = self._term(node)
        if term.type != wanted:
            raise self._refusal(f"{_spelled(node)} is {_named(term.type)}, where {_named(wanted)} is needed")
        return term.value

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=str() as text):
                return _Term("text", lambda row: text)
            case ast.Constant(value=int() | float() as written) if not isinstance(written, bool):
                number = float(written)
                return _Term("number", lambda row: number)
            case ast.Name():
                return self._column(_spelled(node))
            case ast.BoolOp(op=joint, values=nodes):
                parts = [self._typed(part, "condition") for part in nodes]
                combine = all if isinstance(joint, ast.And) else any
                return _Term("condition", lambda row: combine(part(row) for part in parts))
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                negated = self._typed(inner, "condition")
                return _Term("condition", lambda row: not negated(row))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
                size, factor = self._typed(inner, "number"), -1 if isinstance(sign, ast.USub) else 1
                return _Term("number", lambda row: factor * size(row))
            case ast.BinOp(op=kind) if type(kind) in _ARITHMETIC:
                left, right = self._typed(node.left, "number"), self._typed(node.right, "number")
                return _Term("number", lambda row: _ARITHMETIC[type(kind)](left(row), right(row)))
            case ast.Compare(ops=kinds) if all(type(kind) in _COMPARISONS for kind in kinds):
                links = list(map(self._comparison, [node.left, *node.comparators], kinds, node.comparators))
                return _Term("condition", lambda row: all(link(row) for link in links))
        raise self._refusal(f"{_spelled(node)} is none of: a column, a value, arithmetic, a comparison, and, or, not")

    def _column(self, name: str) -> _Term:
        if name not in COLUMN_TYPES:
            raise UsageError(f"{unknown_name('--where column', name, COLUMN_TYPES)} Text needs quotes: '{name}'.")
        self.columns.add(name)
        return _Term(COLUMN_TYPES[name], operator.itemgetter(name))

    def _comparison(self, first: ast.expr, kind: ast.cmpop, second: ast.expr) -> Callable[[Row], bool]:
        left, compare = self._term(first), _COMPARISONS[type(kind)]
        if isinstance(kind, ast.In | ast.NotIn) and isinstance(second, ast.List | ast.Tuple | ast.Set):
            _require_endings(first, *second.elts)
            items = [self._typed(item, left.type) for item in second.elts]
            return lambda row: compare(left.value(row), [item(row) for item in items])
        if isinstance(kind, ast.In | ast.NotIn):
            self._typed(first, "text")
        else:
            _require_endings(first, second)
        right = self._typed(second, left.type)
        return lambda row: compare(left.value(row), right(row))


def _as_python(text: str) -> str:
    """`return` is a keyword there, and a backslash in quotes would be an escape."""

    def respell(token: str) -> str:
        if len(token) > 1 and token[0] in "'\"":
            return repr(token[1:-1])
        if token == "#":
            raise ValueError("the rest would be taken for a comment")
        word = token.lower()
        return " " if token.isspace() else _SPELLINGS.get(word, word if word in ("and", "or", "not", "in") else token)

    return "".join(map(respell, _TOKEN.findall(text))).strip()


def _require_endings(*compared: ast.expr) -> None:
    """With a mistyped ending, != would quietly take every episode."""
    if any(isinstance(node, ast.Name) and node.id == "ending" for node in compared):
        for node in compared:
            if isinstance(node, ast.Constant) and node.value not in _ENDINGS:
                raise unknown_name("ending", str(node.value), _ENDINGS)


def _spelled(node: ast.expr) -> str:
    return ast.unparse(node).replace("return_", "return")


def _named(type: Type) -> str:
    return type if type == "text" else f"a {type}"
