"""What a few episodes of an unknown layout hold, for `info` and for the draft."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers import hdf5
from episodio.formats.mapped.files import patterns, pictures
from episodio.formats.mapped.files.arrangement import TIME, arrange, shared_start
from episodio.formats.mapped.files.numbering import ORDER, STEP, ordering_part
from episodio.formats.mapped.files.places import find_cuts, find_groups
from episodio.formats.mapped.files.recording import Place, Recording
from episodio.formats.mapped.files.stores import Store, open_hdf5, open_store
from episodio.formats.mapped.files.syntax import FILE_KEYS, SEQUENCE_KEYS
from episodio.formats.mapped.files.times import are_stamps
from episodio.formats.mapped.files.tree import Tree
from episodio.model.errors import DataError, catch_data_error, parsing
from episodio.model.schema import Field
from episodio.transforms.sync import SECOND, usual_period

_SAMPLED, _MOST_STREAMS = 16, 500
_STAMP_PART = re.compile(r"(?i)(.*[/_. -])?(nanosecs?|nsecs?)")
_ELEMENT = re.compile(r"(?i)(.*?)[_. \[-]*(\d+\]?|(?<![a-z])[qr]?[xyzw]|(?<![a-z])(roll|pitch|yaw))")
_CUTS = {
    "lengths": r"(ep|episode|traj)_?len(gths?|s)?",
    "stops": r"(.*/)?episode_ends",
    "changes": r"(ep|episode|traj|trajectory|demo)(_?(id|idx|index|number))?",
    "starts": r"is_first|episode_starts?",
    "ends": r"is_last|dones?",
}
_EPOCHS = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 1e8}  # A date in each unit is above this.
_PERIODS = {"ns": 1e6, "us": 1e3, "ms": 2, "s": 0}


@dataclass(eq=False)
class Stream:
    """Some values with a row for each step, or a single value if `rows` is empty."""

    origin: dict[str, Any]
    label: str  # As `info` lists it.
    hint: str  # What it might be called.
    spec: Field = field(default_factory=lambda: Field("bool"))
    rows: list[int] = field(default_factory=list)  # In each sampled episode.
    first_steps: list[int | None] = field(default_factory=list)  # Likewise, of {step} files.
    may_start_with_header: bool = False
    timing: dict[str, Any] | None = None  # The keys that would give it its times.
    rate: float | None = None
    value: Any = None  # Of a single one.
    is_time: bool = False
    problem: str = ""
    error: DataError | None = None  # Behind the problem.

    @property
    def file(self) -> str:
        return next((self.origin[key] for key in FILE_KEYS if key in self.origin), "")


@dataclass
class Findings:
    tree: Tree
    top: dict[str, Any]  # The keys that say where the episodes are.
    episodes: int
    places: list[Place]  # A few.
    streams: list[Stream]


def examine(path: Path) -> Findings | None:
    if (arrangement := arrange(tree := Tree(path))) is None:
        return None
    top: dict[str, Any] = {"episodes": arrangement.episodes} if arrangement.episodes else {}
    found = tree.find("", arrangement.episodes) if arrangement.episodes else [(path.name * tree.is_file, {})]
    has_file = "" in arrangement.own
    files = [Place(name, not has_file, parts) for name, parts in found if tree.path(name).is_dir() != has_file]
    places, count, failure = _spread(files), len(files), None
    for place in places:
        with catch_data_error() as damage, parsing(tree.root / place.name):
            if has_file and (groups := _group_pattern(tree, place, "episode" in place.parts)):
                top["groups"], inner = groups, list[Place]()
                for file in files:
                    with catch_data_error():
                        inner += find_groups(tree, file, groups)[0]
                place, places, count = inner[0], _spread(inner), len(inner)
            recording = Recording(tree, place)
            streams = [s for own in arrangement.own for s in _streams_of(recording, own)][:_MOST_STREAMS]
            cut = _cut(recording, streams)
            break
        failure = failure or damage.error
    else:
        raise failure or DataError("there are no episodes here. Check the path.", path)
    recordings = [recording, *(Recording(tree, other) for other in places if other != place)]
    if cut:
        top["cut"], count = cut, 0
        for file in inner if "groups" in top else files:
            with catch_data_error():
                count += len(find_cuts(Recording(tree, file), cut)[0])
        streams = [
            s
            for s in streams
            if not any(s.origin == recording.beside(s.origin, key) or s.origin == key for key in cut.values())
        ]
    recordings = _measure(streams, recordings)
    streams = _without_twins(streams, recordings[0])
    _find_times(streams, recordings[0])
    if any(stream.rows for stream in streams):
        return Findings(tree, top, count, [recording.place for recording in recordings], streams)
    if error := next((stream.error for stream in streams if stream.error), None):
        raise error
    return None


def _spread(places: list[Place]) -> list[Place]:
    return (
        [places[at] for at in sorted({round(at) for at in np.linspace(0, len(places) - 1, _SAMPLED)})] if places else []
    )


def _group_pattern(tree: Tree, place: Place, has_episode: bool) -> str | None:
    """Groups that are named alike but for a number, at the top of the file or one level down."""
    if not hdf5.is_hdf5(path := tree.path(place.name)):
        return None
    with open_hdf5(tree, path) as file:
        parents = ["", *(f"{name}/" for name in list(file)[:8] if hdf5.is_group(file[name]))]
        for parent in parents:
            group = file[parent or "/"]
            forms = Counter(re.sub(r"\d+$", "\0", name) for name in list(group)[:100] if hdf5.is_group(group[name]))
            for form, count in forms.most_common(1):
                is_named = re.fullmatch(r"(?i)(ep|episode|traj|trajectory|demo|run|take|trial|rollout)[_-]?\0", form)
                is_sensor = re.search(r"(?i)cam|view|arm|joint|robot|sensor", parent + form)
                if form.endswith("\0") and (is_named or (count > 1 and 2 * count > len(group) and not is_sensor)):
                    return patterns.escape(parent + form[:-1]) + ("{group}" if has_episode else "{episode}")
    return None


def _streams_of(recording: Recording, own: str) -> Iterator[Stream]:
    name = own or recording.place.name
    words = re.sub(r"\{\w+\}|\*|\.\w+$|\.\./", "", own) if own else ""
    stem = "_".join(
        word for word in re.findall(r"[^\W_]+", words) if not re.fullmatch("(?i)ep|episode|frames?|img?|videos?", word)
    )
    if name.lower().endswith(pictures.VIDEOS):
        yield Stream({"video": own or patterns.escape(posixpath.basename(name))}, name, stem or "image")
        return
    origin: dict[str, Any] = {"file": own} if own else {}
    if STEP in own:
        found = recording.find(own.replace(STEP, ORDER), numbered=True)
        part = ordering_part(own, [(file, parts["number"]) for file, parts in found])
        origin = {"files": own.replace(STEP, part or ORDER)}
        if part is None:
            problem = "the numbers in its names give different orders. Put {number} on the one that counts, or none."
            yield Stream(origin | {"files": own.replace(STEP, "*")}, own, stem or "image", problem=problem)
            return
    if own.lower().endswith(pictures.IMAGES):
        yield Stream(origin, own, stem or "image")
        return
    with catch_data_error() as damage:
        store = open_store(recording.tree, recording.files(origin)[0]) if STEP in own else recording.store(origin)
    if damage.error and not own:
        raise damage.error
    if damage.error:
        yield Stream(origin, own, stem, problem=damage.error.problem, error=damage.error)
    elif store.table is not None:
        yield from _columns_of(store, own, stem)
    else:
        for key in store.keys:
            label = f"{own}: {key}" if own and key else own or key
            yield Stream(origin | ({"key": patterns.escape(key)} if key else {}), label, key.strip("@") or stem)


def _columns_of(store: Store, own: str, stem: str) -> Iterator[Stream]:
    """Columns that differ in a number or an axis are one vector."""
    assert store.table is not None

    def stream(names: list[str], hint: str) -> Stream:
        origin = ({"table": own} if own else {}) | {"columns": names if len(names) > 1 else names[0]}
        label = ", ".join(names if len(names) < 5 else [*names[:2], "...", names[-1]])
        return Stream(origin, f"{own}: {label}" if own else label, hint)

    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    taken: list[str] = []
    for seconds, rest in pairwise(store.keys):
        if (part := _STAMP_PART.fullmatch(rest)) and seconds.lower().rstrip("s") == f"{part[1] or ''}sec".lower():
            taken += [seconds, rest]
            yield stream([seconds, rest], seconds)
    if store.keys[0] == "0" and "1" not in store.keys and store.keys[1:]:  # pandas' index has no name.
        taken.append("0")
        yield stream(["0"], f"{stem}/index".lstrip("/"))
    for name in (name for name in dict.fromkeys(store.keys) if name not in taken):
        is_number = store.keys.count(name) == 1 and store.table.is_numeric(name) and not TIME.fullmatch(name)
        element = _ELEMENT.fullmatch(name) if is_number else None
        groups[(element[1], True) if element else (name, False)].append(name)
    for (prefix, _), names in groups.items():
        hint = names[0] if len(names) == 1 else prefix or stem or "state"
        yield stream(names, f"{stem}/{hint}" if stem not in ("", hint) else hint)


def _cut(recording: Recording, streams: list[Stream]) -> dict[str, Any]:
    def where(stream: Stream) -> Any:
        return stream.origin["key"] if stream.origin.keys() == {"key"} else stream.origin

    for rule, names in _CUTS.items():
        for stream in (
            s for s in streams if re.fullmatch(names, s.hint.split("/")[-1].lower()) and "files" not in s.origin
        ):
            offsets = [
                where(s) for s in streams if rule == "lengths" and re.fullmatch(r"(ep|episode)_?offsets?", s.hint)
            ]
            cut = {rule: where(stream)} | ({"offsets": offsets[0]} if offsets else {})
            with catch_data_error():
                lengths = np.diff(find_cuts(recording, cut)[0]).ravel()
                if len(lengths) > 1 and np.median(lengths) > 1:  # Not a flag that stays up at the end.
                    return cut
    return {}


def _measure(streams: list[Stream], recordings: list[Recording]) -> list[Recording]:
    """Gives back the recordings in which most streams can be read. The others are damaged."""
    results: list[list[Any]] = []
    for recording in recordings:
        results.append([])
        for stream in streams:
            with catch_data_error() as damage, parsing():
                results[-1].append(_look(recording, stream))
            results[-1] += [damage.error] if damage.error else []
    valid = [sum(not isinstance(result, DataError) for result in found) for found in results]
    kept = [at for at, count in enumerate(valid) if 2 * count >= max(valid)]
    for number, stream in enumerate(streams):
        found = [results[at][number] for at in kept]
        errors = [result for result in found if isinstance(result, DataError)]
        read = [result for result in found if not isinstance(result, DataError)]
        if read:
            stream.spec, stream.value = read[0].spec, read[0].value
            stream.rows = [look.rows for look in read if look.rows is not None]
            stream.first_steps = [look.first_step for look in read]
            stream.may_start_with_header = any(look.may_start_with_header for look in read)
        if errors:
            stream.error = stream.error or errors[0]
            stream.problem = stream.problem or (
                "in some episodes, " * bool(read) + errors[0].problem.split(". ")[0].rstrip(".") + "."
            )
        elif 0 < len(stream.rows) < len(read):
            stream.problem = "it is a single value in some episodes, and has rows in others."
        elif len({str(look.spec) for look in read}) > 1:
            stream.problem = "its type or shape differs between episodes."
            if len(set(stream.rows)) == 1 == len({(look.spec.dtype, look.spec.shape[:-1]) for look in read}):
                stream.problem = (
                    "only its last axis differs between episodes. If that is the steps, save it transposed."
                )
    return [recordings[at] for at in kept]


class _Look(NamedTuple):
    """A stream in one episode."""

    spec: Field
    rows: int | None = None
    value: Any = None
    first_step: int | None = None
    may_start_with_header: bool = False


def _look(recording: Recording, stream: Stream) -> _Look:
    origin = stream.origin
    if not origin.keys() & SEQUENCE_KEYS:
        node = recording.node(origin)
        if not node.shape or "@" in origin.get("key", ""):
            values = node.values()
            return _Look(
                Field("string" if values.dtype == object else values.dtype.name, values.shape), value=values[()]
            )
        first = node.row(0) if len(node.shape) == 1 and node.shape[0] else None
        if isinstance(first, str | bytes) and re.search(r"(?i)\.(jpe?g|png|tiff?|exr)'?$", str(first[-8:])):
            origin["paths"] = True
    series = recording.series(stream.hint, origin)
    if "video" in origin and stream.rate is None:
        stream.rate = pictures.video("", recording.tree.path(recording.file(origin)), {}).rate
    first_step = None if series.steps is None else int(series.steps[0])
    table = recording.table(origin)
    return _Look(series.spec, len(series.column), None, first_step, table is not None and table.may_start_with_header)


def _without_twins(streams: list[Stream], recording: Recording) -> list[Stream]:
    """Images that a table names are read through it."""
    named = {name for s in streams if s.origin.get("paths") and not s.problem for name in recording.files(s.origin)}
    return [s for s in streams if not (named and "files" in s.origin and named & set(recording.files(s.origin)))]


def _find_times(streams: list[Stream], recording: Recording) -> None:
    clocks: list[tuple[Stream, str, float]] = []
    for stream in (stream for stream in streams if stream.rows and not stream.problem):
        named = stream.origin.get("key", stream.origin.get("columns", stream.hint))
        found = TIME.fullmatch(named if isinstance(named, str) else named[0])
        if found and stream.spec.shape in ((), (1,), (2,)):
            with catch_data_error():
                values = np.asarray(recording.series("", stream.origin).column)
                if stream.spec.shape != (2,):
                    unit = {"sec": "s"}.get(said := (found[4] or "").lower(), said) or _unit(values.ravel())
                elif are_stamps(values) and values[:, 1].max() >= 1e6:  # Less may be microseconds.
                    unit = "s"
                else:
                    continue
                beside = (
                    named if stream.origin.keys() & {"key", "columns"} and isinstance(named, str) else stream.origin
                )
                times = recording.series("", stream.origin | {"time": beside, "time_unit": unit or "s"}).times
                stream.is_time = True
                if unit and times is not None and (np.diff(times) >= 0).all() and (period := usual_period(times)):
                    clocks.append((stream, unit, SECOND / period))
    for stream in (stream for stream in streams if stream.rows and not stream.problem):
        if "files" in stream.origin and _name_numbers(stream, recording, bool(clocks)):
            continue
        # A list of times in a file of its own may go with any stream of its length.
        fitting = [c for c in clocks if c[0].rows == stream.rows]
        if fitting:
            clock, unit, rate = max(
                fitting, key=lambda c: (c[0].file == stream.file, len(shared_start([c[0].label, stream.label])))
            )
            named = clock.origin.get("key", clock.origin.get("columns"))
            stream.timing = {
                "time": named if named and isinstance(named, str) and clock.file == stream.file else clock.origin
            }
            stream.timing |= {"time_unit": unit} if unit != "s" else {}
            stream.rate = rate


def _unit(values: np.ndarray) -> str | None:
    """By the size of a date, or else of a step. None for what only counts the rows."""
    if values.dtype == object:
        return "s"
    if values.dtype == bool or len(values) < 2 or (np.diff(values) == 1).all():
        return None
    step = float(np.median(np.diff(values.astype(np.float64))))
    by_step = next((unit for unit, least in _PERIODS.items() if step >= least), None)
    by_date = next((unit for unit, least in _EPOCHS.items() if 10 * least <= values[0] < 30 * least), None)
    return by_date or by_step


def _name_numbers(stream: Stream, recording: Recording, has_clocks: bool) -> bool:
    """Whether the numbers in its files' names are times."""
    if ORDER not in stream.origin["files"]:
        return False
    pattern = stream.origin["files"].replace(ORDER, "{time}")
    numbers = np.sort([float(parts["time"]) for _, parts in recording.find(pattern, numbered=True)])
    unit = _unit(numbers) if np.median(np.diff(numbers) if len(numbers) > 1 else 1) != 1 else None
    if unit and (has_clocks or numbers[0] >= _EPOCHS["s"] or (numbers % 1).any()):
        stream.timing = {"files": pattern} | ({"time_unit": unit} if unit != "s" else {})
        stream.label = stream.label.replace(STEP, "{time}")
        times = recording.series(stream.hint, stream.origin | stream.timing).times
        stream.rate = SECOND / period if times is not None and (period := usual_period(times)) else None
    return stream.timing is not None
