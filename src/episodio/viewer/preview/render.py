"""One episode as panels under a title: its cameras, or plots where it has none."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from episodio.engine.progress import printable
from episodio.model.episode import Ending, episode_return, episode_task
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.viewer.episode import Signal, cameras_of, every, signals_of

BACKGROUND, PANEL, GRID, MUTED, TEXT = "#0f1218", "#181c25", "#2b313e", "#98a2b3", "#e5e8ee"
GAP, LINE_HEIGHT = 8, 22
PLOT_SIZE = (400, 200)
_SERIES = ("#78a2ff", "#ffa257", "#54cf94", "#ff7f93", "#b899ff", "#4fcde0", "#e3c74f", "#f28fdb", "#a5afbf", "#abd455")
_PLOT_AREA = (58, 12, PLOT_SIZE[0] - 12, PLOT_SIZE[1] - 26)  # Left, top, right, bottom.
_SMOOTHING = 2  # Pillow's lines are jagged, so they are drawn larger and then reduced.
_NARROWEST = 320  # Leaves room for a title.
_MOST_PLOTTED_ROWS = 2000
_WIDEST_PANEL = 4  # Times its height.


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


def write_line(image: Image.Image, place: tuple[int, int], text: str, width: int, colour: str = TEXT) -> None:
    """One line of text, cut to `width`. The font is Latin, so other letters are given as escapes."""
    text = " ".join(printable(text[:400]).split()).encode("ascii", "backslashreplace").decode()
    font = _font(13)
    if (length := font.getlength(text)) > width:
        text = text[: int(len(text) * width / length)]
        while text and font.getlength(text + "...") > width:
            text = text[:-1]
        text += "..."
    ImageDraw.Draw(image).text((place[0], place[1] + LINE_HEIGHT // 2), text, colour, font, anchor="lm")


def write_right(image: Image.Image, place: tuple[float, float], text: str, size: int = 13) -> None:
    """Text whose right end has its middle at `place`."""
    ImageDraw.Draw(image).text(place, text, MUTED, _font(size), anchor="rm")


def draw_plot(signal: Signal, rows: np.ndarray) -> Image.Image:
    left, top, right, bottom = _PLOT_AREA
    values = signal.values.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if low == high:
        low, high = low - max(1, abs(low)), high + max(1, abs(high))
    levels = list(zip(np.linspace(bottom, top, 3).tolist(), np.linspace(low, high, 3).tolist(), strict=True))
    large = Image.new("RGB", (PLOT_SIZE[0] * _SMOOTHING, PLOT_SIZE[1] * _SMOOTHING), PANEL)
    pen = ImageDraw.Draw(large)
    for y, _ in levels:
        pen.line([_SMOOTHING * end for end in (left, y, right, y)], GRID, _SMOOTHING)
    for number, line in enumerate(values.T):
        colour = _SERIES[number % len(_SERIES)]
        points = _SMOOTHING * np.stack(
            [_x_of(rows, rows[-1]), bottom - (line - low) / (high - low) * (bottom - top)], 1
        )
        for run in np.split(points, np.flatnonzero(np.diff(np.isfinite(line))) + 1):
            if len(run) == 1 and np.isfinite(run).all():
                pen.ellipse([*(run[0] - 4), *(run[0] + 4)], colour)
            elif np.isfinite(run).all():
                pen.line(run.ravel().tolist(), colour, 4 if len(signal.names) <= 8 else 2)
    plot = large.reduce(_SMOOTHING)
    for y, level in levels:
        write_right(plot, (left - 6, y), f"{level:.3g}", 11)
    write_right(plot, (left + 4, bottom + 14), "0", 11)
    write_right(plot, (right, bottom + 14), str(rows[-1]), 11)
    return plot


def with_playhead(plot: Image.Image, row: int, last_row: int) -> Image.Image:
    marked, x = plot.copy(), round(_x_of(row, last_row))
    ImageDraw.Draw(marked).line([x, _PLOT_AREA[1], x, _PLOT_AREA[3]], TEXT, 2)
    return marked


def _x_of(rows: Any, last_row: int) -> Any:
    return _PLOT_AREA[0] + rows / max(1, last_row) * (_PLOT_AREA[2] - _PLOT_AREA[0])


class Layout:
    """For panels of one height. Its size is even, as H.264 needs."""

    def __init__(self, sizes: Sequence[tuple[int, int]], most_in_row: int) -> None:
        self.sizes, row_height = list(sizes), sizes[0][1] + LINE_HEIGHT
        row_count = ceil(len(sizes) / most_in_row)
        in_row = ceil(len(sizes) / row_count)
        rows = [[width for width, _ in sizes[at : at + in_row]] for at in range(0, len(sizes), in_row)]
        self.places = [
            (GAP * (column + 1) + sum(widths[:column]), GAP + LINE_HEIGHT + row * row_height)
            for row, widths in enumerate(rows)
            for column in range(len(widths))
        ]
        width = max(_NARROWEST, *(sum(widths) + GAP * (len(widths) + 1) for widths in rows))
        height = GAP + LINE_HEIGHT + len(rows) * row_height + GAP // 2
        self.size = (width + width % 2, height + height % 2)

    def backdrop(self, title: str, labels: Sequence[str], spared: int = 0) -> Image.Image:
        """The title leaves `spared` pixels free at its right."""
        image = Image.new("RGB", self.size, BACKGROUND)
        write_line(image, (GAP, GAP // 2), title, self.size[0] - 2 * GAP - spared)
        for label, (x, y), (width, height) in zip(labels, self.places, self.sizes, strict=True):
            write_line(image, (x, y + height), label, width, MUTED)
        return image

    def fill(self, backdrop: Image.Image, panels: Sequence[Image.Image]) -> Image.Image:
        image = backdrop.copy()
        for panel, place in zip(panels, self.places, strict=False):
            image.paste(panel, place)
        return image


class Scene:
    def __init__(self, view: View, position: int) -> None:
        episode, schema = view.read(position), view.schema
        self.length = len(episode)
        if not self.length:
            raise DataError("it has no steps to show. Choose others with --episodes.", view.locate(position))
        self.cameras = cameras_of(episode, schema)
        problems = [camera.problem for camera in self.cameras if camera.problem]
        if problems and len(problems) == len(self.cameras):
            raise problems[0]
        text = "a camera is drawn black: {problem}"
        self.notes = [Note(Kind.WARNING, "black-camera", "", text, problem=problem) for problem in problems]
        rows = every(self.length, ceil(self.length / _MOST_PLOTTED_ROWS))
        signals = [] if self.cameras else signals_of(episode, schema, rows)
        self.plots = [draw_plot(signal, rows) for signal in signals]
        self.labels = [f"{camera.key}: {camera.legend}" if camera.legend else camera.key for camera in self.cameras]
        self.labels += [signal.key for signal in signals]
        earned = episode_return(episode, schema)
        facts = [
            f"episode {view.table[position].number}",
            episode_task(episode, schema),
            earned is not None and f"return {earned:.5g}",
            episode.ending is not Ending.UNKNOWN and episode.ending.value,
        ]
        self.title = "  |  ".join(fact for fact in facts if fact)

    def sizes(self, height: int) -> list[tuple[int, int]]:
        """Each panel's width and height. Cameras are scaled to `height`."""
        widths = (round(camera.size[0] * height / camera.size[1]) for camera in self.cameras)
        cameras = [(min(max(1, width), _WIDEST_PANEL * height), height) for width in widths]
        return cameras or [PLOT_SIZE] * len(self.plots)

    def panels(self, rows: np.ndarray, sizes: list[tuple[int, int]]) -> Iterator[list[Image.Image]]:
        """For each of these rows."""
        if not self.cameras:
            return ([with_playhead(plot, row, self.length - 1) for plot in self.plots] for row in rows.tolist())
        streams = [camera.frames(rows, size) for camera, size in zip(self.cameras, sizes, strict=True)]
        return (list(map(Image.fromarray, frames)) for frames in zip(*streams, strict=True))
