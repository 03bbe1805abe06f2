"""A conversion's options, kept in a TOML file."""

import codecs
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from episodio.model.errors import UsageError, unknown_name
from episodio.storage.files import locate
from episodio.storage.remote import is_url

RECIPE_VERSION = 1

# What each option holds. Its own parser then judges the value.
_KINDS: dict[tuple[str, tuple[type, ...]], str] = {
    ("text in quotes", (str,)): "output to source_format boundaries last_row jpeg_order where task name images "
    "video_codec engine address",
    ("true or false", (bool,)): "skip_bad dedupe verify lossless overwrite dry_run progress",
    ("a whole number", (int,)): "recipe_version max_steps stride seed crf workers",
    ("a number", (int, float)): "fps resample",
    ("text or a whole number", (str, int)): "top shard_size",
    ("text or a list", (str, list)): "sources keep drop",
    ("true, text or a list", (bool, str, list)): "swap_channels",
    ("text, a whole number or a list", (str, int, list)): "episodes",
    ("text, a list or a table", (str, list, dict)): "crop resize flip slice join cast rename split",
}
OPTIONS = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_OTHER_NAMES = {"from": "source_format", "source": "sources"}
_HOLDS_NUMBERS = ("episodes", "crop", "resize", "split")


def with_recipe(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, over those of the recipe that they name. None is not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if "recipe" not in given:
        return given
    recipe = read_recipe(locate(given.pop("recipe")))
    if given.keys() & {"stride", "resample"}:  # Two ways to say one thing.
        recipe = {name: value for name, value in recipe.items() if name not in ("stride", "resample")}
    return recipe | given


def read_recipe(path: Path) -> dict[str, Any]:
    """Relative paths in it start from its own folder."""
    options: dict[str, Any] = {}
    try:
        for key, value in _parsed(path).items():
            name = key.lower().replace("-", "_")
            name = _OTHER_NAMES.get(name, name)
            if name not in OPTIONS:
                raise unknown_name("option", key, sorted({*OPTIONS, "from"} - {"source_format"}))
            if name in options:
                raise UsageError(f"{key} is given twice, under two spellings. Remove one.")
            options[name] = _checked(name, key, value)
        if options.pop("recipe_version", RECIPE_VERSION) > RECIPE_VERSION:
            raise UsageError("it is for a newer Episodio. Upgrade it.")
        if "sources" in options:
            sources = options["sources"]
            options["sources"] = [_beside(path, text) for text in ([sources] if isinstance(sources, str) else sources)]
        if "output" in options:
            options["output"] = _beside(path, options["output"])
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return options


def _parsed(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell saves text.
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise UsageError(f"the recipe cannot be read ({error.strerror or error}). Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError("the recipe is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "Text needs straight quotes, and a path with backslashes needs single ones."
        raise UsageError(f"the recipe is not valid TOML: {error}. {advice}") from None


def _checked(name: str, key: str, value: Any) -> Any:
    wanted, types = OPTIONS[name]
    if type(value) not in types:
        raise UsageError(f"{key} takes {wanted}, not {value!r}.")
    if isinstance(value, dict):
        value = dict(_undotted(value))
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    for item in items:
        is_nested = isinstance(item, list) and isinstance(value, dict) and name in ("join", "crop", "resize")
        for leaf in item if is_nested else [item]:
            if not (isinstance(leaf, str) or (name in _HOLDS_NUMBERS and type(leaf) in (int, float))):
                raise UsageError(f"{key} cannot hold {leaf!r}. Put text in quotes.")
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
