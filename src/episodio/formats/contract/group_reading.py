"""What the readers of formats with one HDF5 group an episode share."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from episodio.codecs import images
from episodio.codecs.frames import EncodedFrames
from episodio.codecs.text import normalised
from episodio.containers import hdf5
from episodio.model.columns import Column, Deferred
from episodio.model.errors import DataError
from episodio.model.limits import require_within
from episodio.model.notes import Kind, Note
from episodio.model.roles import infer_field
from episodio.model.schema import TEXT, Field, dtype_name

HELD_AS_JSON = "json"  # A hint on an attribute: its text is JSON, and `null` where the episode has no value.
_SMALL_BYTES = 1 << 18


def column_of(key: str, dataset: Any) -> Column:
    shape, dtype = dataset.shape, dataset.dtype
    if not shape:
        raise DataError(f"field {key} is a single value, where a row for each step is expected.")
    require_within("steps", shape[0])
    if dtype.kind in "biuf" and dtype.isnative and 0 < prod(shape) * dtype.itemsize <= _SMALL_BYTES:
        return Deferred(partial(_read_small, dataset.id, shape, dtype), shape, dtype)
    hdf5.field_of(dataset)  # It refuses compound values.
    return hdf5.blocked(dataset).column()


def _read_small(identifier: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """h5py's slicing costs far more than the reading of a short episode's array."""
    from h5py import h5s

    values = np.empty(shape, dtype)
    identifier.read(h5s.ALL, h5s.ALL, values)
    return values


def value_of(dataset: Any) -> Any:
    return as_value(hdf5.whole(dataset))


def as_value(stored: Any) -> Any:
    return normalised(np.array(stored, object) if isinstance(stored, str | bytes) else np.asarray(stored))[()]


def attributes_of(node: Any, skipped: Collection[str] = ()) -> dict[str, Any]:
    """An attribute with no data space, as None is sometimes saved, counts as absent."""
    attributes = node.attrs
    found = {key: attributes[key] for key in attributes if key not in skipped}
    return {key: as_value(value) for key, value in found.items() if type(value).__name__ != "Empty"}


class StoredFiles(Sequence[bytes]):
    """A dataset with a picture file in each row, perhaps padded with zeros, read a row at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: Any) -> Any:
        stored = self._dataset[row]
        payload = stored if isinstance(stored, bytes) else stored.astype(np.uint8, copy=False).tobytes()
        return payload.rstrip(b"\0") if payload.startswith(b"\xff\xd8") else payload

    def column(self, spec: Field) -> EncodedFrames:
        require_within("steps", len(self))
        return EncodedFrames(lambda: self, len(self), spec)


def picture_field(payload: bytes, swapped: bool = False) -> Field:
    """Of a camera whose first frame is this file."""
    codec, pixels = images.sniff(payload), images.decode(payload)
    shape = pixels.shape[:2] if pixels.shape[2] == 1 else pixels.shape
    swapped = swapped and len(shape) == 3
    layout: Any = "hw" if len(shape) == 2 else "hwc"
    return Field(pixels.dtype.name, shape, image=layout, encoding=codec, swapped=swapped, lossy=codec == "jpeg")


class AttributeSurvey:
    """Finds one field for each per-episode value, though episodes may lack it or give it other types."""

    def __init__(self) -> None:
        self._episodes = 0
        self._forms: dict[str, Counter[tuple[str, tuple[int, ...]]]] = {}

    def add(self, values: Mapping[str, Any]) -> None:
        self._episodes += 1
        for key, value in values.items():
            array = np.asarray(value)
            is_natural = array.dtype == np.int64 and (array >= 0).all()
            form = "natural" if is_natural else dtype_name(array.dtype), array.shape
            self._forms.setdefault(key, Counter())[form] += 1

    def fields(self) -> dict[str, Field]:
        return {key: infer_field(key, self._field(forms), unnamed=None) for key, forms in sorted(self._forms.items())}

    def notes(self) -> list[Note]:
        text = "absent from some episodes or of varying type, so it is held as JSON text"
        return [Note(Kind.INFO, key, text) for key, spec in self.fields().items() if spec.hints]

    def _field(self, forms: Counter[tuple[str, tuple[int, ...]]]) -> Field:
        dtypes, shapes = {dtype for dtype, _ in forms}, {shape for _, shape in forms}
        # h5py saves a Python integer, such as a seed, as int64 or uint64 by its size.
        wide = "uint64" if "uint64" in dtypes else "int64"
        dtypes = {wide if dtype == "natural" else dtype for dtype in dtypes}
        if forms.total() < self._episodes or len(dtypes) > 1 or len({(len(s), s[1:]) for s in shapes}) > 1:
            return Field(TEXT, hints={HELD_AS_JSON: True})
        shape = min(shapes)
        return Field(dtypes.pop(), shape if len(shapes) == 1 else (None, *shape[1:]))


def as_surveyed(values: Mapping[str, Any], specs: Mapping[str, Field]) -> dict[str, Any]:
    """An episode's values in the forms that the survey chose."""
    held = dict(values)
    for key, spec in specs.items():
        if spec.hints.get(HELD_AS_JSON):
            held[key] = json.dumps(values.get(key), default=lambda value: value.tolist())
        elif spec.dtype == "uint64" and key in values:
            held[key] = np.asarray(values[key]).astype(np.uint64)[()]
    return held


def hinted(spec: Field, format: str, hint: Any) -> Field:
    return replace(spec, hints={**spec.hints, format: hint})


def blank_row(column: Column) -> np.ndarray:
    return np.full((1, *column.shape[1:]), "" if column.dtype == object else 0, column.dtype)


def held_row(column: Column, last: bool = True) -> Column:
    """One row longer, by repeating the last or the first."""
    return column[(np.arange(len(column) + 1) - (not last)).clip(0, len(column) - 1)]
