"""The base of readers of HDF5 files that hold episodes end to end."""

from pathlib import Path
from typing import Any

from episodio.containers import hdf5
from episodio.containers.blocks import BlockedArray
from episodio.formats.contract.reader import Reader
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.table import EpisodeRef
from episodio.storage.handles import Recent


class LongHdf5Reader(Reader):
    def __init__(self, path: Path, keys: list[str]) -> None:
        super().__init__(path)
        self._keys, self._open = keys, Recent(2)

    def read(self, ref: EpisodeRef) -> Episode:
        arrays = self._open.get(ref.file, lambda: self._arrays(self.file_of(ref)))
        return Episode({key: array.column(ref.start, ref.length) for key, array in arrays.items()})

    def _arrays(self, path: Path) -> dict[str, BlockedArray]:
        file = hdf5.open_hdf5(path)
        return {key: hdf5.blocked(file[key]) for key in self._keys}


def require_rows(datasets: dict[str, Any], reference: str) -> None:
    rows = len(datasets[reference])
    for key, dataset in datasets.items():
        if dataset.shape[:1] != (rows,):
            found = dataset.shape[0] if dataset.shape else "no"
            raise DataError(f"field {key} has {found} rows, but {reference} has {rows}. Make the file again.")
