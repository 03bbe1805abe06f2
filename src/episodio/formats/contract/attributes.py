"""Per-episode values in HDF5, which episodes may lack or give in different types."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from episodio.containers.hdf5_entries import Entry, plain, value_entry
from episodio.model.episode import Episode
from episodio.model.notes import Kind, Note
from episodio.model.roles import infer_field
from episodio.model.schema import TEXT, Field, dtype_name

_HELD_AS_JSON = "json"  # A hint: its text is JSON, and `null` where the episode has no value.


class AttributeSurvey:
    """Finds one field for each."""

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
            return Field(TEXT, hints={_HELD_AS_JSON: True})
        shape = min(shapes)
        return Field(dtypes.pop(), shape if len(shapes) == 1 else (None, *shape[1:]))


def as_surveyed(values: Mapping[str, Any], specs: Mapping[str, Field]) -> dict[str, Any]:
    """An episode's values in the forms that the survey chose."""
    held = dict(values)
    for key, spec in specs.items():
        if spec.hints.get(_HELD_AS_JSON):
            held[key] = json.dumps(values.get(key), default=lambda value: value.tolist())
        elif spec.dtype == "uint64" and key in values:
            held[key] = np.asarray(values[key]).astype(np.uint64)[()]
    return held


def attribute_entries(episode: Episode, specs: Mapping[str, Field], kind: str = "attribute") -> Iterator[Entry]:
    for key, spec in specs.items():
        value = episode.attributes[key]
        if spec.hints.get(_HELD_AS_JSON):
            value = json.loads(value)
        elif spec.is_numeric:
            value = np.asarray(value, spec.dtype)
        if value is not None:
            yield value_entry(kind, key, plain(value))
