"""V-D4RL's npz episodes to one DrQ shard."""

from dataclasses import replace
from pathlib import Path

from episodio.containers import hdf5
from episodio.engine.plan import make_plan
from episodio.engine.run import Conversion, run
from episodio.formats.dreamer import DreamerReader
from episodio.formats.drq import DrqReader, DrqWriter
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.options import RunOptions, WriteOptions
from episodio.model.parsing import positive
from episodio.model.view import View
from episodio.storage.files import files_in
from episodio.transforms import fields, flags, pictures


class _DataFileWriter(DrqWriter):
    def earlier_output(self) -> list[Path]:
        try:
            return DrqReader.files(self.output) if hdf5.is_hdf5(self.output) else []
        except DataError:
            return []


def npz_to_hdf5(input_dir: Path, output_dir: Path, capacity: int | None, options: RunOptions) -> Conversion:
    files = sorted(files_in(input_dir, ".npz"), key=str)
    view = DreamerReader.over(input_dir, files)
    if capacity:
        view = _newest(view, positive("--capacity", capacity))
    schema = view.schema
    camera = "image" if "image" in schema.fields else "observation"
    for needed in ([camera], ["action"], ["reward"], ["discount", "is_terminal"]):
        if not any(key in schema.fields for key in needed):
            raise DataError(f"it has no field {' or '.join(needed)}, which a Dreamer episode needs.", files[0])
    ending = "discount" if "discount" in schema.fields else "is_terminal"
    view = fields.keep(view, [camera, "action", "reward", ending], "not part of this command's output")
    view = fields.drop(flags.ensure_discount(view, "discount"), {ending} - {"discount"}, "becomes discount", Kind.INFO)
    view = pictures.resize(view, (84, 84), "cubic")
    view = fields.describe(view, replace(view.schema, hints={"drq": "float64"}))
    writer = _DataFileWriter(output_dir / "data.hdf5", WriteOptions())
    return run(make_plan(view, writer, {}, is_drop_in=True), options)


def _newest(view: View, capacity: int) -> View:
    """As Dreamer's loader does, this keeps the episode that crosses the limit."""
    first, steps = len(view), 0
    while first and steps < capacity:
        first -= 1
        steps += len(view.sources[0].reader.read(view.table[first])) - 1
    text = f"--capacity keeps the newest {len(view) - first} of {len(view)} episodes, with {steps} steps"
    return view.select(slice(first, None)).noting(Note(Kind.EDIT, "", text))
