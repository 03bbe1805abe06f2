"""Joining datasets end to end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeTable
from episodio.model.view import Source, View


def merge(views: Sequence[View]) -> View:
    first, *others = views
    schema, notes = first.schema, [note for view in views for note in view.notes]
    for other in others:
        if problems := list(_differences(schema, other.schema)):
            pair = " and ".join(str(view.sources[0].reader.path) for view in (first, other))
            lines = "".join(f"\n  {problem}" for problem in problems)
            raise DataError(
                f"{pair} cannot be merged:{lines}\n"
                "Make them equal with --keep, --drop, --rename, --cast, --slice, --resize or --resample."
            )
        schema = _combined(schema, other.schema, notes)
    tables = []
    sources: list[Source] = []
    for view in views:
        tables.append(view.table.updated(source=view.table.columns["source"] + len(sources)))
        sources.extend(view.sources)
    skipped, is_screened = sum((view.skipped for view in views), ()), all(view.is_screened for view in views)
    return View(schema, tuple(sources), EpisodeTable.chain(tables), tuple(dict.fromkeys(notes)), skipped, is_screened)


def _differences(one: Schema, other: Schema) -> Iterator[str]:
    for ours, theirs in ((one.fields, other.fields), (one.attributes, other.attributes)):
        for key in {**ours, **theirs}:
            if key not in ours or key not in theirs:
                yield f"{key}: only in the {'first' if key in ours else 'second'}"
            elif str(ours[key]) != str(theirs[key]):
                yield f"{key}: {ours[key]} against {theirs[key]}"
            elif len(roles := {ours[key].role, theirs[key].role} - {None, Role.OBSERVATION}) > 1:
                yield f"{key}: used as {' and as '.join(sorted(map(str, roles)))}"
            elif ours[key].names and theirs[key].names and ours[key].names != theirs[key].names:
                yield f"{key}: elements named {ours[key].names} against {theirs[key].names}"
    if one.fps and other.fps and one.fps != other.fps:
        yield f"frame rate: {one.fps:g} against {other.fps:g}"
    if one.alignment != other.alignment and Alignment.ARRIVAL in (one.alignment, other.alignment):
        yield f"row alignment: {one.alignment} against {other.alignment} (convert them to one format first)"


def _combined(one: Schema, other: Schema, notes: list[Note]) -> Schema:
    alignment = one.alignment
    if alignment != other.alignment:
        alignment = Alignment.TRANSITIONS
        notes.append(
            Note(Kind.WARNING, "", "only some sources end episodes with a filler row; all rows count as steps")
        )
    if bool(one.fps) != bool(other.fps):
        text = f"only some sources record a frame rate, and their {one.fps or other.fps:g} is taken for all"
        notes.append(Note(Kind.INVENTED, "", text))
    metadata = {**other.metadata, **one.metadata}
    for key in sorted(one.metadata.keys() & other.metadata.keys()):
        if not _equal(one.metadata[key], other.metadata[key]):
            notes.append(Note(Kind.LOSS, "", f"the sources disagree on the metadata {key!r}; the first one's is kept"))
    return replace(
        one,
        fields={key: _combined_field(spec, other.fields[key]) for key, spec in one.fields.items()},
        attributes={key: _combined_field(spec, other.attributes[key]) for key, spec in one.attributes.items()},
        alignment=alignment,
        alignment_guessed=alignment is Alignment.FINAL_ROW and (one.alignment_guessed or other.alignment_guessed),
        fps=one.fps or other.fps,
        metadata=metadata,
    )


def _combined_field(one: Field, other: Field) -> Field:
    """What holds for the episodes of both."""
    encoding = one.encoding
    if (one.encoding, one.swapped) != (other.encoding, other.swapped):
        both_files = {one.encoding, other.encoding} <= {"jpeg", "png"} and not (one.swapped or other.swapped)
        encoding = encoding if both_files else None
    hints = {name: hint for name, hint in one.hints.items() if _equal(hint, other.hints.get(name))}
    combined = replace(one, encoding=encoding, swapped=one.swapped and bool(encoding), hints=hints)
    return replace(combined, lossy=one.lossy or other.lossy, names=one.names or other.names)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_equal(value, other[key]) for key, value in one.items())
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return bool(one == other) or (one != one and other != other)  # NaN in both.
