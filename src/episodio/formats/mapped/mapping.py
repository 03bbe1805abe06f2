"""The mapping file: the keys that all kinds of source share, and the checking of any key.

Version 1 grows by new keys alone, and a key never changes its meaning. An unknown key is refused, so a release cannot
misread a file that was written for a later one.
"""

import math
from collections import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from episodio.model.errors import UsageError, unknown_name
from episodio.model.schema import Role
from episodio.options.formats import MappingFile
from episodio.options.recipe import parse_toml
from episodio.transforms.sync import RULES, Stream

MAPPING_VERSION = 1

# Of a key's name and its value in the file. It gives the value to use, or raises a UsageError.
Key: TypeAlias = Callable[[str, Any], Any]


def typed(meaning: str, *types: type, valid: Callable[[Any], Any] = lambda _: True) -> Key:
    def check(name: str, value: Any) -> Any:
        if type(value) not in types or not valid(value):
            raise UsageError(f"{name} takes {meaning}, not {value!r}.")
        return value

    return check


def one_of(*choices: str) -> Key:
    def check(name: str, value: Any) -> Any:
        if value not in choices:
            raise unknown_name(f"{name} value", str(value), choices)
        return value

    return check


def table_of(keys: abc.Mapping[str, Key]) -> Key:
    return lambda name, value: checked(typed("a table, as { key = value }", dict)(name, value), keys)


def checked(table: abc.Mapping[str, Any], keys: abc.Mapping[str, Key]) -> dict[str, Any]:
    for name in table:
        if name not in keys:
            raise unknown_name("key", name, keys)
    return {name: keys[name](name, value) for name, value in table.items()}


TEXT = typed("text in quotes", str, valid=str.strip)
SWITCH = typed("true or false", bool)
WHOLE = typed("a whole number of 0 or more", int, valid=lambda number: number >= 0)
POSITIVE = typed("a number above 0", int, float, valid=lambda number: 1e-4 <= number <= 1e9)
SECONDS = typed("seconds, as a number of 0 or more, or inf", int, float, valid=lambda number: 0 <= number <= math.inf)
TEXTS = typed('a list of texts, as ["a", "b"]', list, valid=lambda items: {*map(type, items)} == {str})

_TOP_KEYS = {"fps": POSITIVE, "clock": TEXT, "task": TEXT, "max_age": SECONDS}
_FIELD_KEYS = {
    "sync": one_of(*RULES),
    "max_age": SECONDS,
    "names": TEXTS,
    "unit": TEXT,
    "role": one_of(*Role, "none"),
    "optional": SWITCH,
}
_NEXT_KEYS = {"next": TEXT, "role": _FIELD_KEYS["role"]}


class Syntax(NamedTuple):
    """What a kind of source adds. A shared key that it declares again is its own to check and to apply."""

    sources: tuple[str, ...]  # The field keys that say where values come from. An entry needs one.
    field_keys: abc.Mapping[str, Key]
    top_keys: abc.Mapping[str, Key]


@dataclass(frozen=True)
class Entry:
    """One line under [fields]."""

    name: str
    own: abc.Mapping[str, Any] = field(default_factory=dict)  # The kind's keys that were given.
    sync: str = "hold"
    max_age: float | None = None
    names: abc.Sequence[str] = ()
    unit: str = ""
    role: str | None = None  # Where the name does not give it.
    optional: bool = False  # The field is left out if the source lacks it.
    next: str = ""  # The field whose following row this is. Such an entry is in `Mapping.following`.

    def stream(self, times: np.ndarray, latched: bool = False) -> Stream:
        return Stream(times, self.sync, self.max_age, latched)


@dataclass(frozen=True)
class Mapping:
    file: str
    fields: abc.Mapping[str, Entry]
    following: abc.Mapping[str, Entry]
    own: abc.Mapping[str, Any]  # The kind's top-level keys that were given.
    fps: float | None = None
    clock: str | None = None
    task: str | None = None

    def mistake(self, problem: object, entry: str = "") -> UsageError:
        return _mistake(self.file, problem, entry)


class Mistake(UsageError):
    """In a mapping, which its message names."""


def _mistake(file: str, problem: object, entry: str = "") -> UsageError:
    return Mistake(f"{file}, entry {entry!r}: {problem}" if entry else f"{file}: {problem}")


class Document:
    """A mapping file as TOML gives it, before its kind is known."""

    def __init__(self, file: MappingFile) -> None:
        self.file = file.name
        try:
            self._top = parse_toml(file.text, "mapping")
            if WHOLE("mapping_version", self._top.pop("mapping_version", MAPPING_VERSION)) > MAPPING_VERSION:
                raise UsageError("it is for a newer Episodio. Upgrade it.")
            self._fields = self._top.pop("fields", None)
            if not (self._fields and isinstance(self._fields, dict)):
                raise UsageError("it has nothing under [fields]. `episodio map` drafts a mapping to start from.")
        except UsageError as error:
            raise _mistake(self.file, error) from None

    def uses(self, syntax: Syntax) -> bool:
        entries = (table for _, table in _entries(self._fields) if isinstance(table, dict))
        return any(source in table for table in entries for source in syntax.sources)

    def parse(self, syntax: Syntax) -> Mapping:
        name, entries = "", {}
        try:
            top = checked(self._top, {**_TOP_KEYS, **syntax.top_keys})
            own = {key: top.pop(key) for key in syntax.top_keys if key in top}
            max_age = top.pop("max_age", None)
            for name, table in _entries(self._fields):
                if name in entries:
                    raise UsageError("it is given twice. Remove one.")
                entries[name] = _entry(name, table, syntax, max_age)
        except UsageError as error:
            raise _mistake(self.file, error, name) from None
        fields = {name: entry for name, entry in entries.items() if not entry.next}
        if not fields:
            raise _mistake(self.file, f"no entry says where its values come from, with {' or '.join(syntax.sources)}.")
        mapping = Mapping(self.file, fields, {n: entry for n, entry in entries.items() if entry.next}, own, **top)
        # With wildcards, only the source tells which fields there are.
        if mapping.clock and mapping.clock not in fields and not any("{" in name for name in fields):
            raise mapping.mistake(f"clock names a field. {unknown_name('field', mapping.clock, fields)}")
        return mapping


def _entries(tables: abc.Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads the bare key observation.state as a table within a table."""
    for name, table in tables.items():
        if isinstance(table, dict) and table and all(isinstance(inner, dict) for inner in table.values()):
            yield from _entries(table, f"{prefix}{name}/")
        else:
            yield prefix + name, table


def _entry(name: str, table: Any, syntax: Syntax, max_age: float | None) -> Entry:
    example = f'{{ {syntax.sources[0]} = "..." }}'
    if not isinstance(table, dict):
        raise UsageError(f"it takes a table, such as {example}, not {table!r}. Top-level keys go above [fields].")
    if not all(part.strip(". ") for part in name.split("/")) or not name.isprintable():
        raise UsageError('a field needs a name such as "observation/state", with no empty part.')
    if "next" in table:
        return Entry(name, **checked(table, _NEXT_KEYS))
    given = checked(
        table, {**syntax.field_keys, **{k: v for k, v in _FIELD_KEYS.items() if k not in syntax.field_keys}}
    )
    if not given.keys() & syntax.sources:
        raise UsageError(f"it does not say where its values come from. Give it {' or '.join(syntax.sources)}.")
    own = {key: given.pop(key) for key in syntax.field_keys if key in given}
    return Entry(name, own, **{"max_age": max_age, **given})
