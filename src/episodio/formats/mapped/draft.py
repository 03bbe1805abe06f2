"""Writing the lines of a mapping file. Whatever a source's names hold, they stay within their strings and comments."""

import json
import re
import textwrap
from typing import Any

from episodio.formats.mapped.mapping import MAPPING_VERSION

_WIDTH = 118


def heading(obstacle: str = "") -> list[str]:
    state = f"does not convert yet: {obstacle}" if obstacle else "converts as it stands."
    text = f"A draft, which {state} Answer the questions in its comments, and edit it to suit."
    return [comment(text), setting("mapping_version", MAPPING_VERSION)]


def comment(text: str) -> str:
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    return "\n".join(
        f"# {line}" for line in textwrap.wrap(plain, _WIDTH, break_long_words=False, break_on_hyphens=False)
    )


def setting(name: str, value: Any) -> str:
    """A dict becomes an inline table, as an entry under [fields] is."""
    return f"{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _value(name)} = {_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(setting(name, inner) for name, inner in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(float(value))
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
