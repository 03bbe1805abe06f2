import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from episodio.containers.hdf5_entries import Entry, column_entries, plain, value_entry
from episodio.formats.contract import fitting
from episodio.formats.contract.attributes import attribute_entries
from episodio.formats.contract.group_writing import GroupWriter, fit_groups
from episodio.formats.robomimic import libero, masks
from episodio.formats.robomimic.reader import AS_DATASET, LENGTH, OWN_METADATA
from episodio.model.episode import Episode
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role
from episodio.model.table import EpisodeTable
from episodio.model.view import View
from episodio.transforms import flags, values
from episodio.transforms.alignment import realign

_GROUPS = {Role.OBSERVATION: "obs", Role.NEXT_OBSERVATION: "next_obs"}
_GYM = 2  # robomimic's number for that kind of environment.


class RobomimicWriter(GroupWriter):
    format = "robomimic"
    group_name = "data/demo_{}"
    stores_splits = True
    stores_endings = False

    @property
    def is_one_file(self) -> bool:
        return True

    @property
    def file_name(self) -> str:
        return self.output.name

    def adapt(self, view: View) -> View:
        self._is_libero = view.schema.hints.get(self.format) == "libero" and view.schema.format == self.format
        self._is_late = self._is_libero and view.schema.alignment is Alignment.FINAL_ROW
        view = self._name_masks(replace(view, notes=tuple(filter(self._still_holds, view.notes))))
        view = fitting.drop_boundary_flags(fitting.drop_irregular(view, self.format))
        view = fitting.one_action(view, "actions", self.format)
        if not self._is_late:
            view = realign(view, Alignment.TRANSITIONS, keep_next=True)
        if view.schema.format != self.format:
            view = fitting.channels_last(view)
            view = values.reshape(view, "actions", view.schema.fields["actions"].fixed_shape or (1,))
            view = fitting.name_fields(flags.plain_scalars(view), self.format, _name_of)
        view = fitting.name_by_role(fitting.ensure_reward(view, "rewards", self.format), {Role.REWARD: "rewards"})
        if "dones" not in view.schema.fields:
            view = fitting.name_by_role(flags.ensure_flag(view, Role.TERMINAL, "dones"), {Role.TERMINAL: "dones"})
            view = values.cast(view, "dones", "int64")
        if not view.schema.key_of(Role.OBSERVATION):
            view = view.noting(Note(Kind.WARNING, "", "there are no observations, so robomimic cannot train on it yet"))
        return fit_groups(_with_env_args(view), self.format, [LENGTH])

    def _still_holds(self, note: Note) -> bool:
        """The reader warns of what other formats do to masks and to LIBERO's rows."""
        is_mask = note.kind is Kind.LOSS and note.field.startswith(masks.GROUP + "/")
        return not (is_mask or (self._is_late and libero.is_timing_note(note)))

    def _name_masks(self, view: View) -> View:
        splits = view.table.split_counts()
        self._masks = {split: masks.mask_name(split, splits) for split in splits}
        for split, name in self._masks.items():
            if name in ("", ".") or "/" in name or not name.isprintable():
                raise UsageError(f"The split name {split!r} cannot be the name of a mask.")
            if name != split:
                view = view.noting(Note(Kind.INFO, "", f"the split {split} becomes {masks.GROUP}/{name}"))
        return view

    def first_entries(self) -> Iterable[Entry]:
        return [Entry("group", "data")]

    def episode_entries(self, number: int, episode: Episode) -> Iterator[Entry]:
        yield value_entry("attribute", LENGTH, np.int64(len(episode) - self._is_late))
        for key, spec in self.schema.attributes.items():
            kind = "array" if spec.hints.get(self.format) == AS_DATASET else "attribute"
            yield from attribute_entries(episode, {key: spec}, kind)
        for key in self.schema.fields:
            column = episode.columns[key]
            yield from column_entries(key, libero.as_stored(key, column) if self._is_late else column)

    def receipt(self, refs: EpisodeTable, rows: int) -> dict[str, Any]:
        memberships = [masks.masks_of(ref, self._masks) for ref in refs]
        return {"masks": memberships, "steps": rows - self._is_late * len(memberships)}

    def last_entries(self, receipts: list[Any]) -> Iterator[Entry]:
        memberships = [names for receipt in receipts for names in receipt["masks"]]
        metadata = {key: plain(value) for key, value in self.schema.metadata.items() if key not in OWN_METADATA}
        metadata["total"] = np.int64(sum(receipt["steps"] for receipt in receipts))
        if self.schema.fps:
            metadata["fps"] = np.float64(self.schema.fps)
        if self._is_libero:
            metadata["num_demos"] = np.int64(len(memberships))
        elif libero.MARK in metadata:
            metadata[libero.TIMING] = "before the action"
        yield Entry("group", "data")
        yield from (value_entry("attribute", key, value) for key, value in metadata.items())
        yield from masks.mask_entries(memberships)


def _name_of(key: str, spec: Field) -> str:
    """robomimic's loader cannot reach a nested observation."""
    if spec.role in _GROUPS:
        return f"{_GROUPS[spec.role]}/{(spec.label or key).replace('/', '_')}"
    return key


def _with_env_args(view: View) -> View:
    """Training reads `env_args`, and the `env_kwargs` in it, even if it makes no environment."""
    stored, notes = view.schema.metadata.get("env_args"), []
    try:
        arguments = dict(json.loads(stored) if isinstance(stored, str | bytes) else stored or {})
    except (TypeError, ValueError):
        return view
    if "env_kwargs" in arguments:
        return view
    if not arguments:
        arguments = {"env_name": "unknown", "type": _GYM}
        notes.append(Note(Kind.INFO, "", "the source names no environment, so env_args says `unknown`"))
    metadata = {**view.schema.metadata, "env_args": json.dumps(arguments | {"env_kwargs": {}})}
    return view.described(metadata=metadata).noting(*notes)
