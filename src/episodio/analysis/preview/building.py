"""Choosing the episodes and the kind of picture."""

import math
from pathlib import Path

import numpy as np

from episodio.analysis.display.cameras import shown_cameras
from episodio.analysis.display.choosing import choose_episodes
from episodio.analysis.display.signals import shown_signals
from episodio.analysis.preview.films import write_gif, write_mp4
from episodio.analysis.preview.sheet import write_sheet
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.selection import Selection
from episodio.model.view import View
from episodio.storage.files import has_suffix

SLOWEST_FPS, FASTEST_FPS = 0.1, 1000
_DEFAULT_FPS = 10
_FILM_EPISODES, _SHEET_EPISODES = 3, 8  # When none are chosen.


def write_preview(
    view: View, selection: Selection, fps: float | None, path: Path, workers: Workers, console: Console
) -> None:
    source, table = view.sources[0].reader.path, view.table.columns
    if not (shown_cameras(view.schema) or shown_signals(view.schema)):
        raise DataError("it has no pictures and no numbers to show. `episodio info` lists its fields.", source)
    unfit = set(np.flatnonzero(table["problem"].astype(bool) | (table["length"] == 0)).tolist())
    by_default = _SHEET_EPISODES if has_suffix(path, ".png") else _FILM_EPISODES
    numbers = choose_episodes(view, selection, unfit, by_default, workers, console)
    if not numbers:
        view.require_sound()
        raise DataError("it has no steps to show.", source)
    if passed_over := unfit.difference(numbers) if not selection.episodes else ():
        text = f"{len(passed_over)} damaged or empty episodes are passed over; `episodio check` lists them"
        console.tell([Note(Kind.WARNING, "", text)])
    stated = view.schema.fps or math.nan
    fps = fps or (stated if SLOWEST_FPS <= stated <= FASTEST_FPS else _DEFAULT_FPS)
    if has_suffix(path, ".png"):
        write_sheet(view, numbers, path, workers, console)
    elif has_suffix(path, ".gif"):
        write_gif(view.select(numbers), fps, path, workers, console)
    else:
        write_mp4(view.select(numbers), fps, path, console)
