import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from episodio.containers.hdf5_entries import Entry, column_entries, plain, value_entry
from episodio.formats.base import adapt
from episodio.formats.base.hdf5_groups import GroupJob, attribute_entries, fit_groups
from episodio.formats.base.writer import Job, Writer
from episodio.formats.robomimic import libero, masks
from episodio.formats.robomimic.reader import AS_DATASET, LENGTH, OWN_METADATA, RobomimicReader
from episodio.model.episode import DEFAULT_SPLIT, EpisodeData
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role
from episodio.model.table import EpisodeTable
from episodio.model.view import View
from episodio.transforms import defaults, vectors
from episodio.transforms.alignment import realign, without_final_row

_GROUPS = {Role.OBSERVATION: "obs", Role.NEXT_OBSERVATION: "next_obs"}
_GYM = 2  # robomimic's number for that kind of environment.


class RobomimicWriter(Writer):
    format = "robomimic"
    stores = ("splits", "metadata")
    is_one_file = True

    def adapt(self, view: View) -> tuple[View, Job]:
        is_libero = view.schema.hints.get(self.format) == "libero" and view.schema.format == self.format
        is_late = is_libero and view.schema.alignment is Alignment.FINAL_ROW
        # The reader warns of what other formats do to masks and to LIBERO's rows.
        moot = ("other-mask", "libero-timing") if is_late else ("other-mask",)
        view, names = self._name_masks(replace(view, notes=tuple(n for n in view.notes if n.code not in moot)))
        view = adapt.drop_boundary_flags(adapt.drop_irregular(view, self.format))
        view = adapt.one_action(view, "actions", self.format)
        if not is_late:
            view = realign(view, Alignment.TRANSITIONS, keep_next=True)
        if view.schema.format != self.format:
            view = adapt.channels_last(view)
            view = vectors.reshape(view, "actions", view.schema.fields["actions"].fixed_shape or (1,))
            view = adapt.name_fields(defaults.plain_scalars(view), self.format, _name_of)
        if not adapt.lacked_as_stored(view, "rewards", self.format):
            view = adapt.ensure_reward(view, "rewards", self.format)
        view = adapt.name_by_role(view, {Role.REWARD: "rewards"})
        if "dones" not in view.schema.fields and not adapt.lacked_as_stored(view, "dones", self.format):
            view = adapt.name_by_role(defaults.ensure_flag(view, Role.TERMINAL, "dones"), {Role.TERMINAL: "dones"})
            view = vectors.cast(view, "dones", "int64")
        if not view.schema.key_of(Role.OBSERVATION):
            text = "there are no observations, so robomimic cannot train on it yet"
            view = view.with_notes(Note(Kind.WARNING, "no-observations", "", text))
        view = fit_groups(_with_env_args(view), self.format, [LENGTH])
        return view, _RobomimicJob(view.schema, self.output.name, names, is_libero, is_late)

    def _name_masks(self, view: View) -> tuple[View, dict[str, str]]:
        splits = view.table.split_counts()
        readers = [source.reader for source in view.sources]
        if set(splits) == {DEFAULT_SPLIT} and all(isinstance(r, RobomimicReader) and not r.has_masks for r in readers):
            return view, {}  # A copy gains no mask unasked.
        names = {split: masks.mask_name(split, splits) for split in splits}
        for split, name in names.items():
            if name in ("", ".") or "/" in name or not name.isprintable():
                raise UsageError(f"The split name {split!r} cannot be the name of a mask.")
            if name != split:
                text = "the split {split} becomes {group}/{name}"
                view = view.with_notes(
                    Note(Kind.INFO, "split-renamed", "", text, split=split, group=masks.GROUP, name=name)
                )
        return view, names


@dataclass(frozen=True)
class _RobomimicJob(GroupJob):
    group_name = "data/demo_{}"
    mask_names: Mapping[str, str]
    is_libero: bool
    is_late: bool

    def first_entries(self) -> Iterable[Entry]:
        return [Entry("group", "data")]

    def episode_entries(self, number: int, episode: EpisodeData) -> Iterator[Entry]:
        yield value_entry("attribute", LENGTH, np.int64(len(episode) - self.is_late))
        for key, spec in self.schema.attributes.items():
            kind = "array" if spec.hints.get("robomimic") == AS_DATASET else "attribute"
            yield from attribute_entries(episode, {key: spec}, kind)
        for key in self.schema.fields:
            column = episode.columns[key]
            if self.is_late:
                column = without_final_row(column, self.schema.role_of(key), libero.is_late(key))
            yield from column_entries(key, column)

    def receipt(self, refs: EpisodeTable, rows: int) -> dict[str, Any]:
        memberships = [masks.masks_of(ref, self.mask_names) for ref in refs]
        return {"masks": memberships, "steps": rows - self.is_late * len(memberships)}

    def last_entries(self, receipts: list[Any]) -> Iterator[Entry]:
        memberships = [names for receipt in receipts for names in receipt["masks"]]
        metadata = {key: plain(value) for key, value in self.schema.metadata.items() if key not in OWN_METADATA}
        metadata["total"] = np.int64(sum(receipt["steps"] for receipt in receipts))
        if self.schema.fps:
            metadata["fps"] = np.float64(self.schema.fps)
        if self.is_libero:
            metadata["num_demos"] = np.int64(len(memberships))
        elif libero.MARK in metadata:
            metadata[libero.TIMING] = "before the action"
        yield Entry("group", "data")
        yield from (value_entry("attribute", key, value) for key, value in metadata.items())
        if self.mask_names:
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
    if isinstance(name := view.schema.metadata.get("env_id"), str) and arguments.get("env_name") != name:
        arguments = {"type": _GYM, **arguments, "env_name": name}
    elif "env_kwargs" in arguments:
        return view
    elif arguments and view.schema.format == "robomimic":
        text = "env_args has no env_kwargs, as in the source, and robomimic 0.5 needs that key to train"
        return view.with_notes(Note(Kind.INFO, "no-env-kwargs", "", text))
    if not arguments:
        arguments = {"env_name": "unknown", "type": _GYM}
        notes.append(
            Note(Kind.INFO, "no-environment", "", "the source names no environment, so env_args says `unknown`")
        )
    metadata = {
        **view.schema.metadata,
        "env_args": json.dumps(arguments | {"env_kwargs": arguments.get("env_kwargs", {})}),
    }
    return view.described(metadata=metadata).with_notes(*notes)
