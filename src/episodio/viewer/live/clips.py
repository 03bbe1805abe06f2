"""An episode, read as far as the page asks for it."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from episodio.model.episode import EpisodeData, episode_task
from episodio.model.errors import catch_data_error
from episodio.model.schema import Schema
from episodio.viewer.episode import Camera, cameras_of, readable_cameras, size_within
from episodio.viewer.packing import as_base64
from episodio.viewer.plots import MOST_ROWS, Plots

_SIDE = 720  # A frame's longer side, at most.
_RUN_PIXELS, _LONGEST_RUN = 4_000_000, 64  # A seek waits for one run of steps to be decoded.


class Clip:
    """Of an episode that has steps."""

    def __init__(self, episode: EpisodeData, schema: Schema) -> None:
        self.length, self._task = len(episode), episode_task(episode, schema)
        self._cameras, self._problems = readable_cameras(cameras_of(episode, schema, is_hurried=True))
        self._plots = Plots(episode, schema)
        pixels = sum(camera.size[0] * camera.size[1] for camera in self._cameras)
        self._run = max(2, min(_LONGEST_RUN, _RUN_PIXELS // max(1, pixels)))
        self._lock = threading.Lock()  # Requests would otherwise pull a decoder to and fro.

    def described(self, wanted_steps: Sequence[int]) -> dict[str, Any]:
        """With the first step, so that one request shows it."""
        with self._lock:
            plots = self._plots.described(self._plots.thinned(MOST_ROWS, wanted_steps))
        return {
            **plots,
            "task": self._task,
            "cameras": [camera.described(_SIDE) for camera in self._cameras],
            "problems": [*self._problems, *self._plots.problems],
            "run": self._run,
            "first": self.steps(0, 1),
        }

    def steps(self, start: int, count: int | None = None) -> dict[str, Any]:
        """The frames and values of a run of steps. A frame that cannot be read is None."""
        rows, problems = np.arange(start, min(start + (count or self._run), self.length)), list[str]()
        with self._lock:
            frames = [_encoded(camera, rows, problems) for camera in self._cameras]
            return {"count": len(rows), "frames": frames, "signals": self._plots.packed(rows), "problems": problems[:4]}


def _encoded(camera: Camera, rows: np.ndarray, problems: list[str]) -> list[str | None]:
    import simplejpeg

    # The page enlarges small frames, and their artefacts with them.
    quality, colour = (95, "444") if max(camera.size) <= 256 else (85, "420")
    with catch_data_error() as damage:
        frames = camera.frames(rows, size_within(camera.size, _SIDE))
        return [as_base64(simplejpeg.encode_jpeg(frame, quality, "RGB", colour)) for frame in frames]
    if len(rows) > 1:  # The frames beside a damaged one are still worth seeing.
        return [frame for row in rows for frame in _encoded(camera, np.array([row]), problems)]
    problems += [] if str(damage.error) in problems else [str(damage.error)]
    return [None]
