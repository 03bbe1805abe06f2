"""V-D4RL's npz episodes to one DrQ shard."""

from pathlib import Path

import numpy as np

from episodio.containers import hdf5
from episodio.containers.npz import NpzFile
from episodio.engine.plan import Mode, make_plan
from episodio.engine.result import Conversion
from episodio.engine.run import run
from episodio.engine.select import validate
from episodio.formats.dreamer import DreamerReader
from episodio.formats.drq import DrqWriter
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, catch_data_error, parsing
from episodio.model.limits import positive
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role, Schema
from episodio.model.view import View
from episodio.options.formats import ShardOptions
from episodio.options.io import RunOptions
from episodio.presets import NOT_IN_OUTPUT
from episodio.storage.files import files_in
from episodio.transforms import fields, images


class _EpisodeReader(DreamerReader):
    """Always gives `discount`: as stored where a file has one, whatever the first file has."""

    @classmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema:
        schema = super().schema_of(sample, manifest)
        for needed in (["image", "observation"], ["action"], ["reward"], ["discount", "is_terminal"]):
            if not any(key in schema.fields for key in needed):
                raise DataError(f"it has no field {' or '.join(needed)}, which a Dreamer episode needs.")
        return schema.with_fields({"discount": schema.fields.get("discount") or Field("float32", role=Role.DISCOUNT)})

    def episode_of(self, file: NpzFile) -> EpisodeData:
        """Older files have float64 where newer ones have float32. The first file's type holds if no value changes."""
        episode = super().episode_of(file)
        for key in ("action", "reward", "discount"):
            column, dtype = episode.columns.get(key), self.schema.fields[key].dtype
            if column is not None and column.dtype != dtype and column.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    cast = np.asarray(column).astype(dtype)
                if np.array_equal(cast, column, equal_nan=True):
                    text = "{old} becomes {new}, values equal"
                    note = Note(Kind.INFO, "cast", key, text, old=column.dtype, new=dtype)
                    episode = episode.with_columns({key: cast}).with_notes(note)
        return episode


def _earlier_output(output: Path) -> list[Path]:
    with catch_data_error():
        return [output] if hdf5.has_datasets(output, "step_type") else []
    return []


def npz_to_hdf5(input_dir: Path, output_dir: Path, capacity: int | None, options: RunOptions) -> Conversion:
    files = sorted(files_in(input_dir, ".npz"), key=str)
    view = _EpisodeReader.over(input_dir, files, by_vote=options.skip_bad)
    if capacity:
        view = _newest(view, positive("--capacity", capacity), options.skip_bad)
    camera = "image" if "image" in view.schema.fields else "observation"
    view = fields.keep(view, [camera, "action", "reward", "discount"], NOT_IN_OUTPUT)
    view = images.resize(view, (84, 84), "cubic")
    view = view.described(hints={"drq": "float64"})
    writer = DrqWriter(output_dir / "data.hdf5", ShardOptions())
    return run(make_plan(validate(view, options), writer, {}, Mode.UPDATE, _earlier_output), options)


def _newest(view: View, capacity: int, skip_bad: bool) -> View:
    """As Dreamer's loader does, this keeps the episode that crosses the limit."""
    first, steps = len(view), 0
    while first and steps < capacity:
        first -= 1
        with catch_data_error() as damage, parsing(view.locate(first)):
            steps += len(view.sources[0].reader.read(view.table[first])) - 1
        if damage.error and not skip_bad:
            raise damage.error
    text = "--capacity keeps the newest {kept} of {total} episodes, with {steps} steps"
    return view.select(slice(first, None)).with_notes(
        Note(Kind.EDIT, "capacity", "", text, kept=len(view) - first, total=len(view), steps=steps)
    )
