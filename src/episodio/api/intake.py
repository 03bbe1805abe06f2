"""Holding the episodes of a user's iterable to the schema of the first."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from episodio.api.episode import Episode
from episodio.model import episode as model
from episodio.model.columns import blank_row
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, END_FLAGS, Alignment, Field, Role, dtype_name
from episodio.transforms import given

_EXACT_IN_FLOAT64 = 2**53


class Intake:
    def __init__(self, first: Any, alignment: Alignment | None) -> None:
        episode = _parsed(first)[0]
        base = first._schema if isinstance(first, Episode) else None
        self.schema, self.notes = given.schema_of(episode, base), list[Note]()
        self.new_keys = [key for key in self.schema.fields if base and key not in base.fields]
        self._stored_alignment, self._short = base and base.alignment, list[str]()
        self._loose = {*self.schema.fields, *self.schema.attributes}
        if ragged := [k for k, s in (*self.schema.fields.items(), *self.schema.attributes.items()) if s.is_ragged]:
            raise DataError(f"field {ragged[0]} varies in size. Pass the Dataset itself, or leave the field out.")
        if alignment:
            self.schema = replace(self.schema, alignment=alignment, alignment_guessed=False)
        if not base and alignment in (None, Alignment.FINAL_ROW):
            self._look_for_final_observation(episode)

    @property
    def has_final_observation(self) -> bool:
        """Whether observations came with one row more than actions, as from a Gymnasium loop."""
        return bool(self._short)

    def _look_for_final_observation(self, episode: model.Episode) -> None:
        lengths = {key: len(column) for key, column in episode.columns.items()}
        observed = {lengths[key] for key in self.schema.with_role(Role.OBSERVATION)}
        acted = {lengths[key] + 1 for key in self.schema.with_role(*ACTION_SIDE)}
        if len(observed) != 1 or observed != acted or not self.schema.key_of(Role.ACTION):
            return
        self._short = [key for key, length in lengths.items() if length + 1 in observed]
        self.schema = replace(self.schema, alignment=Alignment.FINAL_ROW)
        self.notes.append(Note(Kind.INFO, "", "observations have one row more than actions: the final observation"))
        text = "has no value after the last action, so the last one is repeated"
        self.notes += [Note(Kind.INVENTED, key, text) for key in self.schema.with_role(None) if key in self._short]

    def take(self, item: Any) -> model.Episode:
        episode, whole_numbers = _parsed(item)
        if isinstance(item, Episode) and item._schema.alignment is not self._stored_alignment:
            raise DataError(f"its rows have the alignment {item._schema.alignment}, unlike the first episode's.")
        self.schema = replace(
            self.schema,
            fields=self._agreed(self.schema.fields, episode.columns, 1, whole_numbers),
            attributes=self._agreed(self.schema.attributes, episode.attributes, 0, whole_numbers),
        )
        if self._short:
            episode = self._with_final_row(episode)
        given.require_steps(episode)
        return episode if isinstance(item, Episode) else given.with_ending(episode, model.Episode({}), self.schema)

    def _agreed(
        self, specs: Mapping[str, Field], values: Mapping[str, Any], axes: int, whole_numbers: set[str]
    ) -> dict[str, Field]:
        """Python's 0 and 0.5 go together, as they would in one list. Arrays have to agree exactly."""
        for key in sorted(specs.keys() ^ values.keys()):
            state = "is missing, though the first episode has it" if key in specs else "is not in the first episode"
            raise DataError(f"field {key} {state}. Give every episode the same fields, each per step or each not.")
        agreed = dict(specs)
        for key, spec in specs.items():
            array = values[key] if axes else np.asarray(values[key])
            found = Field(dtype_name(array.dtype), array.shape[axes:])
            if found.dtype == "int64" and key not in whole_numbers:
                self._loose.discard(key)
            may_widen = {found.dtype, spec.dtype} == {"int64", "float64"} and key in self._loose
            if (found.shape != spec.shape or not (found.dtype == spec.dtype or may_widen)) and (
                len(array) if axes else 1
            ):
                raise DataError(f"field {key} is {found} here, but {spec} in the first episode. Make them agree.")
            if may_widen:
                agreed[key] = replace(spec, dtype="float64")
        return agreed

    def _with_final_row(self, episode: model.Episode) -> model.Episode:
        rows, columns = len(episode.columns[self.schema.key_of(Role.OBSERVATION) or ""]), {}
        for key in self._short:
            values, role = np.asarray(episode.columns[key]), self.schema.fields[key].role
            if role is Role.TASK and len(values) == rows:
                continue
            if len(values) != rows - 1 or rows < 2:
                raise DataError(
                    f"field {key} has {len(values)} rows for {rows} observations. "
                    "As in the first episode, it needs one row fewer, and at least one."
                )
            blank = blank_row(values)
            last = blank if role in (*ACTION_SIDE, Role.FIRST) else values[-1:]
            columns[key] = np.concatenate([blank, values] if role in END_FLAGS else [values, last])
        return episode.with_columns(columns)


def _parsed(item: Any) -> tuple[model.Episode, set[str]]:
    """With the keys of integers that were given as Python's own, and that float64 holds exactly."""
    if isinstance(item, Episode):
        return item._stored, set()
    flat = given.flattened(item)
    episode = given.updated(model.Episode({}), flat)
    arrays = {**episode.columns, **episode.attributes}
    plain = (key.removeprefix("attributes/") for key, value in flat.items() if isinstance(value, int | list | tuple))
    return episode, {key for key in plain if _fits_float(np.asarray(arrays[key]))}


def _fits_float(values: np.ndarray) -> bool:
    return values.dtype == np.int64 and bool(((values <= _EXACT_IN_FLOAT64) & (values >= -_EXACT_IN_FLOAT64)).all())
