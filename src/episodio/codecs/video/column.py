"""A column that is a span of a video."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from episodio.codecs.video.releases import one_thread
from episodio.codecs.video.track import Span, Track
from episodio.model.columns import LazyColumn
from episodio.model.errors import DataError, parsing
from episodio.storage.cache import LruCache

_WORTH_SEEKING = 4  # Packets that a new decoder would have to save.

_REFORMATTERS = LruCache(256)  # Setting one up takes longer than converting a frame.

Convert = Callable[[Any], np.ndarray]  # From a PyAV frame.


def pixels_as(pixel_format: str) -> Convert:
    """The formats "rgb24" and "gray" give (H, W, 3) and (H, W); "yuv444p" gives its planes as (3, H, W)."""

    def convert(frame: Any) -> np.ndarray:
        kind = frame.format.name, frame.width, frame.height, frame.colorspace, frame.color_range, pixel_format
        reformatter = _REFORMATTERS.get((threading.get_ident(), kind), _new_reformatter)
        return reformatter.reformat(frame, format=pixel_format, **one_thread()).to_ndarray()

    return convert


def _new_reformatter() -> Any:
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


class VideoFrames(LazyColumn):
    """The file is first touched when frames are wanted. Slices share a decoder, so windows go on without seeking."""

    def __init__(
        self,
        locate: Callable[[], Span],
        length: int,
        row_shape: Sequence[int],
        dtype: Any = "uint8",
        convert: Convert | None = None,
    ) -> None:
        super().__init__(length, row_shape, dtype)
        self._locate, self._cursor = cache(locate), _Cursor()
        self._convert = convert or pixels_as("rgb24")

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        span, frames = self._locate(), np.empty((len(rows), *self.row_shape), self.dtype)
        with self._cursor.lock:
            for position in np.argsort(rows, kind="stable").tolist():
                frame = self._cursor.frame(span, span.start + int(rows[position]))
                pixels = self._convert(frame)
                if pixels.squeeze().shape != frames[position].squeeze().shape:
                    raise DataError(
                        f"the video's frames are {frame.width}x{frame.height}, which does not fit the dataset's "
                        f"{list(self.row_shape)}. Leave the episode out with --skip-bad."
                    )
                frames[position] = pixels.reshape(self.row_shape)
        return frames

    def rest(self) -> None:
        """Frees the decoder. The next frame then takes a seek."""
        with self._cursor.lock:
            self._cursor.forget()

    def prefer_keyframes(self, positions: np.ndarray) -> np.ndarray:
        """For a sample: a position just after a keyframe gives way to it, which decodes in half the time."""
        with parsing(self.where):
            track, start, _ = self._locate()
        earlier = np.maximum(positions - 1, 0)
        is_key = track.packets["is_key"][track.packet_of[start + self.rows[np.stack([earlier, positions])]]]
        return np.where(is_key[0] & ~is_key[1] & ~np.isin(earlier, positions), earlier, positions)

    def copyable_span(self) -> Span | None:
        """The chosen rows as packets that can be copied, if they are one run with clean cuts."""
        with parsing(self.where):
            track, start, _ = self._locate().require_present()
        if not len(self) or (np.diff(self.rows) != 1).any():
            return None
        span = Span(track, start + int(self.rows[0]), start + int(self.rows[-1]) + 1)
        return span if span.is_clean_cut else None


class _Cursor:
    """A decoder, and the last frame that it gave."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.forget()

    def forget(self) -> None:
        self._frames: Iterator[Any] = iter(())
        self._last: Any = None

    def frame(self, span: Span, number: int) -> Any:
        track, key = span.track, span.track.key_before(number)
        last, self._last = self._last, None  # After an error, the next call starts afresh.
        if last is None or last.pts > number or key > track.packet_of[last.pts] + _WORTH_SEEKING:
            stop = int(track.packet_of[span.start : span.stop].max()) + 1
            self._frames, last = _decode(track, key, stop, int(track.packet_of[number]) + 1 - key), None
        while last is None or last.pts < number:
            last = next(self._frames, None)
            if last is None:
                break
        if last is None or last.pts != number or last.is_corrupt:
            raise DataError(f"frame {number} of the video cannot be decoded. Restore the file from a good copy.")
        self._last = last
        return last


def _decode(track: Track, start: int, stop: int, needed: int) -> Iterator[Any]:
    """Frames whose `pts` is their number."""
    import av

    stream = track.stream
    decoder: Any = av.CodecContext.create("libdav1d" if stream.codec == "av1" else stream.codec, "r")
    decoder.extradata, decoder.height, decoder.width = stream.setup or None, stream.height, stream.width
    decoder.colorspace, decoder.color_range = stream.colour
    decoder.thread_count = 1  # The pipeline's workers already fill the cores.
    # Entering an open group, H.264 complains of missing frames that it would only have discarded.
    is_open_group = track.frame_of[start] > start
    decoder.options = {
        "max_pixels": str(4 * (stream.height + 64) * (stream.width + 64)),
        "err_detect": "0" if is_open_group else "explode",
    }
    for number, payload in enumerate(track.payloads(start, stop, needed), start):
        if track.packets["time"][number] < track.packets["time"][start]:
            continue  # It leans on the group before.
        packet = new_packet(payload)
        packet.pts = int(track.frame_of[number])
        yield from decoder.decode(packet)
    yield from decoder.decode(None)


def new_packet(payload: bytes) -> Any:
    import av

    packet = av.Packet(len(payload))  # Unlike a packet made from bytes, it has the padding that decoders read into.
    packet.update(payload)
    return packet
