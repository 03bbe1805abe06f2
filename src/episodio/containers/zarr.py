"""Reading zarr format 2 stores, in a folder or a zip: JSON beside chunks that numcodecs encodes."""

import base64
import json
import re
from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers import zarr_codecs, zip_archive
from episodio.containers.blocks import BlockedArray
from episodio.model.errors import DataError, blame
from episodio.model.limits import limit, require_within
from episodio.model.schema import TEXT, Field, array_dtype, dtype_name
from episodio.storage.files import inside, natural_key, read_bytes, relative_name, walk
from episodio.storage.placeholders import blame_file, placeholder_problem

_MOST_ABSENT = 1_000_000  # Chunks of one array. Each is listed.
_CHUNK_NAME = re.compile(r"[0-9]+([./][0-9]+)*")


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self._prefix = path, ""
        self._members: dict[str, Any] | None = None
        if path.is_file():
            with blame_file(path):
                self._members = zip_archive.members(path)
            # People zip the folder as often as its contents.
            groups = [name for name in self._members if name.rpartition("/")[2] in (".zgroup", "zarr.json")]
            self._prefix = re.sub(r"[^/]*$", "", min(groups, key=len, default=""))

    def get(self, key: str) -> bytes | bytearray | None:
        if self._members is not None:
            member = self._members.get(self._prefix + key)
            return member and zip_archive.read_member(self.path, member)
        try:
            return read_bytes(inside(self.path, key))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def json(self, key: str) -> Any:
        with blame(self.path / key):
            return json.loads(self.get(key) or b"{}")

    def arrays(self, group: str) -> dict[str, set[str]]:
        """The arrays at any depth below a group, relative to it, each with the names of the chunks that are stored."""
        names = self._names(group)
        keys = (name.removesuffix("/.zarray") for name in names if name.endswith("/.zarray"))
        arrays: dict[str, set[str]] = {key: set() for key in sorted(keys, key=natural_key)}
        for name in names:
            key, _, chunk = name.rpartition("/")
            if not (key and _CHUNK_NAME.fullmatch(chunk)):
                continue
            owner = key
            while owner and owner not in arrays:
                owner = owner.rpartition("/")[0]
            if not owner:
                raise DataError(f"{group}/{key} has chunks but no .zarray. Restore the store from a good copy.")
            arrays[owner].add(name[len(owner) + 1 :])
        return arrays

    def _names(self, group: str) -> list[str]:
        if self._members is not None:
            prefix = f"{self._prefix}{group}/"
            return [name.removeprefix(prefix) for name in self._members if name.startswith(prefix)]
        root = self.path / group
        found = ((relative_name(folder, root), files) for folder, files, _ in walk(root, hidden=True))
        return [f"{key}/{file.name}" for key, files in found if key and not key.startswith(".") for file in files]


def store_files(path: Path) -> list[Path]:
    """A folder store's own files, and no others that happen to lie among them."""
    owned = []
    for folder, files, folders in walk(path, hidden=True):
        names = {file.name for file in files}
        if ".zarray" in names:
            chunks = (file for _, found, _ in walk(folder) for file in found)
            owned += [file for file in chunks if _CHUNK_NAME.fullmatch(file.name)]
        if ".zgroup" not in names:
            folders.clear()
        owned += [file for file in files if file.name in (".zgroup", ".zarray", ".zattrs", ".zmetadata")]
    return owned


class ZarrArray:
    def __init__(self, store: Store, key: str, whole_rows: int = 0) -> None:
        """Every chunk of the first `whole_rows` was written. Further on, an absent one stands for fill values."""
        self._store, self.key, self._whole_rows = store, key, whole_rows
        self._spec = spec = store.json(f"{key}/.zarray")
        with blame(store.path / key):
            self.shape, self._chunks = tuple(spec["shape"]), tuple(spec["chunks"])
            self._dtype = np.dtype(spec["dtype"])
            self.codecs = [config for config in [spec["compressor"], *reversed(spec.get("filters") or [])] if config]
            if len(self.shape) != len(self._chunks) or min((*self.shape, *(n - 1 for n in self._chunks), 0)) < 0:
                raise DataError("its shape and chunks do not agree. Restore the store from a good copy.")
            require_within("array", prod(self._chunks) * self._dtype.itemsize)
        self.field = Field(dtype_name(self._dtype), self.shape[1:])

    def blocked(self) -> BlockedArray:
        return BlockedArray(self.read, self.shape, array_dtype(self.field.dtype), self._chunks[0])

    def whole(self) -> np.ndarray:
        with blame(self._store.path / self.key):
            require_within("array", prod(self.shape) * self._dtype.itemsize)
            return self.read(0, self.shape[0]) if self.shape else normalised(self._chunk(()))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows from a chunk boundary on."""
        values = np.empty((stop - start, *self.shape[1:]), self._dtype)
        for corner in product(*(range(0, size, step) for size, step in zip(values.shape, self._chunks, strict=True))):
            target = values[tuple(slice(at, at + step) for at, step in zip(corner, self._chunks, strict=True))]
            index = [at // step for at, step in zip((corner[0] + start, *corner[1:]), self._chunks, strict=True)]
            target[...] = self._chunk(index)[tuple(map(slice, target.shape))]
        return normalised(values)

    def absent_chunks(self, stored: set[str]) -> dict[str, range]:
        """The rows of each."""
        counts = [-(-size // step) for size, step in zip(self.shape, self._chunks, strict=True)]
        require_within("array", prod(self.shape[1:]) * self._dtype.itemsize)
        if (absent := prod(counts) - len(stored)) > _MOST_ABSENT:
            raise DataError(f"{absent:,} chunks are absent from {self.key}. Restore the store from a good copy.")
        rows = self._chunks[0]
        names = ((self._name(index), index[0]) for index in product(*map(range, counts)))
        return {name: range(at * rows, (at + 1) * rows) for name, at in names if name not in stored}

    def _name(self, index: Sequence[int]) -> str:
        return (self._spec.get("dimension_separator") or ".").join(map(str, index)) or "0"

    def _chunk(self, index: Sequence[int]) -> np.ndarray:
        key = f"{self.key}/{self._name(index)}"
        data = self._store.get(key)
        if data is None:
            if index and index[0] * self._chunks[0] < self._whole_rows:
                raise DataError(f"chunk {key} is missing. Restore the store from a good copy.")
            return np.full(self._chunks, self._fill_value(), self._dtype)
        try:
            with blame(key):
                return self._decoded(data)
        except DataError as error:
            problem = placeholder_problem(self._store.path / key) or error.problem
            raise DataError(f"chunk {key}: {problem}") from error.__cause__

    def _fill_value(self) -> Any:
        fill = self._spec.get("fill_value")
        if self._dtype.kind == "S" and fill:
            return base64.b64decode(fill)
        return fill or ("" if self.field.dtype == TEXT else 0)

    def _decoded(self, data: Any) -> np.ndarray:
        count = prod(self._chunks)
        # A filter may store wider values than the array's, and a checksum adds a little.
        most = limit("array") if self._dtype.hasobject else count * max(16, self._dtype.itemsize) + 1024
        for config in self.codecs:
            data = zarr_codecs.decode(config, data, count, most)
        values = data if self._dtype.hasobject else np.frombuffer(data, self._dtype)
        return values.reshape(self._chunks, order=self._spec.get("order", "C"))
