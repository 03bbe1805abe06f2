"""LIBERO, whose observations are one step late: row t holds what was seen after action t.

So the reader gives N+1 rows, with the first observation repeated, and the writer takes that row away again.
"""

import json
from collections.abc import Mapping
from typing import Any

from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, Field

MARK = "problem_info"  # The attribute of `data` that only LIBERO writes.
TIMING = "observation_timing"  # Ours, for a file that has LIBERO's attributes but robomimic's rows.
TASK = "language_instruction"
_FIRST = "LIBERO has no observation before the first action, so the one after it is repeated"
_LAST = "LIBERO has no value after the last action, so the last one is repeated"


def is_libero(metadata: Mapping[str, Any]) -> bool:
    return MARK in metadata and TIMING not in metadata


def instruction(metadata: Mapping[str, Any]) -> str | None:
    if MARK not in metadata:
        return None
    text = json.loads(metadata[MARK]).get(TASK)
    # Some files hold it as a list of words, and some in a second pair of quotes.
    return None if text is None else (" ".join(text) if isinstance(text, list) else str(text)).strip('"')


def is_late(key: str) -> bool:
    return key.startswith("obs/") or key == "robot_states"


def timing_notes(fields: Mapping[str, Field]) -> list[Note]:
    held = (key for key, spec in fields.items() if spec.role not in ACTION_SIDE and key != TASK)
    return [Note(Kind.INVENTED, "libero-timing", key, _FIRST if is_late(key) else _LAST) for key in held]
