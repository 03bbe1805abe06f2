"""DreamerV2, V-D4RL and DrQ-v2 episodes, one .npz each with actions in the row they led to; and DreamerV3's chunks."""

import hashlib
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from episodio.containers.npz import NpzFile
from episodio.formats.base import adapt, replay_chunks
from episodio.formats.base.npz_folder import NpzJob, NpzReader, needs_split_folders, schema_by_names
from episodio.formats.base.writer import Job, Writer
from episodio.model.columns import Column
from episodio.model.episode import Ending, EpisodeData, ending_from_flags
from episodio.model.errors import DataError
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeRef
from episodio.model.view import Transform, View
from episodio.options.io import ReadOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import natural_key
from episodio.transforms import defaults, fields
from episodio.transforms.alignment import filler_assumption, realign

_FILE_NAME = re.compile(r"\d{8}T\d{6}.*[-_]\d+")
_TIME = "%Y%m%dT%H%M%S"
_FLAGS = {Role.FIRST: "is_first", Role.LAST: "is_last", Role.TERMINAL: "is_terminal"}
_V3_REFUSAL = (
    "this seems to be a DreamerV3 replay chunk without its name, which tells the chunk that follows. "
    "Restore the names, or read the rows as they lie with --from npz."
)


class DreamerReader(NpzReader):
    format = "dreamer"

    def __init__(self, path: Path, schema: Schema) -> None:
        super().__init__(path, schema)
        self._chunks = LruCache(2)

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
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        view = super().open(path, options, manifest)
        if view.schema.alignment is Alignment.FINAL_ROW:
            table, notes = replay_chunks.find_episodes(path, view.table)
            return View.of(cls(path, view.schema), view.schema, table, [*view.notes, *notes])
        if manifest or options.source_format or all(map(_FILE_NAME.fullmatch, view.table.columns["name"])):
            return view
        text = "{path}: the first row has zero action and reward, so each action is taken to lie in the row it led to"
        note = Note(Kind.INFO, "filler", "", text + " (see --from)", path=path)
        return view.assuming(filler_assumption(view.schema, note, "--from npz or --from dreamer"))

    @classmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema:
        is_chunk = replay_chunks.CHUNK_NAME.fullmatch(sample.path.stem)
        if _is_replay_chunk(sample) and not is_chunk:
            raise DataError(_V3_REFUSAL)
        schema = schema_by_names(sample, [key for key, header in sample.headers.items() if not header.shape])
        if is_chunk or "stepid" in sample:
            schema = replay_chunks.without_agent_roles(schema)
        return replace(schema, alignment=Alignment.FINAL_ROW if is_chunk else Alignment.ARRIVAL)

    @classmethod
    def form_of(cls, schema: Schema) -> Hashable:
        fields = {key: spec for key, spec in schema.fields.items() if key not in ("discount", "is_terminal")}
        return super().form_of(replace(schema, fields=fields))

    def episode_of(self, file: NpzFile) -> EpisodeData:
        """Older and newer files mix, so each of `discount` and `is_terminal` stands in for the other."""
        if replay_chunks.CHUNK_NAME.fullmatch(file.path.stem):
            raise DataError("this is a DreamerV3 replay chunk, among files of one episode each. Convert them apart.")
        if _is_replay_chunk(file):
            raise DataError(_V3_REFUSAL)
        episode, wanted = super().episode_of(file), self.schema.fields
        if "is_first" in episode.columns and np.any(np.asarray(episode.columns["is_first"])[1:]):
            raise DataError(f"is_first is set in mid-file: {_V3_REFUSAL}")
        for key, other in (("is_terminal", "discount"), ("discount", "is_terminal")):
            if key in wanted and key not in file and other in episode.columns:
                derived = (np.asarray(episode.columns[other]) == 0).astype(wanted[key].dtype)
                episode = episode.with_columns({key: derived.reshape(-1, *wanted[key].fixed_shape)})
                text = "is absent, and taken as 1 where {other} is 0"
                episode = episode.with_notes(Note(Kind.INVENTED, "derived", key, text, other=other))
        return episode

    def read(self, ref: EpisodeRef) -> EpisodeData:
        if ref.detail:
            episode = replay_chunks.joined_episode(self.schema, [(p, self._chunk(ref, p.file)) for p in ref.detail])
            return replace(episode, ending=ending_from_flags(episode.columns, self.schema))
        episode = super().read(ref)
        if "is_terminal" in episode.columns or "discount" not in episode.columns or len(episode) < 2:
            return episode
        return replace(episode, ending=Ending.TRUNCATED if episode.columns["discount"][-1].any() else Ending.TERMINATED)

    def _chunk(self, ref: EpisodeRef, file: str) -> dict[str, Column]:
        return self._chunks.get(file, partial(replay_chunks.chunk_columns, self.file_of(ref._replace(file=file))))


