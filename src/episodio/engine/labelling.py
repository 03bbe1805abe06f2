"""Applying a labels file and --replace-task to datasets as they were opened."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.spreadsheet import valid_text
from episodio.engine.index import episode_values
from episodio.engine.labels import Label, Labels, column_name, is_number, parse_answer, read_labels
from episodio.engine.measures import steps_in
from episodio.engine.progress import Console
from episodio.engine.scan import scan_positions
from episodio.engine.workers import start_workers
from episodio.model.episode import Ending, episode_task
from episodio.model.errors import Location, UsageError, catch_data_error, counted, listing, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Schema
from episodio.model.view import View
from episodio.options.curation import Curation
from episodio.options.io import WorkerOptions
from episodio.storage.files import locate, read_bytes
from episodio.transforms.revision import Revision, reworded, text_keys, with_blank_task, with_values

_SAVED_EXPONENT = re.compile(r"-?\d([.,]\d+)?E[+-]\d{2,3}")  # As in 1.20E-03. People type 1e-3.


def labelled(views: Sequence[View], curation: Curation, options: WorkerOptions) -> list[View]:
    """Episodes that are not to be kept stay in the table for now, so that --episodes counts them."""
    if not curation.chosen():
        return list(views)
    views = [view.settled() for view in views]
    for view in (view for view in views if view.has_segments):
        if curation.labels or any(len(source.transforms) > source.settled for source in view.sources):
            raise UsageError("This Dataset was opened with max_steps. Give that beside the labels and cuts instead.")
    if curation.labels:
        if len(views) > 1:
            raise UsageError("--labels numbers the episodes of one dataset. Label each source first, or their merger.")
        views = [_with_labels(views[0], read_labels(locate(curation.labels)), options)]
    return _with_wordings(views, curation.replace_task) if curation.replace_task else list(views)


def labels_digest(curation: Curation) -> dict[str, str]:
    """For the plan's options: work that was done under other labels is not to be resumed."""
    return {"labels_digest": hashlib.sha256(read_bytes(locate(curation.labels))).hexdigest()} if curation.labels else {}


class _Stored(NamedTuple):
    steps: int
    task: str
    ending: Ending
    values: Mapping[str, Any]


def _stored(keys: list[str], view: View, position: int) -> _Stored | None:
    """A damaged episode may be one that the labels leave out. If not, it fails when it is read again."""
    with catch_data_error():
        ref = view.table[position]
        source = view.sources[ref.source]
        episode = source.read(ref, is_checked=False)
        values = {key: np.asarray(episode.attributes[key]).item() for key in keys if key in episode.attributes}
        steps = steps_in(episode, view.schema)
        return _Stored(steps, episode_task(episode, view.schema) or "", episode.ending, values)
    return None


def _with_labels(view: View, labels: Labels, options: WorkerOptions) -> View:
    numbers, rows = view.table.columns["number"].tolist(), _by_episode(view, labels)
    keys = _value_keys(view.schema, labels)
    to_read = [at for at, n in enumerate(numbers) if n in rows and (labels.is_index or _has_range(rows[n]))]
    with start_workers(options) as workers:
        ask = partial(_stored, [key for key in keys.values() if key in view.schema.attributes])
        found = scan_positions(view.select(to_read), ask, workers, Console(quiet=not options.progress), "labelling")
    stored = {numbers[at]: own for at, own in zip(to_read, found, strict=True)}
    splits = dict(zip(numbers, view.table.columns["split"].tolist(), strict=True))
    for number in rows.keys() & splits.keys():
        if labels.is_index:
            rows[number] = [_edited(row, stored.get(number), splits[number], keys) for row in rows[number]]
        rows[number] = _parts(labels, rows[number], stored.get(number))
    parts = [(at, part) for at, number in enumerate(numbers) for part in rows.get(number, [Label(number)])]
    view, specs, notes = _with_room(view, labels, keys, [part for _, part in parts])

    def segment(part: Label) -> tuple[int, int] | None:
        if not (part.has_range and (own := stored[part.episode])):
            return None
        start, stop, _ = slice(part.start, part.stop).indices(own.steps)
        return None if stop - start == own.steps else (start, stop + view.schema.alignment.extra_rows)

    revisions = [
        Revision(
            part.task,
            part.ending,
            {keys[header]: _value(labels, part, header, specs[keys[header]]) for header in part.values},
            is_kept=part.keep is not False,
            is_continued=at > 0 and parts[at - 1][0] == position,
        )
        for at, (position, part) in enumerate(parts)
    ]
    table = view.table.take([position for position, _ in parts])
    segments = [segment(part) for _, part in parts]
    table = table.updated(
        segment=segments,
        revision=[None if revision == Revision() else revision for revision in revisions],
        ending=[
            ending if cut else part.ending or ending
            for (_, part), cut, ending in zip(parts, segments, table.columns["ending"], strict=True)
        ],
        split=[part.split or split for (_, part), split in zip(parts, table.columns["split"], strict=True)],
    )
    notes += _summary(view.schema, labels, [part for _, part in parts], segments)
    return replace(view.settled(), table=table).with_notes(*notes)


