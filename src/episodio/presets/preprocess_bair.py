"""BAIR's TFRecords to iVideoGPT's npz episodes."""

import re
from pathlib import Path

from episodio.codecs.images import write_gif
from episodio.engine.outcome import Conversion
from episodio.engine.plan import make_plan
from episodio.engine.run import run
from episodio.engine.screening import screen
from episodio.formats.bair import BairReader
from episodio.formats.npz import PlainNpzWriter
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.options import ReadOptions, RunOptions, WriteOptions
from episodio.model.view import View
from episodio.storage.files import files_in
from episodio.storage.workspace import Workspace
from episodio.transforms import fields, values

_NAMES = {"image_main": "image", "action": "action", "image_aux1": "aux1_image"}
_SPLITS = ("train", "val", "test")
_OWN_NAME = re.compile(r"(traj_[0-9]{5,})(?:_(train|val|test))?")


class _TrajectoryWriter(PlainNpzWriter):
    always_split_folders = True

    def __init__(self, output: Path, view: View, save_gif: bool) -> None:
        super().__init__(output, WriteOptions())
        self._splits, self._save_gif = list(view.table.split_counts()), save_gif
        # GIFs share one folder. A number's plain name goes to a split that stays, or else to the first that has it.
        gifs = {gif.stem for gif in self._stored("gif", ".gif")} if save_gif else set()
        staying = [(file.stem, split) for split in _SPLITS if split not in self._splits for file in self._stored(split)]
        owners = {name: split for name, split in staying if f"{name}_{split}" not in gifs}
        self._staying = set(owners)
        pairs = [(ref.name, ref.split) for ref in view.table] if save_gif else []
        self._suffixed = {(name, split) for name, split in pairs if owners.setdefault(name, split) != split}

    def _stored(self, folder: str, suffix: str = ".npz") -> list[Path]:
        return [file for file in files_in(self.output / folder, suffix) if _OWN_NAME.fullmatch(file.stem)]

    def earlier_output(self) -> list[Path]:
        """Only the splits that are being written, and their GIFs if those are."""
        files = [file for split in self._splits for file in self._stored(split)]
        for gif in self._stored("gif", ".gif") if self._save_gif else ():
            name, _, split = gif.stem.removeprefix("traj_").partition("_")
            if split in self._splits or (not split and f"traj_{name}" not in self._staying):
                files.append(gif)
        return files

    def file_name(self, number: int, episode: Episode) -> str:
        return f"{episode.name}.npz"

    def write_episode(self, number: int, episode: Episode, work: Workspace) -> None:
        super().write_episode(number, episode, work)
        if self._save_gif:
            suffix = f"_{episode.split}" if (episode.name, episode.split) in self._suffixed else ""
            with work.output(f"gif/{episode.name}{suffix}.gif") as path:
                write_gif(path, (frame.astype("uint8") for frame in episode.columns["aux1_image"]), 50)


def preprocess_bair(
    input_path: Path, save_path: Path, save_gif: bool, pixel_dtype: str, options: RunOptions
) -> Conversion:
    view = BairReader.open(input_path, ReadOptions(skip_bad=options.skip_bad), None)
    _require_distinct_numbers(view)
    for key in _NAMES.keys() - view.schema.fields.keys():
        raise DataError(f"it has no field {key}. `episodio convert --to npz` takes any fields.", view.locate(0))
    view = fields.rename(fields.keep(view, _NAMES, "not part of this command's output"), _NAMES)
    for key, dtype in (("image", pixel_dtype), ("aux1_image", pixel_dtype), ("action", "float64")):
        view = values.cast(view, key, dtype)
    view = view.described(fields={key: view.schema.fields[key] for key in _NAMES.values()})
    view = screen(view, options)
    chosen = {"save_gif": save_gif, "pixel_dtype": pixel_dtype}
    return run(make_plan(view, _TrajectoryWriter(save_path, view, save_gif), chosen, is_drop_in=True), options)


def _require_distinct_numbers(view: View) -> None:
    reader, holders = view.sources[0].reader, dict[tuple[str, str], str]()
    for ref in view.table:
        if not ref.name:
            raise DataError("its name gives no numbers. Name it traj_<first>_to_<last>.tfrecords.", reader.file_of(ref))
        if (other := holders.setdefault((ref.split, ref.name), ref.file)) != ref.file:
            problem = f"its numbers overlap those of {other}: both hold {ref.name}. Rename or remove one."
            raise DataError(problem, reader.file_of(ref))
