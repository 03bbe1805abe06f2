"""The elements of a vector: finding them by number or name, and naming them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from math import prod

from episodio.model.errors import UsageError, listing, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import Dimension, Role
from episodio.model.view import View
from episodio.options.edits import NUMBERED, Elements
from episodio.transforms.alignment import twins_of
from episodio.transforms.fields import full_key


def positions(flag: str, key: str, size: int, dimensions: Sequence[Dimension], spans: Sequence[str]) -> list[int]:
    """A span is a number, START:STOP:STEP, or the name of an element or of a part, which may be a shell pattern."""
    chosen = []
    for span in spans:
        if not re.fullmatch(NUMBERED, span):
            chosen += _named(flag, key, dimensions, span.strip("'\""))
            continue
        bounds = [int(bound) if bound else None for bound in span.split(":")]
        if len(bounds) == 1:
            found = [int(span) % size] if -size <= int(span) < size else []
        else:
            found = list(range(size)[slice(*bounds)]) if all(abs(bound or 0) <= size for bound in bounds[:2]) else []
        if not found:
            raise UsageError(f"{flag} cannot take [{span}] of {key}, which has {size} elements, numbered from 0.")
        chosen += found
    return chosen


def _named(flag: str, key: str, dimensions: Sequence[Dimension], name: str) -> list[int]:
    names, parts = [own.name for own in dimensions], [own.part.split("|") for own in dimensions]
    known = list(filter(None, dict.fromkeys([*names, *(part for own in parts for part in own)])))
    if not known:
        raise UsageError(f"{flag} cannot take [{name}] of {key}, whose elements have no names. Go by their numbers.")
    exact = [at for at, own in enumerate(names) if own == name]
    part = [at for at, own in enumerate(parts) if name in own]
    short = [at for at, own in enumerate(names) if own.endswith(f".{name}")]  # As --join names them.
    if len(one := exact or ([] if part else short)) > 1:
        raise UsageError(f"{flag} cannot tell which element of {key} is {name}: {listing(one)}. Go by its number.")
    if name and (found := one or part or [at for at, own in enumerate(names) if fnmatchcase(own, name)]):
        return found
    raise unknown_name(f"element of {key} named", name, known)


def with_displacements(view: View, chosen: Sequence[Elements]) -> tuple[View, dict[str, list[int]]]:
    """What --sum names in this source, and the view with its notes."""
    schema, summed = view.schema, dict[str, list[int]]()
    for name, spans in chosen:
        if (key := full_key(schema, name)) and (spec := schema.fields.get(key)):
            if spec.role is not Role.ACTION or not spec.is_numeric or len(spec.shape) > 1:
                raise UsageError(
                    f"--sum is for actions that are vectors, and {key} is none. Rewards are summed anyway."
                )
            found = positions("--sum", key, prod(spec.fixed_shape), spec.dimensions, spans)
            summed[key] = sorted({*summed.get(key, ()), *found})
            text = "[{elements}] is summed over the skipped steps"
            view = view.with_notes(Note(Kind.EDIT, "summed", schema.origin_of(key), text, elements=",".join(spans)))
    widened = {key: replace(schema.fields[key], hints={}) for key in summed}  # Stored bounds no longer hold.
    return view.described(fields={**schema.fields, **widened}), summed


def name_elements(view: View, key: str, names: Sequence[str]) -> View:
    """No value moves."""
    schema, spec = view.schema, view.schema.fields[key]
    if not spec.is_numeric or spec.image:
        raise UsageError(f"--names is for vectors of numbers, and {key} is {spec}.")
    if len(names) != (size := prod(spec.fixed_shape)):
        source = view.sources[0].reader.path
        raise UsageError(f"--names gives {len(names)} names for {key}, which has {size} elements in {source}.")
    notes = []
    for named in filter(None, (key, twins_of(schema).get(key))):
        own = schema.fields[named]
        dimensions = (d._replace(name=n) for d, n in zip(own.dimensions or [Dimension()] * size, names, strict=True))
        schema = schema.with_fields({named: replace(own, dimensions=tuple(dimensions))})
        notes.append(Note(Kind.EDIT, "names", schema.origin_of(named), "its elements are named {names}", names=names))
    if spec.names and spec.names != tuple(names) and set(spec.names) == set(names):
        text = "--names puts its own names in another order and moves no value. To reorder the values, use --slice"
        notes.append(Note(Kind.WARNING, "names-reordered", schema.origin_of(key), text))
    return view.described(fields=schema.fields).with_notes(*notes)