def _has_range(rows: Sequence[Label]) -> bool:
    return any(row.has_range for row in rows)


def _error(labels: Labels, row: Label, problem: str) -> UsageError:
    return UsageError(f"{Location(labels.path, part=f'line {row.line}')}: {problem}")


def _by_episode(view: View, labels: Labels) -> dict[int, list[Label]]:
    rows: dict[int, list[Label]] = {}
    # A spreadsheet likes to begin a word with a capital.
    splits = {name.casefold(): name for name in ("train", "val", "test", *view.table.split_counts())}
    for row in labels.rows:
        if row.split and row.split not in splits.values():
            row = replace(row, split=splits.setdefault(row.split.casefold(), row.split))
        if row.episode >= (count := view.sources[0].episodes):
            problem = f"there is no episode {row.episode}: {view.sources[0].reader.path} has {count}, numbered from 0."
            raise _error(labels, row, problem)
        rows.setdefault(row.episode, []).append(row)
    return rows


def _value_keys(schema: Schema, labels: Labels) -> dict[str, str]:
    """By header. A flag of success at each step shows in the index, but a label is one for the episode."""
    known = {key: key for key in schema.attributes} | episode_values(schema)
    folded = {column_name(name): key for name, key in known.items()}
    headers = dict.fromkeys(header for row in labels.rows for header in row.values)
    keys = {h: known.get(h) or folded.get(column_name(h)) or column_name(h) or h for h in headers}
    return {
        h: column_name(h) if key in schema.fields and key not in schema.attributes else key for h, key in keys.items()
    }


def _edited(row: Label, stored: _Stored | None, split: str, keys: Mapping[str, str]) -> Label:
    """Without the cells of an index that are as they were."""
    if stored is None:
        return row
    return replace(
        row,
        task=None if row.task is None or _is_same_text(row.task, stored.task) else row.task,
        ending=None if row.ending is stored.ending else row.ending,
        split=None if row.split == split else row.split,
        values={h: cell for h, cell in row.values.items() if not _is_same(row, h, stored.values.get(keys[h]))},
    )


def _is_same_text(cell: str, text: str) -> bool:
    """Excel takes a file for its system's encoding, and then saves what it shows."""
    text = valid_text(text)
    return cell.split() in (text.split(), text.encode().decode("cp1252", "ignore").split())


def _is_same(row: Label, header: str, value: Any) -> bool:
    cell = row.values[header]
    if value is None or isinstance(value, str):
        return value is not None and _is_same_text(cell, value)
    if isinstance(value, bool):
        return parse_answer(cell) is value
    try:
        shown = Decimal(cell.replace(",", "."))
    except InvalidOperation:
        return False
    if not (shown.is_finite() and math.isfinite(value)):
        return repr(float(shown)) == repr(value)
    # A spreadsheet saves a long number as it shows it, rounded.
    _, digits, last = shown.as_tuple()
    has_exponent, is_saved = "e" in cell.lower(), _SAVED_EXPONENT.fullmatch(cell)
    if has_exponent and not (is_saved and len(digits) > 2):
        last = min(int(last), shown.adjusted() - 5)  # It shows six digits, but leaves off the zeros at their end.
    if isinstance(value, int):
        slack = 10.0 ** min(int(last), 20) if is_saved or (has_exponent and len(digits) > 5) else 1e-14 * abs(value)
    else:
        slack = 10.0 ** min(int(last), 300) if len(digits) > 5 or has_exponent else 5e-10
    return bool(abs(shown - Decimal(value)) <= slack / 2)


