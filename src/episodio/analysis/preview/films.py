"""Episodes one after another, as a GIF or an mp4."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image

from episodio.analysis.display.sampling import every
from episodio.analysis.preview.drawing import GAP, LINE_HEIGHT, write_right
from episodio.analysis.preview.layout import Layout
from episodio.analysis.preview.scenes import Scene
from episodio.codecs.video.writing import Encoding, encode_video
from episodio.engine.progress import Console
from episodio.engine.survey import measure
from episodio.engine.workers import Workers
from episodio.model.notes import Kind, Note
from episodio.model.view import View

_PANELS_IN_ROW = 4
_GIF_HEIGHTS, _VIDEO_HEIGHTS = (192, 240), (256, 480)  # Of a camera: the least and the most.
_MOST_GIF_FRAMES = 300  # Pillow holds them all in memory.
_FASTEST_GIF = 25  # Frames a second. Browsers slow down much faster ones.


def write_gif(view: View, fps: float, path: Path, workers: Workers, console: Console) -> None:
    if len(view) > _MOST_GIF_FRAMES // 2:
        text = f"a GIF holds {_MOST_GIF_FRAMES // 2} episodes: the first of the {len(view)} chosen. An .mp4 holds all"
        console.tell([Note(Kind.WARNING, "", text)])
        view = view.select(slice(_MOST_GIF_FRAMES // 2))
    steps = int(measure(view, workers, Console(quiet=True)).sum())
    stride = ceil(max(steps / _MOST_GIF_FRAMES, fps / _FASTEST_GIF))
    if stride > 1:
        console.tell([Note(Kind.INFO, "", f"the GIF shows one step in {stride}; an .mp4 shows them all")])
    # It keeps the episodes' own pace, unless that would make it a slide show.
    milliseconds = 10 * round(100 * min(stride / fps, max(1 / fps, 0.1)))
    frames = (
        frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in _frames(view, stride, _GIF_HEIGHTS, console)
    )
    next(frames).save(path, "GIF", save_all=True, append_images=frames, duration=milliseconds, loop=0)


def write_mp4(view: View, fps: float, path: Path, console: Console) -> None:
    frames = _frames(view, 1, _VIDEO_HEIGHTS, console)
    first = next(frames)
    encoding = Encoding(first.height, first.width, "h264", crf=21, keyframe_interval=60)
    encode_video(path, map(np.asarray, chain([first], frames)), fps, encoding)


def _frames(view: View, stride: int, heights: Sequence[int], console: Console) -> Iterator[Image.Image]:
    layout = None
    with console.progress("drawing", len(view)) as advance:
        for position in range(len(view)):
            scene = Scene(view, position)
            console.tell(scene.notes)
            layout = layout or Layout(scene.sizes(_height(scene, *heights)), _PANELS_IN_ROW)
            last = scene.length - 1
            backdrop = layout.backdrop(scene.title, scene.labels, spared=24 + 16 * len(str(last)))
            rows = every(scene.length, stride)
            for row, panels in zip(rows, scene.panels(rows, layout.sizes), strict=True):
                image = layout.fill(backdrop, panels)
                write_right(image, (image.width - GAP, (GAP + LINE_HEIGHT) // 2), f"{row} / {last}")
                yield image
            advance(1)


def _height(scene: Scene, least: int, most: int) -> int:
    """Small frames are enlarged a whole number of times, which keeps their pixels square."""
    tallest = max((camera.size[1] for camera in scene.cameras), default=most)
    return most if tallest > most else tallest * ceil(least / tallest)
