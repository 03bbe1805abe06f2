"""One episode's rows of a data file, as lazy columns."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.arrow import common_type, to_objects
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot.features import ARROW
from episodio.model.columns import LazyColumn, as_run
from episodio.model.errors import Code, DataError
from episodio.model.schema import OPAQUE, Field, array_dtype
from episodio.storage.files import inside, open_file


class TableColumn(LazyColumn):
    def __init__(self, rows: ParquetRows, name: str, start: int, length: int, spec: Field) -> None:
        super().__init__(length, spec.fixed_shape, array_dtype(spec.dtype))
        self._file, self._name, self._start, self._spec = rows, name, start, spec

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        run = as_run(rows)
        low, high = (run.start, run.stop) if run else (int(rows.min()), int(rows.max()) + 1)
        wanted = slice(None) if run else rows - low
        if self._spec.dtype == OPAQUE:
            array = self._file.read(self._name, self._start + low, self._start + high)
            if common_type([kind := self._spec.hints[ARROW], array.type]) != kind:
                problem = f"it is {array.type} here, but {kind} in the dataset. Leave the field out with --drop."
                raise DataError(problem, code=Code.UNFIT)
            return to_objects(array)[wanted]
        values = self._file.values(self._name, self._start + low, self._start + high)
        if prod(values.shape[1:]) != prod(self.row_shape) or not _fits(values, self.dtype):
            found = Field(values.dtype.name, values.shape[1:])
            raise DataError(f"it is {found} here, but {self._spec} in the dataset. Leave the field out with --drop.")
        return values.astype(self.dtype).reshape(-1, *self.row_shape)[wanted]


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    if values.dtype == dtype or object in (values.dtype, dtype):
        return values.dtype == dtype
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(dtype), values, equal_nan=True)


def task_texts(tasks: Callable[[], Mapping[int, str]], numbers: Any) -> np.ndarray:
    used, listed = np.asarray(numbers).tolist(), tasks()
    if unknown := [number for number in set(used) if number not in listed]:
        raise DataError(f"it names task {min(unknown)}, which is not in the dataset's list of tasks. Repair the list.")
    return np.fromiter(map(listed.__getitem__, used), object, len(used))


class ImageFiles(Sequence[bytes]):
    """The cells of an image column, with one row group in memory."""

    def __init__(self, root: Path, rows: ParquetRows, name: str, start: int, length: int) -> None:
        self._root, self._file, self._name, self._start, self._length = root, rows, name, start, length
        self._group: tuple[int, Any] = 0, ()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        row, (first, cells) = self._start + range(self._length)[position], self._group
        if not first <= row < first + len(cells):
            first, cells = self._group = self._file.group_with(self._name, row)
        cell = cells[row - first].as_py() or {}
        if isinstance(cell, bytes):
            return cell
        if cell.get("bytes"):
            return cell["bytes"]
        if not cell.get("path"):
            raise DataError(f"frame {position} is empty. Repair the episode, or leave the camera out with --drop.")
        with open_file(inside(self._root, cell["path"])) as file:
            return file.read()
