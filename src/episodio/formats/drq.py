"""DrQ-v2 and V-D4RL HDF5 shards: episodes end to end, marked by `step_type`, with actions in the row they led to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers import hdf5
from episodio.containers.hdf5_writing import create_hdf5
from episodio.formats.base import adapt
from episodio.formats.base.appending import Series, require_fit
from episodio.formats.base.detect import first_valid, majority, may_belong, schema_form
from episodio.formats.base.flat_arrays import Chunk
from episodio.formats.base.flat_hdf5 import FlatHdf5Job, FlatHdf5Reader, require_rows
from episodio.formats.base.writer import Job, Writer
from episodio.model.episode import Ending, EpisodeData
from episodio.model.errors import DataError, UsageError, catch_data_error, parsing
from episodio.model.inventory import Item
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema, infer_field
from episodio.model.table import EpisodeTable
from episodio.model.view import View
from episodio.options.io import ReadOptions
from episodio.storage.files import files_in, has_suffix, relative_name
from episodio.storage.workspace import Workspace
from episodio.transforms import defaults, fields, images, vectors
from episodio.transforms.alignment import realign

FIRST, MIDDLE, LAST = 0, 1, 2
_REQUIRED = ("observation", "action", "reward", "discount", "step_type")
_SHARDS = Series("shard_", 5)
_ENDINGS = ("discount", "is_terminal")


class DrqReader(FlatHdf5Reader):
    format = "drq"
    row_counter = "step_type"

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [file for file in files_in(path, *hdf5.SUFFIXES) if may_belong(file, _has_step_types)]

    @classmethod
    def detect(cls, path: Path) -> bool:
        files = files_in(path, *hdf5.SUFFIXES)
        return bool(files) and first_valid(files, lambda file: hdf5.has_datasets(file, *_REQUIRED))

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        notes: list[Note] = []
        shards = [_scan(file, notes) for file in files_in(path, *hdf5.SUFFIXES)]
        if not shards:
            raise DataError("there are no .hdf5 files here. Check the path.", path)
        specs = dict(majority(shards, _Shard.require_fields, lambda found: schema_form(Schema(found))))
        tables = [shard.episodes(specs).updated(file=relative_name(shard.file, path)) for shard in shards]
        hints = {"drq": specs.pop("step_type").dtype}
        specs = {key: infer_field(key, spec) for key, spec in specs.items()}
        if len(specs["observation"].shape) == 3:
            specs["observation"] = replace(specs["observation"], image="chw", label="image")
        schema = Schema(specs, alignment=Alignment.ARRIVAL, hints=hints)
        return View.of(cls(path, list(specs)), schema, EpisodeTable.chain(tables).renumbered(), notes)

    def left(self) -> list[Item]:
        left: list[Item] = []
        for shard in self.source_files():
            with catch_data_error(), hdf5.open_hdf5(shard) as file, parsing(shard):
                left += hdf5.attribute_items(file)
                list(hdf5.datasets(file, left))
        return left


def _has_step_types(file: Path) -> bool:
    return hdf5.has_datasets(file, "step_type")


class _Shard(NamedTuple):
    file: Path
    fields: dict[str, Field]
    table: EpisodeTable
    problem: DataError | None

    def require_fields(self) -> dict[str, Field]:
        if self.problem and not self.fields:
            raise self.problem
        return self.fields

    def episodes(self, wanted: dict[str, Field]) -> EpisodeTable:
        problem = self.problem
        if not problem and (differing := sorted(wanted.keys() ^ self.fields.keys())):
            problem = DataError(f"field {differing[0]} is in only some shards. Convert them apart.", self.file)
        return self.table.updated(problem=problem)


def _scan(shard: Path, notes: list[Note]) -> _Shard:
    """A shard whose episodes cannot be told apart counts as one damaged episode."""
    fields: dict[str, Field] = {}
    table = EpisodeTable.of(1)
    with catch_data_error() as damage, hdf5.open_hdf5(shard) as file, parsing(shard):
        datasets = dict(hdf5.datasets(file))
        if missing := [key for key in _REQUIRED if key not in datasets]:
            raise DataError(f"it has no {missing[0]}, so it is not a drq shard. Move it out of the folder.")
        fields = {key: hdf5.field_of(dataset) for key, dataset in datasets.items()}
        require_rows({key: datasets[key] for key in ("step_type", *_ENDINGS) if key in datasets}, "step_type")
        table = _episodes(shard, datasets, notes)
    return _Shard(shard, fields, EpisodeTable.of(1) if damage.error and not len(table) else table, damage.error)


def _episodes(shard: Path, datasets: dict[str, Any], notes: list[Note]) -> EpisodeTable:
    step_types = hdf5.whole(datasets["step_type"]).reshape(len(datasets["step_type"]))
    if not len(step_types):
        return EpisodeTable.of(0)
    if not np.isin(step_types, (FIRST, MIDDLE, LAST)).all():
        raise DataError("field step_type holds values other than 0, 1 and 2. Restore the file from a good copy.")
    if step_types[0] != FIRST:
        text = "{shard} starts in mid-episode; its first rows are read as an episode of their own"
        notes.append(Note(Kind.WARNING, "mid-episode", "", text, shard=shard))
    starts = np.union1d([0], np.flatnonzero(step_types == FIRST))
    lasts = np.append(starts[1:], len(step_types)) - 1
    terminated = hdf5.whole(datasets["discount"]).reshape(len(step_types), -1)[lasts, 0] == 0
    if "is_terminal" in datasets:
        terminated |= hdf5.whole(datasets["is_terminal"]).ravel()[lasts] != 0
    endings = [
        Ending.TERMINATED if stopped else Ending.TRUNCATED if step_type == LAST else Ending.UNKNOWN
        for stopped, step_type in zip(terminated, step_types[lasts], strict=True)
    ]
    return EpisodeTable.of(len(starts), start=starts, length=lasts + 1 - starts, ending=endings)


def _step_types(dtype: str, episode: EpisodeData) -> np.ndarray:
    step_types = np.full(len(episode), MIDDLE, dtype)
    step_types[-1:] = LAST
    step_types[:1] = FIRST
    return step_types


class DrqWriter(Writer):
    format = "drq"
    stores = ("endings",)

    @property
    def is_one_file(self) -> bool:
        return has_suffix(self.output, *hdf5.SUFFIXES)

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        view, job = self.adapt(view.described(hints={**view.schema.hints, **existing.schema.hints}))
        require_fit(view.described(fields={k: s for k, s in view.schema.fields.items() if k != "step_type"}), existing)
        return view, replace(job, series=_SHARDS.after(existing.table.columns["file"]))

    def adapt(self, view: View) -> tuple[View, "_DrqJob"]:
        if self.is_one_file and self.options.shard_size:
            raise UsageError("--shard-size writes several files, so give -o a folder and not an .hdf5 file.")
        view = adapt.drop_irregular(adapt.drop_attributes(view, self.format), self.format)
        view = adapt.drop_boundary_flags(adapt.one_action(view, "action", self.format))
        view = realign(defaults.plain_scalars(view), Alignment.ARRIVAL)
        camera = self._main_camera(view)
        view = vectors.cast(images.with_layout(view, [camera], "chw"), camera, "uint8")
        view = fields.rename(view, {camera: "observation"})
        view = adapt.name_fields(view, self.format, _name_of)
        view = defaults.ensure_discount(adapt.ensure_reward(view, "reward", self.format), "discount")
        view = adapt.name_by_role(view, {Role.REWARD: "reward", Role.DISCOUNT: "discount"})
        if nested := [key for key in view.schema.fields if "/" in key]:
            raise UsageError(
                f"The drq loader reads nothing from a file with groups. Choose a name without / for {nested[0]}."
            )
        dtype, note = view.schema.hints.get("drq", "int64"), Note(Kind.INFO, "added", "step_type", "marks the episodes")
        view = fields.add_column(view, "step_type", Field(dtype), partial(_step_types, dtype), note)
        return view, _DrqJob(view.schema, self.output.name if self.is_one_file else None, self.options.shard_size)

    def _main_camera(self, view: View) -> str:
        observed = view.schema.with_role(Role.OBSERVATION)
        cameras = [key for key, spec in observed.items() if spec.modality == "rgb"]
        if not cameras:
            raise adapt.lacking(view, "drq needs a camera", "image")
        return next((key for key in cameras if key == "observation" or observed[key].label == "image"), cameras[0])


@dataclass(frozen=True)
class _DrqJob(FlatHdf5Job):
    series: Series | None = None  # Of a destination's shards.

    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None:
        name = f"{(self.series or _SHARDS).name(shard)}.hdf5" if self.series or self.shard_size else "data.hdf5"
        with work.output(self.file_name or name) as path, create_hdf5(path) as file:
            self.write_datasets(file, lengths, chunks)


def _name_of(key: str, spec: Field) -> str:
    return key if key == "observation" else adapt.flat_name(key, spec)
