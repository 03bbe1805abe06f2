"""Captions and plots, drawn with Pillow."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from episodio.analysis.display.signals import Signal
from episodio.engine.progress import printable

BACKGROUND, PANEL, GRID, MUTED, TEXT = "#0f1218", "#181c25", "#2b313e", "#98a2b3", "#e5e8ee"
GAP, LINE_HEIGHT = 8, 22
PLOT_SIZE = (400, 200)
_SERIES = ("#78a2ff", "#ffa257", "#54cf94", "#ff7f93", "#b899ff", "#4fcde0", "#e3c74f", "#f28fdb", "#a5afbf", "#abd455")
_PLOT_AREA = (58, 12, PLOT_SIZE[0] - 12, PLOT_SIZE[1] - 26)  # Left, top, right, bottom.
_SMOOTHING = 2  # Pillow's lines are jagged, so they are drawn larger and then reduced.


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
