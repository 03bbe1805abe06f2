"""Lining up a recording's series: by row, by the rows that they name, or on a clock."""

from collections import Counter, abc
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from episodio.containers.table import Table
from episodio.formats.mapped.files.places import whole_numbers
from episodio.formats.mapped.files.recording import Recording, Series
from episodio.formats.mapped.mapping import Entry, Mapping
from episodio.model.columns import Column
from episodio.model.episode import EpisodeData, unequal_lengths
from episodio.model.errors import Code, DataError, error_context, field_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role
from episodio.transforms import sync
from episodio.transforms.alignment import with_final_row

PLACING = frozenset({"index", "ranges", "starts", "stops"})  # The keys that name the rows of an entry's values.
_KEPT = ""  # The column that says which rows stay. No field can have its name.


class Rows(NamedTuple):
    """Columns with their times, if they have any. Those in `matched` have one length, and share their rows."""

    columns: dict[str, Column]
    times: dict[str, np.ndarray]
    matched: list[str]
    steps: dict[str, np.ndarray]
    notes: list[Note]


def is_placed(entry: Entry) -> bool:
    return bool(entry.own.keys() & PLACING)


def usual_start(episodes: abc.Iterable[np.ndarray]) -> int | None:
    """The step at which half of them start, unless their numbers go on from one to the next."""
    spans = sorted((int(steps[0]), int(steps[-1])) for steps in episodes)
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):
        return None
    ((start, count),) = Counter(first for first, _ in spans).most_common(1)
    return start if 2 * count >= len(spans) else None


def line_up(
    recording: Recording,
    mapping: Mapping,
    found: abc.Mapping[str, Series],
    short: abc.Mapping[str, Role | None],
    starts: abc.Mapping[str, int],
) -> Rows:
    """`short` are the fields that lack the row of the final observation. `starts` are the usual first steps."""
    entries, trim, notes = mapping.fields, mapping.own.get("trim", 0), list[Note]()
    stepped = {key: series for key, series in found.items() if series.column.shape and not is_placed(entries[key])}
    columns = {key: series.column for key, series in stepped.items()}
    columns |= {key: with_final_row(columns[key], role) for key, role in short.items() if len(columns.get(key, ()))}
    tables = {key: recording.table(entries[key].own) for key in stepped}
    notes += _doubts(tables, stepped)
    timed = [tables[key] for key, series in stepped.items() if series.times is not None]
    for key in stepped:
        with error_context(field=key):
            recording.require_every_row(entries[key].own, timed)
    if "mask" in mapping.own:
        with error_context(part="mask"):
            recording.require_every_row(mask := recording.beside({}, mapping.own["mask"]), timed)
            columns[_KEPT] = _flags(recording.node(mask).values())
        if short and len(columns[_KEPT]) + 1 == max(map(len, columns.values())):
            columns[_KEPT] = np.r_[columns[_KEPT], True]
    times = {key: series.times for key, series in stepped.items() if series.times is not None}
    start = min((int(own[0]) for own in times.values() if len(own)), default=0)
    for key in (key for key in stepped if "rate" in entries[key].own):
        times[key] = start + np.round(np.arange(len(columns[key])) * sync.SECOND / entries[key].own["rate"]).astype(int)
    unproven = {key for key in stepped if "rate" in entries[key].own}  # No count shows that their files are all there.
    for key, own in times.items():
        if len(columns[key]) < len(own):
            unproven.add(key)
        if abs(len(own) - len(columns[key])) > trim:
            raise field_error(key, f"has {len(columns[key])} rows for {len(own)} times. Repair it, or allow a trim.")
        _trim(columns, times, [key], min(len(own), len(columns[key])), notes)
    matched = [key for key in columns if key not in times or "cut" in mapping.own]
    placed = [key for key in found if is_placed(entries[key])]
    if times and (matched or placed):
        lead = _lead(mapping, times, (matched + placed)[0])
        matched = list(dict.fromkeys([lead, *matched]))
    if not (matched or times):
        raise DataError("no field has a row for each step. Map one that does.", code=Code.UNFIT)
    if matched:
        lengths = [len(columns[key]) for key in matched]
        if max(lengths) - min(lengths) > trim:
            stored = {key or "mask": stepped[key].column if key else columns[key] for key in matched}
            advice = "Repair the episode, or say in the mapping how they line up, with trim, alignment or time"
            raise DataError(
                f"its fields differ in length: {unequal_lengths(EpisodeData(stored)) or lengths}. {advice}."
            )
        unproven.update(key for key in matched if len(columns[key]) < max(lengths))
        _trim(columns, times, matched, rows := min(lengths), notes)
        for key in placed:
            with error_context(field=key):
                _place(recording, entries[key], found[key].column, columns, rows, notes)
        matched += [key for key in (*placed, _KEPT) if key in columns and key not in matched]
        times |= {key: times[matched[0]] for key in matched if times and key not in times}
    steps = {key: s.steps[: len(columns[key])] for key, s in stepped.items() if s.steps is not None}
    for key in (key for key in starts if key in unproven and key in steps and steps[key][0] > starts[key]):
        problem = f"starts at step {steps[key][0]}, and at {starts[key]} in other episodes. "
        raise field_error(key, problem + "Restore its first files, or write {number} for {step} if none is missing.")
    return Rows(columns, times, matched, steps, notes)