def _parts(labels: Labels, rows: Sequence[Label], stored: _Stored | None) -> list[Label]:
    """One for each range, in the order of time. What a row with no range says holds for them all."""
    common = Label(rows[0].episode)
    for row in (row for row in rows if not row.has_range):
        said, before = _said(row), _said(common)
        for name in (name for name in said.keys() & before.keys() if said[name] != before[name]):
            problem = (
                f"line {common.line} gives episode {row.episode} another {name}. Give each a range, or remove one."
            )
            raise _error(labels, row, problem)
        common = _over(common, row)
    ranges = [row for row in rows if row.has_range]
    if not ranges or stored is None:
        return [common if not ranges else _over(common, ranges[0])]

    def steps(row: Label) -> range:
        return range(stored.steps)[row.start : row.stop]

    for row in (row for row in ranges if not steps(row) and _over(common, row).keep is not False):
        problem = f"its start and stop leave none of the {stored.steps} steps of episode {row.episode}."
        raise _error(labels, row, f"{problem} Correct them, or put no under keep.")
    *earlier, last = sorted(ranges, key=lambda row: (steps(row).start, steps(row).stop))
    for one, other in pairwise([*earlier, last]):
        if steps(one) == steps(other) and one.keep is not False and other.keep is not False:
            raise _error(labels, other, f"line {one.line} names the same steps of episode {one.episode}. Remove one.")
    parts = [*(_over(replace(common, ending=None), row) for row in earlier), _over(common, last)]
    return [replace(part, keep=False) for part in parts] if common.keep is False else parts


def _said(row: Label) -> dict[str, Any]:
    own = {name: getattr(row, name) for name in ("task", "keep", "start", "stop", "split", "ending")}
    return {name: value for name, value in own.items() if value is not None} | dict(row.values)


def _over(base: Label, row: Label) -> Label:
    own = _said(replace(row, values={}))
    numbers = {h: n for h, n in base.numbers.items() if h not in row.values} | dict(row.numbers)
    return replace(base, **own, values={**base.values, **row.values}, numbers=numbers, line=row.line)


def _with_room(
    view: View, labels: Labels, keys: Mapping[str, str], parts: Sequence[Label]
) -> tuple[View, Mapping[str, Field], list[Note]]:
    """With a field for each thing that the labels set."""
    schema, specs, defaults, notes = view.schema, {}, {}, []
    for header, key in keys.items():
        given = [part for part in parts if header in part.values]
        if not given:
            continue
        notes.append(
            Note(Kind.EDIT, "labelled", key, "set by --labels in {count}", count=counted(len(given), "episode"))
        )
        if key in schema.attributes:
            continue
        if key in schema.fields or key in specs:
            raise _error(labels, given[0], f"the column {header!r} has the name of another field. Give it another.")
        lacking = [part.episode for part in parts if header not in part.values and part.keep is not False]
        specs[key], defaults[key] = _new_value(header, given, bool(lacking))
        if specs[key].dtype == TEXT and (odd := _odd_one(header, given)):
            text = "is text, because line {line} has {cell}, which is no number, yes or no"
            notes.append(Note(Kind.WARNING, "labelled-text", key, text, line=odd.line, cell=repr(odd.values[header])))
        if lacking:
            text = "has an empty cell, and so is {default}, in episodes {episodes}"
            notes.append(
                Note(
                    Kind.WARNING,
                    "unlabelled",
                    key,
                    text,
                    default=repr(np.asarray(defaults[key]).item()),
                    episodes=lacking,
                )
            )
    view = with_values(view, specs, defaults, lenient=True)
    if any(part.task is not None for part in parts) and schema.task_key is None:
        if "task" in schema.fields:
            raise UsageError("The labels' tasks need the name task, and the field of that name is not text.")
        view = with_blank_task(view, "task")
    return view, view.schema.attributes, notes


def _new_value(header: str, given: Sequence[Label], has_gaps: bool) -> tuple[Field, Any]:
    """Its type is the narrowest that holds every cell, with what stands for an empty one."""
    cells = [part.values[header] for part in given]
    if all(parse_answer(cell) is not None for cell in cells) and not all(header in part.numbers for part in given):
        return Field("bool"), np.False_
    is_code = any(cell[0] == "0" and cell[1:2].isdigit() for cell in cells)  # As 007 is.
    if is_code or not all(header in part.numbers for part in given):
        return Field(TEXT), ""
    wholes = [int(cell) for cell in cells if cell.removeprefix("-").isdecimal()]
    if len(wholes) == len(cells) and not has_gaps and max(map(abs, wholes)) < 2**63:
        return Field("int64"), np.int64(0)
    return (Field(TEXT), "") if any(abs(whole) > 2**53 for whole in wholes) else (Field("float64"), np.float64("nan"))


def _odd_one(header: str, given: Sequence[Label]) -> Label | None:
    """Such as n/a, in a column that was meant to hold numbers."""
    odd = [row for row in given if parse_answer(cell := row.values[header]) is None and not is_number(cell)]
    return odd[0] if odd and 2 * len(odd) <= len(given) else None


