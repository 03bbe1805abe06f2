"""A conversion's options, kept in a TOML file."""

import codecs
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from episodio.model.errors import UsageError, unknown_name
from episodio.options.base import COUNT, WHOLE, WORDS, OptionGroup, Value, declared, parse_text
from episodio.storage.files import locate
from episodio.storage.remote import is_url

RECIPE_VERSION = 1  # It grows by new keys, which an older release refuses by name.

_SOURCES = Value(parse_text, (str, list), items=(str, dict))
_SOURCE_KEYS = {"path": WORDS, "name": WORDS, "repeat": COUNT}
_OWN_KEYS = {"sources": _SOURCES, "output": WORDS, "to": WORDS, "recipe_version": WHOLE}
_TYPES = {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}
_TYPES |= {list: "a list", dict: "a table"}
_OTHER_NAMES = {"from": "source_format", "for": "trainer", "source": "sources"}


def with_recipe(options: Mapping[str, Any], *groups: type[OptionGroup]) -> dict[str, Any]:
    """The options that were given, over those of the recipe that they name. None is not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if "recipe" not in given:
        return given
    keys = {name: option.value for name, option in declared(*groups).items() if option.value.in_recipe}
    recipe = _read_recipe(locate(given.pop("recipe")), keys)
    if given.keys() & {"stride", "resample"}:  # Two ways to say one thing.
        recipe = {name: value for name, value in recipe.items() if name not in ("stride", "resample")}
    return recipe | given


def _read_recipe(path: Path, keys: Mapping[str, Value]) -> dict[str, Any]:
    """Relative paths in it start from its own folder."""
    try:
        options = _options(path, parse_toml(read_toml(path, "recipe"), "recipe"), {**keys, **_OWN_KEYS})
        if options.pop("recipe_version", RECIPE_VERSION) > RECIPE_VERSION:
            raise UsageError("it is for a newer Episodio. Upgrade it.")
        if "sources" in options:
            sources = [options["sources"]] if isinstance(options["sources"], str) else options["sources"]
            options["sources"] = [_source(path, number, source, keys) for number, source in enumerate(sources, 1)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return options


def _source(recipe: Path, number: int, source: str | dict[str, Any], keys: Mapping[str, Value]) -> Any:
    if isinstance(source, str):
        return _beside(recipe, source)
    try:
        options = _options(recipe, source, {**keys, **_OWN_KEYS, **_SOURCE_KEYS})
        if "path" not in options:
            raise UsageError('it needs a path, as in path = "data/".')
        return options
    except UsageError as error:
        raise UsageError(f"source {number}: {error}") from None


def _options(recipe: Path, table: Mapping[str, Any], keys: Mapping[str, Value]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        name = _OTHER_NAMES.get(name, name)
        if name not in keys:
            raise unknown_name("option", key, sorted({*keys, "from"} - {"source_format"}))
        if name in options:
            raise UsageError(f"{key} is given twice, under two spellings. Remove one.")
        options[name] = _checked(key, value, keys[name])
    for name in options.keys() & {"output", "path", "labels", "map", "msg"}:
        options[name] = _beside(recipe, options[name])
    return options


def read_toml(path: Path, what: str) -> str:
    """The text of a recipe or a mapping, as any editor saves it."""
    try:
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell saves text.
        return content.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UsageError(f"the {what} cannot be read ({error.strerror or error}). Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"the {what} is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "Text needs straight quotes, and a path with backslashes needs single ones."
        raise UsageError(f"the {what} is not valid TOML: {error}. {advice}") from None


def _checked(key: str, value: Any, wanted: Value) -> Any:
    """Only its type. The option's own parser then judges it."""
    if type(value) not in wanted.in_recipe:
        raise UsageError(f"{key} takes {' or '.join(map(_TYPES.__getitem__, wanted.in_recipe))}, not {value!r}.")
    value = dict(_undotted(value)) if isinstance(value, dict) else value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if type(item) not in wanted.items:
            raise UsageError(f"{key} cannot hold {item!r}. Put text in quotes.")
    return value


def _undotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads the bare key observation.state as a table within a table."""
    for key, value in table.items():
        yield from _undotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _beside(recipe: Path, text: str) -> Path:
    if not text.strip() or any(letter < " " for letter in text):
        raise UsageError(f"{text!r} is not a path. One with backslashes needs single quotes.")
    path = locate(text)
    return path if is_url(text) or path.is_absolute() else recipe.parent / text
