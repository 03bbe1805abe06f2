"""A camera's frames, however they are stored, as a column and its field."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs.frames import EncodedFrames, can_copy, encoded_field
from episodio.codecs.video.column import VideoFrames, pixels_as
from episodio.codecs.video.track import Span, Track
from episodio.formats.mapped.files.stores import Node
from episodio.formats.mapped.files.syntax import Origin
from episodio.model.columns import Column, Computed, Decoded, LazyColumn
from episodio.model.errors import Code, DataError, Location, parsing
from episodio.model.inventory import Item, items
from episodio.model.limits import require_within
from episodio.model.schema import Field, dtype_name, image_layout
from episodio.storage.files import open_file

IMAGES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".exr")
_DEMUXERS = {".avi": "avi", ".mkv": "matroska", ".webm": "matroska"}  # Named, so that none opens another file.
VIDEOS = (".mp4", ".mov", ".m4v", *_DEMUXERS)
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|v/1\x01|II\*\0\x08|MM\0\*\0")


def is_image_file(payload: bytes) -> bool:
    return _SIGNATURE.match(payload) is not None


class Payloads(Sequence[bytes]):
    def __init__(self, count: int, read: Callable[[int], bytes]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        return self._read(row)


def _bytes_of(node: Node, row: int) -> bytes:
    stored = node.row(row)
    if isinstance(stored, bytes):  # Fixed-width strings lose their last zeros.
        return stored.ljust(node.dtype.itemsize, b"\0") if node.dtype.kind == "S" else stored
    return b"" if isinstance(stored, str) else stored.tobytes()


def _file_of(node: Node, row: int) -> bytes:
    """Without the padding that makes all rows one width."""
    payload = _bytes_of(node, row)
    return payload.rstrip(b"\0") if payload.startswith((b"\xff\xd8", b"\x89PNG")) else payload


def of_node(name: str, node: Node, origin: Origin, known: Field | None) -> tuple[Column, Field]:
    """Any array, since only its rows tell whether it is a camera. `known` is the field in the dataset."""
    holds_bytes = (len(node.shape) == 1 and node.dtype.kind in "OSV") or (len(node.shape) == 2 and node.dtype == "u1")
    first = _bytes_of(node, 0) if holds_bytes and node.shape[0] else b""
    dtype = np.dtype(origin.get("dtype", "uint8"))
    if "shape" in origin and node.shape[0] and "dtype" not in origin:
        dtype = row.dtype if isinstance(row := node.row(0), np.ndarray) and row.dtype.kind in "iuf" else dtype
    size = len(first) if holds_bytes else prod(node.shape[1:]) * node.dtype.itemsize
    shape = next((shape for shape in origin.get("shape", ()) if prod(shape) * dtype.itemsize == size), None)
    if shape is None and is_image_file(first):
        return encoded(Payloads(node.shape[0], partial(_file_of, node)), origin, known)
    if known and can_copy(known):  # A writer that expects to copy files would encode these pixels as JPEG.
        raise DataError("it is not encoded, as it is in other episodes. Convert the two kinds apart.", code=Code.UNFIT)
    if shape:
        column: Column = Decoded(np.arange(node.shape[0]), partial(_raw, node, shape, dtype), shape, dtype.name)
    elif "shape" in origin:
        raise DataError(f"a row has {size} bytes, which does not fit the shape in {dtype}. Correct shape or dtype.")
    else:
        column = node.column()
    return pixels(name, column, {**origin, "order": origin.get("raw_order", origin.get("order"))})


def _raw(node: Node, shape: list[int], dtype: np.dtype, rows: Any) -> np.ndarray:
    return np.stack([np.frombuffer(_bytes_of(node, row), dtype).reshape(shape) for row in rows.tolist()])


def pixels(name: str, column: Column, origin: Origin) -> tuple[Column, Field]:
    spec = Field(dtype_name(column.dtype), column.shape[1:])
    axes = (
        origin.get("axes") or image_layout(name, spec) or (image_layout("image", spec) if origin.get("order") else None)
    )
    if (axes and len(axes) != len(spec.shape)) or (origin.get("order") == "bgr" and not axes):
        raise DataError(f"order and axes are for images, and a row here is {spec}.", code=Code.UNFIT)
    spec = replace(spec, image=axes)
    if origin.get("order") == "bgr" and spec.channels in (3, 4):
        turn = partial(_exchanged, 1 if axes == "chw" else 3, [2, 1, 0, 3][: spec.channels])
        column = Computed(column, turn, spec.fixed_shape, column.dtype)
    elif origin.get("order") == "bgr" and spec.channels != 1:
        raise DataError(f"order needs 3 or 4 channels, and a row here is {spec}. Check axes.", code=Code.UNFIT)
    return column, spec


def _exchanged(axis: int, channels: list[int], column: Column) -> np.ndarray:
    return np.asarray(column).take(channels, axis)


def encoded(files: Sequence[bytes], origin: Origin, known: Field | None) -> tuple[Column, Field]:
    spec = known if known and known.encoding else encoded_field(files[0], origin.get("order") == "bgr")
    return EncodedFrames.of(files, spec), spec


class Video(NamedTuple):
    column: Column
    spec: Field
    rate: float
    left: list[Item]


def video(name: str, path: Path, origin: Origin) -> Video:
    left: list[Item] = []
    with parsing(path):
        if path.suffix.lower() in _DEMUXERS:
            column: LazyColumn = (frames := _Unindexed(path))
            rate, encoding, pixel_format, others = frames.rate, None, frames.pixel_format, frames.other_streams
        else:
            track = Track.open(path)
            shape, extras = (track.stream.height, track.stream.width, 3), track.extras
            column = VideoFrames(partial(Span, track, 0, len(track)), len(track), shape)
            rate, encoding, pixel_format = track.fps, "video", track.stream.pixel_format
            others = [
                *extras.other_streams,
                *["audio"] * bool(extras.sound_tracks),
                *["rotation"] * bool(extras.rotation),
            ]
        if re.search(r"(9|1[0246]|32)[lb]e$", pixel_format):
            problem = f"it is {pixel_format}, which 8-bit frames cannot hold. Save them as PNG files."
            raise DataError(problem, code=Code.UNFIT)
    column.where, left = Location(path), items("stream", (f"{name}/{other}" for other in others))
    turned, spec = pixels(name, column, {**origin, "axes": "hwc"})
    return Video(turned, replace(spec, encoding=encoding if turned is column else None, lossy=True), rate, left)


class _Unindexed(LazyColumn):
    """A video with no index to trust. It is decoded from its start, and slices share the decoder."""

    def __init__(self, path: Path) -> None:
        import av

        self._open = partial(av.open, mode="r", format=_DEMUXERS[path.suffix.lower()])
        with open_file(path) as file, self._open(file) as container:
            stream = container.streams.video[0]
            context, self.rate = stream.codec_context, float(stream.average_rate or 0)
            require_within("pixels", context.height * context.width)
            self.pixel_format = context.pix_fmt or ""
            self.other_streams = [f"{other.type}-{other.index}" for other in container.streams if other is not stream]
            count = sum(1 for packet in container.demux(stream) if packet.size)
            super().__init__(count, (context.height, context.width, 3), "uint8")
        self._path, self._lock, self._convert = path, threading.Lock(), pixels_as("rgb24")
        self._cursor: dict[str, Any] = {}

    def _decoded(self) -> Iterator[tuple[int, Any]]:
        with open_file(self._path) as file, self._open(file) as container:
            container.streams.video[0].codec_context.options = {"err_detect": "explode"}
            yield from enumerate(container.decode(video=0))

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.row_shape), self.dtype)
        with self._lock:
            decoder, (at, frame) = self._cursor.pop("decoder", None), self._cursor.pop("last", (-1, None))
            if decoder is None or at > rows.min():
                decoder, at = self._decoded(), -1
            for position in np.argsort(rows, kind="stable").tolist():
                while at < rows[position]:
                    at, frame = next(decoder, (rows[position], None))
                if frame is None or frame.is_corrupt:
                    raise DataError(f"frame {at} of the video cannot be decoded. Restore the file from a good copy.")
                frames[position] = self._convert(frame)
            self._cursor.update(decoder=decoder, last=(at, frame))
        return frames
