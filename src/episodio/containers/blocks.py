"""Reading episodes out of long chunked arrays without inflating any chunk more than once."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from episodio.model.columns import LazyColumn, as_run, pick
from episodio.model.limits import require_within
from episodio.storage.handles import Recent

_BLOCK_BYTES = 1 << 20
_CACHE_BYTES = 16 << 20


class BlockedArray:
    """An array read in blocks of whole chunks, the last few of which are kept."""

    def __init__(
        self, read: Callable[[int, int], np.ndarray], shape: Sequence[int], dtype: Any, chunk_rows: int = 1
    ) -> None:
        self._chunk_rows = chunk_rows
        self._read, self.shape, self.dtype = read, tuple(shape), np.dtype(dtype)
        chunk_bytes = max(1, chunk_rows * prod(shape[1:]) * self.dtype.itemsize)
        require_within("array", min(chunk_rows, shape[0]) * (chunk_bytes // chunk_rows))
        chunks = max(1, _BLOCK_BYTES // chunk_bytes)
        self.block_rows = chunk_rows * chunks
        self._blocks = Recent(max(2, _CACHE_BYTES // (chunk_bytes * chunks)))

    def block(self, number: int) -> np.ndarray:
        def read() -> np.ndarray:
            start = number * self.block_rows
            values = self._read(start, min(start + self.block_rows, self.shape[0]))
            values.flags.writeable = False  # Episodes share it.
            return values

        return self._blocks.get(number, read)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        try:
            return self._from_blocks(rows)
        except Exception:
            if self.block_rows == self._chunk_rows:
                raise
        # The damaged chunk may be another episode's, which only shares a block with these rows.
        start = int(rows.min()) // self._chunk_rows * self._chunk_rows
        return self._read(start, int(rows.max()) + 1)[rows - start]

    def _from_blocks(self, rows: np.ndarray) -> np.ndarray:
        if run := as_run(rows):
            number, start = divmod(run.start, self.block_rows)
            if start + len(rows) <= self.block_rows:
                return self.block(number)[start : start + len(rows)]
        numbers, within = np.divmod(rows, self.block_rows)
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for number in np.unique(numbers):
            wanted = numbers == number
            values[wanted] = pick(self.block(int(number)), within[wanted])
        return values

    def column(self, start: int = 0, length: int | None = None) -> "BlockColumn":
        return BlockColumn(self, start, self.shape[0] - start if length is None else length)


class BlockColumn(LazyColumn):
    def __init__(self, array: BlockedArray, start: int, length: int) -> None:
        require_within("steps", length)
        super().__init__(length, array.shape[1:], array.dtype)
        self._array, self._start = array, start

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self._array.gather(rows + self._start)
