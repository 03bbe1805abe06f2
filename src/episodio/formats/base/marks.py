"""The arrays with which people mark where episodes end in a flat file, by their common names."""

import re
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from episodio.model.limits import require_within
from episodio.model.schema import Field, Role, infer_field

Arrays = Mapping[str, Any]  # Each has a shape and a dtype, and is sliced by row.

_EPISODE = "(episode|ep|traj|trajectory|path|rollout|demo)s?_?"
_BLOCK_ROWS = 1 << 20


class Sign(Enum):
    """What a name says. The first four are flags, which may be set where no episode ends."""

    TERMINAL = "(is_)?(terminals?|terminateds?|terminations?)|absorbing"
    CONTINUES = "masks?|not_?dones?|non_?terminals?"
    TIMEOUT = "(is_)?(time_?outs?|truncateds?|truncations?|truncs)|timelimit[._]truncated"
    DONE = "(is_)?dones?(_float)?"
    LAST = f"is_last|lasts?|(is_)?({_EPISODE})?end(s|_idxs?|_indices)?|{_EPISODE}(terminals?|dones?)|end_of_episode"
    FIRST = f"is_first|firsts?|is_init|new_episode|(is_)?({_EPISODE})?(start(s|_idxs?|_indices)?|offsets?)|indices"
    NUMBER = f"{_EPISODE}(index|indices|idxs?|ids?|num|numbers?)?|tids"
    STEP = f"({_EPISODE}|time_?)?steps?(_idx|_index|_id)?|frame_(index|idx)"
    LENGTH = f"({_EPISODE})?(lens?|lengths?)"


FLAG_SIGNS = (Sign.TERMINAL, Sign.CONTINUES, Sign.TIMEOUT, Sign.DONE)
_FLAG_ROLES = {Sign.TERMINAL: Role.TERMINAL, Sign.TIMEOUT: Role.TIMEOUT, Sign.LAST: Role.LAST, Sign.FIRST: Role.FIRST}
_SHORT_NAMES = {"acts": "action", "act": "action", "acs": "action", "rews": "reward", "rew": "reward"}
_NEXT = re.compile(r"(?:next|new)[_/.]?(.+)|([^/]+?)(?:_next|_new|_tp1|2)")
_OBSERVED = re.compile(r"(obs|observations?|states?)([/.].+)?")


class Mark(NamedTuple):
    key: str
    sign: Sign
    ends: np.ndarray  # The rows that it gives as an episode's last.
    is_flag: bool = True  # Set on single rows, unlike a counter or a list.


@lru_cache(1024)
def sign_of(key: str) -> Sign | None:
    name = re.sub(r"^(infos?|meta|data|next)[/.]", "", key.lower())
    return next((sign for sign in Sign if re.fullmatch(sign.value, name)), None)


def twins(arrays: Arrays) -> dict[str, str]:
    """For each observation, the array that holds it one step later."""
    found = {}
    for later in arrays:
        match = _NEXT.fullmatch(later)
        if match and (named := _OBSERVED.fullmatch(match[1] or match[2])):
            stems = (named[1], "observations", "observation", "obs", "states", "state", f"{named[1]}_old")
            key = next((key for stem in stems if (key := stem + (named[2] or "")) in arrays), None)
            if key and arrays[key].shape == arrays[later].shape:
                found[key] = later
    return found


def flat_fields(specs: Mapping[str, Field], arrays: Arrays, unnamed: Role | None) -> dict[str, Field]:
    """With roles. No mark is taken for an observation, and of several flags of a kind only one has the role."""
    fields = {key: infer_field(_SHORT_NAMES.get(key, key), spec, unnamed) for key, spec in specs.items()}
    for key, spec in fields.items():
        if (sign := sign_of(key)) and spec.shape in ((), (1,)) and spec.role in (None, Role.OBSERVATION):
            role = _FLAG_ROLES.get(sign) if "/" not in key and _is_flag(arrays[key]) else None
            fields[key] = replace(spec, role=None if any(s.role is role for s in fields.values()) else role)
    for key, later in twins(arrays).items():
        if key in fields and later in fields:
            fields[key] = replace(fields[key], role=Role.OBSERVATION)
            fields[later] = replace(fields[later], role=Role.NEXT_OBSERVATION, label=fields[key].label)
    return fields


