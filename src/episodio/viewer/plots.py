"""The numbers of an episode's plots. Where there are too many rows, thinning keeps those that a person looks for."""

from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.errors import catch_data_error
from episodio.model.schema import Schema
from episodio.viewer.episode import every, real_rows, shown_signals, signal_values
from episodio.viewer.packing import as_base64

MOST_ROWS = 10_000
_BLOCK_ROWS = 1 << 15
_MOST_GAPS = 200


class Plots:
    """Of an episode that has steps. A field that cannot be read is left out, and named in `problems`."""

    def __init__(self, episode: EpisodeData, schema: Schema) -> None:
        self._episode, self._schema = episode, schema
        self.problems: list[str] = []
        self.dimensions = 0
        self._gaps: dict[str, list[list[int]]] = {}
        for key in shown_signals(schema):
            with catch_data_error() as damage:
                self._gaps[key] = self._find_gaps(key)
                self.dimensions += self._values(key, np.arange(1)).shape[1]
            self.problems += [str(damage.error)] if damage.error else []

    def _values(self, key: str, rows: np.ndarray) -> np.ndarray:
        return signal_values(self._episode, self._schema, key, rows)

    def _blocks(self, key: str, size: int) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, len(self._episode), size):
            yield start, self._values(key, np.arange(start, min(start + size, len(self._episode))))

    def _find_gaps(self, key: str) -> list[list[int]]:
        """The first and last row of each run that holds NaN or infinity. The nearest are joined if there are many."""
        real = real_rows(self._episode, self._schema, key)
        unfit = np.concatenate([~np.isfinite(values).all(axis=1) for _, values in self._blocks(key, _BLOCK_ROWS)])
        rows = real.start + np.flatnonzero(unfit[real.start : real.stop])
        apart = np.diff(rows)
        breaks = np.sort(np.argsort(-apart, kind="stable")[: min(_MOST_GAPS, int((apart > 1).sum()))])
        return [[int(run[0]), int(run[-1])] for run in np.split(rows, breaks + 1) if len(run)]

    def thinned(self, most: int, wanted: Iterable[int] = ()) -> np.ndarray:
        """About `most` rows: the wanted ones, evenly spaced ones, and those that stand out most from their stretch."""
        length, most = len(self._episode), max(most, 4)
        if length <= most:
            return np.arange(length)
        stride = ceil(length / (most // 2))
        scores = np.zeros(length, np.float32)
        for key in self._gaps:
            np.maximum.at(scores, *self._extremes(key, stride))
        striking = np.argsort(-scores, kind="stable")[: most // 2]
        kept = np.array([row for row in wanted if 0 <= row < length], np.int64)
        return np.unique(np.concatenate([every(length, stride), striking[scores[striking] > 0], kept]))

    def _extremes(self, key: str, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The row of each line's least and greatest value in each stretch, and how unusual that is for the line."""
        rows, sizes = [], []
        for start, values in self._blocks(key, stride * max(1, _BLOCK_ROWS // stride)):
            padded = np.pad(values, ((0, -len(values) % stride), (0, 0)), "edge")
            stretches = np.where(np.isfinite(padded), padded, np.nan).reshape(-1, stride, values.shape[1])
            ordered = np.sort(stretches, axis=1)  # NaN last.
            middle = np.take_along_axis(ordered, np.isfinite(ordered).sum(axis=1, keepdims=True) // 2, axis=1)
            away = np.nan_to_num(stretches.astype(np.float64) - middle)
            firsts = start + stride * np.arange(len(away))[:, None]
            rows += [firsts + away.argmax(axis=1), firsts + away.argmin(axis=1)]
            sizes += [away.max(axis=1), -away.min(axis=1)]
        size = np.concatenate(sizes)
        usual = size.mean(axis=0)
        return np.concatenate(rows).ravel(), (size / np.where(usual > 0, usual, 1)).ravel()

    def packed(self, rows: np.ndarray) -> dict[str, Any]:
        """By field: float32, one line after another."""
        return {key: as_base64(self._values(key, rows).T.tobytes()) for key in self._gaps}

    def described(self, rows: np.ndarray) -> dict[str, Any]:
        return {"length": len(self._episode), "rows": rows.tolist(), "signals": self.packed(rows), "gaps": self._gaps}
