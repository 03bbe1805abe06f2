"""Video as a camera streams it: a packet for each frame, in no container."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from episodio.codecs.video.column import new_packet, pixels_as
from episodio.model.columns import LazyColumn
from episodio.model.errors import DataError
from episodio.model.limits import limit

_NAMES = {"h264": "264|avc", "hevc": "265|hevc", "vp9": "vp9|libvpx", "av1": "av1"}
_UNIT = re.compile(b"\0\0\1(.)", re.DOTALL)


def packet_codec(name: str) -> str | None:
    """Of a format, or of an encoder such as h264_nvenc."""
    return next((codec for codec, names in _NAMES.items() if re.search(names, name.split(";")[0].lower())), None)


def classify(codec: str, packet: bytes) -> tuple[bool, bool]:
    """Whether it holds a picture, and whether decoding can start at that. Others hold only parameters."""
    if codec in ("h264", "hevc"):
        for unit in _UNIT.finditer(packet):
            kind = unit[1][0] & 31 if codec == "h264" else unit[1][0] >> 1 & 63
            if kind in (range(1, 6) if codec == "h264" else range(32)):
                return True, kind == 5 if codec == "h264" else 16 <= kind <= 21
        return False, False
    if codec == "vp9" and packet:  # After the marker and the profile: whether it repeats a frame, and its type.
        return True, not packet[0] & (0b0110 if packet[0] & 0x30 == 0x30 else 0b1100)
    # A keyframe of AV1 starts with a sequence header, after the two bytes that delimit any unit.
    start = 2 if packet[:2] == b"\x12\0" else 0
    return len(packet) > start, len(packet) > start and packet[start] >> 3 & 15 == 1


class PacketFrames(LazyColumn):
    """`pictures` are the packets that give the rows, from the first of the `keys` on. Each thread has a decoder."""

    def __init__(
        self, read: Callable[[int], bytes], codec: str, pictures: np.ndarray, keys: np.ndarray, size: Sequence[int]
    ) -> None:
        super().__init__(len(pictures), (*size, 3), np.uint8)
        self._read, self._codec, self._pictures, self._keys = read, codec, pictures, keys
        self._own = threading.local()

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.row_shape), self.dtype)
        for position in np.argsort(rows, kind="stable").tolist():
            if (pixels := self.pixels(int(rows[position]))).shape != self.row_shape:
                found, expected = (f"{shape[1]}x{shape[0]}" for shape in (pixels.shape, self.row_shape))
                raise DataError(f"the video is {found}, but the dataset's is {expected}. Use --skip-bad.")
            frames[position] = pixels
        return frames

    def pixels(self, row: int) -> np.ndarray:
        number = int(self._pictures[row])
        key = int(self._keys[np.searchsorted(self._keys, number, "right") - 1])
        coming, last, convert = vars(self._own).pop("cursor", (None,) * 3)  # After an error, the next call starts anew.
        if coming is None or not key - 1 <= last.pts <= number:
            coming = _decode(self._read, self._codec, int(self._keys[0]), key, int(self._pictures[-1]) + 1)
            last, convert = next(coming, None), pixels_as("rgb24")
        while last is not None and last.pts < number:
            last = next(coming, None)
        if last is None or last.pts != number or last.is_corrupt:
            raise DataError(
                f"packet {number} of the video gives no frame in its turn. Record it with no B-frames and no lost "
                "packets, or leave the episode out with --skip-bad."
            )
        self._own.cursor = coming, last, convert
        return convert(last)


def _decode(read: Callable[[int], bytes], codec: str, first: int, key: int, stop: int) -> Iterator[Any]:
    """Frames whose `pts` is their packet's number. `first` is the stream's first keyframe."""
    import av

    decoder: Any = av.CodecContext.create("libdav1d" if codec == "av1" else codec, "r")
    decoder.thread_count = 1  # The pipeline's workers already fill the cores.
    decoder.options = {"max_pixels": str(limit("pixels")), "err_detect": "explode"}
    # Some cameras send their parameters only once, with the first keyframe or before it.
    pending = b""
    leading = [n for n in range(max(0, first - 4), first) if not classify(codec, read(n))[0]]
    for numbers in (leading, [first] * (key > first), range(key, stop)):
        for number in numbers:
            pending += (stored := read(number))
            if classify(codec, stored)[0]:
                packet, pending = new_packet(pending), b""
                packet.pts = number
                yield from decoder.decode(packet)
    yield from decoder.decode(None)
