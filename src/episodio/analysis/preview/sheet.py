"""A contact sheet: for each episode, a strip of frames from each camera, or its plots."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from episodio.analysis.display.sampling import spread
from episodio.analysis.preview.drawing import BACKGROUND
from episodio.analysis.preview.layout import Layout
from episodio.analysis.preview.scenes import Scene
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.notes import Kind, Note
from episodio.model.view import View

_FRAMES, _FRAME_HEIGHT, _PLOTS_IN_ROW = 8, 128, 4
_MOST_EPISODES = 64


def write_sheet(view: View, numbers: Sequence[int], path: Path, workers: Workers, console: Console) -> None:
    if len(numbers) > _MOST_EPISODES:
        text = f"a contact sheet holds {_MOST_EPISODES} episodes: the first of the {len(numbers)} chosen"
        console.tell([Note(Kind.WARNING, "", text)])
        numbers = numbers[:_MOST_EPISODES]
    drawn = dict(workers.map((number, partial(_draw, view.detach([number]))) for number in numbers))
    console.tell(note for number in numbers for note in drawn[number][1])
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
