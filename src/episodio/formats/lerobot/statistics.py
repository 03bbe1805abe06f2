"""Statistics in LeRobot's shapes."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from episodio.codecs.video.column import VideoFrames
from episodio.model.columns import Column, windows
from episodio.model.schema import Field
from episodio.model.sketch import QUANTILES, RunningStats

_SHARES = np.array(list(QUANTILES.values()))
_NAMES = ("min", "max", "mean", "std", *QUANTILES)
RECORDED = (*_NAMES, "count")  # The rows of a camera's table.
_BINS = 1020  # Four for each value of a byte.
_GRID = 64  # Pixels looked at along each side of a frame.
_DECODED_PIXELS = 1_200_000


def of_summary(summary: RunningStats) -> np.ndarray:
    """A row for each statistic. A dimension without a finite value gets zeros, as JSON has no NaN."""
    moments = [summary.min, summary.max, summary.mean, summary.std]
    return np.nan_to_num(np.concatenate([moments, summary.quantiles(_SHARES.tolist())]))


def of_episodes(features: Mapping[str, np.ndarray], lengths: np.ndarray) -> dict[str, np.ndarray]:
    """A table for each episode, from the rows of all. Features and episodes of one length are measured in one go."""
    found, starts = {}, np.cumsum(lengths) - lengths
    for count in dict.fromkeys(map(len, features.values())):
        alike = {key: values for key, values in features.items() if len(values) == count}
        joined, each = np.concatenate(list(alike.values()), axis=1, dtype=np.float64), count // lengths.sum()
        tables, start = np.empty((len(lengths), len(_NAMES), joined.shape[1])), 0
        for length in set(lengths.tolist()):
            chosen = lengths == length
            tables[chosen] = _of_values(joined[starts[chosen, None] * each + np.arange(length * each)])
        for key, values in alike.items():
            found[key], start = tables[..., start : start + values.shape[1]], start + values.shape[1]
    return {key: found[key] for key in features}


def _of_values(values: np.ndarray) -> np.ndarray:
    """By episode, row and dimension."""
    ordered = np.sort(values, axis=1)
    ranks = _SHARES * (ordered.shape[1] - 1)
    low, high = ordered[:, ranks.astype(int)], ordered[:, np.ceil(ranks).astype(int)]
    with np.errstate(all="ignore"):
        moments = np.stack([ordered[:, 0], ordered[:, -1], ordered.mean(axis=1), ordered.std(axis=1)], axis=1)
        tables = np.concatenate([moments, low + (high - low) * (ranks % 1)[:, None]], axis=1)
    is_plain = np.abs(moments[:, :2]).max(axis=(1, 2)) < 1e150  # No NaN, infinity, or squares that would overflow.
    for at in np.flatnonzero(~is_plain):
        tables[at] = of_summary(RunningStats.of(values[at]))
    return tables


def named(table: np.ndarray, count: int) -> dict[str, Any]:
    return {**dict(zip(_NAMES, table.tolist(), strict=True)), "count": [count]}


def named_columns(tables: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """As `named`, with a row for each episode."""
    return {**dict(zip(_NAMES, tables.swapaxes(0, 1), strict=True)), "count": counts[:, None]}


def camera_table(summary: RunningStats, frames: int, dtype: str) -> np.ndarray:
    """Per channel, on a scale of 0 to 1 but for depth. LeRobot refuses four channels."""
    table = of_summary(summary)[:, :3] / (255 if dtype == "uint8" else 1)
    return np.concatenate([table, np.full((1, table.shape[1]), frames)])


def of_camera(table: np.ndarray, as_three: bool) -> dict[str, Any]:
    """v2.1 refuses one channel."""
    values = table[:-1, :, None, None]
    return named(np.repeat(values, 3, axis=1) if as_three and values.shape[1] == 1 else values, int(table[-1, 0]))


def plausible(tables: np.ndarray, highest: float) -> tuple[np.ndarray, bool]:
    """Recorded tables of a camera, with NaN for those that cannot be true, and whether any quantiles are estimated."""
    low, high, mean, std = tables[:, :4].swapaxes(0, 1)
    slack = 1e-5 * np.maximum(1, np.abs(high))
    is_ordered = (low >= 0) & (low - slack <= mean) & (mean <= high + slack) & (high <= highest + slack)
    # Some releases of LeRobot square the pixels as bytes, and so record next to no spread.
    tails = np.abs(tables[:, 4:-1] - mean[:, None]) * np.sqrt(np.minimum(_SHARES, 1 - _SHARES))[:, None]
    least = np.fmax(np.fmax.reduce(tails, axis=1) / 2, (high - low) / 100)
    has_spread = (least - slack <= std) & (std <= (high - low) / 2 + slack)
    is_sound = (is_ordered & has_spread & np.isfinite(high) & (tables[:, -1] >= 1)).all(axis=1)
    tables = np.where(is_sound[:, None, None], tables, np.nan)
    lacks = is_sound & ~np.isfinite(tables[:, 4:-1]).all(axis=(1, 2))
    normal = np.array([NormalDist().inv_cdf(share) for share in _SHARES])[:, None]
    tables[lacks, 4:-1] = np.clip(mean[lacks, None] + normal * std[lacks, None], low[lacks, None], high[lacks, None])
    return tables, bool(lacks.any())


def pooled(tables: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One camera table for parts of so many rows. Between its quantiles, a part's values are taken to lie evenly."""
    if len(tables) == 1:
        return tables[0]
    shares = rows / rows.sum()
    low, high, mean = tables[:, 0].min(axis=0), tables[:, 1].max(axis=0), shares @ tables[:, 2]
    std = np.sqrt(shares @ (tables[:, 3] ** 2 + (tables[:, 2] - mean) ** 2))
    knots = np.sort(np.clip(tables[:, [0, 4, 5, 6, 7, 8, 1]], low, high), axis=1)
    bins = np.rint((knots - low) / np.where(high > low, high - low, 1) * _BINS).astype(np.int64)
    masses, quantiles = shares[:, None] * np.diff([0, *_SHARES, 1]), []
    for first, stop in zip(bins[:, :-1].T, bins[:, 1:].T + 1, strict=True):
        density = (masses.T / (stop - first)).ravel()
        steps = np.bincount(first.ravel(), density, _BINS + 2) - np.bincount(stop.ravel(), density, _BINS + 2)
        quantiles.append(np.searchsorted(steps.cumsum().cumsum(), _SHARES).clip(max=_BINS) / _BINS)
    return np.concatenate([[low, high, mean, std], low + np.array(quantiles).T * (high - low), [tables[:, -1].sum(0)]])