def _doubts(tables: abc.Mapping[str, Table | None], found: abc.Mapping[str, Series]) -> abc.Iterator[Note]:
    doubted = [key for key, table in tables.items() if table is not None and table.may_start_with_header]
    lengths = {len(series.column) for key, series in found.items() if key not in doubted}
    for key in (key for key in doubted if len(found[key].column) not in lengths):
        text = "its table's first row counts from 0 and may be a header, but is read as a step; name the columns"
        yield Note(Kind.WARNING, "numbered-header", key, text)
    for key in (key for key, table in tables.items() if table is not None and table.may_hold_comments):
        text = "a row of its table that starts with # is read as a step; remove it if it is a comment"
        yield Note(Kind.WARNING, "commented-row", key, text)


def _flags(values: np.ndarray) -> np.ndarray:
    if not values.shape or values.size != len(values) or not np.isin(values, (0, 1)).all():
        raise DataError("a mask needs one flag a row.", code=Code.UNFIT)
    return values.ravel().astype(bool)


def _trim(
    columns: dict[str, Column], times: dict[str, np.ndarray], keys: list[str], rows: int, notes: list[Note]
) -> None:
    for key in keys:
        if len(columns[key]) > rows:
            columns[key] = columns[key][:rows]
            notes += [
                Note(Kind.LOSS, "trimmed", key, "has last rows that other fields lack, which trim leaves out")
            ] * bool(key)
        if key in times:
            times[key] = times[key][:rows]


def _lead(mapping: Mapping, times: dict[str, np.ndarray], untimed: str) -> str:
    """The field whose times go with the rows of those that have none."""
    first = next(iter(times))
    if mapping.clock in times or all(np.array_equal(own, times[first]) for own in times.values()):
        return mapping.clock if mapping.clock in times else first
    problem = (
        "has no time, and the other fields have several. Give it time or rate, or make clock the one it goes with."
    )
    raise field_error(untimed or "mask", problem, Code.UNFIT)


