"""A first mapping for files of an unknown layout. It is tried on a few episodes before it is given out."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodio.formats.mapped.draft import comment, heading, setting
from episodio.formats.mapped.files.arrangement import ACTION
from episodio.formats.mapped.files.numbering import ORDER, STEP
from episodio.formats.mapped.files.reader import FilesReader
from episodio.formats.mapped.files.stores import ARRAYS
from episodio.formats.mapped.files.streams import Findings, Stream, examine
from episodio.formats.mapped.files.syntax import SEQUENCE_KEYS
from episodio.formats.mapped.kind import Listed, Survey
from episodio.formats.mapped.mapping import Document
from episodio.model.errors import Code, DataError, EpisodioError, catch_data_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Role, conventional_role
from episodio.options.formats import MappingFile
from episodio.options.io import ReadOptions

_TASK = re.compile(r"(?i)(.*[/_@ ])?(task|instructions?|language|prompt|goal|task_description)")
_RATE = re.compile(r"(?i)(.*[/_@ ])?(fps|hz|rate|freq|frequency|framerate)")
_BOOKKEEPING = re.compile(r"(?i)(.*[/_])?(idx|index|unnamed: 0|id|step|frame|seq|dones?|success|valid|len|episode)")
_CONTAINERS = re.compile(r"(?i)(obs|observations?|actions?|images?|cams|cameras|data|steps|frames|colors)")
_GUESSED_FPS, _MOST_TRIM, _TRIED = 30, 2, 16


def survey(path: Path) -> Survey | None:
    if (found := examine(path)) is None:
        return None
    name = found.places[0].name.lower()
    layout = "files" if not name.endswith(ARRAYS) else "npz" if name.endswith(".npz") else "hdf5"
    contents = [
        Listed(s.label, _type(s), s.rows[0] if s.rows else None, s.rate and float(f"{s.rate:.4g}"))
        for s in found.streams
    ]
    where = "/".join(filter(None, (found.places[0].name, found.places[0].group)))
    notes = [Note(Kind.INFO, "sampled", "", "counts and rates are those of {episode}", episode=where)] * bool(where)
    return Survey(layout, "file" if layout == "files" else "key", contents, found.episodes, notes)


def _type(stream: Stream) -> str:
    if stream.problem and not stream.rows and stream.value is None:
        return "unreadable"
    return f"{stream.spec} {stream.spec.encoding or ''}".strip()


def draft(path: Path) -> str:
    found = examine(path)
    assert found is not None
    if all(stream.problem for stream in found.streams if stream.rows):
        first = next(stream for stream in found.streams if stream.rows)
        raise DataError(f"nothing here can be a field as it is. {first.label}: {first.problem}", path, Code.UNFIT)
    failures: dict[str, list[str]] = {}
    for text in (text for text in _drafts(found) if text not in failures):
        failures[text] = _failures(path, text)
        if not failures[text]:
            break
    text = min(failures, key=lambda tried: len(failures[tried]))
    return "\n".join([*heading(*failures[text][:1]), "", text])


def _failures(path: Path, text: str) -> list[str]:
    try:
        view = FilesReader.open_mapped(path, Document(MappingFile("", text)).parse(FilesReader.syntax), ReadOptions())
    except EpisodioError as error:
        return [error.problem if isinstance(error, DataError) else str(error)] * (_TRIED + 1)
    failures = []
    for position in {round(at) for at in np.linspace(0, len(view) - 1, _TRIED)}:
        with catch_data_error() as damage:
            view.read(position)
        failures += [damage.error.problem] if damage.error else []
    return failures


def _drafts(found: Findings) -> Iterator[str]:
    """The likeliest first."""
    usable = [stream for stream in found.streams if stream.rows and not stream.problem]
    values = [stream for stream in usable if not stream.is_time]
    if "cut" not in found.top and _needs_a_clock(values):
        yield _on_a_clock(found, values, has_gaps=False)
        yield _on_a_clock(found, values, has_gaps=True)
    yield _by_row(found, usable, numbered=True)
    yield _by_row(found, usable, numbered=False)


def _needs_a_clock(values: list[Stream]) -> bool:
    """The rows of one file go together if they are as many, whatever times it holds."""
    timed = [(stream.file, stream.timing) for stream in values if stream.timing]
    if len(values) < 2 or not timed:
        return False
    if any("files" in timing for _, timing in timed):
        return True
    if any("video" in s.origin and not s.timing and not any(_fits(s, o) for o in values if o.timing) for s in values):
        return True
    clocks = {(file, own) if isinstance(own := timing["time"], str) else repr(own) for file, timing in timed}
    files = {file for file, timing in timed if isinstance(timing["time"], str)}
    return len(clocks) > 1 and (len(files) != 1 or len({tuple(stream.rows) for stream in values}) > 1)


def _fits(stream: Stream, base: Stream) -> bool:
    """Whether it could be the same steps, but for a few last ones. A calibration has one size in all episodes."""
    is_stepped = stream.origin.keys() & SEQUENCE_KEYS
    if not is_stepped and stream.rows != base.rows and len(set(stream.rows)) == 1 < len(set(base.rows)):
        return False
    pairs = zip(stream.rows, base.rows, strict=True)
    return all(abs(own - rows) <= max(1, min(_MOST_TRIM, rows // 5), rows // 50) for own, rows in pairs)


def _on_a_clock(found: Findings, values: list[Stream], has_gaps: bool) -> str:
    entries, doubts = {}, {}
    for stream in values:
        if stream.timing:
            entries[stream] = stream.origin | stream.timing
            if "time_unit" in stream.timing:
                doubts[stream] = f"Are its times in {stream.timing['time_unit']}? That makes {stream.rate or 0:.4g} Hz."
        elif "video" in stream.origin and stream.rate:
            entries[stream] = stream.origin | {"rate": round(stream.rate, 3)}
            doubts[stream] = (
                "Does it start with the other streams, and keep its rate? If its frames' times were logged, give time."
            )
    chosen = [stream for stream in values if stream in entries]
    cameras = [stream for stream in chosen if stream.spec.image]
    numbers = [stream for stream in chosen if stream.spec.dtype != TEXT] or chosen
    clock = cameras[0] if cameras else min(numbers, key=lambda stream: stream.rate or 0)
    entries |= {stream: stream.origin for stream in values if stream not in entries and stream.rows == clock.rows}
    names = _names([stream for stream in values if stream in entries])
    top = [
        comment("A row for each of its values. For even ticks, give fps instead."),
        setting("clock", names[clock]),
    ]
    if has_gaps:
        top += [
            comment("A stream has gaps. May its last value be held for any time? If not, give seconds."),
            "max_age = inf",
        ]
    return _text(found, top, entries, doubts, [s for s in found.streams if not s.is_time])


def _by_row(found: Findings, usable: list[Stream], numbered: bool) -> str:
    def support(base: Stream) -> tuple[int, ...]:
        near = sum(stream.rows[0] * (1 + bool(stream.spec.image)) for stream in usable if _fits(stream, base))
        return len(set(base.rows)) > 1, near, sum(stream.rows == base.rows for stream in usable)

    base = max(usable, key=support, default=None)
    chosen = [s for s in usable if base and (s.rows == base.rows or ("cut" not in found.top and _fits(s, base)))]
    names, top = _names(chosen), list(_rate_lines(found, chosen))
    lengths = np.array([stream.rows for stream in chosen]).reshape(len(chosen), len(found.places))
    lacking = lengths.max(0, initial=0) - lengths
    is_short = dict(zip(chosen, lacking.any(1), strict=True))
    acted = [is_short[key] for key, name in names.items() if name.startswith("action")]
    observed = [is_short[key] for key, name in names.items() if name.startswith("observation")]
    if lacking.any():
        if acted and all(acted) and not any(observed) and (lacking[lacking.any(1)] == 1).all():
            question = "Observations have one row more than actions. Is that the final observation?"
            answer = setting("alignment", "final-row")
        else:
            question = "Some fields have more rows than others. Do all start together, so that the last rows can go?"
            answer = setting("trim", int(lacking.max()))
        against = next(_doubts_about_the_start(chosen, lengths), None)
        top += [comment(f"{question} {against}"), comment(answer)] if against else [comment(question), answer]
    entries = {stream: dict(stream.origin) for stream in chosen}
    for stream, entry in entries.items():
        if "files" in entry and not (numbered or is_short[stream]):  # In a short field, a gap is a missing file.
            entry["files"] = entry["files"].replace(STEP, ORDER)
    doubt = "Is no file missing? The numbers in their names give only the order, so a gap would shift the later ones."
    doubts = {stream: doubt for stream, entry in entries.items() if "files" in entry and STEP not in entry["files"]}
    return _text(found, top, entries, doubts, found.streams)


def _doubts_about_the_start(streams: list[Stream], lengths: np.ndarray) -> Iterator[str]:
    """Where the odd row may be a first one, leaving out a last one would shift a whole field."""
    for stream, own in zip(streams, lengths, strict=True):
        if stream.may_start_with_header and (own > lengths.min(0)).any():
            yield f"The first row of {stream.label} may be a header instead: if so, name its columns."
        for first, is_short in zip(stream.first_steps, own < lengths.max(0), strict=True):
            is_usual = first == 0 or (first is not None and stream.first_steps.count(first) > 1)
            if "files" in stream.origin and is_short and not is_usual:
                yield f"An earlier file of {stream.label} may be missing instead."


def _rate_lines(found: Findings, chosen: list[Stream]) -> Iterator[str]:
    for stream in (s for s in found.streams if not s.problem and np.size(s.value) == 1 and _RATE.fullmatch(s.hint)):
        if stream.spec.dtype not in (TEXT, "bool") and stream.value is not None and 0 < np.ravel(stream.value)[0] < 1e5:
            yield setting("fps", stream.origin)
            return
    for stream in sorted((stream for stream in chosen if stream.rate), key=lambda s: (not s.timing, not s.is_time)):
        assert stream.rate
        unit = f"times, read as {stream.timing.get('time_unit', 's')}," if stream.timing else "frames"
        yield comment(f"Is this the rate? The {unit} of {stream.label} give {stream.rate:.4g} a second.")
        yield setting("fps", round(stream.rate) if stream.rate >= 5 else float(f"{stream.rate:.2g}"))
        return
    yield comment("How many steps are there in a second? Nothing in the files says, so this is only a guess.")
    yield setting("fps", _GUESSED_FPS)


def _names(streams: list[Stream]) -> dict[Stream, str]:
    def plain(hint: str, *dropped: re.Pattern[str]) -> str:
        levels = [re.sub(r"\W+", "_", level).strip("_") for level in re.split(r"[/.]", hint)]
        return "_".join(level for level in levels if level and not any(words.fullmatch(level) for words in dropped))

    def wish(stream: Stream) -> tuple[str, str]:
        spec, last = stream.spec, plain(stream.hint.split("/")[-1]).lower()
        role = (conventional_role(last, spec) or (None,))[0]
        if spec.dtype == TEXT:
            return "", "task" if _TASK.fullmatch(
                stream.hint
            ) and not spec.shape else f"info/{plain(stream.hint) or 'text'}"
        if stream.is_time:
            return "", "time"
        if role not in (None, Role.OBSERVATION, Role.ACTION, Role.NEXT_OBSERVATION):
            return "", last
        if not spec.image and (
            re.match(r"(?i)next[_/]", stream.hint) or (_BOOKKEEPING.fullmatch(stream.hint) and not spec.shape)
        ):
            return "", f"info/{plain(stream.hint)}"
        if not spec.image and ACTION.search(stream.hint):
            return "action", plain(stream.hint, _CONTAINERS) or "action"
        return "observation", plain(stream.hint, _CONTAINERS) or ("image" if spec.image else "state")

    wishes = {stream: wish(stream) for stream in streams}
    counts = Counter(wishes[stream][0] for stream in streams if not stream.spec.image)
    names: dict[Stream, str] = {}
    for stream in streams:
        group, name = wishes[stream]
        if group and counts[group] == 1 and not stream.spec.image:
            name = "action" if group == "action" else "observation/state"
        elif group:
            name = f"{group}/{name}"
        spare = (
            name,
            f"info/{plain(stream.hint)}" if not group else name,
            *(f"{name}_{n}" for n in range(2, 2 + len(streams))),
        )
        names[stream] = next(name for name in spare if name not in names.values())
    return names


def _text(
    found: Findings, top: list[str], entries: dict[Stream, Any], doubts: dict[Stream, str], streams: list[Stream]
) -> str:
    names, lines, left, singles = _names([s for s in streams if s in entries]), [], [], []
    for stream in streams:
        if stream in entries:
            order = not stream.spec.encoding or not stream.origin.keys() & {*SEQUENCE_KEYS, "paths"}
            if stream.spec.channels == 3 and stream.spec.image and order and "video" not in stream.origin:
                lines.append(comment('Are red and blue exchanged in `episodio preview`? Then add order = "bgr".'))
            lines += [comment(doubts[stream])] if stream in doubts else []
            lines.append(setting(names[stream], entries[stream]))
        elif not stream.problem and (
            not stream.rows
            or (len(set(stream.rows)) == 1 and stream.rows[0] * stream.spec.row_bytes <= 1024 and not stream.timing)
        ):
            singles.append(stream)
        else:
            why = (
                stream.problem
                or f"it has {stream.rows[0]} rows, which do not fit the others. Give it time, rate or index."
            )
            left += [
                comment(f"Is {stream.label} needed? It is left out: {why}"),
                comment(setting("extra", stream.origin)),
            ]
    has_task = "task" in names.values() or "{task}" in found.top.get("episodes", "")
    for stream in (
        s for s in singles if s.spec.dtype == TEXT and _TASK.fullmatch(s.hint) and "task" not in names.values()
    ):
        lines.append(setting("task", stream.origin | ({"item": 0} if stream.rows or stream.spec.shape else {})))
        singles.remove(stream)
        has_task = True
        break
    if not any(name.startswith("action") for name in names.values()):
        lines.insert(
            0,
            comment('Which is the action? Name it so, or add: action = { next = "observation/state" }'),
        )
    if not has_task:
        top = [*top, comment("What is the task?"), '# task = "pick up the cup"']
    where = [setting(key, value) for key, value in found.top.items()]
    count = comment(
        f"Is this how the episodes lie? It gives {found.episodes}."
        if where
        else "Is the whole source one episode? If not, give episodes, groups or cut."
    )
    blocks = [
        [count, *where],
        top,
        ["[fields]", *lines],
        left,
        _attribute_lines(singles, {*names.values(), "task"}),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _attribute_lines(streams: list[Stream], taken: set[str]) -> list[str]:
    lines = []
    for stream in streams:
        stem = re.sub(r"\W+", "_", stream.hint).strip("_") or "value"
        taken.add(
            name := next(
                name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3))) if name not in taken
            )
        )
        lines.append(setting(name, {key: value for key, value in stream.origin.items() if key != "paths"}))
    return ["[attributes]", *lines] if lines else []