class PixelSample:
    """Looks at a grid of pixels in each frame that it is shown."""

    def __init__(self, channels: int) -> None:
        self.summary, self.frames = RunningStats(channels), 0

    def see(self, frames: np.ndarray) -> np.ndarray:
        rows, columns = (-(-side // _GRID) for side in frames.shape[1:3])
        self.summary.add(frames[:, rows // 2 :: rows, columns // 2 :: columns].reshape(-1, self.summary.dimensions))
        self.frames += len(frames)
        return frames

    def merge(self, other: "PixelSample") -> None:
        self.summary.merge(other.summary)
        self.frames += other.frames

    def see_some(self, column: Column) -> None:
        """For frames that are copied, and so decoded for this alone."""
        positions = _spread(len(column), column.shape[1:3])
        if isinstance(column, VideoFrames):
            positions = column.prefer_keyframes(positions)
        for window in windows(column[positions]):
            self.see(window)


class CameraTotal:
    """Of episodes that were measured, whose pixels are counted together, and of those whose tables were carried."""

    def __init__(self, spec: Field) -> None:
        self._spec = spec
        self._measured, self._measured_rows = self.new_sample(), 0
        self._tables: list[Any] = []
        self._rows: list[int] = []

    def new_sample(self) -> PixelSample:
        return PixelSample(self._spec.channels or 1)

    def add(self, found: PixelSample | np.ndarray, rows: int) -> np.ndarray:
        """Returns the episode's table."""
        if isinstance(found, PixelSample):
            self._count(found.summary, found.frames, rows)
            return camera_table(found.summary, found.frames, self._spec.dtype)
        self._tables.append(found.tolist())
        self._rows.append(rows)
        return found

    def _count(self, summary: RunningStats, frames: int, rows: int) -> None:
        self._measured.summary.merge(summary)
        self._measured.frames += frames
        self._measured_rows += rows

    def to_json(self) -> list[Any]:
        return [self._measured.summary.to_json(), self._measured.frames, self._measured_rows, self._tables, self._rows]

    def merge_json(self, stored: Sequence[Any]) -> None:
        self._count(RunningStats.from_json(stored[0]), *stored[1:3])
        self._tables += stored[3]
        self._rows += stored[4]

    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """For `pooled`."""
        tables, rows = list(self._tables), list(self._rows)
        if self._measured_rows:
            tables.append(camera_table(self._measured.summary, self._measured.frames, self._spec.dtype))
            rows.append(self._measured_rows)
        return np.array(tables), np.array(rows)


def _spread(length: int, size: Sequence[int]) -> np.ndarray:
    count = min(length, max(4, length // 100, min(100, _DECODED_PIXELS // (size[0] * size[1]))))
    return (2 * np.arange(count) + 1) * length // (2 * count)
