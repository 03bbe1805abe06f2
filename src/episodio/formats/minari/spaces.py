"""Gymnasium spaces as Minari writes them in JSON, and their leaves by key."""

import json
import string
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from episodio.model.limits import require_within
from episodio.model.schema import TEXT, Field

Space = dict[str, Any]
TUPLE_ITEM = "_index_{}"
_LONGEST_TEXT = 1 << 16


def leaves(key: str, space: Space) -> Iterator[tuple[str, Space]]:
    require_within("nesting", key.count("/"))
    if space["type"] == "Dict":
        for name, member in space["subspaces"].items():
            yield from leaves(f"{key}/{name}", member)
    elif space["type"] == "Tuple":
        for number, member in enumerate(space["subspaces"]):
            yield from leaves(f"{key}/{TUPLE_ITEM.format(number)}", member)
    else:
        yield key, {name: _collapsed(value) if name in ("low", "high") else value for name, value in space.items()}


def _collapsed(bounds: Any) -> Any:
    """A camera's bounds are a million equal numbers, too many to send with each task."""
    values = np.asarray(bounds)
    return values.item(0) if values.size and (values == values.flat[0]).all() else bounds


def shape_of(leaf: Space) -> tuple[int, ...]:
    if leaf["type"] == "MultiDiscrete":
        return np.shape(leaf["nvec"])
    if leaf["type"] == "MultiBinary":
        return tuple(np.atleast_1d(leaf["n"]).tolist())
    return tuple(leaf.get("shape", ()))


def is_image(leaf: Space) -> bool:
    """Whether Minari takes it for an image, and so for JPEG in a dataset that uses JPEG."""
    shape = shape_of(leaf)
    is_bytes = (leaf["type"], leaf.get("dtype"), leaf.get("low"), leaf.get("high")) == ("Box", "uint8", 0, 255)
    return is_bytes and len(shape) in (2, 3) and min(shape[:2]) >= 32


def leaf_of(spec: Field) -> Space:
    """The space that the field came with, or else all that its type can hold."""
    if (stored := spec.hints.get("minari")) and shape_of(stored) == spec.shape:
        return stored
    if spec.dtype == TEXT:
        return {"type": "Text", "max_length": _LONGEST_TEXT, "min_length": 0, "charset": string.printable}
    dtype = np.dtype(spec.dtype)
    bounds: tuple[Any, Any] = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    return {"type": "Box", "dtype": spec.dtype, "shape": list(spec.shape), "low": bounds[0], "high": bounds[1]}


def serialised(root: str, fields: Mapping[str, Field]) -> str:
    """The space of the fields at or below `root`."""
    return json.dumps(_space(root, fields))


def _space(key: str, fields: Mapping[str, Field]) -> Space:
    if key in fields:
        leaf = leaf_of(fields[key])
        bounds = [name for name in ("low", "high") if name in leaf and not isinstance(leaf[name], list)]
        return leaf | {name: np.full(leaf["shape"], leaf[name], object).tolist() for name in bounds}
    names = dict.fromkeys(other[len(key) + 1 :].split("/")[0] for other in fields if other.startswith(key + "/"))
    items = [TUPLE_ITEM.format(number) for number in range(len(names))]
    if set(names) == set(items):
        return {"type": "Tuple", "subspaces": [_space(f"{key}/{item}", fields) for item in items]}
    return {"type": "Dict", "subspaces": {name: _space(f"{key}/{name}", fields) for name in names}}
