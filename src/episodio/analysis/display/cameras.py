"""Any picture field as 8-bit RGB, with depth in colour."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from episodio.analysis.display.sampling import spread
from episodio.codecs.frames import pictures
from episodio.codecs.images import opencv
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.schema import TEXT, Field, Role, Schema

_PROBED_FRAMES = 5


def shown_cameras(schema: Schema) -> list[str]:
    """Next observations only repeat the others, a step later."""
    cameras = {key: spec for key, spec in schema.cameras().items() if spec.dtype != TEXT and 0 not in spec.shape}
    return [key for key, spec in cameras.items() if spec.role is not Role.NEXT_OBSERVATION] or list(cameras)


class Camera:
    """One picture field of an episode that has steps. Its scale is set once, so that the frames do not flicker."""

    def __init__(self, key: str, spec: Field, episode: Episode) -> None:
        self.key, self._layout, self._column = key, spec.image, episode.columns[key]
        self.problem: DataError | None = None  # It is then shown black, so that the others can still be seen.
        try:
            probed = list(self._stored(spread(len(episode), _PROBED_FRAMES)))
        except DataError as error:
            height, width = spec.shape[1:] if spec.image == "chw" else spec.shape[:2]
            self.problem, probed = error, [np.zeros((min(height or 96, 2048), min(width or 96, 2048), 3), np.uint8)]
        self.size = (probed[0].shape[1], probed[0].shape[0])
        is_grey = all(np.ptp(np.nan_to_num(frame), axis=2).max() <= 2 for frame in probed)
        is_measured = probed[0].shape[2] == 1 and spec.dtype != "uint8"
        self.is_depth = is_measured or ("depth" in key.lower() and is_grey)
        values = np.concatenate([frame.ravel() for frame in probed])
        self.low, self.high = _depth_range(values) if self.is_depth else _colour_range(values)

    @property
    def legend(self) -> str:
        if self.problem:
            return "cannot be read"
        return f"{self.low:.4g} (blue) to {self.high:.4g} (red)" if self.is_depth else ""

    def frames(self, rows: np.ndarray, size: tuple[int, int]) -> Iterator[np.ndarray]:
        """These rows, as (height, width, 3), at `size` in width and height."""
        if self.problem:
            yield from repeat(np.zeros((size[1], size[0], 3), np.uint8), len(rows))
            return
        cv2 = opencv()
        method = cv2.INTER_AREA if size[0] < self.size[0] else cv2.INTER_NEAREST
        for frame in self._stored(rows):
            yield cv2.resize(np.ascontiguousarray(self._rgb(frame)), size, interpolation=method)

    def _stored(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """With one channel or three, last."""
        for frame in pictures(self._column[rows]):
            if self._layout == "chw":  # More than four channels are stacked frames, the newest last.
                frame = np.moveaxis(frame if len(frame) <= 4 else frame[-3:], 0, -1)
            frame = np.atleast_3d(frame)
            yield frame[..., : 3 if frame.shape[2] >= 3 else 1]

    def _rgb(self, frame: np.ndarray) -> np.ndarray:
        if self.is_depth:
            cv2, depth = opencv(), frame[..., 0]
            coloured = cv2.applyColorMap(self._levels(depth), cv2.COLORMAP_TURBO)[..., ::-1]
            return coloured * _has_reading(depth)[..., None]
        levels = frame if frame.dtype == np.uint8 else self._levels(frame)
        return np.broadcast_to(levels, (*levels.shape[:2], 3))

    def _levels(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            unit = (values.astype(np.float64) - self.low) / ((self.high - self.low) or 1)
        return (np.nan_to_num(unit).clip(0, 1) * 255).round().astype(np.uint8)


def cameras_of(episode: Episode, schema: Schema) -> list[Camera]:
    return [Camera(key, schema.fields[key], episode) for key in shown_cameras(schema)]


def _has_reading(depth: np.ndarray) -> np.ndarray:
    """Sensors give zero where they saw nothing."""
    return np.isfinite(depth) & (depth != 0)


def _depth_range(values: np.ndarray) -> tuple[float, float]:
    readings = values[_has_reading(values)].astype(np.float64)
    low, high = np.quantile(readings, (0.01, 0.99)) if readings.size else (0, 1)
    return float(low), float(high)


def _colour_range(values: np.ndarray) -> tuple[float, float]:
    """The first conventional range that holds the values, or else their own."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    conventions = ((0, 1), (-0.5, 0.5), (-1, 1), (0, 255))
    return next(((start, end) for start, end in conventions if start <= low and high <= end), (low, high))
