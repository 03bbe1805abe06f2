"""openpi, for the pi0 family."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from episodio.engine.discovery import open_dataset
from episodio.engine.plan import Written
from episodio.engine.scan import in_order
from episodio.formats.base import adapt
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.reader import OPENPI_STATS, BaseReader
from episodio.model.errors import Code, DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Role
from episodio.model.sketch import RunningStats
from episodio.model.view import View
from episodio.trainers import needs
from episodio.trainers.inputs import for_imitation, main_and_wrist, width
from episodio.trainers.trainer import Objection, Trainer
from episodio.transforms import fields

HORIZON = 50  # The steps in a chunk of actions.
_ENOUGH_ROWS = 2_000_000  # Of chunks, beyond which they are sampled evenly.
# Our columns, named as in openpi's LIBERO example, and the names under which AlohaInputs feeds its three slots.
_CAMERAS = {"image": "cam_high", "wrist_image": "cam_left_wrist", "right_wrist_image": "cam_right_wrist"}


def _prepare(view: View) -> View:
    view = adapt.drop_boundary_flags(for_imitation(view, "state", "actions"))
    schema, (fixed, on_wrist) = view.schema, main_and_wrist(view.schema)
    cameras = [*fixed[:1], *on_wrist, *fixed[1:]]
    observed = {key: spec for key, spec in schema.with_role(Role.OBSERVATION).items() if key != "state"}
    names = {key: f"observation{'.images' * bool(s.image)}.{s.label or key}" for key, s in observed.items()}
    unused = Note(Kind.WARNING, "unused-camera", "", "openpi takes three cameras, and this is not one (--drop chooses)")
    view = view.with_notes(*schema.notes(unused, cameras[len(_CAMERAS) :]))
    return fields.rename(view, names | dict(zip(cameras, _CAMERAS, strict=False))).described(format="lerobot-v2")


def _stored(view: View) -> Iterator[Objection]:
    reader = view.sources[0].reader
    assert isinstance(reader, BaseReader)
    if reader.info["codebase_version"] != "v2.0" and not (reader.path / layout.STATS_LINES).is_file():
        yield Objection(f"{layout.STATS_LINES} is missing.")
    if not (reader.path / OPENPI_STATS).is_file():
        yield Objection(f"There is no {OPENPI_STATS}, so openpi's compute_norm_stats.py must run first.", False)


def _chunked_rows(length: int) -> np.ndarray:
    """The rows in all of an episode's chunks. One starts at each step, and repeats the last action past the end."""
    uses = np.minimum(np.arange(1, length + 1), HORIZON)
    uses[-1] += length * HORIZON - uses.sum()
    return np.repeat(np.arange(length), uses)


def _summarise(stride: int, view: View) -> dict[str, RunningStats]:
    found = {key: RunningStats(width(view.schema, key)) for key in ("state", "actions")}
    for ref, episode in zip(view.table, view, strict=True):
        found["state"].add(np.asarray(episode.columns["state"]))
        rows = _chunked_rows(len(episode))[ref.number % stride :: stride]
        found["actions"].add(np.asarray(episode.columns["actions"])[rows])
    return found


def _norm_stats(written: Written) -> str:
    view = open_dataset(written.whole(), {"source_format": "lerobot-v2"})
    stride = int(np.clip(view.table.columns["length"].sum() * HORIZON // _ENOUGH_ROWS, 1, HORIZON))
    totals, stats = _summarise(stride, view.select(slice(0))), {}
    for some in in_order([view], partial(_summarise, stride), written.workers, written.console, "summing up"):
        for key, summary in some.items():
            totals[key].merge(summary)
    for key, total in totals.items():
        if not np.isfinite(total.std).all():
            raise DataError(f"An element of {key} is never a finite number. Take it out with --slice.", code=Code.UNFIT)
        low, high = total.quantiles([0.01, 0.99]).tolist()
        stats[key] = {"mean": total.mean.tolist(), "std": total.std.tolist(), "q01": low, "q99": high}
    return json.dumps({"norm_stats": stats}, indent=2) + "\n"


def _config(view: View, output: Path) -> str:
    images = {slot: key for key, slot in _CAMERAS.items() if key in view.schema.fields}
    assets = (output / OPENPI_STATS).parent
    return f"""\
# Add to _CONFIGS in src/openpi/training/config.py
TrainConfig(
    name="my_robot",
    model=pi0_config.Pi0Config(pi05=True, action_horizon={HORIZON}),
    weight_loader=weight_loaders.CheckpointWeightLoader("gs://openpi-assets/checkpoints/pi05_base/params"),
    data=SimpleDataConfig(
        repo_id={str(output)!r},
        assets=AssetsConfig(assets_dir={str(assets.parent)!r}, asset_id={assets.name!r}),
        base_config=DataConfig(prompt_from_task=True, repack_transforms=_transforms.Group([_transforms.RepackTransform(
            {{'images': {images!r}, 'state': 'state', 'actions': 'actions', 'prompt': 'prompt'}}
        )])),
        data_transforms=lambda model: _transforms.Group(
            inputs=[aloha_policy.AlohaInputs(adapt_to_pi=False)],  # It suits any robot.
            outputs=[lambda data: {{'actions': data['actions'][:, :{width(view.schema, "actions")}]}}],
        ),
    ),
),"""


TRAINER = Trainer(
    "openpi",
    "lerobot-v2",
    _prepare,
    (needs.action, needs.state, needs.camera, needs.lerobot_shapes, needs.at_most(32, 32, is_fatal=True)),
    _config,
    [_stored],
    companions=lambda plan: {OPENPI_STATS: _norm_stats},
)
