"""The keys of a mapping for files."""

import re
from collections.abc import Mapping
from typing import Any

from episodio.containers.table import NANOSECONDS
from episodio.formats.mapped.files import patterns
from episodio.formats.mapped.mapping import (
    POSITIVE,
    SWITCH,
    TEXT,
    WHOLE,
    Entry,
    Key,
    Syntax,
    checked,
    one_of,
    table_of,
    typed,
)
from episodio.model.errors import UsageError
from episodio.model.schema import NUMBER_TYPES, Alignment

# Where some values lie: the keys of an entry, or of a table such as `time` or `mask`.
Origin = Mapping[str, Any]

FILE_KEYS = ("file", "table", "video", "files")
SEQUENCE_KEYS = frozenset({"video", "files"})  # Their rows are frames or files, and lie in no one array or table.
CUTS = ("ends", "starts", "changes", "lengths", "stops", "ranges")
_SOURCES = ("key", "columns", *FILE_KEYS)


def _pattern(name: str, value: Any) -> str:
    return patterns.checked(TEXT(name, value))


def _path(name: str, value: Any) -> str:
    if re.search(r"^[/\\~]|^[A-Za-z]:[/\\]|://|\0", TEXT(name, value)):
        raise UsageError(f"{name} is {value!r}, which lies outside the source. Give a path within it.")
    return patterns.checked(value.replace("\\", "/"))


def _columns(name: str, value: Any) -> str | list[str]:
    def valid(given: Any) -> bool:
        return not isinstance(given, list) or bool(given and {*map(type, given)} <= {str, int})

    typed('a column\'s name, or a list such as ["a", "b"]', str, int, list, valid=valid)(name, value)
    return [str(column) for column in value] if isinstance(value, list) else str(value)


def _shapes(name: str, value: Any) -> list[list[int]]:
    def valid(shape: Any) -> bool:
        return isinstance(shape, list) and len(shape) > 0 and all(type(size) is int and size > 0 for size in shape)

    typed("sizes, as [480, 640, 3]", list, valid=lambda some: valid(some) or (some and all(map(valid, some))))(
        name, value
    )
    return [value] if valid(value) else value


def _each(check: Key) -> Key:
    table = typed("a table, as { name = value }", dict)
    return lambda name, value: {key: check(f"{name}.{key}", inner) for key, inner in table(name, value).items()}


def _require_one_source(origin: Origin) -> None:
    if not origin.keys() & set(_SOURCES):
        raise UsageError(f"it does not say where its values come from. Give it {' or '.join(_SOURCES)}.")
    for rivals in (FILE_KEYS, ("key", "columns", "video")):
        if len(given := [key for key in rivals if key in origin]) > 1:
            raise UsageError(f"{given[0]} and {given[1]} both say where the values come from. Remove one.")


_ORIGIN_KEYS: dict[str, Key] = {
    "key": _pattern,
    "columns": _columns,
    "file": _path,
    "table": _path,
    "match": _each(lambda name, value: patterns.checked(str(typed("text or a number", str, int)(name, value)))),
    "item": typed("a position in a list, from 0", int),
}


def _whole_origin(name: str, value: Any, keys: Mapping[str, Key] = _ORIGIN_KEYS) -> Origin:
    try:
        _require_one_source(origin := checked(value, keys))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    return origin


def _origin(name: str, value: Any) -> str | Origin:
    """Text names a key or a column beside the values that it is about."""
    typed('a key or a column, or a table such as { file = "...", key = "..." }', str, dict)(name, value)
    return _whole_origin(name, value) if isinstance(value, dict) else _pattern(name, value)


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return _whole_origin(name, value, {**_ORIGIN_KEYS, "optional": SWITCH})
    typed('text, a number, or a table such as { key = "@name" }', str, int, float, bool)(name, value)
    return patterns.checked(value) if isinstance(value, str) else value


def _cut(name: str, value: Any) -> Origin:
    cut = table_of({**dict.fromkeys((*CUTS, "offsets"), _origin), "inclusive": SWITCH})(name, value)
    if len(cut.keys() & set(CUTS)) != 1 or ("offsets" in cut and "lengths" not in cut):
        raise UsageError(f"cut takes one of {', '.join(CUTS)}. offsets goes with lengths.")
    return cut


SYNTAX = Syntax(
    _SOURCES,
    {
        **_ORIGIN_KEYS,
        "video": _path,
        "files": _path,
        "paths": SWITCH,
        "order": one_of("rgb", "bgr"),
        "raw_order": one_of("rgb", "bgr"),
        "axes": one_of("hwc", "chw", "hw"),
        "shape": _shapes,
        "dtype": one_of(*NUMBER_TYPES),
        "time": _origin,
        "time_unit": one_of(*NANOSECONDS),
        "rate": POSITIVE,
        "index": _origin,
        "ranges": _origin,
        "starts": _origin,
        "stops": _origin,
        "inclusive": SWITCH,
    },
    {
        "episodes": _path,
        "groups": _pattern,
        "cut": _cut,
        "splits": _each(_path),
        "fps": lambda name, value: _whole_origin(name, value) if isinstance(value, dict) else POSITIVE(name, value),
        "alignment": one_of(*Alignment),
        "mask": _origin,
        "trim": WHOLE,
        "attributes": _each(_attribute),
    },
)


def require_consistent(entry: Entry) -> None:
    own = entry.own
    _require_one_source(own)
    patterns.checked(entry.name)
    timed_by_name = "time" in patterns.part_names(own.get("files", ""))
    ways = [key for key in ("time", "rate", "index", "ranges", "starts") if key in own] + ["{time}"] * timed_by_name
    if len(ways) > 1:
        raise UsageError(f"{ways[0]} and {ways[1]} both say where its rows go. Remove one.")
    needs = {"starts": "stops", "stops": "starts", "dtype": "shape", "time_unit": "files" if timed_by_name else "time"}
    for key, needed in needs.items():
        if key in own and needed not in own:
            raise UsageError(f"{key} goes with {needed}." + " A type is changed with --cast." * (key == "dtype"))
    for source, unfit in (("video", "paths shape match item"), ("files", "columns paths shape match item")):
        for key in unfit.split() if source in own else ():
            if key in own:
                raise UsageError(f"{key} has no meaning with {source}. Remove it.")
