"""Joining datasets end to end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from episodio.model.errors import Code, DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import INCIDENTAL, MIX, Alignment, Field, Role, Schema
from episodio.model.table import EpisodeTable
from episodio.model.view import Source, View
from episodio.transforms.alignment import realign, twins_of
from episodio.transforms.vectors import reordered

_ADVICE = (
    "Make them equal with --keep, --drop, --rename, --names, --cast, --slice, --resize or --resample, "
    "or mix them with --fields union|common and --pad."
)


def merge(views: Sequence[View]) -> View:
    views = match_elements(aligned(views))
    first, *others = views
    schema, notes = _with_origins(first) if others else first.schema, [note for view in views for note in view.notes]
    for other in others:
        require_same_fields(replace(first, schema=schema), other)
        if schema.fps and other.schema.fps and schema.fps != other.schema.fps:
            lowest = min(view.schema.fps for view in views if view.schema.fps)
            problem = f"frame rate: {schema.fps:g} against {other.schema.fps:g}"
            _refuse(first, other, [problem], f"Bring them to one with --resample {lowest:g}.")
        schema = _combined(schema, _with_origins(other), notes)
    if len(robots := {str(view.schema.metadata.get("robot_type") or "") for view in views} - {""}) > 1:
        text = "the sources' differ ({robots}), so none is recorded. --robot-type gives one"
        notes.append(Note(Kind.LOSS, "disagreement", "robot_type", text, robots=sorted(robots)))
        schema = replace(schema, metadata={k: v for k, v in schema.metadata.items() if k != "robot_type"})
    tables = []
    sources: list[Source] = []
    for view in views:
        tables.append(view.table.updated(source=view.table.columns["source"] + len(sources)))
        sources.extend(view.sources)
    side_files = sum((view.side_files for view in views), ())
    skipped, is_validated = sum((view.skipped for view in views), ()), all(view.is_validated for view in views)
    return View(
        schema,
        tuple(sources),
        EpisodeTable.chain(tables),
        tuple(dict.fromkeys(notes)),
        skipped,
        side_files,
        is_validated,
    )


def aligned(views: Sequence[View]) -> list[View]:
    alignments = {view.schema.alignment for view in views}
    common = Alignment.TRANSITIONS if Alignment.TRANSITIONS in alignments else Alignment.FINAL_ROW
    return [realign(view, common) if len(alignments) > 1 else view for view in views]


def match_elements(views: Sequence[View]) -> list[View]:
    """Vectors with the same named elements take the order that they have in the first source to hold them."""
    orders: dict[tuple[str, frozenset[str]], tuple[str, ...]] = {}
    matched = []
    for view in views:
        picks, later = {}, twins_of(view.schema)
        for key, spec in view.schema.fields.items():
            if (names := spec.names) and len(spec.shape) == 1 and len({*names} - {""}) == len(names):
                order = orders.setdefault((key, frozenset(names)), names)
                if order != names:
                    picks[key] = list(map({name: at for at, name in enumerate(names)}.__getitem__, order))
        unnamed = {key: twin for key, twin in later.items() if key in picks and not view.schema.fields[twin].names}
        matched.append(reordered(view, picks | {twin: picks[key] for key, twin in unnamed.items()}))
    return matched


def _with_origins(view: View) -> Schema:
    """One for each source, even for a field that was made on the way."""
    fields, attributes = (
        {key: replace(spec, origins=spec.origins or ("",) * len(view.sources)) for key, spec in specs.items()}
        for specs in (view.schema.fields, view.schema.attributes)
    )
    return replace(view.schema, fields=fields, attributes=attributes)


def require_same_fields(one: View, other: View) -> None:
    if problems := list(differences(one.schema, other.schema)):
        _refuse(one, other, problems)


def _refuse(one: View, other: View, problems: list[str], advice: str = _ADVICE) -> None:
    pair = " and ".join(str(view.sources[0].reader.path) for view in (one, other))
    lines = "".join(f"\n  {problem}" for problem in problems)
    raise DataError(f"{pair} cannot be merged:{lines}\n{advice}", code=Code.UNFIT)


def differences(one: Schema, other: Schema) -> Iterator[str]:
    records = [schema.metadata.get(MIX) for schema in (one, other)]
    if any(key.endswith("source_index") for key in one.fields) and all(records) and not same_value(*records):
        yield "source_index: it numbers other sources in each mix"
    for ours, theirs in ((one.fields, other.fields), (one.attributes, other.attributes)):
        for key in {**ours, **theirs}:
            if key not in ours or key not in theirs:
                yield f"{key}: only in the {'first' if key in ours else 'second'}"
            elif str(ours[key]) != str(theirs[key]):
                yield f"{key}: {ours[key]} against {theirs[key]}"
            elif len(roles := {ours[key].role, theirs[key].role} - {*INCIDENTAL, Role.OBSERVATION}) > 1:
                yield f"{key}: used as {' and as '.join(sorted(map(str, roles)))}"
            elif ours[key].names and theirs[key].names and ours[key].names != theirs[key].names:
                yield f"{key}: elements named {ours[key].names} against {theirs[key].names}"


def _combined(one: Schema, other: Schema, notes: list[Note]) -> Schema:
    if bool(one.fps) != bool(other.fps):
        text = "only some sources record a frame rate, and their {fps:g} is taken for all"
        notes.append(Note(Kind.INVENTED, "fps", "", text, fps=one.fps or other.fps))
    metadata = {**other.metadata, **one.metadata}
    for key in sorted(one.metadata.keys() & other.metadata.keys() - {"robot_type"}):
        if not same_value(one.metadata[key], other.metadata[key]):
            text = "the sources disagree on the metadata {key!r}; the first one's is kept"
            notes.append(Note(Kind.LOSS, "disagreement", "", text, key=key))
    return replace(
        one,
        fields={key: _combined_field(spec, other.fields[key]) for key, spec in one.fields.items()},
        attributes={key: _combined_field(spec, other.attributes[key]) for key, spec in one.attributes.items()},
        alignment_guessed=one.alignment_guessed or other.alignment_guessed,
        fps=one.fps or other.fps,
        metadata=metadata,
    )


def _combined_field(one: Field, other: Field) -> Field:
    """What holds for the episodes of both."""
    encoding = one.encoding
    if (one.encoding, one.swapped) != (other.encoding, other.swapped):
        both_files = {one.encoding, other.encoding} <= {"jpeg", "png"} and not (one.swapped or other.swapped)
        encoding = encoding if both_files else None
    hints = {name: hint for name, hint in one.hints.items() if same_value(hint, other.hints.get(name))}
    combined = replace(one, encoding=encoding, swapped=one.swapped and bool(encoding), hints=hints)
    dimensions = one.dimensions if one.names else other.dimensions or one.dimensions
    return replace(combined, origins=one.origins + other.origins, lossy=one.lossy or other.lossy, dimensions=dimensions)


def same_value(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(same_value(value, other[key]) for key, value in one.items())
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return bool(one == other) or (one != one and other != other)  # NaN in both.


def agreed_timing(schemas: Sequence[Schema]) -> tuple[Schema, list[Note]]:
    """The first, for episodes that are copied as they are: it claims no rate or alignment that another denies."""
    schema, notes = schemas[0], []
    rates, alignments = {s.fps for s in schemas} - {None}, {s.alignment for s in schemas}
    if len(rates) > 1:
        notes.append(Note(Kind.WARNING, "fps", "", "the datasets have different frame rates, so none is recorded"))
    if len(alignments) > 1:
        text = "only some datasets end episodes with a filler row; all rows count as steps"
        notes.append(Note(Kind.WARNING, "mixed-alignments", "", text))
        schema = replace(schema, alignment=Alignment.TRANSITIONS, alignment_guessed=False)
    return replace(schema, fps=rates.pop() if len(rates) == 1 else None), notes
