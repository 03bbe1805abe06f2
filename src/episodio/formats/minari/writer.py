import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import tee
from typing import Any

import numpy as np

from episodio.codecs.frames import as_files, can_copy
from episodio.codecs.text import as_json
from episodio.containers.hdf5_entries import Entry, column_entries, file_entries, value_entry
from episodio.formats.base import adapt
from episodio.formats.base.hdf5_groups import GroupJob, attribute_entries, fit_groups
from episodio.formats.base.writer import Job, Writer
from episodio.formats.minari import spaces
from episodio.formats.minari.reader import OWN_ATTRIBUTES, OWN_METADATA
from episodio.formats.minari.storages import MAIN_FILE, METADATA, is_per_action
from episodio.model.columns import Column, stretches
from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role
from episodio.model.table import EpisodeTable
from episodio.model.view import Transform, View
from episodio.options.edits import ENV_ID
from episodio.storage.workspace import Workspace
from episodio.transforms import defaults, fields
from episodio.transforms.alignment import with_blank_final_row, without_final_row

_NAMES = {Role.REWARD: "rewards", Role.TERMINAL: "terminations", Role.TIMEOUT: "truncations"}
_SPACES = {Role.OBSERVATION: "observations", Role.ACTION: "actions"}
_ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+")
_OF_THE_ENVIRONMENT = ("env_spec", "eval_env_spec", "ref_min_score", "ref_max_score")
_FRAMES_AT_ONCE = 64


class MinariWriter(Writer):
    format = "minari"
    stores = ("endings", "metadata")
    last_files = (f"data/{METADATA}",)

    def adapt(self, view: View) -> tuple[View, Job]:
        view, name = self._identify(_with_env_spec(view))
        view = defaults.plain_scalars(adapt.drop_boundary_flags(adapt.drop_irregular(view, self.format)))
        view = adapt.ensure_reward(view, "rewards", self.format)
        view = with_blank_final_row(view)
        for role in (Role.TERMINAL, Role.TIMEOUT):
            view = defaults.ensure_flag(view, role, _NAMES[role])
        ends = {key: view.schema.origin_of(key) for key in view.schema.with_role(Role.TERMINAL, Role.TIMEOUT)}
        view = view.then(Transform(view.schema, partial(_note_early_ends, ends)))
        view = _named(view)
        roots = {key.partition("/")[0] for key in view.schema.fields}
        for role, root in _SPACES.items():
            if root not in roots:
                raise adapt.lacking(view, f"minari needs an {role}", role)
        cameras = {key: spec for key, spec in view.schema.fields.items() if _is_image(key, spec)}
        # One switch serves the whole dataset, and we never encode pixels as JPEG unasked.
        jpeg = set(cameras) if all(_is_plain_jpeg(key, spec) for key, spec in cameras.items()) else set()
        view = fit_groups(view, self.format, OWN_ATTRIBUTES)
        return view, _MinariJob(view.schema, f"data/{MAIN_FILE}", name, jpeg)

    def _identify(self, view: View) -> tuple[View, str]:
        name = self.options.name or re.sub(r"[^-\w]", "_", self.output.name) or "dataset"
        if not _ID.fullmatch(name):
            raise UsageError(f"--name takes a Minari id such as lab/pick-v0 (letters, digits, _ and -), not {name!r}.")
        name = name if re.search(r".-v\d+$", name) else f"{name}-v0"
        if name.rpartition("/")[2] == self.output.name:
            return view, name
        text = "its id is {id}; minari.load_dataset looks for a folder of that name in MINARI_DATASETS_PATH"
        return view.with_notes(Note(Kind.INFO, "dataset-id", "", text, id=name)), name


