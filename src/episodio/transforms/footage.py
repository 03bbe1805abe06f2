"""What a camera shows, averaged over blocks so that its noise and its codec's do not count."""

import numpy as np

from episodio.model.columns import Column, windows
from episodio.model.schema import Field, Role, Schema

_DARK_BLOCK, _DARK_PIXEL = 16, 64  # Of 255.
_SAME = 4  # Levels by which the blocks of one picture may differ, before sensor noise.


def colour_cameras(schema: Schema) -> dict[str, Field]:
    return {
        key: spec
        for key, spec in schema.cameras().items()
        if spec.modality == "rgb" and spec.is_numeric and spec.role is not Role.NEXT_OBSERVATION
    }


def _levels(frames: np.ndarray, spec: Field) -> np.ndarray:
    """Up to 127 pixels a side, with the channels last, from 0 to 255."""
    frames = frames[..., None] if spec.image == "hw" else np.moveaxis(frames, 1, -1) if spec.image == "chw" else frames
    frames = frames[:, :: max(1, frames.shape[1] // 64), :: max(1, frames.shape[2] // 64)]
    if frames.dtype.kind != "f":
        return frames
    frames = np.nan_to_num(frames.astype(np.float32), posinf=0, neginf=0)
    return frames * np.where(frames.max((1, 2, 3), keepdims=True) <= 1, np.float32(255), np.float32(1))


def _blocks(levels: np.ndarray, side: int) -> np.ndarray:
    for axis in (1, 2):
        size = levels.shape[axis]
        starts = np.arange(side) * size // side
        counts = np.maximum(np.diff(starts, append=size), 1).astype(np.float32)
        levels = np.add.reduceat(levels, starts, axis, np.float32) / counts.reshape(-1, *[1] * (3 - axis))
    return levels


def coarse_frames(column: Column, spec: Field) -> np.ndarray:
    """Each frame in 8 by 8 shades of grey."""
    return np.concatenate([_blocks(_levels(window, spec), 8).mean(-1) for window in windows(column)])


class Footage:
    """Sees a camera's frames go by, window after window."""

    def __init__(self, spec: Field) -> None:
        self._spec = spec
        self._picture: np.ndarray | None = None
        self.is_dark: list[bool] = []
        self.is_repeat: list[bool] = []  # It shows the picture with which the present run of frames began.

    @classmethod
    def of(cls, column: Column, spec: Field) -> "Footage":
        footage = cls(spec)
        for window in windows(column):
            footage.see(window)
        return footage

    def see(self, window: np.ndarray) -> None:
        levels = _levels(window, self._spec)
        blocks = _blocks(levels, 16).reshape(len(window), -1)
        for frame, picture, brightest in zip(levels, blocks, np.abs(blocks).max(1).tolist(), strict=True):
            is_dark = bool(brightest <= _DARK_BLOCK and frame.max() <= _DARK_PIXEL)
            is_repeat = not is_dark and self._picture is not None and _is_same(picture - self._picture)
            self.is_dark.append(is_dark)
            self.is_repeat.append(is_repeat)
            self._picture = self._picture if is_repeat else picture


def _is_same(change: np.ndarray) -> bool:
    """Noise changes all blocks a little, and motion some of them a lot."""
    largest = np.abs(change).max()
    if largest <= _SAME or largest > 6 * _SAME:
        return bool(largest <= _SAME)
    low, high = np.sort(change)[[len(change) // 4, 3 * len(change) // 4]]
    return bool(largest <= 4 * (high - low))
