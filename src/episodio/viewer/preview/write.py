"""Chosen episodes as a GIF, an mp4 or a contact sheet."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image

from episodio.codecs.video.writing import Encoding, encode_video
from episodio.engine.progress import Console
from episodio.engine.scan import measure
from episodio.engine.workers import Workers
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.selection import Selection
from episodio.storage.files import has_suffix
from episodio.viewer.episode import choose_episodes, every, shown_cameras, shown_signals, spread
from episodio.viewer.preview.render import BACKGROUND, GAP, LINE_HEIGHT, Layout, Scene, write_right

SLOWEST_FPS, FASTEST_FPS = 0.1, 1000
_DEFAULT_FPS = 10
_VIDEO_EPISODES, _SHEET_EPISODES = 3, 8  # When none are chosen.
_PANELS_IN_ROW = 4
_GIF_HEIGHTS, _VIDEO_HEIGHTS = (192, 240), (256, 480)  # Of a camera: the least and the most.
_MOST_GIF_FRAMES = 300  # Pillow holds them all in memory.
_FASTEST_GIF = 25  # Frames a second. Browsers slow down much faster ones.
_FRAMES, _FRAME_HEIGHT, _PLOTS_IN_ROW = 8, 128, 4
_MOST_EPISODES = 64


def write_preview(
    view: View, selection: Selection, fps: float | None, path: Path, workers: Workers, console: Console
) -> None:
    source, table = view.sources[0].reader.path, view.table.columns
    if not (shown_cameras(view.schema) or shown_signals(view.schema)):
        raise DataError("it has no images and no numbers to show. `episodio info` lists its fields.", source)
    unfit = set(np.flatnonzero(table["problem"].astype(bool) | (table["length"] == 0)).tolist())
    by_default = _SHEET_EPISODES if has_suffix(path, ".png") else _VIDEO_EPISODES
    numbers = choose_episodes(view, selection, unfit, by_default, workers, console)
    if not numbers:
        view.require_valid()
        raise DataError("it has no steps to show.", source)
    if passed_over := unfit.difference(numbers) if not selection.episodes else ():
        text = "{count} damaged or empty episodes are passed over; `episodio check` lists them"
        console.log_notes([Note(Kind.WARNING, "passed-over", "", text, count=len(passed_over))])
    stated = view.schema.fps or math.nan
    fps = fps or (stated if SLOWEST_FPS <= stated <= FASTEST_FPS else _DEFAULT_FPS)
    if has_suffix(path, ".png"):
        write_sheet(view, numbers, path, workers, console)
    elif has_suffix(path, ".gif"):
        write_gif(view.select(numbers), fps, path, workers, console)
    else:
        write_mp4(view.select(numbers), fps, path, console)


def write_gif(view: View, fps: float, path: Path, workers: Workers, console: Console) -> None:
    if len(view) > _MOST_GIF_FRAMES // 2:
        text = "a GIF holds {most} episodes: the first of the {count} chosen. An .mp4 holds all"
        console.log_notes([Note(Kind.WARNING, "too-many", "", text, most=_MOST_GIF_FRAMES // 2, count=len(view))])
        view = view.select(slice(_MOST_GIF_FRAMES // 2))
    steps = int(measure(view, workers, Console(quiet=True)).sum())
    stride = ceil(max(steps / _MOST_GIF_FRAMES, fps / _FASTEST_GIF))
    if stride > 1:
        text = "the GIF shows one step in {stride}; an .mp4 shows them all"
        console.log_notes([Note(Kind.INFO, "thinned", "", text, stride=stride)])
    # It keeps the episodes' own pace, unless that would make it a slide show.
    milliseconds = 10 * round(100 * min(stride / fps, max(1 / fps, 0.1)))
    frames = (
        frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in _video_frames(view, stride, _GIF_HEIGHTS, console)
    )
    next(frames).save(path, "GIF", save_all=True, append_images=frames, duration=milliseconds, loop=0)


def write_mp4(view: View, fps: float, path: Path, console: Console) -> None:
    frames = _video_frames(view, 1, _VIDEO_HEIGHTS, console)
    first = next(frames)
    encoding = Encoding(first.height, first.width, "h264", crf=21, keyframe_interval=60)
    encode_video(path, map(np.asarray, chain([first], frames)), fps, encoding)


def _video_frames(view: View, stride: int, heights: Sequence[int], console: Console) -> Iterator[Image.Image]:
    layout = None
    with console.progress("drawing", len(view)) as advance:
        for position in range(len(view)):
            scene = Scene(view, position)
            console.log_notes(scene.notes)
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


def write_sheet(view: View, numbers: Sequence[int], path: Path, workers: Workers, console: Console) -> None:
    if len(numbers) > _MOST_EPISODES:
        text = "a contact sheet holds {most} episodes: the first of the {count} chosen"
        console.log_notes([Note(Kind.WARNING, "too-many", "", text, most=_MOST_EPISODES, count=len(numbers))])
        numbers = numbers[:_MOST_EPISODES]
    drawn = dict(workers.map((number, partial(_draw, view.detach([number]))) for number in numbers))
    console.log_notes(note for number in numbers for note in drawn[number][1])
    strips = [strip for number in numbers for strip in drawn[number][0]]
    sheet = Image.new("RGB", (max(s.width for s in strips), sum(s.height for s in strips)), BACKGROUND)
    top = 0
    for strip in strips:
        sheet.paste(strip, (0, top))
        top += strip.height
    sheet.save(path, "PNG")


def _draw(view: View) -> tuple[list[Image.Image], list[Note]]:
    scene = Scene(view, 0)
    return _strips(scene), scene.notes


def _strips(scene: Scene) -> list[Image.Image]:
    sizes = scene.sizes(_FRAME_HEIGHT)
    if not scene.cameras:
        layout = Layout(sizes, _PLOTS_IN_ROW)
        return [layout.fill(layout.backdrop(scene.title, scene.labels), scene.plots)]
    rows = spread(scene.length, _FRAMES)
    steps = [f"step {row}" for row in rows] + [""] * (_FRAMES - len(rows))
    strips = []
    for label, size, frames in zip(scene.labels, sizes, zip(*scene.panels(rows, sizes), strict=True), strict=True):
        layout = Layout([size] * _FRAMES, _FRAMES)
        strips.append(layout.fill(layout.backdrop(f"{scene.title}  |  {label}", steps), frames))
    return strips
