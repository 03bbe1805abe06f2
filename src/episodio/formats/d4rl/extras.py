"""What a D4RL file holds besides rows: values, attributes and empty nodes, each with its place in the file."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs.text import to_bytes
from episodio.containers import hdf5
from episodio.containers.hdf5_writing import write_value
from episodio.model.columns import objects
from episodio.model.errors import DataError, catch_data_error, parsing
from episodio.model.inventory import Item
from episodio.model.schema import Schema

_MOST_ALIASES = 8  # Names for one group.


class Place(NamedTuple):
    node: str
    attribute: str | None
    dtype: np.dtype


@dataclass(eq=False)
class Extras:
    """The hint with which a file is written as it was read."""

    places: dict[str, Place] = field(default_factory=dict)  # Of the dataset's metadata.
    voids: list[Place] = field(default_factory=list)  # With no data space, as None is saved.
    groups: list[str] = field(default_factory=list)  # Those without members.
    listed: dict[str, tuple[Place, Any]] = field(default_factory=dict)  # Arrays of one value an episode.
    fields: frozenset[str] = frozenset()
    marks: frozenset[str] = frozenset()
    is_flagged: Any = None  # For each episode, whether a flag of the file's ends it.
    is_cut_as_stored: bool = False


class Contents:
    """Every node and attribute, from the file itself."""

    def __init__(self, file: Any) -> None:
        self.datasets: dict[str, Any] = {}
        self.unreadable: dict[str, DataError] = {}
        self.metadata: dict[str, Any] = {}
        self.left: list[Item] = []
        self.extras = Extras()
        self._attributed: list[tuple[str, Any]] = []
        self._walk(file, "", Counter())

    def _walk(self, group: Any, path: str, visits: Counter[Any]) -> None:
        visits[group.id] += 1
        if visits[group.id] > _MOST_ALIASES:
            raise DataError(f"links lead to the group {path} over and over. Make the file again.")
        self._attributed.append((path, group))
        if path and not len(group):
            self.extras.groups.append(path)
        for name in group:
            key = f"{path}/{name}" if path else name
            with catch_data_error() as damage:
                node = group[name]
            if damage.error:
                self.unreadable[key] = damage.error
            elif hdf5.is_group(node):
                self._walk(node, key, visits)
            elif hasattr(node, "shape"):
                self.datasets[key] = node
                self._attributed.append((key, node))
            else:
                self.left.append(Item("node", key))

    def keep(self, keys: list[str]) -> None:
        """Makes metadata of these datasets, and of all attributes."""
        for key in sorted(keys, key=lambda key: not key.startswith("metadata/")):
            dataset = self.datasets[key]
            self._keep(key.removeprefix("metadata/"), Place(key, None, dataset.dtype), dataset, Item("node", key))
        for path, node in self._attributed:
            for name in node.attrs:
                key = f"{path}@{name}" if path else name
                self._keep(key, Place(path, name, node.attrs.get_id(name).dtype), node, Item("attribute", key))

    def _keep(self, key: str, place: Place, node: Any, item: Item) -> None:
        import h5py

        if place.dtype.kind not in "biufc" and not h5py.check_string_dtype(place.dtype):
            self.left.append(item)  # Records and references, which the manifest could not hold.
            return
        with parsing(field=item.name):
            value = hdf5.whole(node) if place.attribute is None else node.attrs[place.attribute]
        if isinstance(value, h5py.Empty):
            self.extras.voids.append(place)
            return
        while key in self.metadata:
            key = f"@{key}"
        self.metadata[key] = hdf5.as_value(value) if isinstance(value, np.ndarray) and value.dtype == object else value
        self.extras.places[key] = place


def write_extras(file: Any, schema: Schema, extras: Extras) -> None:
    import h5py

    renamed = {spec.origin: key for key, spec in schema.fields.items()}
    for group in extras.groups:
        file.require_group(group)
    placed = [*extras.listed.values(), *((place, h5py.Empty(place.dtype)) for place in extras.voids)]
    for key, value in schema.metadata.items():
        if key in extras.places:
            placed.append((extras.places[key], value))
        else:
            is_plain = isinstance(value, str | bytes | int | float | np.ndarray | np.generic)
            name = key if key.startswith("virtual/") else f"metadata/{key}"
            write_value(file, name, value if is_plain else json.dumps(value))
    for (node, attribute, dtype), value in sorted(placed, key=lambda entry: entry[0].attribute is not None):
        stored = value if isinstance(value, h5py.Empty) else _as_stored(value, dtype)
        if attribute is None:
            file.create_dataset(node, data=stored, dtype=dtype, track_times=False)
        elif (node := renamed.get(node, node) if node else "/") in file:  # Or else it went with its field.
            file[node].attrs.create(attribute, stored, dtype=dtype)


def _as_stored(value: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "OS":
        return np.asarray(value, dtype)
    texts = np.asarray(value, object)
    encoded = objects([text if isinstance(text, bytes) else to_bytes(text) for text in texts.flat])
    return encoded.reshape(texts.shape).astype(dtype)


def without_orphans(schema: Schema, extras: Extras) -> Mapping[str, Any]:
    """The metadata, less the attributes of fields that were dropped."""
    gone = extras.fields - {spec.origin for spec in schema.fields.values()} - schema.fields.keys()
    return {k: v for k, v in schema.metadata.items() if k not in extras.places or extras.places[k].node not in gone}
