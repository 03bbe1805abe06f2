"""The language of --where. Only the nodes named here have a meaning."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from episodio.model.errors import UsageError, unknown_name
from episodio.options.expressions import BadExpression, parse, spelled

Row = Mapping[str, Any]
Type = Literal["number", "text", "condition"]

COLUMN_TYPES: dict[str, Type] = {
    **dict.fromkeys(("episode", "length", "return"), "number"),
    **dict.fromkeys(("ending", "split", "task", "source", "name"), "text"),
}
_ENDINGS = ("terminated", "truncated", "unknown")
_EXAMPLE = "\"return > 100 and split == 'train'\""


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


def parse_condition(text: str) -> str:
    """Checks the syntax alone, for when the dataset's columns are not yet known."""
    try:
        parse(text, "a condition")
    except BadExpression as problem:
        raise _refusal(text, problem) from None
    return text


class Condition:
    """`columns` are those of `types` that it uses, and `holds(row)` is its answer for one episode.

    A missing value, None, is false, and equal to nothing.
    """

    def __init__(self, text: str, types: Mapping[str, Type] = COLUMN_TYPES) -> None:
        self.text, self.types, self.columns = text, types, set[str]()
        try:
            self.holds = self._truth(parse(text, "a condition", types))
        except (BadExpression, OverflowError) as problem:
            raise _refusal(text, problem) from None

    def _truth(self, node: ast.expr) -> Callable[[Row], bool]:
        """A number such as success is true unless it is 0 or missing. A bare `length` is a slip."""
        term = self._term(node)
        if not (term.type == "number" and isinstance(node, ast.Name) and node.id not in COLUMN_TYPES):
            _require(node, term.type, "condition")
        return lambda row: abs(term.value(row)) > 0

    def _number(self, node: ast.expr) -> Callable[[Row], Any]:
        term = self._term(node)
        _require(node, term.type, "number")
        return term.value

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=str() as text):
                return _Term("text", lambda row: text)
            case ast.Constant(value=int() | float() as written):
                number = float(written)
                return _Term("condition" if isinstance(written, bool) else "number", lambda row: number)
            case ast.Name(id=name):
                return self._column(name)
            case ast.BoolOp(op=joint, values=nodes):
                parts = [self._truth(part) for part in nodes]
                combine = all if isinstance(joint, ast.And) else any
                return _Term("condition", lambda row: combine(part(row) for part in parts))
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                negated = self._truth(inner)
                return _Term("condition", lambda row: not negated(row))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
                size, factor = self._number(inner), -1 if isinstance(sign, ast.USub) else 1
                return _Term("number", lambda row: factor * size(row))
            case ast.BinOp(op=kind) if type(kind) in _ARITHMETIC:
                left, right = self._number(node.left), self._number(node.right)
                return _Term("number", lambda row: _ARITHMETIC[type(kind)](left(row), right(row)))
            case ast.Compare(ops=kinds) if all(type(kind) in _COMPARISONS for kind in kinds):
                return self._comparison(node)
        raise BadExpression(f"{spelled(node)} is none of: a column, a value, arithmetic, a comparison, and, or, not")

    def _column(self, name: str) -> _Term:
        if name not in self.types:
            raise UsageError(f"{unknown_name('--where column', name, self.types)} Text needs quotes: '{name}'.")
        self.columns.add(name)
        if self.types[name] == "text":
            return _Term("text", lambda row: None if row[name] is None else str(row[name]))
        return _Term(self.types[name], lambda row: math.nan if row[name] is None else float(row[name]))

    def _comparison(self, node: ast.Compare) -> _Term:
        terms = [self._term(node.left)]
        for first, kind, second in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
            is_within, wanted = isinstance(kind, ast.In | ast.NotIn), terms[-1].type
            if is_within and isinstance(second, ast.List | ast.Tuple | ast.Set) and second is node.comparators[-1]:
                _require_endings(first, *second.elts)
                terms.append(self._list(second.elts, wanted))
                continue
            if is_within:
                _require(first, wanted, "text")
            else:
                _require_endings(first, second)
            terms.append(self._alike(second, wanted))

        def holds(row: Row) -> bool:
            values = [term.value(row) for term in terms]
            return all(map(_compare, node.ops, values, values[1:]))

        return _Term("condition", holds)

    def _alike(self, node: ast.expr, wanted: Type) -> _Term:
        """True and false compare with 1 and 0, since datasets store them either way."""
        term = self._term(node)
        if not (isinstance(node, ast.Constant | ast.Name) and "text" not in (term.type, wanted)):
            _require(node, term.type, wanted)
        return term

    def _list(self, nodes: list[ast.expr], wanted: Type) -> _Term:
        items = [self._alike(node, wanted).value for node in nodes]
        return _Term(wanted, lambda row: [item(row) for item in items])


def _compare(kind: ast.cmpop, left: Any, right: Any) -> bool:
    if left is None or right is None:
        return isinstance(kind, ast.NotEq | ast.NotIn)
    return _COMPARISONS[type(kind)](left, right)


def _refusal(text: object, problem: Exception) -> UsageError:
    return UsageError(f"--where cannot use {str(text)[:200]!r}: {problem}. Write it like {_EXAMPLE}.")


def _require(node: ast.expr, found: Type, wanted: Type) -> None:
    if found != wanted:
        raise BadExpression(f"{spelled(node)} is {_named(found)}, where {_named(wanted)} is needed")


def _require_endings(*compared: ast.expr) -> None:
    """With a mistyped ending, != would quietly take every episode."""
    if any(isinstance(node, ast.Name) and node.id == "ending" for node in compared):
        for node in compared:
            if isinstance(node, ast.Constant) and node.value not in _ENDINGS:
                raise unknown_name("ending", str(node.value), _ENDINGS)


def _named(type: Type) -> str:
    return type if type == "text" else f"a {type}"
