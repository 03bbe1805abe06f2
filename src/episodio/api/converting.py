"""Converting and merging."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from episodio.analysis.selection import lacking_roles, require_some, select_by_content, select_by_number
from episodio.analysis.verification import verify
from episodio.api.dataset import Dataset
from episodio.api.options import Reading, Running, Selecting, require_known
from episodio.api.recipes import with_recipe
from episodio.engine.discovery import open_sources
from episodio.engine.outcome import Conversion
from episodio.engine.pieces import split_long
from episodio.engine.plan import make_plan
from episodio.engine.progress import Console
from episodio.engine.run import run
from episodio.engine.screening import screen
from episodio.engine.workers import start_workers
from episodio.formats.registry import writer_for
from episodio.model.edits import Edits
from episodio.model.errors import UsageError
from episodio.model.options import ReadOptions, RunOptions, WriteOptions
from episodio.model.selection import Selection
from episodio.model.view import View
from episodio.storage.files import PathLike, has_suffix, locate
from episodio.transforms.edits import edit_and_merge, for_judging
from episodio.transforms.splitting import assign_splits

Sources: TypeAlias = PathLike | Dataset | Iterable[PathLike | Dataset]
Names: TypeAlias = str | Sequence[str]

_FORMATS_BY_SUFFIX = {(".zarr", ".zip"): ("diffusion-policy",), (".hdf5", ".h5"): ("d4rl", "robomimic", "drq")}


class Shaping(Running, total=False):
    """What applies once the sources are open."""

    max_steps: int | None
    keep: Names
    drop: Names
    crop: Names | tuple[int, int] | Mapping[str, str | tuple[int, int]]
    resize: Names | tuple[int, int] | Mapping[str, str | tuple[int, int]]
    flip: Names | Mapping[str, str]
    swap_channels: bool | Names
    slice: Names | Mapping[str, str]
    join: Names | Mapping[str, Names]
    cast: Names | Mapping[str, str]
    rename: Names | Mapping[str, str]
    fps: float
    task: str
    stride: int
    resample: float
    split: Names | Mapping[str, float]
    seed: int
    shard_size: int | str
    name: str
    images: str
    video_codec: str
    crf: int
    skip_bad: bool
    dedupe: bool
    verify: bool
    lossless: bool
    overwrite: bool
    dry_run: bool


class Converting(Reading, Selecting, Shaping, total=False):
    recipe: PathLike


def convert(
    sources: Sources | None = None,
    output: PathLike | None = None,
    *,
    to: str | None = None,
    **options: Unpack[Converting],
) -> Conversion:
    """Convert, merge, reshard and edit datasets in one pass. Without `to`, the format is kept.

    A source is a path or a Dataset. The options are the command's flags, with _ for -, and `source_format` for --from.
    A `recipe` file may supply any of them, and the sources and output too.
    """
    return _convert({"sources": sources, "output": output, "to": to}, options, expand=False)


def merge(
    sources: Sources | None = None,
    output: PathLike | None = None,
    *,
    to: str | None = None,
    **options: Unpack[Converting],
) -> Conversion:
    """As `convert`, and a folder that holds several datasets stands for them all."""
    return _convert({"sources": sources, "output": output, "to": to}, options, expand=True)


def _convert(job: Mapping[str, Any], given: Mapping[str, Any], expand: bool) -> Conversion:
    require_known(given, Converting)
    options = with_recipe({**given, **job})
    sources, output = options.get("sources", ()), options.get("output")
    sources = [sources] if isinstance(sources, str | os.PathLike | Dataset) else list(sources)
    if not sources:
        raise UsageError("Give at least one source.")
    if not all(isinstance(source, str | os.PathLike | Dataset) for source in sources):
        raise UsageError("A source is a path or a Dataset. For episodes held in arrays, use episodio.write.")
    if output is None:
        raise UsageError("Name the dataset to write with -o.")
    return convert_sources(sources, output, options.get("to"), options, expand)


def convert_sources(
    sources: Sequence[PathLike | Dataset],
    output: PathLike,
    to: str | None,
    options: Mapping[str, Any],
    expand: bool = False,
) -> Conversion:
    reading, selection, edits = ReadOptions.among(options), Selection.among(options), Edits.among(options)
    writing, running, destination = WriteOptions.among(options), RunOptions.among(options), locate(output)
    writer = writer_for(to) if to else None
    views: list[View] = []
    for source in sources:
        if isinstance(source, Dataset):
            views.append(_view_of(source, reading))
        else:
            views += open_sources([locate(source)], reading, destination, expand, running=running)
    if writer is None:
        formats = list(dict.fromkeys(view.schema.format for view in views))
        if len(formats) > 1:
            raise UsageError(f"The sources have different formats ({', '.join(formats)}). Choose the target with --to.")
        writer = writer_for(formats[0])
        _require_fitting_name(destination, formats[0])
    view = _chosen_and_edited(views, selection, edits, running)
    if edits.split:  # Before the cutting, so that no episode has pieces in two splits.
        view = assign_splits(view, edits.split, edits.seed or 0)
    chosen = {**reading.chosen(), **selection.chosen(), **edits.chosen(), **writing.chosen()}
    chosen |= {name: True for name in ("skip_bad", "dedupe") if getattr(running, name)}
    chosen |= _dataset_options([source for source in sources if isinstance(source, Dataset)])
    plan = make_plan(split_long(view, reading.max_steps, running), writer(destination, writing), chosen)
    conversion = run(plan, running)
    if running.verify and not running.dry_run:
        verify(plan, running)
    return conversion


def _require_fitting_name(destination: Path, kept_format: str) -> None:
    """Whoever types `-o x.zarr` and forgets --to does not want a folder of npz files by that name."""
    for suffixes, formats in _FORMATS_BY_SUFFIX.items():
        if has_suffix(destination, *suffixes) and kept_format not in formats:
            raise UsageError(
                f"Without --to, the output has the source's format, {kept_format}, which the name {destination.name} "
                f"does not suggest. Give --to {' or '.join(formats)}, or --to {kept_format} if that is what you want."
            )


def _view_of(dataset: Dataset, reading: ReadOptions) -> View:
    too_late = reading.chosen().keys() - {"skip_bad", *(() if dataset._view.has_pieces else ["max_steps"])}
    if too_late:
        raise UsageError(f"{min(too_late)} cannot change a Dataset that is open. Give it to episodio.open.")
    return dataset._view


def _dataset_options(datasets: Sequence[Dataset]) -> dict[str, Any]:
    """What the plan's fingerprint cannot see in the files, so that no other run's work is taken for this one's."""
    options: dict[str, Any] = {}
    if any(dataset._opened_with for dataset in datasets):
        options["opened_with"] = [dataset._opened_with for dataset in datasets]
    if any(dataset._is_opaque for dataset in datasets):
        options["nonce"] = os.urandom(16).hex()
    return options


def _chosen_and_edited(views: Sequence[View], selection: Selection, edits: Edits, running: RunOptions) -> View:
    """Episodes are judged at their full length, and by their reward and task even if those are not to be written."""
    edited = edit_and_merge(views, edits)
    judged = for_judging(views, edits, lacking_roles(for_judging(views, edits, ()).schema, selection))
    chosen = screen(select_by_number(replace(judged, notes=()), selection), running)
    if selection.where or selection.top:
        with start_workers(running) as workers:
            chosen = select_by_content(chosen, selection, workers, Console(quiet=not running.progress))
    require_some(chosen, selection)
    return replace(chosen, schema=edited.schema, sources=edited.sources, notes=(*edited.notes, *chosen.notes))
