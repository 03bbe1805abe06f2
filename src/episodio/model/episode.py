"""One episode, the check that it is what its schema says, and segments of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from episodio.model.columns import Column, Unreadable
from episodio.model.errors import DataError, field_error, listing
from episodio.model.inventory import Item
from episodio.model.notes import Note
from episodio.model.schema import END_FLAGS, Alignment, Field, Role, Schema, array_dtype, dtype_name

DEFAULT_SPLIT = "train"


class Ending(StrEnum):
    TERMINATED = "terminated"
    TRUNCATED = "truncated"
    UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class EpisodeData:
    columns: Mapping[str, Column]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    ending: Ending = Ending.UNKNOWN
    split: str = DEFAULT_SPLIT
    name: str = ""  # What its source calls it.
    left: tuple[Item, ...] = ()  # What its storage holds besides, and the reader did not claim.
    notes: tuple[Note, ...] = ()  # Findings that only the values could show; a run counts and reports them.
    number: int = 0  # Its position in its source.

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def with_columns(self, changed: Mapping[str, Column]) -> "EpisodeData":
        return replace(self, columns={**self.columns, **changed})

    def with_notes(self, *notes: Note) -> "EpisodeData":
        return replace(self, notes=(*self.notes, *notes)) if notes else self


def ending_from_flags(columns: Mapping[str, Column], schema: Schema) -> Ending:
    def ends_with(role: Role) -> bool:
        return any(len(columns.get(key, ())) and np.any(columns[key][-1]) for key in schema.with_role(role))

    if ends_with(Role.TERMINAL):
        return Ending.TERMINATED
    return Ending.TRUNCATED if ends_with(Role.TIMEOUT) or ends_with(Role.LAST) else Ending.UNKNOWN


def episode_return(episode: EpisodeData, schema: Schema) -> float | None:
    key = schema.key_of(Role.REWARD)
    if key is None:
        return None
    return float(np.asarray(episode.columns[key])[schema.alignment.transition_rows].sum(dtype=np.float64))


def episode_task(episode: EpisodeData, schema: Schema) -> str | None:
    """The first instruction that is not empty."""
    if key := schema.key_of(Role.TASK):
        return next((text for text in np.asarray(episode.columns[key]) if text), "")
    return next((str(episode.attributes[k]) for k, spec in schema.attributes.items() if spec.role is Role.TASK), None)


def unequal_lengths(episode: EpisodeData) -> str:
    """For a message; empty if all columns have one length."""
    by_length: dict[int, list[str]] = {}
    for key, column in episode.columns.items():
        by_length.setdefault(len(column), []).append(key)
    if len(by_length) < 2:
        return ""
    return "; ".join(f"{length} rows in {listing(keys)}" for length, keys in by_length.items())


def require_readable(episode: EpisodeData) -> None:
    for column in (*episode.columns.values(), *episode.attributes.values()):
        if isinstance(column, Unreadable):
            raise column.error


def require_equal_lengths(episode: EpisodeData) -> None:
    require_readable(episode)
    if len(set(map(len, episode.columns.values()))) > 1:
        groups = unequal_lengths(episode)
        raise DataError(f"its columns differ in length: {groups}. Repair the episode or leave it out.")


def require_schema(episode: EpisodeData, schema: Schema) -> None:
    require_equal_lengths(episode)
    for found, expected in ((episode.columns, schema.fields), (episode.attributes, schema.attributes)):
        if found.keys() != expected.keys():
            key, *others = sorted(found.keys() ^ expected.keys())
            state = "is missing here" if key in expected else "is here but not in the other episodes"
            state += f" (the episodes also differ in {listing(others, 30)})" if others else ""
            raise field_error(key, f"{state}. Choose the fields that all episodes have with --keep or --drop.")
    for key, spec in schema.fields.items():
        column = episode.columns[key]
        shape = column.shape[1:]
        if (shape != spec.shape or column.dtype != array_dtype(spec.dtype)) and not spec.is_ragged:
            _require_field(key, spec, column.dtype, shape)
    for key, spec in schema.attributes.items():
        if not spec.is_ragged:
            value = np.asarray(episode.attributes[key])
            _require_field(key, spec, value.dtype, value.shape)


def _require_field(key: str, spec: Field, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if shape != spec.shape or (dtype != spec.dtype if spec.is_numeric else dtype_name(dtype) != spec.dtype):
        advice = "Give all frames one size with --resize" if spec.image else "Leave the field out with --drop"
        if shape == spec.shape and spec.is_numeric:
            advice = f"Give it one type with --cast {key}=DTYPE"
        raise field_error(key, f"is {Field(dtype_name(dtype), shape)} here, but {spec} in the dataset. {advice}.")


def segment_bounds(rows: int, max_steps: int, alignment: Alignment) -> list[tuple[int, int]]:
    """Where there are N+1 rows, one segment's final observation is the next one's first."""
    extra = alignment.extra_rows
    return [(start, min(start + max_steps + extra, rows)) for start in range(0, rows - extra, max_steps)]


def cut_segment(schema: Schema, start: int, stop: int, episode: EpisodeData) -> EpisodeData:
    require_equal_lengths(episode)
    columns = {key: column[start:stop] for key, column in episode.columns.items()}

    def set_row(row: int, value: int, *roles: Role) -> None:
        for key, spec in schema.with_role(*roles).items():
            if key in columns and spec.is_numeric:
                columns[key] = values = np.array(columns[key])
                values[row] = value

    is_last = stop == len(episode)
    if start:
        set_row(0, 1, Role.FIRST)
        if schema.alignment is not Alignment.TRANSITIONS:
            set_row(0, 0, *END_FLAGS)
        if schema.alignment is Alignment.ARRIVAL:
            set_row(0, 0, Role.ACTION, Role.REWARD)
            set_row(0, 1, Role.DISCOUNT)
    if not is_last:
        set_row(-1, 1, Role.LAST, Role.TIMEOUT)
        if schema.alignment is Alignment.FINAL_ROW:
            set_row(-1, 0, Role.ACTION, Role.REWARD, Role.DISCOUNT)
    return replace(episode, columns=columns, ending=episode.ending if is_last else Ending.TRUNCATED)
