"""BAIR's TFRecords to iVideoGPT's npz episodes."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from episodio.codecs.images import write_gif
from episodio.engine.plan import Mode, make_plan
from episodio.engine.result import Conversion
from episodio.engine.run import run
from episodio.engine.select import validate
from episodio.formats.bair import BairReader
from episodio.formats.base.npz_folder import NpzJob
from episodio.formats.npz import PlainNpzWriter
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError
from episodio.model.view import View
from episodio.options.io import ReadOptions, RunOptions, WriteOptions
from episodio.presets import NOT_IN_OUTPUT
from episodio.storage.files import files_in
from episodio.storage.workspace import Workspace
from episodio.transforms import fields, vectors

_NAMES = {"image_main": "image", "action": "action", "image_aux1": "aux1_image"}
_SPLITS = ("train", "val", "test")
_OWN_NAME = re.compile(r"(traj_[0-9]{5,})(?:_(train|val|test))?")


@dataclass(frozen=True)
class _TrajectoryJob(NpzJob):
    save_gif: bool
    suffixed: Collection[tuple[str, str]]  # The names and splits whose GIF has the split in its name.

    def file_name(self, number: int, episode: EpisodeData) -> str:
        return f"{episode.name}.npz"

    def write_episode(self, number: int, episode: EpisodeData, work: Workspace) -> None:
        super().write_episode(number, episode, work)
        if self.save_gif:
            suffix = f"_{episode.split}" if (episode.name, episode.split) in self.suffixed else ""
            with work.output(f"gif/{episode.name}{suffix}.gif") as path:
                write_gif(path, (frame.astype("uint8") for frame in episode.columns["aux1_image"]), 50)


def _stored(folder: Path, suffix: str = ".npz") -> list[Path]:
    return [file for file in files_in(folder, suffix) if _OWN_NAME.fullmatch(file.stem)]


def _staying(splits: Collection[str], output: Path) -> dict[str, str]:
    """The splits that are not written keep their GIFs. Those with a plain name, and whose they are."""
    gifs = {gif.stem for gif in _stored(output / "gif", ".gif")}
    staying = ((file.stem, split) for split in _SPLITS if split not in splits for file in _stored(output / split))
    return {name: split for name, split in staying if f"{name}_{split}" not in gifs}


def _earlier_output(splits: Collection[str], save_gif: bool, output: Path) -> list[Path]:
    """Only the splits that are being written, and their GIFs if those are."""
    files, staying = [file for split in splits for file in _stored(output / split)], _staying(splits, output)
    for gif in _stored(output / "gif", ".gif") if save_gif else ():
        name, _, split = gif.stem.removeprefix("traj_").partition("_")
        if split in splits or (not split and f"traj_{name}" not in staying):
            files.append(gif)
    return files


def preprocess_bair(
    input_path: Path, save_path: Path, save_gif: bool, pixel_dtype: str, options: RunOptions
) -> Conversion:
    view = BairReader.open(input_path, ReadOptions(skip_bad=options.skip_bad), None)
    _require_distinct_numbers(view)
    for key in _NAMES.keys() - view.schema.fields.keys():
        raise DataError(f"it has no field {key}. `episodio convert --to npz` takes any fields.", view.locate(0))
    view = fields.rename(fields.keep(view, _NAMES, NOT_IN_OUTPUT), _NAMES)
    for key, dtype in (("image", pixel_dtype), ("aux1_image", pixel_dtype), ("action", "float64")):
        view = vectors.cast(view, key, dtype)
    view = view.described(fields={key: view.schema.fields[key] for key in _NAMES.values()})
    view = validate(view, options)
    chosen = {"save_gif": save_gif, "pixel_dtype": pixel_dtype}
    splits, writer = view.table.split_counts(), PlainNpzWriter(save_path, WriteOptions())
    plan = make_plan(view, writer, chosen, Mode.UPDATE, partial(_earlier_output, splits, save_gif))
    # GIFs share one folder. A number's plain name goes to a split that stays, or else to the first that has it.
    owners, pairs = _staying(splits, save_path), [(ref.name, ref.split) for ref in view.table if save_gif]
    suffixed = {(name, split) for name, split in pairs if owners.setdefault(name, split) != split}
    return run(replace(plan, job=_TrajectoryJob(plan.job.schema, True, save_gif, suffixed)), options)


def _require_distinct_numbers(view: View) -> None:
    reader, holders = view.sources[0].reader, dict[tuple[str, str], str]()
    for ref in view.table:
        if not ref.name:
            raise DataError("its name gives no numbers. Name it traj_<first>_to_<last>.tfrecords.", reader.file_of(ref))
        if (other := holders.setdefault((ref.split, ref.name), ref.file)) != ref.file:
            problem = f"its numbers overlap those of {other}: both hold {ref.name}. Rename or remove one."
            raise DataError(problem, reader.file_of(ref))
