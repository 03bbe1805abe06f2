"""V-D4RL's npz episodes to one DrQ shard."""

from pathlib import Path

import numpy as np

from episodio.containers import hdf5
from episodio.containers.npz import NpzFile
from episodio.engine.outcome import Conversion
from episodio.engine.plan import make_plan
from episodio.engine.run import run
from episodio.engine.screening import screen
from episodio.formats.dreamer import DreamerReader
from episodio.formats.drq import DrqWriter
from episodio.model.episode import Episode
from episodio.model.errors import DataError, blame, catch_damage
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import RunOptions, WriteOptions
from episodio.model.parsing import positive
from episodio.model.schema import Field, Role, Schema
from episodio.model.view import View
from episodio.storage.files import files_in
from episodio.transforms import fields, pictures


class _EpisodeReader(DreamerReader):
    """Always gives `discount`: as stored where a file has one, whatever the first file has."""

    @classmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema:
        schema = super().schema_of(sample, manifest)
        for needed in (["image", "observation"], ["action"], ["reward"], ["discount", "is_terminal"]):
            if not any(key in schema.fields for key in needed):
                raise DataError(f"it has no field {' or '.join(needed)}, which a Dreamer episode needs.")
        return (
            schema
            if "discount" in schema.fields
            else schema.with_fields({"discount": Field("float32", role=Role.DISCOUNT)})
        )

    def episode_of(self, file: NpzFile) -> Episode:
        """Older files have float64 where newer ones have float32. The first file's type holds if no value changes."""
        episode = super().episode_of(file)
        for key in ("action", "reward", "discount"):
            column, dtype = episode.columns.get(key), self.schema.fields[key].dtype
            if column is not None and column.dtype != dtype and column.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    cast = np.asarray(column).astype(dtype)
                if np.array_equal(cast, column, equal_nan=True):
                    note = Note(Kind.INFO, key, f"{column.dtype} becomes {dtype}, values equal")
                    episode = episode.with_columns({key: cast}).remarking(note)
        return episode


class _DataFileWriter(DrqWriter):
    def earlier_output(self) -> list[Path]:
        with catch_damage():
            return [self.output] if hdf5.has_datasets(self.output, "step_type") else []
        return []


def npz_to_hdf5(input_dir: Path, output_dir: Path, capacity: int | None, options: RunOptions) -> Conversion:
    files = sorted(files_in(input_dir, ".npz"), key=str)
    view = _EpisodeReader.over(input_dir, files, by_vote=options.skip_bad)
    if capacity:
        view = _newest(view, positive("--capacity", capacity), options.skip_bad)
    camera = "image" if "image" in view.schema.fields else "observation"
    view = fields.keep(view, [camera, "action", "reward", "discount"], "not part of this command's output")
    view = pictures.resize(view, (84, 84), "cubic")
    view = view.described(hints={"drq": "float64"})
    writer = _DataFileWriter(output_dir / "data.hdf5", WriteOptions())
    return run(make_plan(screen(view, options), writer, {}, is_drop_in=True), options)


def _newest(view: View, capacity: int, skip_bad: bool) -> View:
    """As Dreamer's loader does, this keeps the episode that crosses the limit."""
    first, steps = len(view), 0
    while first and steps < capacity:
        first -= 1
        with catch_damage() as damage, blame(view.locate(first)):
            steps += len(view.sources[0].reader.read(view.table[first])) - 1
        if damage.error and not skip_bad:
            raise damage.error
    text = f"--capacity keeps the newest {len(view) - first} of {len(view)} episodes, with {steps} steps"
    return view.select(slice(first, None)).noting(Note(Kind.EDIT, "", text))
