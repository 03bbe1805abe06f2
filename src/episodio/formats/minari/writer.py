import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from episodio.codecs.frames import as_files, can_copy
from episodio.codecs.text import to_text
from episodio.containers.hdf5_entries import Entry, column_entries, file_entries, value_entry
from episodio.formats.contract import fitting
from episodio.formats.contract.attributes import attribute_entries
from episodio.formats.contract.group_writing import GroupWriter, fit_groups
from episodio.formats.minari import spaces
from episodio.formats.minari.reader import OWN_ATTRIBUTES, OWN_METADATA
from episodio.formats.minari.storages import MAIN_FILE, METADATA, is_per_action
from episodio.model.columns import Column, stretches
from episodio.model.episode import Episode
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role
from episodio.model.table import EpisodeTable
from episodio.model.view import Step, View
from episodio.storage.workspace import Workspace
from episodio.transforms import fields, flags
from episodio.transforms.alignment import with_blank_final_row

_NAMES = {Role.REWARD: "rewards", Role.TERMINAL: "terminations", Role.TIMEOUT: "truncations"}
_SPACES = {Role.OBSERVATION: "observations", Role.ACTION: "actions"}
_ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+")
_FRAMES_AT_ONCE = 64


class MinariWriter(GroupWriter):
    format = "minari"
    group_name = "episode_{}"
    takes = ("name",)
    last_files = (f"data/{METADATA}",)

    @property
    def file_name(self) -> str:
        return f"data/{MAIN_FILE}"

    def adapt(self, view: View) -> View:
        view = self._identify(view)
        view = flags.plain_scalars(fitting.drop_boundary_flags(fitting.drop_irregular(view, self.format)))
        view = fitting.ensure_reward(view, "rewards", self.format)
        view = with_blank_final_row(view)
        for role in (Role.TERMINAL, Role.TIMEOUT):
            view = flags.ensure_flag(view, role, _NAMES[role])
        ends = {key: view.schema.origin_of(key) for key in view.schema.with_role(Role.TERMINAL, Role.TIMEOUT)}
        view = view.then(Step(view.schema, partial(_remark_early_ends, ends)))
        view = _named(view)
        roots = {key.partition("/")[0] for key in view.schema.fields}
        for role, root in _SPACES.items():
            if root not in roots:
                raise fitting.lacking(view, f"minari needs an {role}", role)
        pictures = {key: spec for key, spec in view.schema.fields.items() if _is_picture(key, spec)}
        # One switch serves the whole dataset, and we never encode pixels as JPEG unasked.
        self._jpeg = set(pictures) if all(_is_plain_jpeg(key, spec) for key, spec in pictures.items()) else set()
        return fit_groups(view, self.format, OWN_ATTRIBUTES)

    def _identify(self, view: View) -> View:
        name = self.options.name or re.sub(r"[^-\w]", "_", self.output.name) or "dataset"
        if not _ID.fullmatch(name):
            raise UsageError(f"--name takes a Minari id such as lab/pick-v0 (letters, digits, _ and -), not {name!r}.")
        self._id = name if re.search(r".-v\d+$", name) else f"{name}-v0"
        if self._id.rpartition("/")[2] == self.output.name:
            return view
        text = f"its id is {self._id}; minari.load_dataset looks for a folder of that name in MINARI_DATASETS_PATH"
        return view.noting(Note(Kind.INFO, "", text))

    def handling(self, key: str) -> str:
        return "copy" if key in self._jpeg else super().handling(key)

    def episode_entries(self, number: int, episode: Episode) -> Iterator[Entry]:
        yield value_entry("attribute", "id", np.int64(number))
        yield value_entry("attribute", "total_steps", np.int64(len(episode) - 1))
        yield from attribute_entries(episode, self.schema.attributes)
        for key in self.schema.fields:
            column = episode.columns[key]
            if is_per_action(key):
                column = column[1:] if key in ("terminations", "truncations") else column[:-1]
            yield from (
                file_entries(key, len(column), _files(column)) if key in self._jpeg else column_entries(key, column)
            )

    def receipt(self, refs: EpisodeTable, rows: int) -> dict[str, Any]:
        return {"episodes": len(refs), "steps": rows - len(refs)}

    def finish(self, receipts: list[Any], assembled: list[Any], work: Workspace) -> None:
        size = next(state[0] for name, state in work.written.items() if name.endswith(MAIN_FILE))
        metadata = {key: value for key, value in self.schema.metadata.items() if key not in OWN_METADATA} | {
            "total_episodes": sum(receipt["episodes"] for receipt in receipts),
            "total_steps": sum(receipt["steps"] for receipt in receipts),
            "data_format": "hdf5",
            "jpeg_encoding": bool(self._jpeg),
            "dataset_id": self._id,
            "dataset_size": round(size / 1e6, 1),
            "minari_version": "0.5.3" if self._jpeg else "0.5.0",  # The oldest that reads it.
            "observation_space": spaces.serialised("observations", self.schema.fields),
            "action_space": spaces.serialised("actions", self.schema.fields),
        }
        work.write(f"data/{METADATA}", json.dumps(metadata, default=_as_json))


def _remark_early_ends(origins: dict[str, str], episode: Episode) -> Episode:
    """D4RL's door and antmaze files set flags that end nothing."""
    for key, origin in origins.items():
        if np.asarray(episode.columns[key])[1:-1].any():
            text = "is set before the last step, which trainers may take for an end (--drop sets it from the endings)"
            episode = episode.remarking(Note(Kind.WARNING, origin, text))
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


def _is_picture(key: str, spec: Field) -> bool:
    return key.partition("/")[0] in _SPACES.values() and spaces.is_image(spaces.leaf_of(spec))


def _is_plain_jpeg(key: str, spec: Field) -> bool:
    return spec.encoding == "jpeg" and can_copy(spec) and spec.shape[2:] in ((), (3,)) and not is_per_action(key)


def _files(column: Column) -> Iterator[bytes]:
    return (file for some in stretches(column, _FRAMES_AT_ONCE) for file in as_files(some, "png"))


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return to_text(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
