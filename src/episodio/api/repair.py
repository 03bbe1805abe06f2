"""Repairing a LeRobot dataset: a conversion whose reader goes by the data, and not by the metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from episodio.api.convert import convert_sources
from episodio.api.dataset import Dataset
from episodio.engine.discovery import detect_format, find_datasets
from episodio.engine.manifests import load_manifest, restore
from episodio.engine.result import Conversion
from episodio.engine.select import validate
from episodio.formats.lerobot.repair.info import is_v2
from episodio.formats.lerobot.repair.reader import dropped_fields
from episodio.formats.lerobot.repair.v2 import V2RepairReader
from episodio.formats.lerobot.repair.v3 import V3RepairReader
from episodio.formats.registry import write_options
from episodio.model.errors import UsageError, listing, parsing_metadata
from episodio.model.view import View
from episodio.options.base import require_known
from episodio.options.edits import Edits
from episodio.options.io import RunOptions
from episodio.options.repair import RepairOptions
from episodio.storage.files import PathLike, locate
from episodio.transforms.fields import drop


@dataclass(frozen=True, kw_only=True)
class Repair(Conversion):
    """Episodes go by their episode_index in the source."""

    saved: list[int]  # In the order of the output.
    lost: dict[int, str]  # With the reason.


def repair(source: PathLike, output: PathLike, *, to: str | None = None, **options: Any) -> Repair:
    """Write all that can be saved of a LeRobot dataset, with new metadata and statistics. The source is not changed.

    It takes `like`, `drop`, and the options of `convert` for writing and running.
    """
    require_known(options, RepairOptions, RunOptions, *write_options(), also=["drop"])
    path, like = _dataset_in(locate(source), locate(output)), RepairOptions.among(options).like
    if path.resolve() in ((place := locate(output).resolve()), *place.parents):
        raise UsageError(f"`repair` never changes its source, so the output cannot be in {path}. Choose another path.")
    patterns = Edits.among(options).drop
    reader, (manifest, notes) = V2RepairReader if is_v2(path) else V3RepairReader, load_manifest(path)
    with parsing_metadata(path):
        view = reader.rescue(path, manifest, locate(like) if like else None, patterns)
    view = (restore(view, manifest, True) if manifest else view).with_notes(*notes)
    view = _validated(view, patterns, RunOptions.among(options))
    dataset = Dataset(view, {"repair": True, "like": like})
    conversion = convert_sources([dataset], output, to, {**options, "skip_bad": False, "dedupe": False})
    saved = [entry.episode_index for entry in view.table.columns["detail"]]
    return Repair(**vars(conversion), saved=saved, lost={skip.episode: skip.problem for skip in view.skipped})


def _validated(view: View, patterns: Sequence[str], options: RunOptions) -> View:
    """Here and not in the conversion, so that what --skip-bad leaves out is among the lost, under its own number."""
    dropped = dropped_fields(view.schema, patterns)
    valid = validate(replace(drop(view, dropped), notes=(), skipped=()), options)
    skipped = [skip._replace(episode=view.table[skip.episode].detail.episode_index) for skip in valid.skipped]
    return replace(view, table=valid.table, skipped=(*view.skipped, *skipped)).with_notes(*valid.notes)


def _dataset_in(path: Path, output: Path) -> Path:
    if path.is_dir() and not detect_format(path) and is_v2(path) is not None:
        return path
    found, _ = find_datasets(path, exclude=output)
    if len(found) > 1:
        raise UsageError(f"{path} holds {len(found)} datasets: {listing(found)}. Name one.")
    if not found[0].is_dir() or is_v2(found[0]) is None:
        raise UsageError(
            f"`repair` is for LeRobot datasets, and {found[0]} is {detect_format(found[0])}. "
            "`episodio convert --skip-bad` keeps its good episodes."
        )
    return found[0]
