"""The metadata and chunks of a new zarr format 2 store."""

import json

import numpy as np

from episodio.containers.zarr_codecs import codec
from episodio.model.schema import TEXT, Field, array_dtype

GROUP = json.dumps({"zarr_format": 2}).encode()
COMPRESSOR = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}
_SAMPLE_BYTES, _WORTHWHILE = 1 << 14, 0.75
_TEXT_FILTER = {"id": "vlen-utf8"}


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
