"""NVIDIA's GR00T, N1 to N1.6."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from episodio.engine.plan import Companion, Plan
from episodio.formats.lerobot import layout, modality
from episodio.formats.lerobot.features import CODEC, DECLARED, info_of
from episodio.model.errors import listing
from episodio.model.schema import Field, Schema
from episodio.model.view import View
from episodio.storage.files import read_json
from episodio.trainers import needs
from episodio.trainers.inputs import colour_cameras, for_imitation, width
from episodio.trainers.trainer import Objection, Trainer

_VECTORS = {"state": "observation.state", "action": "action"}
_STATISTICS = {"min", "max", "mean", "std", "q01", "q99"}
_CHUNK = 16


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _slices(spec: Field) -> dict[str, dict[str, int]]:
    """By the vector's own parts; failing those, each gripper stands apart from its arm."""
    parts = [dimension.part for dimension in spec.dimensions]
    if not any(parts) and any("gripper" in name.lower() for name in spec.names or ()):
        sides = [re.search("left|right|$", name.lower()) for name in spec.names or ()]
        kinds = ["gripper" if "gripper" in name.lower() else "arm" for name in spec.names or ()]
        parts = [f"{side and side[0]}_{kind}".lstrip("_") for side, kind in zip(sides, kinds, strict=True)]
    slices, start, seen = {}, 0, Counter[str]()
    for part, run in groupby(_identifier(part) or "all" for part in parts or [""] * spec.fixed_shape[0]):
        seen[part] += 1
        end = start + len(list(run))
        slices[part if seen[part] == 1 else f"{part}_{seen[part]}"], start = {"start": start, "end": end}, end
    return slices


def _modality(schema: Schema) -> dict[str, Any]:
    """The source's sections, as they hold after the edits, and ours for those that it lacks."""
    ours: dict[str, Any] = {section: _slices(schema.fields[key]) for section, key in _VECTORS.items()}
    cameras = colour_cameras(schema)
    ours["video"] = {_identifier(schema.fields[key].label or key): {"original_key": key} for key in cameras}
    ours["annotation"] = {"human.task_description": {"original_key": "task_index"}}
    return ours | {section: entries for section, entries in schema.metadata.get(modality.KEY, {}).items() if entries}


def _companions(plan: Plan) -> dict[str, Companion]:
    if plan.existing is not None and modality.KEY in plan.existing.schema.metadata:
        return {}
    return {layout.MODALITY: lambda written: json.dumps(_modality(plan.view.schema), indent=4) + "\n"}


def _long_enough(view: View) -> Iterator[Objection]:
    """N1 pads a chunk of actions at the end of an episode, and N1.6 leaves it out."""
    if (lengths := view.known_lengths()) is None:
        # Stop at the first that is long enough, so as not to read the dataset twice.
        lengths = np.fromiter(takewhile(_CHUNK.__gt__, map(len, view)), int)
        if len(lengths) < len(view):
            return
    if len(short := lengths[(lengths > 0) & (lengths < _CHUNK)]):
        problem = f"N1.6 skips episodes shorter than its chunk of {_CHUNK} actions: here {len(short)} of {len(view)}."
        yield Objection(
            f"{problem} To train on them, change range({_CHUNK}) in the config to at most {short.min()}.", False
        )


def _cameras_alike(view: View) -> Iterator[Objection]:
    schema = view.schema
    listed = {key for section, _, _, key in modality.entries(schema.metadata.get(modality.KEY)) if section == "video"}
    cameras = (schema.fields[key] for key in colour_cameras(schema) if key in listed or not listed)
    shapes = (spec.shape[1:] if spec.image == "chw" else spec.shape[:2] for spec in cameras if not spec.is_ragged)
    sizes = dict.fromkeys(f"{columns}x{rows}" for rows, columns in shapes)
    if len(sizes) > 1:
        problem = f"The cameras differ in size ({listing(sizes)}). N1 needs one size, and N1.6 one aspect ratio."
        yield Objection(f"{problem} Give --resize {next(iter(sizes))}, or list fewer cameras in the config.", False)