def _is_replay_chunk(sample: NpzFile) -> bool:
    """Episodes that were made from chunks keep their `stepid`, and are named as episodes."""
    if replay_chunks.CHUNK_NAME.fullmatch(sample.path.stem):
        return True
    return "stepid" in sample and "is_first" in sample and not _FILE_NAME.fullmatch(sample.path.stem)


def _starts_with_filler(sample: NpzFile) -> bool:
    actions = sample.array("action")
    if actions.dtype == object:
        return False
    return not (actions[:1].any() or np.atleast_1d(sample.array("reward"))[:1].any()) and bool(actions[-1:].any())


class DreamerWriter(Writer):
    format = "dreamer"
    stores = ("splits", "endings")

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        view, job = self.adapt(view)
        if "discount" in existing.schema.fields:
            view = defaults.ensure_discount(view, "discount")
        why = Note(Kind.INFO, "dropped", "", "the destination's files do without this flag")
        view = fields.drop(view, [key for key in ("is_first", "is_last") if key not in existing.schema.fields], why)
        if "is_terminal" not in existing.schema.fields:
            view = _without_terminals(view, why)
        job = replace(job, schema=view.schema).following(view, existing)
        last = max(existing.table.columns["name"], key=natural_key)
        with suppress(ValueError):
            return view, replace(job, start=datetime.strptime(last[:15], _TIME) + timedelta(seconds=1))
        return view, replace(job, prefix=f"{last}-")

    def adapt(self, view: View) -> tuple[View, "_DreamerJob"]:
        view = adapt.drop_irregular(adapt.drop_attributes(view, self.format), self.format)
        view = realign(defaults.plain_scalars(adapt.one_action(view, "action", self.format)), Alignment.ARRIVAL)
        cameras = [key for key, spec in view.schema.with_role(Role.OBSERVATION).items() if spec.image]
        colour = [key for key in cameras if view.schema.fields[key].modality == "rgb"]
        if view.schema.format != self.format:
            view = adapt.channels_last(view, cameras)

        def name_of(key: str, spec: Field) -> str:
            return "image" if colour == [key] else adapt.flat_name(key, spec)

        view = adapt.ensure_reward(adapt.name_fields(view, self.format, name_of), "reward", self.format)
        for role, key in _FLAGS.items():
            view = defaults.ensure_flag(view, role, key)
        view = adapt.name_by_role(view, {**_FLAGS, Role.REWARD: "reward", Role.DISCOUNT: "discount"})
        return view, _DreamerJob(view.schema, needs_split_folders(view))


def _without_terminals(view: View, why: Note) -> View:
    """As `fields.drop`, which would void an episode's note that the flag is lost."""
    dropped = fields.drop(view, ["is_terminal"], why)
    step = partial(_drop_terminals, view.schema.fields["is_terminal"].origin)
    return replace(view.then(Transform(dropped.schema, step)), notes=dropped.notes)


def _drop_terminals(origin: str, episode: EpisodeData) -> EpisodeData:
    columns = dict(episode.columns)
    flags = np.asarray(columns.pop("is_terminal"), bool)
    discount = np.asarray(columns.get("discount", np.ones(len(flags))))
    differs = flags != (discount == 0).all(axis=tuple(range(1, discount.ndim)))
    if not origin:  # The flag was made from the ending, and says no more than that.
        differs = differs[-1:] & (episode.ending in (Ending.TERMINATED, Ending.TRUNCATED))
    text = "dropped: the destination's files do without this flag, and discount is not 0 exactly where it is set"
    notes = [Note(Kind.LOSS, "dropped", origin or "is_terminal", text)] if differs.any() else []
    return replace(episode, columns=columns).with_notes(*notes)


@dataclass(frozen=True)
class _DreamerJob(NpzJob):
    start: datetime = datetime(2000, 1, 1)
    prefix: str = ""  # To follow files whose names are not times.

    def file_name(self, number: int, episode: EpisodeData) -> str:
        # The loader sorts names as text and reads the step count from them. The times only keep the order.
        time = self.start + timedelta(seconds=number)
        content = np.asarray(episode.columns["action"]).tobytes()
        identifier = hashlib.blake2b(b"%d:%b" % (number, content), digest_size=16).hexdigest()
        return f"{self.prefix}{time:{_TIME}}-{identifier}-{len(episode) - 1}.npz"