def _place(
    recording: Recording, entry: Entry, values: Column, columns: dict[str, Column], rows: int, notes: list[Note]
) -> None:
    def numbers(key: str, width: int = 1) -> np.ndarray:
        found = whole_numbers(recording, recording.beside(entry.own, entry.own[key]), width)
        if len(found) != len(values):
            raise DataError(f"it has {len(values)} values, and its {key} {len(found)}. Repair the episode.")
        return found

    values = values if values.shape else np.atleast_1d(values)
    if "index" in entry.own:
        index = numbers("index").ravel()
        if not len(index) or (np.diff(index) <= 0).any() or index[-1] >= rows:
            raise DataError(f"its index must rise, and stay below the episode's {rows} rows. Repair the episode.")
        latest = np.searchsorted(index, np.arange(rows), "right") - 1
        columns[entry.name] = values[np.maximum(latest, 0)]
        if index[0]:
            columns[_KEPT] = np.asarray(columns.get(_KEPT, True)) & (latest >= 0)
            notes.append(Note(Kind.LOSS, "trimmed", entry.name, "starts late, so the rows before it are left out"))
        return
    if not len(values):
        columns[entry.name] = np.full(rows, "", object)
        return
    if values.dtype != object or len(values.shape) > 1:
        raise DataError("ranges are for text. Numbers are placed with index.", code=Code.UNFIT)
    bounds = numbers("ranges", 2) if "ranges" in entry.own else np.hstack([numbers("starts"), numbers("stops")])
    columns[entry.name] = texts = np.full(rows, "", object)
    for (start, stop), text in zip(bounds.tolist(), np.asarray(values), strict=True):
        stop += entry.own.get("inclusive", False)
        if not start <= stop <= rows + 1 or set(texts[start:stop]) - {"", text}:
            problem = f"its range {start} to {stop} overlaps another, or lies beyond the {rows} rows. Check inclusive."
            raise DataError(problem)
        texts[start:stop] = text


def cut(rows: Rows, start: int, stop: int, total: int | None, is_numbered: bool) -> Rows:
    """`is_numbered`: the bounds count in the files' own numbers, if they have any."""
    count, length = len(rows.columns[rows.matched[0]]), stop - start
    if is_numbered and rows.steps:
        steps = next(iter(rows.steps.values()))
        start, stop = np.searchsorted(steps, [start, stop]).tolist()
    if stop > count or stop - start != length or total not in (None, count):
        raise DataError(f"cut does not fit the {count} rows that there are. Check it, and whether it is inclusive.")
    return rows._replace(
        columns={key: column[start:stop] for key, column in rows.columns.items()},
        times={key: times[start:stop] for key, times in rows.times.items()},
        steps={key: steps[start:stop] for key, steps in rows.steps.items()},
    )


def episode_of(rows: Rows, mapping: Mapping, fields: abc.Mapping[str, Field]) -> tuple[EpisodeData, sync.Synced | None]:
    columns, notes, synced = dict(rows.columns), list(rows.notes), None
    for key, steps in rows.steps.items():
        if len(gaps := np.flatnonzero(np.diff(steps) != 1)):
            advice = "Restore it, or write {number} for {step} if numbers may be skipped"
            raise field_error(key, f"lacks the file of step {steps[gaps[0]] + 1}. {advice}.", Code.MISSING)
    starts = [(key, steps[0]) for key, steps in rows.steps.items() if key in rows.matched]
    for (other, expected), (key, start) in pairwise(starts):
        if start != expected:
            problem = f"starts at step {start}, and {other} at {expected}. "
            problem += "If they do line up, write {number} for {step}."
            raise field_error(key, problem)
    if rows.times:
        streams = {
            key: mapping.fields.get(key, Entry(key)).stream(times, key in fields and fields[key].dtype == TEXT)
            for key, times in rows.times.items()
        }
        synced = sync.synchronise(streams, mapping.clock, mapping.fps)
        for key, stream in streams.items():
            picks = synced.picks[key]
            if mapping.clock and np.array_equal(stream.times, rows.times[mapping.clock]):
                picks = synced.picks[mapping.clock]  # Rows of one log stay together, though two share a time.
            if stream.sync == "linear" and picks.weights is None:
                picks = picks._replace(weights=np.zeros(len(picks.rows)))
            columns[key] = sync.at_ticks(columns[key], picks)
        notes += synced.notes
    if _KEPT in columns:
        kept = np.flatnonzero(np.asarray(columns.pop(_KEPT)))
        if not len(kept):
            raise DataError("its mask keeps no row. Leave the episode out with --skip-bad.")
        if mapping.following and len(gaps := np.flatnonzero(np.diff(kept) > 1)):
            problem = f"is the next row, and the mask leaves out row {kept[gaps[0]] + 1}, so it would jump. "
            problem += "Remove mask or next, or part the episode there with cut."
            raise field_error(next(iter(mapping.following)), problem, Code.UNFIT)
        columns = {key: column[kept] for key, column in columns.items()}
    return EpisodeData(columns, notes=tuple(notes)), synced
