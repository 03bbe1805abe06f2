"""Where in a recording its episodes lie: under a task's message, between presses, while a flag is up, or by a table."""

from collections import abc, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.bags.decoding import Layout
from episodio.containers.bags.listing import Bag
from episodio.containers.bags.recording import Recording, Topic
from episodio.containers.table import NANOSECONDS, Table, read_table
from episodio.formats.mapped.bags.fields import usual_path
from episodio.formats.mapped.bags.json_values import checking
from episodio.formats.mapped.bags.path import follow, parse_path, path_text, resolve
from episodio.formats.mapped.mapping import SWITCH, TEXT, checked, one_of, typed
from episodio.model import schema
from episodio.model.errors import DataError, UsageError, listing, unknown_name
from episodio.model.notes import Kind, Note
from episodio.storage.files import inside

_FORMS = (
    {"table": TEXT, **dict.fromkeys(("start", "stop", "bag", "task"), TEXT), "time_unit": one_of(*NANOSECONDS)},
    {"flag": TEXT, "topic": TEXT},
    {"start": TEXT, "topic": TEXT, "stop": TEXT, "discard": TEXT},
    {"topic": TEXT, "path": TEXT, "changes": SWITCH},
)
_COLUMNS = {
    "start": ("start", "start_time", "begin", "from"),
    "stop": ("stop", "end", "stop_time", "end_time", "to"),
    "bag": ("bag", "file", "recording"),
    "task": ("task", "instruction", "language_instruction"),
}


class Stretch(NamedTuple):
    """From `start` to just before `stop`, in the recorder's time. None is the recording's own start or end."""

    start: int | None = None
    stop: int | None = None
    task: str | None = None
    values: tuple[tuple[str, Any], ...] = ()  # The episode's own.
    notes: tuple[Note, ...] = ()


def episodes_key(name: str, value: Any) -> dict[str, Any]:
    table = typed('a table, as { topic = "/task" } or { table = "ranges.csv" }', dict)(name, value)
    given = checked(table, next((form for form in _FORMS if next(iter(form)) in table), _FORMS[-1] | _FORMS[0]))
    if not given.keys() & {"topic", "table"}:
        raise UsageError(f"{name} needs a topic or a table.")
    return given


def marked(topic: Topic, rule: abc.Mapping[str, Any]) -> list[Stretch]:
    if "flag" in rule:
        (is_up,) = _levels(topic, [rule["flag"]])
        turns = topic.times[np.flatnonzero(np.diff(is_up, prepend=False))].tolist()
        return [_until(*turns[at : at + 2]) for at in range(0, len(turns), 2)]
    return list(_between_presses(topic, rule) if "start" in rule else _under_tasks(topic, rule))


def _until(start: int, stop: int | None = None) -> Stretch:
    text = "the recording ends before its last episode is marked as over, so that one may be unfinished"
    return Stretch(start, stop, notes=(Note(Kind.WARNING, "unfinished", "", text),) if stop is None else ())


def _levels(topic: Topic, paths: abc.Iterable[str]) -> np.ndarray:
    """A row for each path, from one pass over the messages."""
    whole = topic.layout()
    levels = [_level(topic, whole, path) for path in paths]
    return np.array(topic.values(np.arange(len(topic)), lambda message: [level(message) for level in levels])).T


def _level(topic: Topic, whole: Layout, path: str) -> abc.Callable[[Any], bool]:
    steps, layout = resolve(whole, parse_path(path))
    if not isinstance(layout, str) or layout == schema.TEXT:
        raise UsageError(f"{path} on {topic.name} is not one number or flag. Name one, such as data or buttons[0].")
    return checking(topic, steps, "float64" if layout == "bool" else layout, lambda m: bool(follow(m, steps)))


def _between_presses(topic: Topic, rule: abc.Mapping[str, Any]) -> Iterator[Stretch]:
    """A press counts once, however long it lasts. Without `stop`, the same button starts and stops."""
    buttons = {"stop": rule["start"], **{name: rule[name] for name in ("start", "stop", "discard") if name in rule}}
    presses = defaultdict(set)
    for name, is_down in zip(buttons, _levels(topic, buttons.values()), strict=True):
        # A topic that only ever says true has a message for each press.
        is_press = is_down if is_down.all() else is_down & np.diff(is_down, prepend=False)
        for row in np.flatnonzero(is_press).tolist():
            presses[row].add(name)
    start = None
    for row, names in sorted(presses.items()):
        time = int(topic.times[row])
        if start is None:
            start = time if "start" in names else None
        elif names & {"stop", "discard"}:
            yield from () if "discard" in names else [Stretch(start, time)]
            start = None
    if start is not None:
        yield _until(start)


