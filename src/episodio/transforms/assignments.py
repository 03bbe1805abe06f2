"""--set: giving a field, or some of its elements, the value of a formula at each step."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, UsageError, field_error, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import (
    ACTION_SIDE,
    END_FLAGS,
    FLAGS,
    Alignment,
    Dimension,
    Field,
    Role,
    Schema,
    conventional_role,
)
from episodio.model.view import Transform, View
from episodio.options.expressions import BadExpression, names_in, parse_assignment
from episodio.transforms import fields
from episodio.transforms.alignment import twins_of
from episodio.transforms.formulas import Formula, Term, chosen_elements, require_numbers
from episodio.transforms.roles import reread_ending, take_roles
from episodio.transforms.vectors import holds_exactly

_STATISTICS = re.compile(r"(?i)(.*[^a-z])?stat(istic)?s([^a-z].*)?")  # A side file's name.


def fields_used(schema: Schema, texts: Sequence[str]) -> set[str]:
    """The fields that are read or changed, with their twins."""
    keys, later = set[str](), twins_of(schema)
    for text in texts:
        target, _, tree = _parsed(schema, text)
        keys |= {key for name in (target, *names_in(tree)) if (key := fields.full_key(schema, name))}
    return keys | {later[key] for key in keys if key in later}


def targets(schema: Schema, texts: Sequence[str]) -> list[str]:
    return [fields.full_key(schema, name) or name for name, _, _ in (_parsed(schema, text) for text in texts)]


def _parsed(schema: Schema, text: str) -> tuple[str, ast.expr | None, ast.expr]:
    keys = (*schema.fields, *schema.attributes, "pi")
    return parse_assignment(text, {key[mark.end() :] for key in keys for mark in re.finditer(r"^|[/.]", key)})


def assign(view: View, texts: Sequence[str], cast: Callable[[Schema, str], str | None]) -> View:
    """Each sees the results of those before it. `cast` gives the type that --cast asks of a field."""
    for text in texts:
        try:
            view = _assign(view, text, targets(view.schema, texts), cast)
        except BadExpression as problem:
            raise UsageError(f"--set cannot use {text[:200]!r}: {problem}.") from None
        except UsageError as error:
            raise UsageError(f"--set {text[:200]!r}, on {view.sources[0].reader.path}: {error}") from None
    stale = [file.name for file in view.side_files if _STATISTICS.fullmatch(file.name)]
    files = tuple(file._replace(travels=False) if file.name in stale else file for file in view.side_files)
    note = Note(Kind.WARNING, "stale-statistics", "", "its figures are of the values before --set. Compute it again")
    return replace(view, side_files=files).with_notes(*map(note.about, stale))


def _assign(view: View, text: str, all_targets: Collection[str], cast: Callable[[Schema, str], str | None]) -> View:
    schema, later = view.schema, twins_of(view.schema)
    (key,) = targets(schema, [text])
    if key in schema.attributes and key not in schema.fields:
        raise BadExpression(f"{key} has one value an episode, and a target has one at each step")
    fields.require_usable_name("--set", key)
    own = _Assignment(schema, text, key, cast(schema, key))
    made = [own]
    if key in later and later[key] not in all_targets:
        is_alike = schema.fields[key].dtype == schema.fields[later[key]].dtype
        made.append(_Assignment(schema, text, later[key], own.dtype if is_alike else cast(schema, later[key]), ahead=1))
    elif key not in schema.fields and own.spec.role is Role.OBSERVATION and later:
        twin = f"{Role.NEXT_OBSERVATION}/{own.spec.label}"
        made += [] if twin in (*schema.fields, *all_targets) else [_Assignment(schema, text, twin, own.dtype, 1)]
    specs = {one.key: one.spec for one in made}
    if len(made) > 1:
        specs[made[1].key] = replace(made[1].spec, label=own.spec.label, dimensions=own.spec.dimensions)
    notes = [note for one in made for note in one.notes()]
    view = view.then(Transform(schema.with_fields(specs), _Together(made), notes))
    if key not in schema.fields and own.spec.role not in (None, Role.OBSERVATION, Role.NEXT_OBSERVATION):
        view = take_roles(view, {key: key})
    return reread_ending(view, own.spec.role is Role.TERMINAL) if own.spec.role in END_FLAGS else view


class _Together:
    """An observation and its twin are both worked out from the values that they had."""

    def __init__(self, assignments: Sequence["_Assignment"]) -> None:
        self.assignments = assignments

    def __call__(self, episode: EpisodeData) -> EpisodeData:
        notes: list[Note] = []
        with np.errstate(all="ignore"):
            columns = {one.key: one.column(episode, notes) for one in self.assignments}
        return episode.with_columns(columns).with_notes(*dict.fromkeys(notes))


class _Assignment:
    """It pickles as its text, and a worker parses that again."""

    def __init__(self, schema: Schema, text: str, key: str, dtype: str | None, ahead: int = 0) -> None:
        self.schema, self.text, self.key, self.dtype, self.ahead = schema, text, key, dtype, ahead
        _, index, tree = _parsed(schema, text)
        self.formula, self.stored = Formula(tree, schema, ahead), schema.fields.get(key)
        self.places: np.ndarray | None = None
        if self.stored:
            require_numbers(key, self.stored)
        if index is not None:
            if not self.stored:
                raise unknown_name("field", key, schema.fields)
            self.places = chosen_elements(key, self.stored.fixed_shape, self.stored.dimensions, index).ravel()
            if len(set(self.places.tolist())) < len(self.places):
                raise BadExpression("its target names an element twice")
            if self.formula.term.size not in (1, len(self.places)):
                raise BadExpression(
                    f"its target has {len(self.places)} elements, and its value {self.formula.term.size}"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Assignment, (self.schema, self.text, self.key, self.dtype, self.ahead)

    @cached_property
    def spec(self) -> Field:
        term, stored = self.formula.term, self.stored
        if stored is None:
            spec = Field(self.dtype or term.dtype, term.shape, dimensions=_distinct(term.dimensions))
            role, label = conventional_role(self.key, spec) or (None, self.key)
            return replace(spec, role=role, label=label)
        size = prod(stored.fixed_shape)
        if self.places is not None or (term.size == 1 and term.is_constant):
            places = range(size) if self.places is None else self.places.tolist()
            shape, dimensions = stored.fixed_shape, _with_replaced(stored.dimensions, places, term)
        else:
            shape = stored.fixed_shape if term.size == size and len(term.shape) < 2 else term.shape
            dimensions = _distinct(term.dimensions)
        if prod(shape) != size and stored.role in (Role.REWARD, Role.DISCOUNT, Role.TIME, *FLAGS):
            raise BadExpression(f"the {stored.role} is {stored}, and its value has the shape {list(term.shape)}")
        return stored.recomputed(dtype=self.dtype or stored.dtype, shape=shape, dimensions=dimensions, description="")

    @cached_property
    def is_by_step(self) -> bool:
        """Whether it has a value for each of the N actions, and none for the final observation."""
        if self.stored is None and self.spec.role is None:
            return any(self.schema.role_of(key) in ACTION_SIDE for key, _ in self.formula.reads)
        return self.spec.role in (*ACTION_SIDE, *END_FLAGS)

    def notes(self) -> Iterator[Note]:
        schema, name = self.schema, self.stored.origin or self.key if self.stored else self.key
        text = "{formula}" + (", a step later" if self.ahead else "")
        if self.stored and self.stored.shape != self.spec.shape:
            text += f", which makes it {self.spec}"
        if self.stored and self.stored.names and not self.spec.names:
            text += ", and its elements lose their names (--names gives new ones)"
        elements = () if self.places is None else self.places.tolist()
        looks_ahead = any(ahead > self.ahead for _, ahead in self.formula.reads)
        yield Note(Kind.EDIT, "set", name, text, formula=self.text, elements=elements, looks_ahead=looks_ahead)
        extra, later = schema.alignment.extra_rows, twins_of(schema)
        for key, ahead in sorted(self.formula.reads):
            is_of_steps = self.schema.role_of(key) in (*ACTION_SIDE, *(END_FLAGS if self.is_by_step else ()))
            spare = (0 if is_of_steps else extra) + (key in later) - (0 if self.is_by_step else extra)
            if key in schema.fields and ahead > spare:
                text = "{other} has no value beyond each episode's end, so its last one is used again"
                yield Note(Kind.INVENTED, "repeated-last", name, text, other=schema.origin_of(key))

    def column(self, episode: EpisodeData, notes: list[Note]) -> np.ndarray:
        spec, stored, alignment = self.spec, self.stored, self.schema.alignment
        where = _step_rows(alignment, spec.role) if self.is_by_step else slice(None)
        column = np.zeros((len(episode), prod(spec.fixed_shape)), spec.dtype)
        if stored and stored.shape == spec.shape:  # Its other elements, and a filler row, stay as they are.
            old, stays = np.asarray(episode.columns[self.key]).reshape(column.shape), np.ones(column.shape, bool)
            stays[where, slice(None) if self.places is None else self.places] = False
            column[stays] = self._fitted(old[stays][None])[0]
        elif spec.role is Role.DISCOUNT and alignment is Alignment.ARRIVAL:
            column[:1] = 1
        rows = _Rows(self.schema, episode, len(column[where]), self.is_by_step, notes)
        if rows.count:
            values = self.formula.term.flat(rows)
            if (spoiled := ~np.isfinite(values).all(axis=1) & rows.are_finite()).any():
                cause = "Look for a division by zero, or for values that are no rotation; where() can guard it."
                problem = f"gets no finite value from --set {self.text!r} at step {spoiled.argmax()}. {cause}"
                raise field_error(self.key, problem, Code.UNFIT)
            fitted = self._fitted(values, is_worked=True)
            column[where, slice(None) if self.places is None else self.places] = fitted
            notes += self._roundings(rows, values, fitted)
        return column.reshape(len(episode), *spec.fixed_shape)

    @cached_property
    def _finer_reads(self) -> list[tuple[str, int]]:
        """Those that its float type may not hold. A type that --cast gives is the user's own choice."""
        if self.dtype or np.dtype(self.spec.dtype).kind != "f":
            return []
        specs, later = {**self.schema.attributes, **self.schema.fields}, twins_of(self.schema)
        stored = {(key, ahead): specs[later.get(key, key) if ahead else key] for key, ahead in self.formula.reads}
        return sorted(read for read, spec in stored.items() if not holds_exactly(self.spec.dtype, spec.dtype))

    def _roundings(self, rows: "_Rows", values: np.ndarray, fitted: np.ndarray) -> Iterator[Note]:
        """Arithmetic is rounded anyway. It is a loss where a stored value is, or where whole numbers run together."""
        if not self._finer_reads:
            return
        sizes = np.abs(values.astype(np.float64))
        rounded = sizes[((fitted != values) | (sizes >= 2**53)) & np.isfinite(sizes)]
        is_coarse = (rounded >= 2 ** (np.finfo(fitted.dtype).nmant + 1)).any()
        for read in self._finer_reads:
            is_copied = read in self.formula.term.copies
            if is_coarse or (is_copied and np.isin(rounded, np.abs(rows.values(*read))).any()):
                text = "{key} is {dtype}, so --set rounds what it takes from {other} (--cast gives it another type)"
                other = self.schema.origin_of(read[0])
                # Not of the field, whose notes would go if it is dropped once another formula has used it.
                yield Note(Kind.LOSS, "set-rounded", "", text, key=self.key, dtype=self.spec.dtype, other=other)

    def _fitted(self, values: np.ndarray, is_worked: bool = False) -> np.ndarray:
        fitted = values.astype(self.spec.dtype)
        if fitted.dtype.kind == "f":
            spoiled = np.isinf(fitted) & ~np.isinf(values)
        else:
            spoiled = (fitted != values) | (fitted.astype(values.dtype) != values)
            if is_worked and values.dtype.kind == "f":  # Whole numbers so large have been rounded on the way.
                spoiled |= np.abs(values) >= 2**53
        if spoiled.any():
            problem = f"is {self.spec.dtype}, and cannot hold the {values[spoiled][0]} of --set {self.text!r}. "
            raise field_error(self.key, f"{problem}Give it another type with --cast {self.key}=float64.", Code.UNFIT)
        return fitted