@dataclass(frozen=True)
class _MinariJob(GroupJob):
    group_name = "episode_{}"
    dataset_id: str
    jpeg_cameras: Collection[str]

    def handling(self, key: str) -> str:
        return "copy" if key in self.jpeg_cameras else super().handling(key)

    def episode_entries(self, number: int, episode: EpisodeData) -> Iterator[Entry]:
        yield value_entry("attribute", "id", np.int64(number))
        yield value_entry("attribute", "total_steps", np.int64(len(episode) - 1))
        yield from attribute_entries(episode, self.schema.attributes)
        for key in self.schema.fields:
            column = episode.columns[key]
            if is_per_action(key):
                column = without_final_row(column, self.schema.role_of(key))
            yield from (
                file_entries(key, len(column), _files(column))
                if key in self.jpeg_cameras
                else column_entries(key, column)
            )

    def receipt(self, refs: EpisodeTable, rows: int) -> dict[str, Any]:
        return {"episodes": len(refs), "steps": rows - len(refs)}

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> None:
        arriving, counted = tee(receipts)
        super().finish(arriving, assembled, work)
        receipts = list(counted)
        size = next(state[0] for name, state in work.written.items() if name.endswith(MAIN_FILE))
        metadata = {key: value for key, value in self.schema.metadata.items() if key not in OWN_METADATA} | {
            "total_episodes": sum(receipt["episodes"] for receipt in receipts),
            "total_steps": sum(receipt["steps"] for receipt in receipts),
            "data_format": "hdf5",
            "jpeg_encoding": bool(self.jpeg_cameras),
            "dataset_id": self.dataset_id,
            "dataset_size": round(size / 1e6, 1),
            "minari_version": "0.5.3" if self.jpeg_cameras else "0.5.0",  # The oldest that reads it.
            "observation_space": spaces.serialised("observations", self.schema.fields),
            "action_space": spaces.serialised("actions", self.schema.fields),
        }
        work.write(f"data/{METADATA}", json.dumps(metadata, default=as_json))


def _with_env_spec(view: View) -> View:
    """A spec needs an entry point. Gymnasium's own `make` is one for any registered id, so we need no Gymnasium."""
    metadata, notes = dict(view.schema.metadata), []
    name = metadata.get("env_id")
    if not isinstance(name, str) or not ENV_ID.fullmatch(name):
        return view
    if re.search(rf'"id":\s*{re.escape(json.dumps(name))}', str(metadata.get("env_spec"))):
        return view
    if stale := [key for key in _OF_THE_ENVIRONMENT if metadata.pop(key, None) is not None]:
        text = "is now {name}, so what described the other environment is left out: {keys}"
        notes.append(Note(Kind.WARNING, "env-replaced", "env_id", text, name=name, keys=stale))
    spec: dict[str, Any] = {
        "id": name,
        "entry_point": "gymnasium:make",
        "kwargs": {"id": name},
        "additional_wrappers": [],
    }
    spec |= {"order_enforce": False, "disable_env_checker": True}  # The inner call adds those wrappers.
    return view.described(metadata=metadata | {"env_spec": json.dumps(spec)}).with_notes(*notes)


def _note_early_ends(origins: dict[str, str], episode: EpisodeData) -> EpisodeData:
    """D4RL's door and antmaze files set flags that end nothing."""
    for key, origin in origins.items():
        if np.asarray(episode.columns[key])[1:-1].any():
            text = "is set before the last step, which trainers may take for an end (--drop sets it from the endings)"
            episode = episode.with_notes(Note(Kind.WARNING, "early-end", origin, text))
    return episode


def _named(view: View) -> View:
    """A lone observation or action is the whole space, and several make a Dict. The rest become infos."""
    schema, names = view.schema, {}
    for key, spec in schema.fields.items():
        root = _SPACES.get(spec.role) if spec.role and _fits_a_space(spec) else None
        stored_root = key.partition("/")[0]
        if spec.role in _NAMES and key == schema.key_of(spec.role):
            names[key] = _NAMES[spec.role]
        elif schema.format == "minari" and stored_root in (root or "infos", *_SPACES.values()):
            names[key] = key
        elif root:
            names[key] = root if len(schema.with_role(spec.role)) == 1 else f"{root}/{spec.label or key}"
        else:
            names[key] = key if stored_root == "infos" and key != "infos" else f"infos/{key}"
    view = fields.rename(view, names)
    return view.described(format="minari")


def _fits_a_space(spec: Field) -> bool:
    return not spec.shape if spec.dtype == TEXT else np.dtype(spec.dtype).kind in "biuf"


def _is_image(key: str, spec: Field) -> bool:
    return key.partition("/")[0] in _SPACES.values() and spaces.is_image(spaces.leaf_of(spec))


def _is_plain_jpeg(key: str, spec: Field) -> bool:
    return spec.encoding == "jpeg" and can_copy(spec) and spec.shape[2:] in ((), (3,)) and not is_per_action(key)


def _files(column: Column) -> Iterator[bytes]:
    return (file for some in stretches(column, _FRAMES_AT_ONCE) for file in as_files(some, "png"))