def _under_tasks(topic: Topic, rule: abc.Mapping[str, Any]) -> Iterator[Stretch]:
    """An empty text ends an episode, and starts none."""
    whole = topic.layout()
    steps, layout = resolve(whole, parse_path(rule["path"]) if "path" in rule else usual_path(whole))
    if layout != schema.TEXT:
        raise UsageError(
            f"{path_text(steps) or 'the message'} on {topic.name} is no text, so it names no task. Give the path of "
            'one, or say flag = "data", or start = "buttons[0]".'
        )
    texts = topic.values(np.arange(len(topic)), checking(topic, steps, layout, lambda m: str(follow(m, steps))))
    rows = [row for row, text in enumerate(texts) if not (rule.get("changes") and row and text == texts[row - 1])]
    times = topic.times[rows].tolist()
    for row, start, stop in zip(rows, times, [*times[1:], None], strict=True):
        if texts[row].strip() and start != stop:
            yield Stretch(start, stop, texts[row])


class Ranges:
    """A table with a row for each episode. Its other columns are the episodes' own values."""

    def __init__(self, folder: Path, rule: abc.Mapping[str, Any], bags: abc.Sequence[Bag]) -> None:
        try:
            self.path = inside(folder, rule["table"])
        except DataError:
            raise UsageError(f"the table {rule['table']!r} lies outside the source. Move it there.") from None
        if not self.path.resolve().is_relative_to(folder.resolve()) or not self.path.is_file():
            raise UsageError(f"{folder} holds no table {rule['table']!r}. Put it there.")
        self._table = table = read_table(self.path, [rule[role] for role in _COLUMNS if role in rule])
        self._columns = {role: column for role in _COLUMNS if (column := _column(table, rule, role))}
        for role in ("start", "stop", *["bag"] * (len(bags) > 1 and self._is_relative(rule))):
            if role not in self._columns:
                raise UsageError(f"{rule['table']} has no column {role!r}. Say which it is: {listing(table.names)}.")
        self._starts, self._stops = (self._times(role, rule) for role in ("start", "stop"))
        for row in np.flatnonzero(self._stops <= self._starts).tolist():
            raise table.error(row, self._columns["stop"], "is not after the start. Correct it.")
        self._tasks = table.text(self._columns["task"]) if "task" in self._columns else None
        self.values = {name: table.values(name) for name in table.names if name not in self._columns.values()}
        named = table.text(self._columns["bag"]) if "bag" in self._columns else None
        self._bags = None if named is None else [self._bag(row, text, bags) for row, text in enumerate(named)]
        self._unplaced = set(range(len(table)))

    def _times(self, role: str, rule: abc.Mapping[str, Any]) -> np.ndarray:
        return self._table.nanoseconds(self._columns[role], rule.get("time_unit", "s"))

    def _is_relative(self, rule: abc.Mapping[str, Any]) -> bool:
        return "start" in self._columns and not _is_date(self._times("start", rule))

    def _bag(self, row: int, text: str, bags: abc.Sequence[Bag]) -> Bag:
        text = text.replace("\\", "/").removeprefix("./").rstrip("/")
        found = [bag for bag in bags if bag.name == text] or [bag for bag in bags if text in _names(bag)]
        if len(found) != 1:
            known = listing(bag.name or bag.files[0].name for bag in bags if bag.name or bag.files)
            raise self._table.error(row, self._columns["bag"], f"does not name one bag. There are: {known}.")
        return found[0]

    def names(self, bag: Bag) -> bool:
        return self._bags is None or bag in self._bags

    def stretches(self, recording: Recording) -> Iterator[Stretch]:
        """Times are since the recording's start, unless they are dates."""
        summary = recording.summary()
        first, last = summary.span or (0, -1)
        origin = 0 if _is_date(self._starts) else first
        for row in sorted(self._unplaced):
            start, stop = int(self._starts[row]) + origin, int(self._stops[row]) + origin
            if self._bags and self._bags[row] != recording.bag:
                continue
            # A row that a cut has taken is an episode with a problem, which --skip-bad lists.
            if (start <= last and stop > first) or (summary.damage and (self._bags or origin)):
                self._unplaced.remove(row)
                values = tuple((name, column[row]) for name, column in self.values.items())
                yield Stretch(start, stop, self._tasks[row] if self._tasks else None, values)

    def excuse(self, bag: Bag) -> None:
        """For one that cannot be read, and is reported itself."""
        self._unplaced -= {row for row, own in enumerate(self._bags or ()) if own == bag}

    def require_placed(self) -> None:
        for row in sorted(self._unplaced):
            problem = "lies outside the recording. Give times since its start, or dates, and check time_unit."
            raise self._table.error(row, self._columns["start"], problem)


def _is_date(times: np.ndarray) -> bool:
    return bool(len(times)) and int(times.min()) > 10**17  # No recording lasts three years.


def _names(bag: Bag) -> set[str]:
    own = [bag.name, PurePosixPath(bag.name).name, *(file.name for file in bag.files[:1])]
    own += [bag.metadata.parent.resolve().name] if bag.metadata else []
    return {*own, *(name.rpartition(".")[0] for name in own)} - {""}


def _column(table: Table, rule: abc.Mapping[str, Any], role: str) -> str | None:
    if role not in rule:
        return next(filter(None, map(table.find, _COLUMNS[role])), None)
    if (column := table.find(rule[role])) is None:
        raise unknown_name("column", rule[role], table.names)
    return column
