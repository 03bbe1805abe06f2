"""The bases of formats whose HDF5 files hold episodes end to end."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.containers import hdf5
from episodio.containers.blocks import BlockedArray
from episodio.containers.hdf5_writing import Tiling, storable
from episodio.formats.base.flat_arrays import Chunk, FlatArrayJob
from episodio.formats.base.flat_layout import refusing
from episodio.formats.base.reader import Reader
from episodio.model.episode import EpisodeData
from episodio.model.errors import field_error
from episodio.model.schema import Field
from episodio.model.table import EpisodeRef
from episodio.storage.cache import LruCache
from episodio.storage.durability import start_writeback


class FlatHdf5Reader(Reader):
    row_counter: ClassVar[str]  # The dataset whose rows every other must match.

    def __init__(self, path: Path, keys: list[str]) -> None:
        super().__init__(path)
        self._keys, self._open = keys, LruCache(2)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        arrays = self._open.get(ref.file, lambda: self._arrays(self.file_of(ref)))
        return EpisodeData({key: array.column(ref.start, ref.length) for key, array in arrays.items()})

    def _arrays(self, path: Path) -> dict[str, BlockedArray]:
        file = hdf5.open_hdf5(path)
        rows = len(file[self.row_counter])
        return {key: _array(file[key], rows, self.row_counter) for key in self._keys}


def _array(dataset: Any, rows: int, counter: str) -> BlockedArray:
    array = hdf5.blocked(dataset, is_dense=True)
    return array if len(dataset) == rows else refusing(array, counter, rows, rows)


def require_rows(datasets: dict[str, Any], reference: str) -> None:
    rows = len(datasets[reference])
    for key, dataset in datasets.items():
        if dataset.shape[:1] != (rows,):
            found = dataset.shape[0] if dataset.shape else "no"
            raise field_error(key, f"has {found} rows, but {reference} has {rows}. Make the file again.")


class FlatHdf5Job(FlatArrayJob):
    image_chunk_bytes = 1 << 20

    def chunk_rows(self, spec: Field) -> int:
        return max(8, super().chunk_rows(spec)) if spec.image else super().chunk_rows(spec)

    def compress(self, spec: Field, values: np.ndarray) -> list[bytes]:
        return Tiling(spec, len(values)).compress(values)

    def write_datasets(self, file: Any, lengths: list[int], chunks: Iterator[Chunk]) -> None:
        tilings = {key: Tiling(spec, self.chunk_rows(spec)) for key, spec in self.schema.fields.items()}
        datasets = {key: tiling.create(file, key) for key, tiling in tilings.items()}
        counted = rows = 0
        for key, number, tile, content in chunks:
            if counted < len(lengths):
                counted, rows = len(lengths), rows + sum(lengths[counted:])
                for dataset in datasets.values():
                    dataset.resize(rows, axis=0)
                start_writeback(Path(file.filename))
            start = number * tilings[key].chunks[0]
            if isinstance(content, bytes):
                datasets[key].id.write_direct_chunk((start, *tilings[key].corners[tile]), content)
            else:
                datasets[key][start : start + len(content)] = storable(key, content)
