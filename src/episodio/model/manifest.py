"""The record, episodio.json, of where a dataset came from and of what its format could not hold."""

import base64
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from episodio.model.episode import Ending
from episodio.model.limits import require_within
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Dimension, Field, Role, Schema, dimensions_named

MANIFEST_NAME = "episodio.json"
MANIFEST_VERSION = 2
UNFINISHED = "EPISODIO-UNFINISHED.txt"  # Stands in a dataset's folder while it is being replaced.


@dataclass(frozen=True)
class Manifest:
    """What reading and `diff` need of episodio.json. Episodes are in the order in which they were written."""

    format: str
    schema: Schema
    lengths: list[int]
    endings: list[Ending | None]
    splits: list[str]
    notes: Sequence[Note] = ()
    source_formats: Sequence[str] = ()
    side_files: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        schema = self.schema
        return {
            "format": self.format,
            "alignment": schema.alignment,
            "alignment_guessed": schema.alignment_guessed,
            "fps": schema.fps,
            "fields": {key: _field_to_json(spec) for key, spec in schema.fields.items()},
            "attributes": {key: _field_to_json(spec) for key, spec in schema.attributes.items()},
            "metadata": {key: _value_to_json(value) for key, value in schema.metadata.items()},
            "coded_notes": [note.to_json() for note in self.notes],
            "episodes": {"length": runs(self.lengths), "ending": runs(self.endings), "split": runs(self.splits)},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Manifest":
        schema = Schema(
            fields={key: _field_from_json(spec) for key, spec in stored["fields"].items()},
            attributes={key: _field_from_json(spec) for key, spec in stored["attributes"].items()},
            alignment=Alignment(stored["alignment"]),
            alignment_guessed=bool(stored["alignment_guessed"]),
            fps=stored["fps"] and float(stored["fps"]),
            metadata={key: _value_from_json(value) for key, value in stored["metadata"].items()},
        )
        lengths, endings, splits = (unrolled(stored["episodes"][name]) for name in ("length", "ending", "split"))
        if not len(lengths) == len(endings) == len(splits):
            raise ValueError("its episode lists differ in length")
        endings = [ending and Ending(ending) for ending in endings]
        if stored["manifest_version"] == 1:
            notes = [_version_1_note(str(text)) for text in (*stored.get("losses", ()), *stored.get("notes", ()))]
        else:
            notes = list(map(Note.from_json, stored["coded_notes"]))
        formats = [source["format"] for source in stored.get("sources", ())]
        episodes = list(map(int, lengths)), endings, list(map(str, splits))
        return cls(
            str(stored["format"]), schema, *episodes, notes, formats, list(map(str, stored.get("side_files", ())))
        )


def _version_1_note(sentence: str) -> Note:
    """Version 1 stored only sentences, so the two codes that `diff` needs are told from their wording."""
    kind, _, rest = sentence.partition(": ")
    field, _, text = rest.partition(": ")
    code = (
        "dropped" if text.startswith(("dropped", "stored as")) else "final-row-dropped" if "is dropped" in text else ""
    )
    return Note(Kind(kind), code, field, "{text}", text=text)


def runs(values: Iterable[Any]) -> list[Any]:
    """A value that repeats becomes [value, count]."""
    counted = ((value, sum(1 for _ in run)) for value, run in groupby(values))
    return [[value, count] if count > 1 else value for value, count in counted]


def unrolled(stored: list[Any]) -> list[Any]:
    values: list[Any] = []
    for item in stored:
        value, count = item if isinstance(item, list) else (item, 1)
        if count > 1000:
            require_within("episodes", len(values) + count)
        values += [sys.intern(str(value)) if isinstance(value, str) else value] * count
    return values


_PLAIN = ("label", "image", "modality", "lossy", "description")


def _field_to_json(spec: Field) -> dict[str, Any]:
    optional = {name: getattr(spec, name) for name in ("role", "names", "origin", *_PLAIN)}
    optional |= {"dimensions": any(d.part or d.unit for d in spec.dimensions) and spec.dimensions}
    optional |= {"origins": len(set(spec.origins)) > 1 and spec.origins}
    return {"dtype": spec.dtype, "shape": spec.shape, **{name: value for name, value in optional.items() if value}}


def _field_from_json(stored: Mapping[str, Any]) -> Field:
    return Field(
        stored["dtype"],
        tuple(stored["shape"]),
        role=Role(stored["role"]) if "role" in stored else None,
        dimensions=tuple(map(Dimension._make, stored.get("dimensions", ())))
        or dimensions_named(stored.get("names"), stored["shape"]),
        origins=tuple(stored.get("origins") or [stored.get("origin", "")]),
        **{name: stored[name] for name in _PLAIN if name in stored},
    )


def _value_to_json(value: Any) -> dict[str, Any]:
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if not isinstance(value, np.ndarray | np.generic):
        return {"json": value}
    if value.dtype.kind == "O":
        return {"texts": value.tolist()}
    return {"dtype": value.dtype.str, "shape": value.shape, "array": base64.b64encode(value.tobytes()).decode()}


def _value_from_json(stored: Mapping[str, Any]) -> Any:
    if "bytes" in stored:
        return base64.b64decode(stored["bytes"])
    if "texts" in stored:
        return np.array(stored["texts"], dtype=object)
    if "array" in stored:
        return np.frombuffer(base64.b64decode(stored["array"]), stored["dtype"]).reshape(stored["shape"])[()]
    return stored["json"]


def manifest_only(format: str, what: str) -> Note:
    text = "{format} has no place for {what}: only episodio.json keeps that"
    return Note(Kind.INFO, "manifest-only", "", text, format=format, what=what)
