"""Encoding a long episode in pieces, so that it can use every core. The cuts depend on the data alone."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from episodio.codecs.video.track import whole
from episodio.codecs.video.writing import Encoding, copy_video, encode_video
from episodio.model.sharing import share_out

_LEAST_FRAMES, _LEAST_PIXELS = 128, 75_000_000  # In a piece, which must be worth starting an encoder for.


def pieces_of(length: int, encoding: Encoding) -> list[slice]:
    """Each starts where a keyframe would be anyway."""
    count = max(1, length // max(_LEAST_FRAMES, _LEAST_PIXELS // (encoding.height * encoding.width)))
    starts = {length * n // count // encoding.keyframe_interval * encoding.keyframe_interval for n in range(count)}
    return [slice(*bounds) for bounds in pairwise([*sorted(starts), length])]


def encode_pieces(
    target: Path, pieces: Sequence[Callable[[], Iterable[np.ndarray]]], fps: float, encoding: Encoding
) -> None:
    """Each piece is a function that gives its frames."""
    if len(pieces) == 1:
        return encode_video(target, pieces[0](), fps, encoding)

    def encode(number: int) -> Path:
        encode_video(path := Path(folder) / f"{number}.mp4", pieces[number](), fps, encoding)
        return path

    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        paths = share_out([partial(encode, number) for number in range(len(pieces))])
        copy_video(target, map(whole, paths), fps)
