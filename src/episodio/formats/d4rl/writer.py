from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from episodio.containers.hdf5_writing import create_hdf5
from episodio.formats.base import adapt
from episodio.formats.base.flat_arrays import Chunk
from episodio.formats.base.flat_hdf5 import FlatHdf5Job
from episodio.formats.base.writer import Job, Writer
from episodio.formats.d4rl.extras import Extras, without_orphans, write_extras
from episodio.formats.d4rl.reader import REQUIRED
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role
from episodio.model.view import View
from episodio.storage.workspace import Workspace
from episodio.transforms import defaults, fields, vectors
from episodio.transforms.alignment import next_observations, realign

_NAMES = {Role.REWARD: "rewards", Role.TERMINAL: "terminals", Role.TIMEOUT: "timeouts"}
_OBSERVATIONS = {Role.OBSERVATION: "observations", Role.NEXT_OBSERVATION: "next_observations"}


class D4rlWriter(Writer):
    format = "d4rl"
    stores = ("endings", "metadata")
    is_one_file = True

    def adapt(self, view: View) -> tuple[View, Job]:
        is_native = view.schema.format == self.format
        extras = (is_native and view.schema.hints.get(self.format)) or Extras()
        view = view.described(metadata=without_orphans(view.schema, extras))
        if _needs_no_flags(view, extras):
            view = adapt.drop_irregular(view, self.format)
            kept = {key: entry for key, entry in extras.listed.items() if _is_kept(view, key)}
            view = fields.drop(view, view.schema.attributes, Note(Kind.INFO, "dropped", "", "stored as it was"))
            adapt.require_distinct_paths(view)
            return view, self._job(view, replace(extras, listed=kept))
        lists = [key for key in extras.listed if key not in view.sources[0].schema.attributes]
        view = view.with_notes(*map(adapt.AS_BOUNDARIES.about, lists))
        view = adapt.drop_irregular(adapt.drop_attributes(view, self.format), self.format)
        view = adapt.one_action(view, "actions", self.format)
        if is_native:
            for role in (Role.FIRST, Role.LAST):
                if key := view.schema.key_of(role):
                    view = defaults.ensure_flag(view, role, key)
        else:
            view = defaults.plain_scalars(adapt.drop_boundary_flags(view))
        if not (is_native and extras.fields.issuperset(REQUIRED)):
            view = _one_observation(view)
        if not view.schema.key_of(Role.OBSERVATION):
            raise adapt.lacking(view, "d4rl needs an observation", "observation")
        view = realign(view, Alignment.TRANSITIONS, keep_next=True)
        if is_native and "next_observation/observations" in view.schema.fields:
            view = fields.rename(view, {"next_observation/observations": "next_observations"})
        view = adapt.ensure_reward(adapt.name_fields(view, self.format, _name_of), "rewards", self.format)
        for role in (Role.TERMINAL, Role.TIMEOUT):
            view = defaults.ensure_flag(view, role, _NAMES[role])
        view = adapt.name_by_role(view, _NAMES)
        adapt.require_distinct_paths(view)
        return view, self._job(view, replace(extras, listed={}))

    def _job(self, view: View, extras: Extras) -> Job:
        return _D4rlJob(replace(view.schema, hints={self.format: extras}), self.output.name)


def _needs_no_flags(view: View, extras: Extras) -> bool:
    """Whether these are episodes of one D4RL file, which its own rows still tell apart."""
    schema, positions = view.schema, view.table.columns["detail"]
    if not (extras.fields.issuperset(REQUIRED) and schema.fields.keys() >= {*REQUIRED, *extras.marks}):
        return False
    if len(view.sources) > 1 or view.known_lengths() is None or schema.alignment is not Alignment.TRANSITIONS:
        return False
    if not (schema.key_of(Role.OBSERVATION) and "actions" in schema.fields):
        return False
    is_as_listed = all(
        key in extras.listed and spec == view.sources[0].schema.attributes[key]
        for key, spec in schema.attributes.items()
    )
    if extras.is_cut_as_stored and np.array_equal(positions, np.arange(len(extras.is_flagged))):
        return is_as_listed
    return not (extras.listed or schema.attributes) and bool(extras.is_flagged[positions[:-1].astype(int)].all())


def _is_kept(view: View, key: str) -> bool:
    return key in view.schema.attributes or key not in view.sources[0].schema.attributes


class _D4rlJob(FlatHdf5Job):
    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None:
        with work.output(str(self.file_name)) as path, create_hdf5(path) as file:
            self.write_datasets(file, lengths, chunks)
            write_extras(file, self.schema, self.schema.hints["d4rl"])


def _one_observation(view: View) -> View:
    """The vectors side by side, or else the first camera, and their twins in the same order. The rest become infos."""
    schema, later = view.schema, next_observations(view.schema)
    parts = {key: spec for key, spec in sorted(schema.with_role(Role.OBSERVATION).items()) if spec.is_numeric}
    flat = [key for key, spec in parts.items() if not spec.image]
    chosen = ["observations"] if "observations" in parts else flat or list(parts)[:1]
    twins = [later[key] for key in chosen] if later.keys() >= set(chosen) else []
    others = {key: spec for key, spec in schema.with_role(*_OBSERVATIONS).items() if key not in (*chosen, *twins)}
    view = view.described(fields={**schema.fields, **{key: replace(spec, role=None) for key, spec in others.items()}})
    for keys, (role, name) in zip((chosen, twins), _OBSERVATIONS.items(), strict=True):
        if len(keys) > 1:
            view = vectors.join(view, keys, name, role, "state")
        else:
            view = fields.rename(view, dict.fromkeys(keys, name))
    return view


def _name_of(key: str, spec: Field) -> str:
    if spec.role and (name := {**_NAMES, **_OBSERVATIONS}.get(spec.role)):
        return name
    return key if key == "actions" or key.startswith("infos/") else f"infos/{key.removeprefix('observation/')}"