def _stored(view: View) -> Iterator[Objection]:
    schema, root = view.schema, view.sources[0].reader.path
    described = schema.metadata.get(modality.KEY)
    if not (root / layout.MODALITY).is_file() or not isinstance(described, Mapping):
        yield Objection(f"{layout.MODALITY} is missing.")
        described = {"video": {key: {"original_key": key} for key in colour_cameras(schema)}}
    else:
        for section in (name for name in (*_VECTORS, "video") if not described.get(name)):
            yield Objection(f"{layout.MODALITY} has no {section}.")
    for section, name, entry, key in modality.entries(described):
        if key not in (*schema.fields, "task_index"):
            yield Objection(f"{layout.MODALITY} has {section}.{name} in {key}, and there is no such feature.")
        elif section == "video":
            yield from _camera_objections(key, schema.fields[key])
        elif section in _VECTORS and entry.get("end") not in range(1, width(schema, key) + 1):
            yield Objection(f"{layout.MODALITY} has {section}.{name} past the end of {key}.")
    yield from _statistics_objections(schema, root / layout.STATS)


def _camera_objections(key: str, spec: Field) -> Iterator[Objection]:
    if spec.encoding != "video":
        yield Objection(f"{key} is stored as images, and not as video.")
        return
    declared, codec = spec.hints[DECLARED], spec.hints[CODEC]["codec"]
    if codec == "av1":
        yield Objection(f"{key} is AV1 video, which decord cannot open.")
    names = list(declared.get("names") or ())
    if not (
        {"height", "width"} < set(names) and {"channel", "channels"} & set(names) and "video.fps" in info_of(declared)
    ):
        yield Objection(f"info.json does not give the height, width, channels and frame rate of {key} by name.")


def _statistics_objections(schema: Schema, path: Path) -> Iterator[Objection]:
    """GR00T computes the file again if it lacks anything."""
    stored = read_json(path) if path.is_file() else None
    if isinstance(stored, dict) and all(isinstance(own, dict) and own.keys() >= _STATISTICS for own in stored.values()):
        for key in filter(schema.fields.__contains__, _VECTORS.values()):
            for name, values in stored.get(key, {}).items():
                if not isinstance(values, list) or len(values) != width(schema, key):
                    yield Objection(f"In {layout.STATS}, the {name} of {key} is not as long as the vector.")


def _config(view: View, output: Path) -> str:
    keys = {section: list(entries) for section, entries in _modality(view.schema).items()}
    language = "annotation." + max(keys["annotation"], key=lambda name: "task" in name)
    return f"""\
# Save as my_robot.py, and give launch_finetune.py this dataset's folder as --dataset-path, with
# --modality-config-path my_robot.py --embodiment-tag NEW_EMBODIMENT
from gr00t.configs.data.embodiment_configs import register_modality_config
from gr00t.data.types import ActionConfig, ActionFormat, ActionRepresentation, ActionType, ModalityConfig

actions = {keys["action"]!r}
as_stored = ActionConfig(ActionRepresentation.ABSOLUTE, ActionType.NON_EEF, ActionFormat.DEFAULT)
register_modality_config({{
    'video': ModalityConfig([0], {keys["video"]!r}),
    'state': ModalityConfig([0], {keys["state"]!r}),
    'action': ModalityConfig(list(range({_CHUNK})), actions, action_configs=[as_stored] * len(actions)),
    'language': ModalityConfig([0], [{language!r}]),
}})"""


TRAINER = Trainer(
    "GR00T",
    "lerobot-v2",
    lambda view: for_imitation(view, *_VECTORS.values()),
    (
        *(needs.action, needs.state, needs.camera, needs.lerobot_shapes, _long_enough, _cameras_alike),
        needs.at_most(64, 32, is_fatal=False, otherwise=", or list fewer parts in the config. That limit is N1's"),
    ),
    _config,
    [_stored],
    writing={"images": "video", "video_codec": "h264"},
    companions=_companions,
)
