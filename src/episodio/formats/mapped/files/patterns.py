"""Names with holes: {part} and * within one level, {**part} and **/ across levels. {{, }} and {*} are plain text."""

import re
from collections.abc import Mapping
from functools import lru_cache

from episodio.model.errors import UsageError

_TOKEN = re.compile(r"\{\{|\}\}|\{\*\}|\{(\*\*)?([A-Za-z_][A-Za-z0-9_]*)\}|\*\*/|\*+|[{}]")
_SUFFIX = re.compile(r"(?i)\.(h5|hdf5|npz|csv|jpg|png|mp4)$")  # In any case, and .h5 for .hdf5.
_PLAIN = {"{{": "{", "}}": "}", "{*}": "*"}
_NUMBERS = {"step": r"(?<!\d)\d+", **dict.fromkeys(("time", "number"), r"(?<!\d)(?<!\d\.)\d+(?:\.\d+)?")}

Parts = Mapping[str, str]


def checked(pattern: str) -> str:
    if any(token[0] in "{}" for token in _TOKEN.finditer(pattern) if len(token[0]) == 1):
        raise UsageError(f"{pattern!r} has a stray brace. A part is written as {{name}}, and a plain brace twice.")
    return pattern


def part_names(pattern: str) -> list[str]:
    return list(dict.fromkeys(token[2] for token in _TOKEN.finditer(pattern) if token[2]))


def escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}").replace("*", "{*}")


def fill(pattern: str, parts: Parts) -> str:
    """Still a pattern, with the other parts left open."""
    return _TOKEN.sub(lambda token: escape(parts[token[2]]) if token[2] in parts else token[0], pattern)


def as_text(pattern: str) -> str:
    return _TOKEN.sub(lambda token: _PLAIN.get(token[0], token[0]), pattern)


def is_plain(pattern: str) -> bool:
    return all(token[0] in _PLAIN for token in _TOKEN.finditer(pattern))


def match(pattern: str, name: str, numbered: bool = False) -> dict[str, str] | None:
    """`numbered`: {step}, {time} and {number} stand for numbers alone."""
    found = _compiled(pattern, numbered).fullmatch(name)
    return found.groupdict() if found else None


@lru_cache(256)
def _compiled(pattern: str, numbered: bool) -> re.Pattern[str]:
    pieces, seen, at = [], set(), 0
    for token in _TOKEN.finditer(pattern):
        pieces.append(re.escape(pattern[at : token.start()]))
        at, name = token.end(), token[2]
        if name in seen:
            pieces.append(f"(?P={name})")
        elif name:
            seen.add(name)
            pieces.append(
                f"(?P<{name}>{_NUMBERS[name] if numbered and name in _NUMBERS else '.+' if token[1] else '[^/]+'})"
            )
        elif token[0].startswith("*"):
            pieces.append("(?:.*/)?" if token[0] == "**/" else "[^/]*")
        else:
            pieces.append(re.escape(_PLAIN.get(token[0], token[0])))
    end = re.escape(pattern[at:])
    if suffix := _SUFFIX.search(pattern, at):
        spellings = "h5|hdf5" if suffix[1].lower() in ("h5", "hdf5") else suffix[1]
        end = rf"{re.escape(pattern[at : suffix.start()])}\.(?i:{spellings})"
    return re.compile("".join(pieces) + end, re.DOTALL)
