"""The episodes that the page can play, fitted to a number of bytes.

Frames are separate pictures and not a video, so that the scrubber lands on exactly the row that it names.
"""

import io
from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from episodio.analysis.display.cameras import Camera, cameras_of
from episodio.analysis.display.sampling import every, spread
from episodio.analysis.display.signals import signals_of
from episodio.analysis.report.packing import as_base64, data_block
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.view import View

_SIDES = (480, 320, 240, 160)  # A frame's longer side, best first.
_SMOOTH_FRAMES = 150  # Frames shrink before an episode gets fewer than these.
_FEWEST_FRAMES = 24  # Episodes are left out before each gets fewer than these.
_MOST_PLOTTED_ROWS = 10_000
_BASE64_GROWTH = 1.37  # With a little to spare.


def record_clips(
    view: View, chosen: Sequence[int], room: int, workers: Workers, console: Console
) -> tuple[dict[int, str], list[Note]]:
    """Data blocks for the first of the chosen episodes, of `room` bytes in all, and notes on the others."""
    least = next(filter(None, (_least_bytes(view, position) for position in chosen)), 1)
    fitting = chosen[: max(1, room // least)]
    tasks = ((at, partial(_try_clip, view.detach([at]), at, room // len(fitting))) for at in fitting)
    results = {}
    with console.progress("recording", len(fitting)) as advance:
        for position, result in workers.map(tasks):
            results[position] = result
            advance(1)
    clips = {at: clip for at in fitting if isinstance(clip := results[at], str)}
    notes = [note for at in fitting if isinstance(note := results[at], Note)]
    if left_out := len(chosen) - len(clips) - len(notes):
        text = f"{left_out} of the {len(chosen)} episodes to play do not fit in the page. Raise --max-size for them"
        notes.append(Note(Kind.WARNING, "", text))
    return clips, notes


def _least_bytes(view: View, position: int) -> int | None:
    try:
        recorder = _Recorder(view, position)
        frames = min(recorder.length, _FEWEST_FRAMES)
        return ceil(1000 + 2 * recorder.plot_bytes(8 * frames) + frames * recorder.frame_bytes(_SIDES[-1]))
    except DataError:
        return None


def _try_clip(view: View, number: int, allowance: int) -> str | Note | None:
    try:
        return _Recorder(view, 0).fit(number, allowance)
    except DataError as error:
        return Note(Kind.WARNING, "", f"episode {number} cannot be played: {error}")


class _Recorder:
    def __init__(self, view: View, position: int) -> None:
        self._schema, self._episode = view.schema, view.read(position)
        self.length = len(self._episode)
        self._cameras = cameras_of(self._episode, self._schema)
        self._dimensions = sum(len(signal.names) for signal in signals_of(self._episode, self._schema, np.arange(1)))

    def plot_bytes(self, rows: int) -> float:
        return min(rows, self.length) * 4 * (self._dimensions + 1) * _BASE64_GROWTH

    def frame_bytes(self, side: int) -> float:
        """Of one row, over all cameras, judged by a few rows."""
        rows = spread(self.length, 3)
        return sum(len(frame) for camera in self._cameras for frame in _encoded(camera, rows, side)) * (
            _BASE64_GROWTH / len(rows)
        )

    def fit(self, number: int, allowance: int) -> str | None:
        for_plots = allowance / 2 if self._cameras else allowance
        plot_stride = ceil(max(self.length / _MOST_PLOTTED_ROWS, self.plot_bytes(self.length) / max(for_plots, 1)))
        rows = every(self.length, plot_stride)
        for side in _SIDES:
            affordable = (allowance - self.plot_bytes(len(rows))) / max(self.frame_bytes(side), 1)
            if affordable >= min(len(rows), _SMOOTH_FRAMES):
                break
        # The scrubber stops at these of the plotted rows: the ones whose frames the page holds.
        stops = every(len(rows), ceil(len(rows) / max(affordable, 1)) if self._cameras else 1)
        frames = [_encoded(camera, rows[stops], side) for camera in self._cameras]
        while len(block := data_block(f"clip-{number}", self._clip(rows, stops, frames, side))) > allowance:
            if len(stops) <= 2:
                return None
            kept = spread(len(stops), max(2, int(len(stops) * 0.95 * allowance / len(block))))
            stops, frames = stops[kept], [[camera[at] for at in kept] for camera in frames]
            if not self._cameras:
                rows, stops = rows[stops], np.arange(len(stops))
        return block

    def _clip(self, rows: np.ndarray, stops: np.ndarray, frames: list[list[bytes]], side: int) -> dict[str, Any]:
        return {
            "rows": rows.tolist(),
            "stops": stops.tolist(),
            "cameras": [
                {"key": c.key, "legend": c.legend, "size": _within(c.size, side), "frames": list(map(as_base64, f))}
                for c, f in zip(self._cameras, frames, strict=True)
            ],
            "signals": [
                {**signal._asdict(), "values": as_base64(signal.values.T.tobytes())}
                for signal in signals_of(self._episode, self._schema, rows)
            ],
        }


def _within(size: tuple[int, int], side: int) -> tuple[int, int]:
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _encoded(camera: Camera, rows: np.ndarray, side: int) -> list[bytes]:
    from PIL import Image

    # The page enlarges small frames, and their artefacts with them.
    quality = 90 if max(camera.size) <= 128 else 70
    files = []
    for frame in camera.frames(rows, _within(camera.size, side)):
        Image.fromarray(frame).save(file := io.BytesIO(), "WEBP", quality=quality, method=1)
        files.append(file.getvalue())
    return files
