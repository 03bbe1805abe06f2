"""What an MP4 file holds besides its frames.

PyAV shows a display matrix only on a decoded frame, and decodes on opening. This is asked of every episode, so it
reads the few header boxes that tell.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from episodio.storage.files import open_file

_UPRIGHT = (1 << 16, 0, 0, 1 << 16)
_KINDS = {b"vide": "video", b"soun": "audio", b"sbtl": "subtitle", b"subt": "subtitle", b"text": "subtitle"}
_MOST_BOXES = 256  # Side by side.


class Extras(NamedTuple):
    sound_tracks: int = 0
    rotation: tuple[int, ...] = ()  # The display matrix's a, b, c and d, unless it leaves the frames as they are.
    other_streams: tuple[str, ...] = ()  # Such as "video-2": the kind, and its position in the file.


def extras_of(path: Path) -> Extras:
    """Damage is left for the demuxer to find."""
    with open_file(path) as file:
        tracks = [_track(file, *box) for box in _boxes(file, 0, file.seek(0, 2), b"moov", b"trak")]
    kinds = [kind for kind, _ in tracks]
    if "video" not in kinds:
        return Extras()
    shown = kinds.index("video")
    others = tuple(f"{kind}-{at}" for at, kind in enumerate(kinds) if at != shown and kind != "audio")
    return Extras(kinds.count("audio"), () if tracks[shown][1] == _UPRIGHT else tracks[shown][1], others)


def is_fragmented(path: Path) -> bool:
    with open_file(path) as file:
        return any(_boxes(file, 0, file.seek(0, 2), b"moov", b"mvex"))


def _track(file: BinaryIO, start: int, stop: int) -> tuple[str, tuple[int, ...]]:
    kind, matrix = "data", tuple[int, ...](_UPRIGHT)
    for first, _ in _boxes(file, start, stop, b"mdia", b"hdlr"):
        file.seek(first + 8)
        kind = _KINDS.get(file.read(4), kind)
    for _, last in _boxes(file, start, stop, b"tkhd"):
        file.seek(max(0, last - 44))  # Both versions end with the matrix, the width and the height.
        matrix = struct.unpack(">2i4x2i", file.read(20).ljust(20, b"\0"))
    return kind, matrix


def _boxes(file: BinaryIO, start: int, stop: int, name: bytes, *within: bytes) -> Iterator[tuple[int, int]]:
    """Where the contents of each box at this path lie."""
    for _ in range(_MOST_BOXES):
        if start + 16 > stop:
            return
        file.seek(start)
        size, found, large = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        first, end = (start + 16, start + large) if size == 1 else (start + 8, start + size if size else stop)
        if not first <= end <= stop:
            return
        if found == name:
            yield from _boxes(file, first, end, *within) if within else [(first, end)]
            if name == b"moov":
                return
        start = end