def _is_flag(array: Any) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isin(array[:_BLOCK_ROWS], (0, 1)).all())


def find_marks(arrays: Arrays, rows: int) -> tuple[list[Mark], list[str]]:
    """Those that can be used, and the doubts about others. What lies under `infos` counts only if nothing else does."""
    named = {key: sign for key in arrays if (sign := sign_of(key)) and arrays[key].dtype.kind in "biufOSU"}
    marks: list[Mark] = []
    doubts = []
    for key, sign in sorted(named.items(), key=lambda item: item[0].startswith("info")):
        array = arrays[key]
        if key.startswith("info") and any(len(m.ends) and not m.key.startswith("info") for m in marks):
            break
        if array.dtype.kind in "OSU" and sign is not Sign.NUMBER:
            continue
        if array.shape[1:] not in ((), (1,)):
            if len(array.shape) <= 3 and sign in (Sign.TERMINAL, Sign.TIMEOUT, Sign.DONE):
                doubts.append(f"{key} has several flags in a row, so episodes may lie side by side")
            continue
        require_within("array", array.shape[0] * array.dtype.itemsize)
        mark = _from_rows(key, sign, array) if array.shape[0] == rows else None
        if mark is None and sign in (Sign.LAST, Sign.FIRST, Sign.NUMBER, Sign.LENGTH) and array.dtype.kind in "iuf":
            mark = _from_list(key, sign, np.ravel(array[:]), rows)
            if mark is None and array.shape[0] != rows and sign is not Sign.NUMBER and re.match(_EPISODE, key):
                doubts.append(misfit(key, rows))
        marks += [mark] if mark else []
    return marks, doubts


def misfit(key: str, rows: int) -> str:
    return f"{key} does not fit the {rows} rows"


def _from_rows(key: str, sign: Sign, array: Any) -> Mark | None:
    if sign is Sign.LENGTH:
        return None
    if sign in (Sign.NUMBER, Sign.STEP):
        values = np.ravel(array[:])
        if sign is Sign.NUMBER:
            ends = np.flatnonzero(values[1:] != values[:-1])
            return Mark(key, sign, ends, False) if len(ends) and 2 * len(ends) < len(values) else None
        ends = np.flatnonzero(values[1:] <= values[:-1])
        restarts = values[ends + 1]
        is_counter = 0 < 2 * len(ends) < len(values) and restarts[0] in (0, 1) and (restarts == restarts[0]).all()
        return Mark(key, sign, ends, False) if is_counter else None
    found = [np.empty(0, np.int64)]
    for start in range(0, array.shape[0], _BLOCK_ROWS):
        values = np.ravel(array[start : start + _BLOCK_ROWS])
        set_rows = np.flatnonzero(values)
        if sign not in (Sign.TERMINAL, Sign.TIMEOUT, Sign.DONE) and (values[set_rows] != 1).any():
            return None
        found.append((np.flatnonzero(values == 0) if sign is Sign.CONTINUES else set_rows) + start)
    flagged = np.concatenate(found)
    if sign is Sign.FIRST:  # Row 0 alone says that the file is one episode, as a flag on the last row does.
        return Mark(key, sign, np.sort((flagged - 1) % max(1, array.shape[0])), False)
    return Mark(key, sign, flagged)


def _from_list(key: str, sign: Sign, values: np.ndarray, rows: int) -> Mark | None:
    """One number an episode: its length, its first row, its last, or the row after that."""
    if not len(values) or not np.isfinite(values).all() or (values % 1).any() or values.max() > rows:
        return None
    stops = values.astype(np.int64)
    if sign is Sign.LENGTH:
        stops = np.cumsum(stops)
    elif sign is Sign.LAST:
        stops += stops[-1] == rows - 1
    elif sign is Sign.FIRST and (stops[0] == 0 or key == "indices") and len(stops) < rows:
        stops = np.append(stops[int(stops[0] == 0) : len(stops) - int(stops[-1] == rows)], rows)
    elif stops[0] == 0 and len(stops) < rows:
        stops = stops[1:]
    else:
        return None
    fits = len(stops) and stops[-1] == rows and (np.diff(stops, prepend=0) > 0).all()
    return Mark(key, sign, stops - 1, False) if fits else None
