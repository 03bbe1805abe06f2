"""Statistics of each dimension of a stream of rows, in bounded memory. Parts are summarised apart and merged."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}  # Those that are reported.
_MOST_ROWS, _FEWEST_ROWS, _LEVEL_VALUES = 1 << 15, 1 << 9, 1 << 21


class RunningStats:
    """Count, mean, population standard deviation, extremes and quantiles, in float64, leaving out NaN and infinity.

    The same calls in the same order give the same bits, so merge parts in the order of the data.

    Quantiles are exact for uint8, which is counted by value, and for up to `capacity` rows. Past that, a full level is
    sorted and every other value goes up a level, where it counts twice. A quantile's rank is then off by at most
    `rank_error`, which stays under log2(2 * rows / capacity) / capacity.
    """

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self.capacity = min(_MOST_ROWS, max(_FEWEST_ROWS, _LEVEL_VALUES // max(1, dimensions)))
        self.rows = 0
        self.count = np.zeros(dimensions)  # Of finite values.
        self._mean, self._squares = np.zeros(dimensions), np.zeros(dimensions)
        self.min, self.max = np.full(dimensions, np.nan), np.full(dimensions, np.nan)
        self._bytes = np.zeros((0, dimensions))  # Once uint8 has come, how often each of the 256 values has.
        self._levels: list[list[np.ndarray]] = []
        self._sizes: list[int] = []
        self._halvings: list[int] = []

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Each row of `values` is flattened."""
        return cls(int(np.prod(values.shape[1:]))).add(values)

    def add(self, values: np.ndarray) -> Self:
        values = values.reshape(len(values), self.dimensions)
        if not values.size:
            return self
        self.rows += len(values)
        if values.dtype == np.uint8:
            counts = np.stack([np.bincount(column, minlength=256) for column in values.T], axis=1).astype(np.float64)
            self._add_bytes(counts)
            self._add_moments(np.broadcast_to(np.arange(256.0)[:, None], counts.shape), counts)
        else:
            wide = values.astype(np.float64, order="C")
            finite = np.isfinite(wide)
            wide[~finite] = np.nan
            self._add_moments(wide, finite)
            self._keep(0, wide)
        return self

    def merge(self, other: "RunningStats") -> Self:
        self.rows += other.rows
        self._combine(other.count, other._mean, other._squares, other.min, other.max)
        self._add_bytes(other._bytes)
        for level, blocks in enumerate(other._levels):
            self._keep(level, self._joined(blocks))
            self._halvings[level] += other._halvings[level]
        return self

    def coarsened(self, capacity: int) -> "RunningStats":
        """A copy that is small enough to store, with the error in rank that this capacity gives."""
        copy = RunningStats(self.dimensions)
        copy.capacity = min(capacity, self.capacity)
        return copy.merge(self)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.count > 0, self._mean, np.nan)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self._squares / np.where(self.count > 0, self.count, np.nan))

    @property
    def rank_error(self) -> float:
        """The most by which a quantile's rank can be off, as a share of the rows. 0 is exact."""
        return sum(times << level for level, times in enumerate(self._halvings)) / max(1, self.rows)

    def quantiles(self, shares: Sequence[float]) -> np.ndarray:
        """One row for each share, interpolated as numpy.quantile does."""
        blocks = [self._joined(blocks) for blocks in self._levels]
        weights = np.repeat(2.0 ** np.arange(len(blocks)), self._sizes)
        found = np.full((len(shares), self.dimensions), np.nan)
        for at in range(self.dimensions):
            values = np.concatenate([*(block[:, at] for block in blocks), np.arange(float(len(self._bytes)))])
            order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
            if len(order):
                ends = np.cumsum(np.concatenate([weights, self._bytes[:, at]])[order])
                ranks = np.asarray(shares) * (ends[-1] - 1)
                low, high = (values[order[np.searchsorted(ends, r, "right")]] for r in (ranks // 1, np.ceil(ranks)))
                found[:, at] = low + (high - low) * (ranks % 1)
        return found

    def to_json(self) -> dict[str, Any]:
        moments = np.stack([self.count, self._mean, self._squares, self.min, self.max])
        arrays = [moments, self._bytes, *map(self._joined, self._levels)]
        packed = [[len(array), base64.b64encode(array.astype("<f8").tobytes()).decode()] for array in arrays]
        return {"dimensions": self.dimensions, "rows": self.rows, "halvings": list(self._halvings), "arrays": packed}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        summary = cls(stored["dimensions"])
        moments, summary._bytes, *levels = (
            np.frombuffer(base64.b64decode(text), "<f8").reshape(rows, summary.dimensions)
            for rows, text in stored["arrays"]
        )
        summary.count, summary._mean, summary._squares, summary.min, summary.max = moments
        summary.rows, summary._halvings = stored["rows"], list(stored["halvings"])
        summary._levels, summary._sizes = [[level] for level in levels], [len(level) for level in levels]
        return summary

    def _add_bytes(self, counts: np.ndarray) -> None:
        if len(counts):
            self._bytes = self._bytes + counts if len(self._bytes) else counts

    def _add_moments(self, values: np.ndarray, weights: np.ndarray) -> None:
        present = np.where(weights, values, np.nan)
        low, high, count = np.fmin.reduce(present), np.fmax.reduce(present), weights.sum(axis=0, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            # Measured from the least value, so that a constant has exactly no spread.
            above = np.where(weights, values - low, 0)
            mean = (above * weights).sum(axis=0) / np.maximum(count, 1)
            self._combine(count, mean + np.nan_to_num(low), ((above - mean) ** 2 * weights).sum(axis=0), low, high)

    def _combine(
        self, count: np.ndarray, mean: np.ndarray, squares: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            gap, share = mean - self._mean, count / np.maximum(self.count + count, 1)
            self._squares = self._squares + squares + (gap * share) * (gap * self.count)
            self._mean, self.count = self._mean + gap * share, self.count + count
        self.min, self.max = np.fmin(self.min, low), np.fmax(self.max, high)

    def _keep(self, level: int, values: np.ndarray) -> None:
        if level == len(self._levels):
            self._levels.append([])
            self._sizes.append(0)
            self._halvings.append(0)
        if len(values):
            self._levels[level].append(values)
            self._sizes[level] += len(values)
        if self._sizes[level] > self.capacity:
            ordered, odd = np.sort(self._joined(self._levels[level]), axis=0), self._sizes[level] % 2
            self._levels[level], self._sizes[level] = [ordered[:odd].copy()], odd
            self._halvings[level] += 1
            # Taking the upper and the lower of each pair by turns lets the errors cancel.
            self._keep(level + 1, ordered[odd + self._halvings[level] % 2 :: 2].copy())

    def _joined(self, blocks: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, self.dimensions)), *blocks])