def _step_rows(alignment: Alignment, role: Role | None) -> slice:
    """Those of the N steps, in a column of this role."""
    if role in ACTION_SIDE or not alignment.extra_rows:
        return alignment.transition_rows
    return slice(1, None) if role in END_FLAGS else slice(None, -1)


class _Rows:
    """An episode's values as o[t] a[t] r[t], whatever its alignment."""

    def __init__(self, schema: Schema, episode: EpisodeData, count: int, is_by_step: bool, notes: list[Note]) -> None:
        self.schema, self.episode, self.count, self.is_by_step, self.notes = schema, episode, count, is_by_step, notes
        self._read: dict[tuple[str, int], np.ndarray] = {}

    def values(self, key: str, ahead: int) -> np.ndarray:
        if (key, ahead) not in self._read:
            values = self._stored(key, ahead)
            is_whole = values.dtype.kind != "f" and not (values.dtype == np.uint64 and (values >= 2**63).any())
            self._read[key, ahead] = values.astype(np.int64 if is_whole else np.float64)
        return self._read[key, ahead]

    def _stored(self, key: str, ahead: int) -> np.ndarray:
        schema, role = self.schema, self.schema.role_of(key)
        if key not in schema.fields:
            return np.asarray(self.episode.attributes[key])[None]
        if ahead and (twin := twins_of(schema).get(key)):
            key, ahead = twin, ahead - 1
        values = np.asarray(self.episode.columns[key])
        if role in ACTION_SIDE or (role in END_FLAGS and self.is_by_step):
            steps = values[_step_rows(schema.alignment, role)]
            values = steps if len(steps) else values
        return values[np.minimum(np.arange(self.count) + ahead, len(values) - 1)]

    def are_finite(self) -> np.ndarray:
        """For each row, whether all that was read for it is."""
        finite = np.ones(self.count, bool)
        for values in self._read.values():
            finite &= np.isfinite(values).reshape(len(values), -1).all(axis=1)
        return finite

    def doubt(self, argument: str, form: str) -> None:
        text = "{argument} is far from a rotation in the form {form}, and was normalised: check the elements named"
        self.notes.append(Note(Kind.WARNING, "not-a-rotation", "", text, argument=argument, form=form))


def _distinct(dimensions: Sequence[Dimension]) -> tuple[Dimension, ...]:
    """Names are kept only where each element has its own."""
    names = {own.name for own in dimensions}
    if "" in names or len(names) < len(dimensions):
        dimensions = [own._replace(name="") for own in dimensions]
    return tuple(dimensions) if any(map(any, dimensions)) else ()


def _with_replaced(dimensions: Sequence[Dimension], places: Sequence[int], term: Term) -> tuple[Dimension, ...]:
    """Elements keep their names, unless they now hold a rotation in another form."""
    changed = list(dimensions)
    for at, new in zip(places, term.named() * (len(places) // term.size), strict=True) if changed else ():
        name = changed[at].name
        if term.is_converted and name and new.name:
            is_taken = any(own.name == new.name for other, own in enumerate(dimensions) if other not in places)
            name = f"{new.name}_{at}" if is_taken else new.name
        changed[at] = Dimension(name, changed[at].part)
    return tuple(changed)
