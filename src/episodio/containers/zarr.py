"""Zarr format 2 stores, in a folder or a zip: JSON beside chunks that numcodecs encodes."""

import json
import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import images
from episodio.codecs.text import normalised
from episodio.containers import zip_archive
from episodio.containers.blocks import BlockedArray
from episodio.model.errors import DataError, blame
from episodio.model.schema import TEXT, Field, array_dtype, dtype_name
from episodio.storage.files import entries, inside, relative_name, walk

GROUP = json.dumps({"zarr_format": 2}).encode()
COMPRESSOR = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}
_SAMPLE_BYTES, _WORTHWHILE = 1 << 14, 0.75
_TEXT_FILTER = {"id": "vlen-utf8"}
# Named one by one, because numcodecs also has codecs that unpickle.
_SAFE_CODECS = re.compile(
    "blosc|zlib|gzip|zstd|lz4|bz2|lzma|delta|shuffle|packbits|bitround|quantize|fixedscaleoffset|astype"
    "|crc32|crc32c|adler32|fletcher32|vlen-utf8|vlen-bytes|imagecodecs_(jpegxl|jpeg2k|jpeg|png)"
)


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self._prefix = path, ""
        self._members: dict[str, Any] | None = None
        if path.is_file():
            with blame(path):
                self._members = zip_archive.members(path)
            # People zip the folder as often as its contents.
            groups = [name for name in self._members if name.rpartition("/")[2] in (".zgroup", "zarr.json")]
            self._prefix = re.sub(r"[^/]*$", "", min(groups, key=len, default=""))

    def get(self, key: str) -> bytes | bytearray | None:
        if self._members is not None:
            member = self._members.get(self._prefix + key)
            return member and zip_archive.read_member(self.path, member)
        try:
            return inside(self.path, key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def json(self, key: str) -> Any:
        with blame(self.path / key):
            return json.loads(self.get(key) or b"{}")

    def arrays(self, group: str) -> list[str]:
        """The arrays at any depth below a group, relative to it."""
        if self._members is None:
            return [relative_name(folder, self.path / group) for folder in _array_folders(self.path / group)]
        pattern = re.compile(re.escape(f"{self._prefix}{group}/") + r"(.+)/\.zarray")
        return sorted(match[1] for name in self._members if (match := pattern.fullmatch(name)))


def _array_folders(folder: Path) -> list[Path]:
    if (folder / ".zarray").exists():
        return [folder]
    return [found for child in entries(folder)[1] for found in _array_folders(child)]


def store_files(path: Path) -> list[Path]:
    """A folder store's own files, and no others that happen to lie among them."""
    owned = []
    for folder, files, folders in walk(path, hidden=True):
        names = {file.name for file in files}
        if ".zarray" in names:
            chunks = (file for _, found, _ in walk(folder) for file in found)
            owned += [file for file in chunks if re.fullmatch(r"[0-9]+(\.[0-9]+)*", file.name)]
        if ".zgroup" not in names:
            folders.clear()
        owned += [file for file in files if file.name in (".zgroup", ".zarray", ".zattrs", ".zmetadata")]
    return owned


def codec(config: dict[str, Any]) -> Any:
    if not _SAFE_CODECS.fullmatch(config["id"]):
        raise DataError(f"it uses the codec {config['id']!r}, which is not read here. Save it with Blosc or Zstd.")
    if config["id"].startswith("imagecodecs_"):
        images.imagecodecs(f"The zarr codec {config['id']}")
        _register_image_codecs()
    return _numcodecs().get_codec(dict(config))


@cache
def _numcodecs() -> Any:
    import numcodecs.blosc

    numcodecs.blosc.use_threads = False  # Its threads order blocks by chance, so the bytes would vary between runs.
    return numcodecs


@cache
def _register_image_codecs() -> None:
    from imagecodecs.numcodecs import register_codecs

    register_codecs(verbose=False)


class ZarrArray:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self.key = store, key
        self._spec = spec = store.json(f"{key}/.zarray")
        with blame(store.path / key):
            self.shape, self._chunks = tuple(spec["shape"]), tuple(spec["chunks"])
            self._dtype = np.dtype(spec["dtype"])
            self.codecs = [config for config in [spec["compressor"], *reversed(spec.get("filters") or [])] if config]
        self.field = Field(dtype_name(self._dtype), self.shape[1:])

    def blocked(self) -> BlockedArray:
        return BlockedArray(self.read, self.shape, array_dtype(self.field.dtype), self._chunks[0])

    def whole(self) -> np.ndarray:
        with blame(self._store.path / self.key):
            return self.read(0, self.shape[0]) if self.shape else normalised(self._chunk(()))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows from a chunk boundary on."""
        values = np.empty((stop - start, *self.shape[1:]), self._dtype)
        for corner in product(*(range(0, size, step) for size, step in zip(values.shape, self._chunks, strict=True))):
            target = values[tuple(slice(at, at + step) for at, step in zip(corner, self._chunks, strict=True))]
            index = [at // step for at, step in zip((corner[0] + start, *corner[1:]), self._chunks, strict=True)]
            target[...] = self._chunk(index)[tuple(map(slice, target.shape))]
        return normalised(values)

    def _chunk(self, index: Sequence[int]) -> np.ndarray:
        name = (self._spec.get("dimension_separator") or ".").join(map(str, index)) or "0"
        data: Any = self._store.get(f"{self.key}/{name}")
        if data is None:
            fill = self._spec.get("fill_value") or ("" if self.field.dtype == TEXT else 0)
            return np.full(self._chunks, fill, self._dtype)
        for config in self.codecs:
            if config["id"] == "blosc" and int.from_bytes(data[12:16], "little") != len(data):
                raise DataError(f"chunk {name} is cut short or damaged. Restore it from a good copy.")
            data = codec(config).decode(data)
        values = data if self._dtype.hasobject else np.frombuffer(data, self._dtype)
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
