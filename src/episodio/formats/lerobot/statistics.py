"""Statistics in LeRobot's shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from episodio.codecs.video.column import VideoFrames
from episodio.model.columns import Column, windows
from episodio.model.statistics import QUANTILES, Summary

_SHARES = np.array(list(QUANTILES.values()))
_NAMES = ("min", "max", "mean", "std", *QUANTILES)
_GRID = 64  # Pixels looked at along each side of a frame.
_DECODED_PIXELS = 1_200_000


def of_summary(summary: Summary) -> np.ndarray:
    """A row for each statistic. A dimension without a finite value gets zeros, as JSON has no NaN."""
    moments = [summary.min, summary.max, summary.mean, summary.std]
    return np.nan_to_num(np.concatenate([moments, summary.quantiles(_SHARES.tolist())]))


def of_each(features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For an episode in memory. Features of equal length are measured side by side, in one go."""
    found = {}
    for length in dict.fromkeys(map(len, features.values())):
        alike = {key: values for key, values in features.items() if len(values) == length}
        table, start = _of_values(np.concatenate(list(alike.values()), axis=1, dtype=np.float64)), 0
        for key, values in alike.items():
            found[key], start = table[:, start : start + values.shape[1]], start + values.shape[1]
    return found


def _of_values(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values, axis=0)
    if not np.abs(ordered[[0, -1]]).max() < 1e150:  # NaN, infinity, or squares that would overflow.
        return of_summary(Summary.of(values))
    ranks = _SHARES * (len(ordered) - 1)
    low, high = ordered[ranks.astype(int)], ordered[np.ceil(ranks).astype(int)]
    moments = [ordered[0], ordered[-1], ordered.mean(axis=0), ordered.std(axis=0)]
    return np.concatenate([moments, low + (high - low) * (ranks % 1)[:, None]])


def named(table: np.ndarray, count: int) -> dict[str, Any]:
    return {**dict(zip(_NAMES, table.tolist(), strict=True)), "count": [count]}


def of_camera(summary: Summary, frames: int, dtype: str, as_three: bool) -> dict[str, Any]:
    """Per channel, on a scale of 0 to 1 but for depth. LeRobot refuses four channels, and v2.1 refuses one."""
    table = of_summary(summary)[:, :3, None, None] / (255 if dtype == "uint8" else 1)
    return named(np.repeat(table, 3, axis=1) if as_three and table.shape[1] == 1 else table, frames)


class PixelSample:
    """Looks at a grid of pixels in each frame that it is shown."""

    def __init__(self, channels: int) -> None:
        self.summary, self.frames = Summary(channels), 0

    def see(self, frames: np.ndarray) -> np.ndarray:
        rows, columns = (-(-side // _GRID) for side in frames.shape[1:3])
        self.summary.add(frames[:, rows // 2 :: rows, columns // 2 :: columns].reshape(-1, self.summary.dimensions))
        self.frames += len(frames)
        return frames

    def see_some(self, column: Column) -> None:
        """For frames that are copied, and so decoded for this alone."""
        positions = _spread(len(column), column.shape[1:3])
        if isinstance(column, VideoFrames):
            positions = column.prefer_keyframes(positions)
        for window in windows(column[positions]):
            self.see(window)


def _spread(length: int, size: Sequence[int]) -> np.ndarray:
    count = min(length, max(4, length // 100, min(100, _DECODED_PIXELS // (size[0] * size[1]))))
    return (2 * np.arange(count) + 1) * length // (2 * count)
