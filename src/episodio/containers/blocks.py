"""Reading episodes out of long chunked arrays without inflating any chunk more than once."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from episodio.model.columns import LazyColumn, as_run, pick
from episodio.model.limits import limit, require_within
from episodio.storage.cache import LruCache

_BLOCK_BYTES = 1 << 18  # Each task reads whole blocks at its two ends, so larger ones slow small tasks.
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
        self._blocks = LruCache(max(2, _CACHE_BYTES // (chunk_bytes * chunks)))
        self._most_steps = limit("steps")  # Looked up once, and not for each short episode.
        self._latest = (-1, np.empty(0))  # Short episodes ask for one block many times running.

    def block(self, number: int) -> np.ndarray:
        latest = self._latest
        if latest[0] != number:
            self._latest = latest = number, self._blocks.get(number, partial(self._read_block, number))
        return latest[1]

    def _read_block(self, number: int) -> np.ndarray:
        start = number * self.block_rows
        values = self._read(start, min(start + self.block_rows, self.shape[0]))
        values.flags.writeable = False  # Episodes share it.
        return values

    def gather(self, rows: np.ndarray | slice) -> np.ndarray:
        try:
            return self._from_blocks(rows)
        except Exception:
            if self.block_rows == self._chunk_rows:
                raise
        # The damaged chunk may be another episode's, which only shares a block with these rows.
        numbers = np.r_[rows]
        start = int(numbers.min()) // self._chunk_rows * self._chunk_rows
        return self._read(start, int(numbers.max()) + 1)[numbers - start]

    def _from_blocks(self, rows: np.ndarray | slice) -> np.ndarray:
        if isinstance(rows, slice):
            number, start = divmod(rows.start, self.block_rows)
            if (stop := start + rows.stop - rows.start) <= self.block_rows:
                return self.block(number)[start:stop]
        numbers, within = np.divmod(np.r_[rows], self.block_rows)
        values = np.empty((len(numbers), *self.shape[1:]), self.dtype)
        for number in np.unique(numbers):
            wanted = numbers == number
            values[wanted] = pick(self.block(int(number)), within[wanted])
        return values

    def column(self, start: int = 0, length: int | None = None) -> "BlockColumn":
        length = self.shape[0] - start if length is None else length
        if length > self._most_steps:
            require_within("steps", length)
        return BlockColumn(self, start, length)


class BlockColumn(LazyColumn):
    def __init__(self, array: BlockedArray, start: int, length: int) -> None:
        super().__init__(length, array.shape[1:], array.dtype)
        self._array, self._start, self._all_rows = array, start, self.rows

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        run = slice(0, len(rows)) if rows is self._all_rows else as_run(rows)
        return self._array.gather(slice(self._start + run.start, self._start + run.stop) if run else rows + self._start)
