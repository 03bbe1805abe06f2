"""DreamerV2 and V-D4RL episodes, and DrQ-v2 replay episodes: one .npz each, with actions in the row they led to."""

import hashlib
import re
from collections.abc import Hashable
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from episodio.containers.npz import NpzFile
from episodio.formats.contract import fitting
from episodio.formats.contract.npz_episodes import NpzReader, NpzWriter, schema_by_names
from episodio.model.episode import Ending, Episode
from episodio.model.errors import DataError
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeRef
from episodio.model.view import View
from episodio.transforms import flags, pictures
from episodio.transforms.alignment import realign

_FILE_NAME = re.compile(r"\d{8}T\d{6}.*[-_]\d+")
_CHUNK_NAME = re.compile(r"\d{8}T\d{6}F\d+-")
_FLAGS = {Role.FIRST: "is_first", Role.LAST: "is_last", Role.TERMINAL: "is_terminal"}
_V3_REFUSAL = (
    "this is a DreamerV3 replay chunk, in which episodes span files and actions lie one row earlier. "
    "Episodio does not read those: save one file an episode instead."
)


class DreamerReader(NpzReader):
    format = "dreamer"

    @classmethod
    def recognises(cls, sample: NpzFile) -> bool:
        if _is_replay_chunk(sample):
            return True
        if not ("reward" in sample and any(key in sample for key in ("discount", "is_terminal"))):
            return False
        if not ("action" in sample and sample.headers["action"].shape):
            return False
        # The same keys also come in RLDS order, so look for the filler in the first row.
        return bool(_FILE_NAME.fullmatch(sample.path.stem)) or _starts_with_filler(sample)

    @classmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema:
        if _is_replay_chunk(sample):
            raise DataError(_V3_REFUSAL)
        schema = schema_by_names(sample, [key for key, header in sample.headers.items() if not header.shape])
        return replace(schema, alignment=Alignment.ARRIVAL)

    @classmethod
    def form_of(cls, schema: Schema) -> Hashable:
        fields = {key: spec for key, spec in schema.fields.items() if key not in ("discount", "is_terminal")}
        return super().form_of(replace(schema, fields=fields))

    def episode_of(self, file: NpzFile) -> Episode:
        """Older and newer files mix, so each of `discount` and `is_terminal` stands in for the other."""
        if _is_replay_chunk(file):
            raise DataError(_V3_REFUSAL)
        episode, wanted = super().episode_of(file), self.schema.fields
        if "is_first" in episode.columns and np.any(np.asarray(episode.columns["is_first"])[1:]):
            raise DataError(f"is_first is set in mid-file: {_V3_REFUSAL}")
        for key, other in (("is_terminal", "discount"), ("discount", "is_terminal")):
            if key in wanted and key not in file and other in episode.columns:
                derived = (np.asarray(episode.columns[other]) == 0).astype(wanted[key].dtype)
                episode = episode.with_columns({key: derived.reshape(-1, *wanted[key].fixed_shape)})
                episode = episode.remarking(Note(Kind.INVENTED, key, f"is absent, and taken as 1 where {other} is 0"))
        return episode

    def read(self, ref: EpisodeRef) -> Episode:
        episode = super().read(ref)
        if "is_terminal" in episode.columns or "discount" not in episode.columns or len(episode) < 2:
            return episode
        return replace(episode, ending=Ending.TRUNCATED if episode.columns["discount"][-1].any() else Ending.TERMINATED)


def _is_replay_chunk(sample: NpzFile) -> bool:
    return ("stepid" in sample and "is_first" in sample) or _CHUNK_NAME.match(sample.path.name) is not None


def _starts_with_filler(sample: NpzFile) -> bool:
    actions = sample.array("action")
    if actions.dtype == object:
        return False
    return not (actions[:1].any() or np.atleast_1d(sample.array("reward"))[:1].any()) and bool(actions[-1:].any())


class DreamerWriter(NpzWriter):
    format = "dreamer"

    def adapt(self, view: View) -> View:
        view = fitting.drop_irregular(fitting.drop_attributes(view, self.format), self.format)
        view = realign(flags.plain_scalars(fitting.one_action(view, "action", self.format)), Alignment.ARRIVAL)
        cameras = [key for key, spec in view.schema.with_role(Role.OBSERVATION).items() if spec.image]
        colour = [key for key in cameras if not pictures.is_depth(key, view.schema.fields[key])]
        if view.schema.format != self.format:
            view = fitting.channels_last(view, cameras)

        def name_of(key: str, spec: Field) -> str:
            return "image" if colour == [key] else fitting.flat_name(key, spec)

        view = fitting.ensure_reward(fitting.name_fields(view, self.format, name_of), "reward", self.format)
        for role, key in _FLAGS.items():
            view = flags.ensure_flag(view, role, key)
        view = fitting.name_by_role(view, {**_FLAGS, Role.REWARD: "reward", Role.DISCOUNT: "discount"})
        return super().adapt(view)

    def file_name(self, number: int, episode: Episode) -> str:
        # The loader sorts names as text and reads the step count from them. The times only keep the order.
        time = datetime(2000, 1, 1) + timedelta(seconds=number)
        content = np.asarray(episode.columns["action"]).tobytes()
        identifier = hashlib.blake2b(b"%d:%b" % (number, content), digest_size=16).hexdigest()
        return f"{time:%Y%m%dT%H%M%S}-{identifier}-{len(episode) - 1}.npz"
