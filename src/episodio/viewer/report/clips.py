"""Clips of the episodes that a report can play, within a size.

Frames are separate images and not a video, so that the scrubber lands on exactly the row that it names.
"""

import io
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.errors import catch_data_error
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.viewer.episode import Camera, cameras_of, readable_cameras, size_within, spread
from episodio.viewer.packing import as_base64, data_block
from episodio.viewer.plots import MOST_ROWS, Plots

_SIDES = (480, 320, 240, 160)  # A frame's longer side, best first.
_SMOOTH_FRAMES = 150  # Frames shrink before an episode gets fewer than these.
_FEWEST_FRAMES = 24  # Episodes are left out before each gets fewer than these.
_BASE64_GROWTH = 1.37  # With a little to spare.


def record_clips(
    view: View, chosen: Mapping[int, Sequence[int]], room: int, workers: Workers, console: Console
) -> tuple[dict[int, str], list[Note]]:
    """Data blocks for the first of the chosen episodes, of `room` bytes in all, and notes on the others.

    Each is chosen with the steps that it must show.
    """
    least = next(filter(None, (_least_bytes(view, position) for position in chosen)), 1)
    fitting = list(chosen)[: max(1, room // least)]
    while True:
        results = _record_each(view, {at: chosen[at] for at in fitting}, room, workers, console)
        # One that is too large for its share must not lose its place to those after it.
        if None not in list(results.values())[:-1]:
            break
        fitting = fitting[: len(fitting) * 2 // 3]
    clips = {at: clip for at, clip in results.items() if isinstance(clip, str)}
    notes = [note for note in results.values() if isinstance(note, Note)]
    if left_out := len(chosen) - len(clips) - len(notes):
        text = "{left} of the {count} episodes to play do not fit in the page. Raise --max-size for them"
        notes.append(Note(Kind.WARNING, "too-many", "", text, left=left_out, count=len(chosen)))
    return clips, notes


def _record_each(
    view: View, chosen: Mapping[int, Sequence[int]], room: int, workers: Workers, console: Console
) -> dict[int, str | Note | None]:
    results: dict[int, str | Note | None] = dict.fromkeys(chosen)
    tasks = (
        (at, partial(_try_clip, view.detach([at]), at, steps, room // len(chosen))) for at, steps in chosen.items()
    )
    with console.progress("recording", len(chosen)) as advance:
        for position, result in workers.map(tasks):
            results[position] = result
            advance(1)
    return results


def _least_bytes(view: View, position: int) -> int | None:
    with catch_data_error():
        recorder = _Recorder(view, position)
        frames = min(recorder.length, _FEWEST_FRAMES)
        return ceil(1000 + 2 * recorder.plot_bytes(8 * frames) + frames * recorder.frame_bytes(_SIDES[-1]))
    return None


def _try_clip(view: View, number: int, steps: Sequence[int], allowance: int) -> str | Note | None:
    with catch_data_error() as damage:
        return _Recorder(view, 0).fit(number, steps, allowance)
    text = "episode {number} cannot be played: {problem}"
    return Note(Kind.WARNING, "unplayed", "", text, number=number, problem=damage.error)


class _Recorder:
    def __init__(self, view: View, position: int) -> None:
        episode = view.read(position)
        self.length = len(episode)
        self._cameras, self._problems = readable_cameras(cameras_of(episode, view.schema))
        self._plots = Plots(episode, view.schema)
        self._row_bytes = 4 * (self._plots.dimensions + 1) * _BASE64_GROWTH

    def plot_bytes(self, rows: int) -> float:
        return min(rows, self.length) * self._row_bytes

    def frame_bytes(self, side: int) -> float:
        """Of one row, over all cameras, judged by a few rows."""
        rows = spread(self.length, 3)
        return sum(len(frame) for camera in self._cameras for frame in _encoded(camera, rows, side)) * (
            _BASE64_GROWTH / len(rows)
        )

    def fit(self, number: int, steps: Sequence[int], allowance: int) -> str | None:
        most_rows = min(MOST_ROWS, int(allowance / (2 if self._cameras else 1) / self._row_bytes))
        rows = self._plots.thinned(most_rows, steps)
        for side in _SIDES:
            affordable = (allowance - self.plot_bytes(len(rows))) / max(self.frame_bytes(side), 1)
            if affordable >= min(len(rows), _SMOOTH_FRAMES):
                break
        # The scrubber stops at these of the plotted rows: the ones whose frames the page holds.
        stops = _evenly(rows, int(affordable), steps) if self._cameras else rows
        frames = [dict(zip(stops.tolist(), _encoded(camera, stops, side), strict=True)) for camera in self._cameras]
        while len(block := data_block(f"clip-{number}", self._clip(rows, stops, frames, side))) > allowance:
            share, before = 0.95 * allowance / len(block), len(stops)
            if self._cameras:
                stops = _evenly(stops, int(before * share) - len(steps), steps)
            else:
                most_rows = int(min(most_rows, before) * share)
                stops = rows = self._plots.thinned(most_rows, steps)
            if len(stops) >= before and (self._cameras or most_rows < 4):
                return None
        return block

    def _clip(self, rows: np.ndarray, stops: np.ndarray, frames: list[dict[int, bytes]], side: int) -> dict[str, Any]:
        cameras = [
            {**camera.described(side), "frames": [as_base64(held[stop]) for stop in stops.tolist()]}
            for camera, held in zip(self._cameras, frames, strict=True)
        ]
        problems = [*self._problems, *self._plots.problems]
        return {**self._plots.described(rows), "stops": stops.tolist(), "cameras": cameras, "problems": problems}


def _evenly(rows: np.ndarray, most: int, wanted: Sequence[int]) -> np.ndarray:
    """The wanted ones of these rows, and `most` that are evenly spaced in time."""
    if most >= len(rows):
        return rows
    even = rows[np.searchsorted(rows, spread(int(rows[-1]) + 1, max(2, most)))]
    return np.union1d(even, rows[np.isin(rows, wanted)])


def _encoded(camera: Camera, rows: np.ndarray, side: int) -> list[bytes]:
    from PIL import Image

    # The page enlarges small frames, and their artefacts with them.
    quality = 90 if max(camera.size) <= 128 else 70
    files = []
    for frame in camera.frames(rows, size_within(camera.size, side)):
        Image.fromarray(frame).save(file := io.BytesIO(), "WEBP", quality=quality, method=1)
        files.append(file.getvalue())
    return files
