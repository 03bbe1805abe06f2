import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from episodio.containers.hdf5_writing import create_hdf5, write_value
from episodio.formats.contract import fitting
from episodio.formats.contract.long_arrays import Chunk
from episodio.formats.contract.long_hdf5 import LongHdf5Writer
from episodio.model.schema import Alignment, Field, Role
from episodio.model.view import View
from episodio.storage.workspace import Workspace
from episodio.transforms import fields, flags, values
from episodio.transforms.alignment import realign

_NAMES = {Role.REWARD: "rewards", Role.TERMINAL: "terminals", Role.TIMEOUT: "timeouts"}
_OBSERVATIONS = {Role.OBSERVATION: "observations", Role.NEXT_OBSERVATION: "next_observations"}


class D4rlWriter(LongHdf5Writer):
    format = "d4rl"
    stores_metadata = True

    @property
    def is_one_file(self) -> bool:
        return True

    def adapt(self, view: View) -> View:
        view = fitting.drop_irregular(fitting.drop_attributes(view, self.format), self.format)
        view = fitting.drop_boundary_flags(fitting.one_action(view, "actions", self.format))
        if view.schema.format != self.format:
            view = flags.plain_scalars(view)
            for role, name in _OBSERVATIONS.items():
                view = _one_observation(view, role, name)
        if not view.schema.key_of(Role.OBSERVATION):
            raise fitting.lacking(view, "d4rl needs an observation", "observation")
        view = realign(view, Alignment.TRANSITIONS, keep_next=True)
        view = fitting.ensure_reward(fitting.name_fields(view, self.format, _name_of), "rewards", self.format)
        for role in (Role.TERMINAL, Role.TIMEOUT):
            view = flags.ensure_flag(view, role, _NAMES[role])
        view = fitting.name_by_role(view, _NAMES)
        fitting.require_distinct_paths(view)
        return view

    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None:
        with work.output(self.output.name) as path, create_hdf5(path) as file:
            self.write_datasets(file, lengths, chunks)
            for key, value in self.schema.metadata.items():
                is_plain = isinstance(value, str | bytes | int | float | np.ndarray | np.generic)
                name = key if key.startswith("virtual/") else f"metadata/{key}"
                write_value(file, name, value if is_plain else json.dumps(value))


def _one_observation(view: View, role: Role, name: str) -> View:
    """The vectors side by side, or else the first camera. What remains becomes an info."""
    parts = {key: spec for key, spec in sorted(view.schema.with_role(role).items()) if spec.is_numeric}
    vectors = [key for key, spec in parts.items() if not spec.image]
    chosen = [name] if name in parts else vectors or list(parts)[:1]
    others = {key: replace(spec, role=None) for key, spec in view.schema.with_role(role).items() if key not in chosen}
    view = view.described(fields={**view.schema.fields, **others})
    if len(chosen) > 1:
        return values.join(view, chosen, name, role, "state")
    return fields.rename(view, dict.fromkeys(chosen, name))


def _name_of(key: str, spec: Field) -> str:
    if spec.role and (name := {**_NAMES, **_OBSERVATIONS}.get(spec.role)):
        return name
    return key if key == "actions" or key.startswith("infos/") else f"infos/{key.removeprefix('observation/')}"
