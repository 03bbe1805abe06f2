"""What the user says of single episodes, and which of their steps to keep."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from episodio.model.errors import UsageError
from episodio.options.base import REPEATED, OptionGroup, Value, option, switch


def _parse_path(flag: str, path: Any) -> str:
    if not (text := str(path) if hasattr(path, "iterdir") else os.fspath(path)).strip():
        raise UsageError(f"{flag} needs the name of a file.")
    return text


def _parse_trim(flag: str, given: Any) -> str:
    if isinstance(given, slice) and given.step in (None, 1):
        given = given.start, given.stop
    text = ":".join("" if at is None else str(at) for at in given) if isinstance(given, tuple | list) else str(given)
    if not re.fullmatch(r"(-?[0-9]{1,18})?:(-?[0-9]{1,18})?", text := text.replace(" ", "")):
        raise UsageError(f"{flag} takes the steps to keep as START:STOP, such as 10:-5, 10: or :200, not {given!r}.")
    return text


def _parse_wordings(flag: str, given: Any) -> dict[str, str]:
    """Commas are part of an instruction, so each flag is one pair."""
    pairs = list(given.items()) if isinstance(given, Mapping) else []
    for text in () if isinstance(given, Mapping) else [given] if isinstance(given, str) else given:
        if len(sides := re.split(r"(?<!\\)=", text)) != 2:
            raise UsageError(f"{flag} takes OLD=NEW, with \\= for a = within either, not {text!r}.")
        pairs.append((sides[0].replace("\\=", "="), sides[1].replace("\\=", "=")))
    wordings = {old.strip(): new.strip() for old, new in pairs}
    if len(wordings) < len(pairs) or not all((*wordings, *wordings.values())):
        raise UsageError(f"{flag} takes OLD=NEW, once for each OLD, not {given!r}. --task fills in empty ones.")
    return wordings


_WORDINGS = Value(_parse_wordings, (str, list, dict), REPEATED)


@dataclass(frozen=True)
class Curation(OptionGroup):
    """Labels apply before episodes are chosen, and the cuts after."""

    title = "labelling and trimming, in this order"
    labels: str | None = option(
        Value(_parse_path), "FILE.csv", "by episode: task, keep, start, stop, split, ending, and values of your own"
    )
    replace_task: Mapping[str, str] | None = option(_WORDINGS, "OLD=NEW", "correct one wording everywhere")
    trim: str | None = option(Value(_parse_trim), "START:STOP", "keep these steps, as a Python slice does: 10:-5")
    trim_idle: bool = switch("cut the rests at both ends, but for 0.2 s")
    drop_noops: bool = switch("drop the steps in which nothing moves")

    @property
    def steps(self) -> slice:
        return slice(*(int(bound) if bound else None for bound in (self.trim or ":").split(":")))

    @property
    def cuts_steps(self) -> bool:
        return bool(self.trim or self.trim_idle or self.drop_noops)