def _value(labels: Labels, row: Label, header: str, spec: Field) -> Any:
    cell = row.values[header]
    if spec.dtype == TEXT and not spec.shape:
        return cell
    if spec.is_numeric and spec.shape in ((), (1,)):
        value: Any = parse_answer(cell) if spec.dtype == "bool" else _number(row, header)
        kind = np.dtype(spec.dtype).kind
        is_whole = kind in "iu" and value is not None and math.isfinite(value) and value == int(value)
        fits = is_whole and np.iinfo(spec.dtype).min <= value <= np.iinfo(spec.dtype).max
        if fits or (value is not None and kind in "bf"):
            return np.full(spec.fixed_shape, value, spec.dtype)[()]
    raise _error(labels, row, f"{cell[:80]!r} does not fit {header!r}, which is {spec} in the dataset. Correct it.")


def _number(row: Label, header: str) -> float | None:
    cell = row.values[header]
    if cell.removeprefix("-").isdecimal() and len(cell) < 22:
        return int(cell)
    try:
        return row.numbers[header] if header in row.numbers else float(cell)
    except ValueError:
        return parse_answer(cell)


def _task_notes(schema: Schema, *notes: Note) -> Iterator[Note]:
    if key := schema.task_key:
        yield from (note.about(schema.origin_of(key)) for note in notes)
    text = "still stands for the old wording, if it was made from the instruction (--drop leaves it out)"
    yield from schema.notes(
        Note(Kind.WARNING, "stale-embedding", "", text), [k for k in schema.fields if "embedding" in k]
    )


def _summary(schema: Schema, labels: Labels, parts: Sequence[Label], segments: Sequence[Any]) -> Iterator[Note]:
    kept = [(part, segment) for part, segment in zip(parts, segments, strict=True) if part.keep is not False]
    if tasks := sum(part.task is not None for part, _ in kept):
        yield from _task_notes(
            schema, Note(Kind.EDIT, "labelled", "", "set by --labels in {count}", count=counted(tasks, "episode"))
        )
    counts = {
        "leaves out": len(parts) - len(kept),
        "cuts out": sum(segment is not None for _, segment in kept),
        "gives a split to": sum(part.split is not None for part, _ in kept),
        "gives an ending to": sum(part.ending is not None for part, _ in kept),
    }
    nouns = {"cuts out": "range"}
    if done := [f"{verb} {counted(count, nouns.get(verb, 'episode'))}" for verb, count in counts.items() if count]:
        yield Note(Kind.EDIT, "labels", "", "--labels {done}", done=done)
    elif not (tasks or any(part.values for part in parts)):
        yield Note(Kind.WARNING, "labels-unused", "", "{path} changes nothing", path=labels.path)
    if labels.computed:
        text = "--labels ignores the columns that are computed: {columns}"
        yield Note(Kind.INFO, "labels-ignored", "", text, columns=listing(labels.computed))


def _with_wordings(views: Sequence[View], wordings: Mapping[str, str]) -> list[View]:
    """A wording that is nowhere is a slip of the hand, unless the new one is there: then this was done before."""
    seen: dict[str, None] = {}
    known: list[dict[tuple[str, str], None]] = [{} for _ in views]
    for at, position in ((at, position) for at, view in enumerate(views) for position in range(len(view))):
        texts = _texts_at(views[at], position)
        seen |= dict.fromkeys(text for _, text in texts)
        known[at] |= dict.fromkeys((key, text) for key, text in texts if text in wordings)
        if wordings.keys() <= seen.keys():
            break
    notes = []
    for old, new in wordings.items():
        if old not in seen and new not in seen:
            raise (
                unknown_name("task", old, map(repr, seen))
                if seen
                else UsageError("--replace-task found no task. Give one with --task.")
            )
        if old not in seen:
            text = "is nowhere {old}, and is {new} already"
            notes.append(Note(Kind.WARNING, "reworded", "", text, old=repr(old), new=repr(new)))
    return [
        reworded(view, wordings, pairs).with_notes(*_task_notes(view.schema, *notes))
        for view, pairs in zip(views, known, strict=True)
    ]


def _texts_at(view: View, position: int) -> list[tuple[str, str]]:
    """Each with its key."""
    with catch_data_error():
        ref = view.table[position]
        episode = view.sources[ref.source].read(ref, is_checked=False)
        columns: list[tuple[str, Any]] = [(key, episode.columns.get(key, ())) for key in text_keys(view.schema.fields)]
        columns += [(key, [episode.attributes.get(key, "")]) for key in text_keys(view.schema.attributes)]
        return [
            (key, text)
            for key, column in columns
            for item in dict.fromkeys(np.asarray(column, object).flat)
            if (text := str(item).strip())
        ]
    return []
