"""The numbers that LeRobot's loader trusts. A writer makes them all afresh, so a fault that leaves no doubt about
the data is a note, and any other is an error."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from episodio.codecs.video.track import Span
from episodio.containers.parquet import ParquetRows
from episodio.formats.base.reader import BOOKKEEPING
from episodio.formats.lerobot import layout
from episodio.model.errors import DataError, catch_data_error, parsing
from episodio.model.notes import Kind, Note
from episodio.model.table import EpisodeRef

REPAIR = "`episodio repair SRC -o DST` saves all that can be saved, and makes the metadata anew."


def repaired(fault: str, kind: Kind = Kind.WARNING) -> Note:
    outcome = "leaves that out, and `episodio repair` takes it in"
    outcome = outcome if kind is Kind.LOSS else "repairs that, as does `episodio repair`"
    return Note(kind, BOOKKEEPING, "", "{fault}; converting {outcome}", fault=fault, outcome=outcome)


@contextmanager
def curable(advice: str = REPAIR) -> Iterator[None]:
    """For damage that `repair` gets round. Its advice takes the place of that to find another copy."""
    try:
        yield
    except DataError as error:
        if not error.is_damage or error.has_cure:
            raise
        problem = re.sub(r" (Restore [\w ]+ from a good copy|Repair (the list|one of them))\.$", "", error.problem)
        raise DataError(f"{problem} {advice}", error.location, error.code, has_cure=True) from error.__cause__


def wrong_totals(info: Mapping[str, Any], found: Mapping[str, int], are_needed: bool) -> Iterator[str]:
    for name, count in found.items():
        if (counted := info.get(f"total_{name}")) is None:
            yield from [f"info.json lacks total_{name}"] * are_needed
        elif counted != count:
            yield f"info.json counts {counted} {name}, but {count} are listed"


def numbered_tasks(tasks: Iterable[tuple[Any, Any]]) -> dict[int, str]:
    texts: dict[int, str] = {}
    for number, text in tasks:
        if text is None or texts.setdefault(int(number), str(text)) != str(text):
            raise DataError(f"task {number} has no text, or more than one. Repair the list of tasks.")
    return texts


def stored_numbers(rows: ParquetRows, ref: EpisodeRef, name: str) -> np.ndarray | None:
    """An episode's part of an index column, if that is there and readable."""
    if name in rows.names and ref.length:
        with catch_data_error(), parsing(rows.path):
            values = rows.values(name, ref.start, ref.start + ref.length)
            return values.ravel() if values.size == ref.length and values.dtype != object else None
    return None


def row_faults(rows: ParquetRows, ref: EpisodeRef) -> Iterator[str]:
    frames, first = np.arange(ref.length), ref.detail.first_row
    expected = {
        "frame_index": (frames, "count the episode's rows from 0"),
        "index": (np.arange(first, first + ref.length), "count the dataset's rows from 0"),
        "episode_index": (ref.detail.episode_index, "hold the episode's number"),
    }
    stored = {name: stored_numbers(rows, ref, name) for name in expected}
    for name, (values, duty) in expected.items():
        if ref.length and name in rows.names and (stored[name] is None or np.count_nonzero(stored[name] != values)):
            _require_order([stored["frame_index"], stored["index"], stored_numbers(rows, ref, "timestamp")])
            yield f"the column {name} does not {duty}"


def _require_order(counters: list[np.ndarray | None]) -> None:
    """One that goes back is wrong itself, as long as the others go on."""
    back = [bool((values[1:] < values[:-1]).any()) for values in counters if values is not None]
    if any(back) and (sum(back) > 1 or all(back)):
        raise DataError(
            "its frame numbers and times go back, so its rows are out of order or belong to several episodes. "
            "Repair the file, or leave the episode out with --skip-bad."
        )


def mistimed(span: Span, start: float, fps: float) -> str | None:
    """The loader looks a frame up by its time in the file. We go by position."""
    track = span.track
    wanted = start + layout.frame_times(np.arange(span.stop - span.start), fps)
    apart = np.abs(track.first_time + track.times[span.start : span.stop] - wanted).max(initial=0)
    return "has frames that are not at the times where LeRobot looks" if apart > layout.TIME_TOLERANCE else None
