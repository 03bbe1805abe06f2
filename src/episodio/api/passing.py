"""Knowing a camera's frames again when the user's code hands them back, so that their stored bytes can be kept."""

import weakref
from typing import Any

import numpy as np
from fastcrc import crc32

from episodio.codecs.frames import EncodedFrames, can_copy
from episodio.codecs.video.column import VideoFrames
from episodio.model.columns import Column, LazyColumn

# With the frames' checksums, by the array that owns the pixels, for as long as that lives.
_decoded_from: dict[int, tuple[LazyColumn, np.ndarray]] = {}


def can_pass(column: Any) -> bool:
    """Whether its bytes are right in any decoder."""
    if isinstance(column, VideoFrames):
        return column.dtype == np.uint8 and column.row_shape[2:] == (3,)
    return isinstance(column, EncodedFrames) and can_copy(column.spec)


def checksums(frames: np.ndarray) -> np.ndarray:
    """One a frame. torch writes into a read-only array, with no more than a warning."""
    return np.array([crc32.iscsi(frame.tobytes()) for frame in frames], np.uint32)


def remember_frames(pixels: np.ndarray, column: Any, sums: np.ndarray) -> None:
    """Their owner becomes read-only too, so that no view of them can be changed."""
    if can_pass(column) and isinstance(owner := pixels.base, np.ndarray) and owner.shape == column.shape:
        owner.flags.writeable = False
        _decoded_from[id(owner)] = column, sums
        weakref.finalize(owner, _decoded_from.pop, id(owner), None)


def stored_frames(value: Any) -> LazyColumn | None:
    """The column from which these frames were decoded, if they are whole frames of one, and unchanged."""
    if type(value) is not np.ndarray or (known := _decoded_from.get(id(owner := value.base))) is None:
        return None
    assert isinstance(owner, np.ndarray)
    if owner.flags.writeable or not value.size:
        return None
    if (value.dtype, value.shape[1:], value.strides[1:]) != (owner.dtype, owner.shape[1:], owner.strides[1:]):
        return None
    places = value.ctypes.data - owner.ctypes.data + value.strides[0] * np.arange(len(value))
    if (places % owner.strides[0]).any():
        return None
    (column, sums), rows = known, places // owner.strides[0]
    return column.take(rows) if np.array_equal(checksums(value), sums[rows]) else None


def is_part_of(column: Column, stored: Column | None) -> bool:
    """Whether it is the stored column, or rows of its frames."""
    if not (can_pass(column) and type(column) is type(stored)):
        return column is stored
    return all(value is vars(stored)[name] for name, value in vars(column).items() if name != "rows")
