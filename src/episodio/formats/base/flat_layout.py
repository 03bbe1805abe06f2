"""Which rows of each array in a flat file are an episode's."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from episodio.containers.blocks import BlockedArray
from episodio.formats.base.marks import Arrays
from episodio.model.columns import Column, column_or_error, held_row
from episodio.model.errors import DataError
from episodio.model.notes import Note
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeRef
from episodio.transforms.alignment import REPEATED, final_observation_notes, with_final_row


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

    def column(self, key: str, array: BlockedArray, role: Role | None, ref: EpisodeRef, position: int) -> Column:
        """`position`: the episode's in its file. An array of the wrong length fails only when it is read."""
        length = array.shape[0]
        if not self.has_steps(length):

            def refuse(start: int, stop: int) -> np.ndarray:
                problem = f"it has {length} rows, but {self.counter} has {self.rows}."
                raise DataError(f"{problem} Make the file again, or --drop it.")

            return BlockedArray(refuse, (ref.length, *array.shape[1:]), array.dtype).column()
        if not self.finals:
            return array.column(ref.start, ref.length)
        if length == self.rows:
            return column_or_error(key, with_final_row, array.column(ref.start, ref.length - 1), role)
        if self.finals == self.episodes:
            return array.column(ref.start + position, ref.length)
        if position == self.episodes - 1:
            return array.column(ref.start, ref.length)
        return held_row(array.column(ref.start, ref.length - 1))


def episode_value(spec: Field) -> Field:
    """A field as a value of the episode, which has no part in training."""
    return replace(spec, role=spec.role if spec.role is Role.TASK else None)
