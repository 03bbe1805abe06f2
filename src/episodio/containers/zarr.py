"""zarr stores, in a folder or a zip: JSON beside chunks that numcodecs encodes. Only format 2 is written."""

import base64
import json
import re
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers import zarr3, zarr_codecs, zip_archive
from episodio.containers.blocks import BlockedArray
from episodio.containers.zarr_codecs import codec
from episodio.model.errors import DataError, catch_data_error, parsing, parsing_metadata
from episodio.model.limits import limit, require_within
from episodio.model.schema import TEXT, Field, array_dtype, dtype_name
from episodio.storage.cache import LruCache
from episodio.storage.errors import parsing_file, placeholder_error
from episodio.storage.files import file_state, inside, natural_key, open_file, read_bytes, relative_name, walk

_MOST_ABSENT = 1_000_000  # Chunks of one array. Each is listed.
_CHUNK_NAME = re.compile(r"(c\.)?[0-9]+([./][0-9]+)*|c")
_DESCRIPTIONS = (".zgroup", ".zarray", ".zattrs", ".zmetadata", "zarr.json")
GROUP = json.dumps({"zarr_format": 2}).encode()
COMPRESSOR = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}
_SAMPLE_BYTES, _WORTHWHILE = 1 << 14, 0.75
_TEXT_FILTER = {"id": "vlen-utf8"}


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self._prefix = path, ""
        self._members: dict[str, Any] | None = None
        self._shards = LruCache(8)
        if path.is_file():
            with parsing_file(path):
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

    @cached_property
    def is_format_3(self) -> bool:
        return not self.get(".zgroup") and bool(self.get("zarr.json"))

    def part(self, key: str, offset: int, size: int) -> bytes:
        """Of a file that exists. A negative offset is from its end."""
        require_within("array", size)
        if self._members is not None:  # Only a whole member has a CRC.
            content = self._shards.get(key, partial(self.get, key)) or b""
            return bytes(memoryview(content)[offset:][:size])
        with open_file(inside(self.path, key)) as file:
            file.seek(max(0, file.seek(0, 2) + offset) if offset < 0 else offset)
            return file.read(size)

    def has(self, key: str) -> bool:
        if self._members is not None:
            return self._prefix + key in self._members
        try:
            file_state(inside(self.path, key))
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def attributes(self, node: str) -> dict[str, Any]:
        prefix = node and f"{node}/"
        return (
            self.json(f"{prefix}zarr.json").get("attributes", {}) if self.is_format_3 else self.json(f"{prefix}.zattrs")
        )

    def json(self, key: str) -> Any:
        with parsing(self.path / key):
            return json.loads(self.get(key) or b"{}")

    def arrays(self, group: str) -> dict[str, set[str]]:
        """The arrays at any depth below a group, relative to it, each with the names of the chunks that are stored."""
        names = self._names(group)
        description = "zarr.json" if self.is_format_3 else ".zarray"
        keys = [name.removesuffix(f"/{description}") for name in names if name.endswith(f"/{description}")]
        if self.is_format_3:
            keys = [key for key in keys if self.json(f"{group}/{key}/zarr.json").get("node_type") != "group"]
        arrays: dict[str, set[str]] = {key: set() for key in sorted(keys, key=natural_key)}
        for name in names:
            key, _, chunk = name.rpartition("/")
            if not (key and _CHUNK_NAME.fullmatch(chunk)):
                continue
            owner = key
            while owner and owner not in arrays:
                owner = owner.rpartition("/")[0]
            if not owner:
                raise DataError(f"{group}/{key} has chunks but no {description}. Restore the store from a good copy.")
            arrays[owner].add(name[len(owner) + 1 :])
        return arrays

    def names(self) -> list[str]:
        """Of the store's own files."""
        if self._members is not None:
            return [name.removeprefix(self._prefix) for name in self._members if not name.startswith("__MACOSX")]
        return [relative_name(file, self.path) for file in store_files(self.path)]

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
        is_group = ".zgroup" in names or ("zarr.json" in names and _is_group(folder / "zarr.json"))
        if ".zarray" in names or ("zarr.json" in names and not is_group):
            chunks = (file for _, found, _ in walk(folder) for file in found)
            owned += [file for file in chunks if _CHUNK_NAME.fullmatch(file.name)]
        if not is_group:
            folders.clear()
        owned += [file for file in files if file.name in _DESCRIPTIONS]
    return owned


def _is_group(description: Path) -> bool:
    with parsing_metadata(description):
        return json.loads(read_bytes(description))["node_type"] == "group"


