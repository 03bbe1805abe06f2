"""One episode, and the check that it is what its schema says."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from episodio.model.columns import Column
from episodio.model.errors import DataError, listing
from episodio.model.notes import Note
from episodio.model.schema import Field, Role, Schema, array_dtype, dtype_name

DEFAULT_SPLIT = "train"


class Ending(StrEnum):
    TERMINATED = "terminated"
    TRUNCATED = "truncated"
    UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Episode:
    columns: Mapping[str, Column]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    ending: Ending = Ending.UNKNOWN
    split: str = DEFAULT_SPLIT
    name: str = ""  # What its source calls it.
    remarks: tuple[Note, ...] = ()  # Findings that only the values could show; a run counts and reports them.

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def with_columns(self, changed: Mapping[str, Column]) -> "Episode":
        return replace(self, columns={**self.columns, **changed})

    def remarking(self, *notes: Note) -> "Episode":
        return replace(self, remarks=(*self.remarks, *notes)) if notes else self


def ending_from_flags(columns: Mapping[str, Column], schema: Schema) -> Ending:
    def ends_with(role: Role) -> bool:
        return any(len(columns.get(key, ())) and np.any(columns[key][-1]) for key in schema.with_role(role))

    if ends_with(Role.TERMINAL):
        return Ending.TERMINATED
    return Ending.TRUNCATED if ends_with(Role.TIMEOUT) or ends_with(Role.LAST) else Ending.UNKNOWN


def episode_return(episode: Episode, schema: Schema) -> float | None:
    key = schema.key_of(Role.REWARD)
    if key is None:
        return None
    return float(np.asarray(episode.columns[key])[schema.alignment.transition_rows].sum(dtype=np.float64))


def episode_task(episode: Episode, schema: Schema) -> str | None:
    """The first instruction that is not empty."""
    if key := schema.key_of(Role.TASK):
        return next((text for text in np.asarray(episode.columns[key]) if text), "")
    return next((str(episode.attributes[k]) for k, spec in schema.attributes.items() if spec.role is Role.TASK), None)


def unequal_lengths(episode: Episode) -> str:
    """For a message; empty if all columns have one length."""
    by_length: dict[int, list[str]] = {}
    for key, column in episode.columns.items():
        by_length.setdefault(len(column), []).append(key)
    if len(by_length) < 2:
        return ""
    return "; ".join(f"{length} rows in {listing(keys)}" for length, keys in by_length.items())


def require_equal_lengths(episode: Episode) -> None:
    if len(set(map(len, episode.columns.values()))) > 1:
        groups = unequal_lengths(episode)
        raise DataError(f"its columns differ in length: {groups}. Repair the episode or leave it out.")


def require_schema(episode: Episode, schema: Schema) -> None:
    for found, expected in ((episode.columns, schema.fields), (episode.attributes, schema.attributes)):
        if found.keys() != expected.keys():
            key = min(found.keys() ^ expected.keys())
            state = "is missing here" if key in expected else "is here but not in the other episodes"
            raise DataError(f"field {key} {state}. Choose the fields that all episodes have with --keep or --drop.")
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
        raise DataError(f"field {key} is {Field(dtype_name(dtype), shape)} here, but {spec} in the dataset. {advice}.")
