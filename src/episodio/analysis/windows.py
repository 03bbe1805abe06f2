"""Runs of steps of one length, by number, for a data loader."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from episodio.model.errors import UsageError
from episodio.model.schema import TEXT, Alignment
from episodio.model.view import View
from episodio.storage.handles import Recent
from episodio.transforms.alignment import realign

IS_PAD = "is_pad"


class Windows:
    """Each item is a dict of arrays with `horizon` rows, of which `is_pad` marks those outside the episode."""

    def __init__(
        self, view: View, rows: np.ndarray, keys: Sequence[str], horizon: int, padding: tuple[int, int], stride: int
    ) -> None:
        if IS_PAD in keys:
            raise UsageError(f"Windows need the name {IS_PAD} for their mask. Leave that field out with keep=.")
        self._view, self._keys = realign(view, Alignment.TRANSITIONS), tuple(keys)
        self._horizon, self._before, self._stride = horizon, padding[0], stride
        steps = rows - view.schema.alignment.extra_rows
        counts = np.maximum(0, (steps + sum(padding) - horizon) // stride + 1) * (steps > 0)
        self._firsts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        self._open = Recent(2)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, number: int) -> dict[str, Any]:
        if not -len(self) <= (number := operator.index(number)) < len(self):
            raise IndexError(f"There is no window {number} among {len(self)}.")
        number %= len(self)
        position = int(np.searchsorted(self._firsts, number, "right")) - 1
        episode = self._open.get(position, lambda: self._view.read(position))
        wanted = (number - self._firsts[position]) * self._stride - self._before + np.arange(self._horizon)
        rows = wanted.clip(0, len(episode) - 1)
        window: dict[str, Any] = {}
        for key in self._keys:
            # The padding repeats the nearest row, which is decoded once.
            values, spec = np.asarray(episode.columns[key][rows[0] : rows[-1] + 1]), self._view.schema.fields[key]
            window[key] = values[0] if spec.dtype == TEXT else values[rows - rows[0]]
        return window | {IS_PAD: rows != wanted}

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address.
        shape = f"horizon {self._horizon}, stride {self._stride}, from {len(self._view)} episodes"
        return f"<{len(self)} windows, {shape}: {', '.join([*self._keys, IS_PAD])}>"
