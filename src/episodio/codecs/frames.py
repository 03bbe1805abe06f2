"""A column of encoded images."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Self

import numpy as np

from episodio.codecs import images
from episodio.model.columns import Column, LazyColumn
from episodio.model.errors import DataError, parsing
from episodio.model.limits import require_within
from episodio.model.schema import Field

_WORTH_A_THREAD = 1 << 20  # Decoded bytes.


class EncodedFrames(LazyColumn):
    """One image file a step. Only the chosen steps are decoded, and a writer may copy the bytes instead."""

    is_ordinary = True  # Any decoder gives the right pixels, but for `swapped`.

    def __init__(self, load: Callable[[], Sequence[bytes]], length: int, spec: Field) -> None:
        super().__init__(length, spec.fixed_shape, spec.dtype)
        self._load, self.spec, self.swapped = cache(load), spec, spec.swapped
        self._channels = spec.channels

    @classmethod
    def of(cls, files: Sequence[bytes], spec: Field) -> Self:
        require_within("steps", len(files))
        return cls(lambda: files, len(files), spec)

    def decode(self, payload: bytes) -> np.ndarray:
        pixels = images.decode(payload, self._channels, self.swapped)
        return pixels[..., 0] if len(self.row_shape) == 2 else pixels

    def frames(self) -> Iterator[np.ndarray]:
        """Each frame at whatever size it has."""
        with parsing(self.where):
            stored = self._load()
            for row in self.rows.tolist():
                pixels = self.decode(stored[row])
                if pixels.dtype != self.dtype:
                    raise DataError(f"frame {row} holds {pixels.dtype}, but the dataset says {self.dtype}.")
                yield pixels

    def payloads(self) -> list[bytes]:
        """The stored files, checked as far as their headers and end markers go."""
        with parsing(self.where):
            stored = self._load()
            chosen = [stored[row] for row in self.rows.tolist()]
            for row, payload in zip(self.rows.tolist(), chosen, strict=True):
                images.require_whole(payload)
                self._require_size(row, images.image_size(payload))
        return chosen

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self._fill(np.empty((len(rows), *self.row_shape), self.dtype))

    def read_on(self, threads: int) -> np.ndarray:
        """As np.asarray gives it. For use outside the pipeline, whose workers already fill the cores."""
        frames = np.empty(self.shape, self.dtype)
        parts = min(threads, len(self), frames.nbytes // _WORTH_A_THREAD)
        if parts < 2:
            return np.asarray(self)
        with parsing(self.where):
            self._load()
            with ThreadPoolExecutor(parts) as pool:
                shares = [slice(first, None, parts) for first in range(parts)]
                list(pool.map(lambda share: self.take(share)._fill(frames[share]), shares))
        return frames

    def _fill(self, frames: np.ndarray) -> np.ndarray:
        for position, pixels in enumerate(self.frames()):
            self._require_size(self.rows[position], pixels.shape[:2])
            frames[position] = pixels
        return frames

    def _require_size(self, row: int, size: tuple[int, ...]) -> None:
        if size != self.row_shape[:2]:
            found, expected = (f"{shape[1]}x{shape[0]}" for shape in (size, self.row_shape))
            raise DataError(f"frame {row} is {found}, but the dataset's are {expected}. Use --resize.")


def decoded_frames(column: Column) -> Iterator[np.ndarray]:
    return column.frames() if isinstance(column, EncodedFrames) else iter(column)


def can_copy(spec: Field) -> bool:
    """Whether the field's bytes are ordinary image files, right in any decoder."""
    return spec.encoding in ("jpeg", "png") and not spec.swapped and spec.dtype in ("uint8", "uint16")


def as_files(column: Column, codec: str) -> list[bytes]:
    """One image file a step: the stored bytes where they are ordinary ones, else encoded with `codec`."""
    if isinstance(column, EncodedFrames) and column.is_ordinary and not column.swapped:
        payloads = column.payloads()
        if all(images.sniff(payload) in ("jpeg", "png") for payload in payloads):
            return payloads
    return [images.encode(frame, codec) for frame in column]


def encoded_field(payload: bytes, swapped: bool = False) -> Field:
    """Of a camera whose first frame is this file."""
    codec, pixels = images.sniff(payload), images.decode(payload)
    shape = pixels.shape[:2] if pixels.shape[2] == 1 else pixels.shape
    swapped = swapped and len(shape) == 3
    layout: Any = "hw" if len(shape) == 2 else "hwc"
    return Field(pixels.dtype.name, shape, image=layout, encoding=codec, swapped=swapped, lossy=codec == "jpeg")