class ZarrArray:
    def __init__(self, store: Store, key: str, whole_rows: int = 0) -> None:
        """Every chunk of the first `whole_rows` was written. Further on, an absent one stands for fill values."""
        self._store, self.key, self._whole_rows = store, key, whole_rows
        spec = store.json(f"{key}/zarr.json" if store.is_format_3 else f"{key}/.zarray")
        with parsing_metadata(store.path / key):
            self._spec = spec = zarr3.as_format_2(spec) if store.is_format_3 else spec
            self._sharding: zarr3.Sharding | None = spec.get("sharding") if store.is_format_3 else None
            self._indexes = LruCache(64)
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
        with parsing(self._store.path / self.key):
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
        if (
            absent := prod(counts) - len(stored) * prod(self._sharding.counts if self._sharding else ())
        ) > _MOST_ABSENT:
            raise DataError(f"{absent:,} chunks are absent from {self.key}. Restore the store from a good copy.")
        rows = self._chunks[0]
        absences: dict[str, range] = {}
        for index in product(*map(range, counts)):
            if (name := self._name(index)) in stored:
                if not self._sharding:
                    continue
                with catch_data_error() as damage, parsing():  # Reading the shard reports it.
                    size = self._place(index)[1]
                if damage.error or size >= 0:
                    continue
                name += f" (part {'.'.join(map(str, index))})"
            absences.setdefault(name, range(index[0] * rows, (index[0] + 1) * rows))
        return absences

    def _place(self, index: Sequence[int]) -> list[int]:
        """A chunk's offset and size in its shard. The size is -1 if it is absent."""
        sharding, key = self._sharding, f"{self.key}/{self._name(index)}"
        assert sharding
        read = partial(self._store.part, key)
        places = self._indexes.get(key, lambda: sharding.places(read) if self._store.has(key) else None)
        within = tuple(at % count for at, count in zip(index, sharding.counts, strict=True))
        return [-1, -1] if places is None else places[within].tolist()

    def _stored(self, key: str, index: Sequence[int]) -> bytes | bytearray | None:
        if not self._sharding:
            return self._store.get(key)
        offset, size = self._place(index)
        return None if size < 0 else self._store.part(key, offset, size)

    def _name(self, index: Sequence[int]) -> str:
        """Of the file that holds a chunk."""
        if self._sharding:
            index = [at // count for at, count in zip(index, self._sharding.counts, strict=True)]
        parts = [*self._spec.get("chunk_prefix", ()), *map(str, index)]
        return (self._spec.get("dimension_separator") or ".").join(parts) or "0"

    def _chunk(self, index: Sequence[int]) -> np.ndarray:
        key = f"{self.key}/{self._name(index)}"
        try:
            with parsing():
                if (data := self._stored(key, index)) is not None:
                    return self._decoded(data)
        except DataError as error:
            problem = (placeholder_error(self._store.path / key) or error).problem
            raise DataError(f"chunk {key}: {problem}", code=error.code) from error.__cause__
        if index and index[0] * self._chunks[0] < self._whole_rows:
            raise DataError(f"chunk {key} is missing. Restore the store from a good copy.")
        return np.full(self._chunks, self._fill_value(), self._dtype)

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
        if axes := self._spec.get("axes"):
            return values.reshape([self._chunks[axis] for axis in axes]).transpose(np.argsort(axes))
        return values.reshape(self._chunks, order=self._spec.get("order", "C"))


def array_json(spec: Field, rows: int, chunk_rows: int) -> bytes:
    is_text = spec.dtype == TEXT
    described = {
        "zarr_format": 2,
        "shape": [rows, *spec.shape],
        "chunks": [chunk_rows, *spec.shape],
        "dtype": array_dtype(spec.dtype).str,
        "compressor": COMPRESSOR,
        "filters": [_TEXT_FILTER] if is_text else None,
        "fill_value": None if is_text else False if spec.dtype == "bool" else 0,
        "order": "C",
    }
    return json.dumps(described, indent=2).encode()


def chunk_name(spec: Field, number: int) -> str:
    return str(number) + ".0" * len(spec.shape)


def encode_chunk(values: np.ndarray) -> bytes:
    if values.dtype == object:
        return codec(COMPRESSOR).encode(codec(_TEXT_FILTER).encode(values))
    # A Blosc frame says itself whether it is compressed, so the array's settings hold either way.
    return codec(COMPRESSOR if _shrinks(values) else {**COMPRESSOR, "clevel": 0}).encode(values)


def _shrinks(values: np.ndarray) -> bool:
    """Going by four samples. On noisy camera frames LZ4 takes a fifth of the whole job, and saves little."""
    if values.nbytes < 32 * _SAMPLE_BYTES:
        return True
    flat, size = values.reshape(-1), _SAMPLE_BYTES // values.itemsize
    sample = np.concatenate([flat[at : at + size] for at in range(0, len(flat) - size, len(flat) // 4 + 1)])
    return len(codec(COMPRESSOR).encode(sample)) < _WORTHWHILE * sample.nbytes
