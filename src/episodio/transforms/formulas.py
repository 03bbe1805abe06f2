"""The right-hand side of --set. Only the nodes named here have a meaning.

A term's type and shape follow from the schema. Its values are worked out as int64 or float64, with a first axis of
rows, or of 1 if they are the same in all.
"""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from typing import Any, Protocol

import numpy as np

from episodio.model.errors import unknown_name
from episodio.model.schema import Dimension, Field, Schema
from episodio.options.edits import NUMBERED
from episodio.options.expressions import BadExpression, spelled
from episodio.transforms import fields, rotations
from episodio.transforms.elements import positions

_FORMS = "quat_xyzw, quat_wxyz, axis_angle, matrix, 6d_rows, 6d_columns, and euler_xyz or any other order of axes"


class Rows(Protocol):
    def values(self, key: str, ahead: int) -> np.ndarray: ...

    def doubt(self, argument: str, form: str) -> None: ...


@dataclass(frozen=True)
class Term:
    value: Callable[[Rows], np.ndarray]
    dtype: str  # Of a new field that holds it.
    shape: tuple[int, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    is_constant: bool = False  # Written out, so that it gives way to a field's type.
    is_converted: bool = False  # To another form of rotation, which the names of its target would belie.
    copies: frozenset[tuple[str, int]] = frozenset()  # Those of a formula's `reads` whose values it can pass on.

    @property
    def size(self) -> int:
        return prod(self.shape)

    def flat(self, rows: Rows) -> np.ndarray:
        values = self.value(rows)
        return values.reshape(len(values), self.size)

    def named(self) -> tuple[Dimension, ...]:
        return self.dimensions or (Dimension(),) * self.size


def _exactly(operation: np.ufunc, *values: np.ndarray) -> np.ndarray:
    """Whole numbers stay so, unless they would overflow or be divided by 0."""
    rough = operation(*(value.astype(np.float64) for value in values))
    is_whole = all(value.dtype.kind == "i" for value in values) and (np.abs(rough) < 2.0**63 - 2**11).all()
    return operation(*values) if is_whole else rough


def _wrap(angles: np.ndarray) -> np.ndarray:
    return np.where(np.abs(angles) > np.pi, (angles + np.pi) % (2 * np.pi) - np.pi, angles)


def _choose(yes: np.ndarray, no: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The test comes last, so that it lends the result no names."""
    return np.where(test, yes, no)


def _rounding(operation: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "i" else operation(values)


_WHOLE: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
}
_FRACTIONAL: dict[type, np.ufunc] = {ast.Div: np.true_divide, ast.Pow: np.float_power}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
# Each works element by element: the function, its count of arguments, and whether whole numbers give fractions.
_ELEMENTWISE: dict[str, tuple[Callable[..., np.ndarray], int, bool]] = {
    **{name: (getattr(np, name), 1, True) for name in ("sqrt", "exp", "log", "sin", "cos", "degrees", "radians")},
    **{name: (partial(_rounding, getattr(np, name)), 1, False) for name in ("round", "floor", "ceil")},
    "abs": (partial(_exactly, np.abs), 1, False),
    "sign": (np.sign, 1, False),
    "wrap": (_wrap, 1, True),
    "atan2": (np.arctan2, 2, True),
    "min": (np.minimum, 2, False),
    "max": (np.maximum, 2, False),
    "clip": (np.clip, 3, False),
}
_OTHERS = {"next": 1, "where": 3, "norm": 1, "sum": 1, "rotation": 3, "compose": 3, "invert": 2, "concat": None}


class Formula:
    """`reads` are the fields that the term uses, each with the number of steps by which it looks ahead."""

    def __init__(self, tree: ast.expr, schema: Schema, ahead: int = 0) -> None:
        self.schema, self.reads, self._ahead = schema, set[tuple[str, int]](), ahead
        self.term = self._term(tree)

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int() | float() as number):
                return _constant(number)
            case ast.Name(id=name):
                return self._field(name)
            case ast.Subscript(value=inner, slice=index):
                whole = self._term(inner)
                return _taken(whole, chosen_elements(spelled(inner), whole.shape, whole.dimensions, index))
            case ast.List(elts=parts) if parts:
                return _joined(list(map(self._term, parts)))
            case ast.UnaryOp(op=ast.UAdd(), operand=inner):
                return self._term(inner)
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                terms = [self._term(inner)]
                return _copying(_elementwise(node, partial(_exactly, np.negative), terms), terms)
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                return _truth(_elementwise(node, np.logical_not, [self._term(inner)]))
            case ast.BinOp(op=kind) if type(kind) in _WHOLE or type(kind) in _FRACTIONAL:
                operation = _FRACTIONAL.get(type(kind)) or partial(_exactly, _WHOLE[type(kind)])
                terms = [self._term(node.left), self._term(node.right)]
                return _elementwise(node, operation, terms, type(kind) in _FRACTIONAL)
            case ast.BoolOp(op=joint, values=parts):
                join = np.logical_and if isinstance(joint, ast.And) else np.logical_or
                return _truth(_elementwise(node, lambda *values: reduce(join, values), list(map(self._term, parts))))
            case ast.Compare(ops=kinds) if all(type(kind) in _COMPARISONS for kind in kinds):
                terms = list(map(self._term, [node.left, *node.comparators]))
                return _truth(_elementwise(node, partial(_compare, kinds, terms), terms))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(node, name, arguments)
            case ast.Constant(value=str()):
                raise BadExpression(f"{spelled(node)} is text, and it works on numbers. A field's name takes no quotes")
        raise BadExpression(f"{spelled(node)} is none of: a field, its elements, a number, an operator, a function")

    def _field(self, name: str) -> Term:
        schema, ahead = self.schema, self._ahead
        if not (key := fields.full_key(schema, name)):
            if name == "pi":
                return _constant(np.pi)
            raise unknown_name("field", name, [*schema.fields, *schema.attributes])
        spec = require_numbers(key, schema.fields.get(key) or schema.attributes[key])
        self.reads.add((key, ahead))
        term = Term(lambda rows: rows.values(key, ahead), spec.dtype, spec.fixed_shape, spec.dimensions)
        return replace(term, copies=frozenset({(key, ahead)}))

    def _call(self, node: ast.expr, name: str, arguments: list[ast.expr]) -> Term:
        if name not in _ELEMENTWISE and name not in _OTHERS:
            raise unknown_name("function", name, sorted([*_ELEMENTWISE, *_OTHERS]))
        count = _OTHERS[name] if name in _OTHERS else _ELEMENTWISE[name][1]
        if len(arguments) != (count or len(arguments) or 1):
            raise BadExpression(f"{name}() takes {count or 'some'} argument{'s' * (count != 1)}, not {len(arguments)}")
        if name in ("rotation", "compose", "invert"):
            return self._rotation(name, arguments)
        self._ahead += name == "next"
        terms = list(map(self._term, arguments))
        self._ahead -= name == "next"
        if name in _ELEMENTWISE:
            worked = _elementwise(node, _ELEMENTWISE[name][0], terms, _ELEMENTWISE[name][2])
            return _copying(worked, terms) if name in ("abs", "min", "max", "clip") else worked
        if name == "where":
            chosen = _elementwise(node, _choose, [*terms[1:], terms[0]])
            return _copying(replace(chosen, dtype=_common_type(terms[1:])), terms[1:])
        if name in ("norm", "sum"):
            return _reduced(name, terms[0])
        return terms[0] if name == "next" else _joined(terms)

    def _rotation(self, name: str, arguments: list[ast.expr]) -> Term:
        count = 2 if name == "compose" else 1
        given, wanted = _form(arguments[count]), _form(arguments[-1])
        source, target = rotations.FORMS[given], rotations.FORMS[wanted]
        terms, texts = list(map(self._term, arguments[:count])), list(map(spelled, arguments[:count]))
        for text, term in zip(texts, terms, strict=True):
            if term.size != len(source.elements):
                raise BadExpression(f"{given} has {len(source.elements)} elements, and {text} has {term.size}")
        operation: Any = {"rotation": np.asarray, "compose": rotations.compose, "invert": rotations.invert}[name]

        def value(rows: Rows) -> np.ndarray:
            stored = [term.flat(rows).astype(np.float64) for term in terms]
            for text, values in zip(texts, stored, strict=True):
                if source.is_doubtful(values):
                    rows.doubt(text, given)
            return target.from_quaternions(operation(*map(source.to_quaternions, stored)))

        dimensions = next((term.dimensions for term in terms if term.dimensions), ())
        if given != wanted:
            dimensions = tuple(Dimension(element, terms[0].named()[0].part) for element in target.elements)
        is_converted = given != wanted or any(term.is_converted for term in terms)
        dtype, is_constant = _common_type(terms, True), all(term.is_constant for term in terms)
        return Term(value, dtype, (len(target.elements),), dimensions, is_constant, is_converted)


def require_numbers(key: str, spec: Field) -> Field:
    if not spec.is_numeric or spec.image or np.dtype(spec.dtype).kind not in "biuf":
        raise BadExpression(f"it works on numbers of a fixed shape, and {key} is {'a camera' if spec.image else spec}")
    return spec


def chosen_elements(name: str, shape: tuple[int, ...], dimensions: Sequence[Dimension], index: ast.expr) -> np.ndarray:
    """Their places in the flattened value. In a vector commas list elements, and in a matrix they part the axes."""
    items = index.elts if isinstance(index, ast.Tuple | ast.List) else [index]
    spans = list(map(_span, items))
    is_single = [
        isinstance(item, ast.UnaryOp) or span.isdigit() or span.strip("'") in (own.name for own in dimensions)
        for item, span in zip(items, spans, strict=True)
    ]
    if len(shape) < 2 and spans:
        chosen = np.array(positions("--set", name, prod(shape), dimensions, spans))
        return chosen.reshape(()) if is_single == [True] else chosen
    if len(spans) != len(shape) or isinstance(index, ast.List):
        raise BadExpression(f"{name} has the shape {list(shape)}, so it takes one number or range for each axis")
    axes = [positions("--set", name, size, (), [span]) for size, span in zip(shape, spans, strict=True)]
    places = np.arange(prod(shape)).reshape(shape)[np.ix_(*axes)]
    return places.reshape([len(axis) for axis, single in zip(axes, is_single, strict=True) if not single])


def _span(node: ast.expr) -> str:
    """As --slice has it."""
    match node:
        case ast.Constant(value=str() as name) | ast.Name(id=name):
            return f"'{name}'"
        case ast.Slice():
            text = ":".join("" if bound is None else spelled(bound) for bound in (node.lower, node.upper, node.step))
            text = text if node.step else text[:-1]
        case _:
            text = spelled(node)
    if not re.fullmatch(NUMBERED, text):
        raise BadExpression(f"[{text}] is none of: a whole number, a rising range of them, a name")
    return text


def _form(node: ast.expr) -> str:
    name = node.value if isinstance(node, ast.Constant) else getattr(node, "id", None)
    if not isinstance(name, str) or name not in rotations.FORMS:
        raise BadExpression(f"{spelled(node)} is not a form of rotation. They are {_FORMS}, each in quotes")
    return name


def _constant(number: float) -> Term:
    if not abs(number) < (2**63 if isinstance(number, int) else np.inf):
        raise BadExpression("it has a number that is too large")
    dtype = "bool" if isinstance(number, bool) else "int64" if isinstance(number, int) else "float32"
    values = np.array([number], np.float64 if dtype == "float32" else np.int64)
    return Term(lambda rows: values, dtype, is_constant=True)


def _common_type(terms: Sequence[Term], is_fractional: bool = False) -> str:
    """The widest float among the fields. Whole numbers alone give int64, or float64 once they are divided."""
    stored = [term.dtype for term in terms if not term.is_constant]
    if floats := [dtype for dtype in stored if dtype.startswith("float")]:
        return np.result_type(*floats).name
    if is_fractional or any(term.dtype.startswith("float") for term in terms):
        return "float32" if set(stored) <= {"bool"} else "float64"
    return "int64"


def _copying(term: Term, terms: Sequence[Term]) -> Term:
    return replace(term, copies=frozenset(read for own in terms for read in own.copies))


def _truth(term: Term) -> Term:
    return replace(term, value=lambda rows: term.value(rows).astype(np.int64), dtype="bool")


def _compare(kinds: Sequence[ast.cmpop], terms: Sequence[Term], *values: np.ndarray) -> np.ndarray:
    """A written number is rounded as the field's values were, so that a stored 0.1 equals 0.1."""
    if (dtype := _common_type(terms)).startswith("float") and any(term.is_constant for term in terms):
        is_float = [term.is_constant or term.dtype == dtype for term in terms]
        values = tuple(value.astype(dtype) for value in values) if all(is_float) else values
    links = (_COMPARISONS[type(kind)](*pair) for kind, *pair in zip(kinds, values, values[1:], strict=False))
    return reduce(np.logical_and, links)


def _elementwise(
    node: ast.expr, operation: Callable[..., np.ndarray], terms: Sequence[Term], is_fractional: bool = False
) -> Term:
    if len(shapes := list(dict.fromkeys(term.shape for term in terms if term.size != 1))) > 1:
        raise BadExpression(f"{spelled(node)} has values of the shapes {list(shapes[0])} and {list(shapes[1])}")
    shape = shapes[0] if shapes else max(term.shape for term in terms)

    def value(rows: Rows) -> np.ndarray:
        found = (term.value(rows) for term in terms)
        return operation(*(v if v.shape[1:] == shape else v.reshape(len(v), *(1 for _ in shape)) for v in found))

    lender = next((term for term in terms if term.dimensions and term.size == prod(shape)), None)
    dimensions = tuple(own._replace(unit="") for own in lender.dimensions) if lender else ()
    is_constant, is_converted = all(term.is_constant for term in terms), bool(lender and lender.is_converted)
    return Term(value, _common_type(terms, is_fractional), shape, dimensions, is_constant, is_converted)


def _taken(whole: Term, places: np.ndarray) -> Term:
    dimensions = tuple(whole.dimensions[at] for at in places.flat) if whole.dimensions else ()
    return replace(whole, value=lambda rows: whole.flat(rows)[:, places], shape=places.shape, dimensions=dimensions)


def _joined(terms: Sequence[Term]) -> Term:
    def value(rows: Rows) -> np.ndarray:
        parts = [term.flat(rows) for term in terms]
        count = max(map(len, parts))
        return np.concatenate([np.broadcast_to(part, (count, part.shape[1])) for part in parts], axis=1)

    dtype = terms[0].dtype if len({term.dtype for term in terms}) == 1 else _common_type(terms)
    dimensions = tuple(own for term in terms for own in term.named())
    is_constant, is_converted = all(term.is_constant for term in terms), any(term.is_converted for term in terms)
    named = dimensions if any(map(any, dimensions)) else ()
    return _copying(Term(value, dtype, (len(dimensions),), named, is_constant, is_converted), terms)


def _reduced(name: str, whole: Term) -> Term:
    def value(rows: Rows) -> np.ndarray:
        values = whole.flat(rows)
        return np.linalg.norm(values, axis=1) if name == "norm" else reduce(partial(_exactly, np.add), values.T)

    return Term(value, _common_type([whole], name == "norm"), is_constant=whole.is_constant)
