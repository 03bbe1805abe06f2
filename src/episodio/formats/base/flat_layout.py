"""Which rows of each array in a flat file are an episode's."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from episodio.containers.blocks import BlockedArray
from episodio.formats.base.marks import Arrays, sign_of
from episodio.model.columns import Column, column_or_error, held_row
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeRef
from episodio.transforms.alignment import REPEATED, final_observation_notes, with_final_row

_OF_EPISODES = re.compile(
    r"(?<![a-z])(episode|ep|traj|trajectory|rollout|demo|return|reward|score|success|seed|task|instruction|id|len|length)"
    r"(e?s)?(?![a-z])"
)
_SHORT_VECTOR = 4  # A position, a colour or a quaternion.


def row_counter(fields: Mapping[str, Field], arrays: Arrays) -> str:
    """The array that surely has one row a step."""
    for role in (Role.ACTION, Role.REWARD, Role.TERMINAL, Role.TIMEOUT):
        if keys := [key for key, spec in fields.items() if spec.role is role]:
            return max(keys, key=lambda key: arrays[key].shape[0])
    counts = Counter(arrays[key].shape[0] for key in fields)
    return max(fields, key=lambda key: (counts[arrays[key].shape[0]], arrays[key].shape[0]))


class FlatLayout(NamedTuple):
    counter: str
    rows: int
    episodes: int
    finals: int = 0  # Rows of final observations: one for each episode, or one for the last alone.

    @classmethod
    def of(cls, counter: str, episodes: int, fields: Mapping[str, Field], arrays: Arrays) -> "FlatLayout":
        rows = arrays[counter].shape[0]
        extra = {arrays[key].shape[0] - rows for key, spec in fields.items() if spec.role is Role.OBSERVATION}
        return cls(counter, rows, episodes, next((n for n in (episodes, 1) if n in extra and rows), 0))

    @property
    def alignment(self) -> Alignment:
        return Alignment.FINAL_ROW if self.finals else Alignment.TRANSITIONS

    def has_steps(self, length: int) -> bool:
        return length in (self.rows, self.rows + self.finals)

    def table_columns(self, ends: np.ndarray) -> dict[str, np.ndarray]:
        steps = np.diff(ends, prepend=-1)
        return {"start": ends + 1 - steps, "length": steps + self.alignment.extra_rows}

    def notes(self, schema: Schema, arrays: Arrays) -> list[Note]:
        if not self.finals:
            return []
        short = [key for key in schema.fields if key in arrays and arrays[key].shape[0] == self.rows]
        # After a reset the next row is another episode's, so only the last episode has its own final observation.
        lacking = schema.fields if self.finals < self.episodes else short
        held = [key for key in lacking if schema.role_of(key) is Role.OBSERVATION or key not in short]
        return [*final_observation_notes(schema, short), *map(REPEATED.about, held)]

    def dealt_notes(self, schema: Schema, arrays: Arrays, is_proven: bool = False) -> list[Note]:
        """An array of the whole file may have a row for each episode by chance. `is_proven`: it is no chance."""
        count, notes = self.episodes, []
        is_usual = count <= _SHORT_VECTOR or any(spec.shape == (count,) for spec in schema.fields.values())
        for key, spec in schema.attributes.items():
            if key not in arrays or arrays[key].shape != (count, *spec.shape):
                continue
            is_named = spec.role or sign_of(key) or _OF_EPISODES.search(key.lower())
            kind, text = Kind.INFO, "has as many rows as there are episodes ({count}), so each gets one"
            if is_usual and spec.shape in ((), (count,)) and not (is_named or is_proven):
                kind = Kind.WARNING
                text += ". If it describes the whole file, save it with a first axis of 1, or --drop it"
            notes.append(Note(kind, "per-episode", key, text, count=count))
        return notes

    def column(self, key: str, array: BlockedArray, role: Role | None, ref: EpisodeRef, position: int) -> Column:
        """`position`: the episode's in its file. An array of the wrong length fails only when it is read."""
        length = array.shape[0]
        if not self.has_steps(length):
            return refusing(array, self.counter, self.rows, ref.length).column()
        if not self.finals:
            return array.column(ref.start, ref.length)
        if length == self.rows:
            return column_or_error(key, with_final_row, array.column(ref.start, ref.length - 1), role)
        if self.finals == self.episodes:
            return array.column(ref.start + position, ref.length)
        if position == self.episodes - 1:
            return array.column(ref.start, ref.length)
        return held_row(array.column(ref.start, ref.length - 1))


def refusing(array: BlockedArray, counter: str, rows: int, length: int) -> BlockedArray:
    """For an array of the wrong length: `length` rows that fail when they are read, so that --drop saves the rest."""

    def refuse(start: int, stop: int) -> np.ndarray:
        raise DataError(f"it has {array.shape[0]} rows, but {counter} has {rows}. Make the file again, or --drop it.")

    return BlockedArray(refuse, (length, *array.shape[1:]), array.dtype)


def episode_value(spec: Field) -> Field:
    """A field as a value of the episode, which has no part in training."""
    return replace(spec, role=spec.role if spec.role is Role.TASK else None)
