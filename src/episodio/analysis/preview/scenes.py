"""One episode as panels: its cameras, or plots where it has none."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from PIL import Image

from episodio.analysis.display.cameras import cameras_of
from episodio.analysis.display.sampling import every
from episodio.analysis.display.signals import signals_of
from episodio.analysis.preview.drawing import PLOT_SIZE, draw_plot, with_playhead
from episodio.model.episode import Ending, episode_return, episode_task
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.view import View

_MOST_PLOTTED_ROWS = 2000
_WIDEST_PANEL = 4  # Times its height.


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
        self.notes = [Note(Kind.WARNING, "", f"a camera is drawn black: {problem}") for problem in problems]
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
