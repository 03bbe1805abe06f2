"""Converting and merging."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any, Unpack

from episodio.analysis.selection import require_some, select_by_content, select_by_number
from episodio.analysis.verification import verify
from episodio.api.options import Reading, Running, require_known
from episodio.api.selecting import Selecting
from episodio.engine.discovery import open_sources
from episodio.engine.plan import make_plan
from episodio.engine.progress import Console
from episodio.engine.run import Conversion, run
from episodio.engine.screening import screen
from episodio.engine.workers import start_workers
from episodio.formats.registry import writer_for
from episodio.model.edits import Edits
from episodio.model.errors import UsageError
from episodio.model.options import ReadOptions, RunOptions, WriteOptions
from episodio.model.selection import Selection
from episodio.storage.files import PathLike, locate
from episodio.transforms.edits import edit_and_merge


class Converting(Reading, Running, Selecting, total=False):
    keep: str | Sequence[str]
    drop: str | Sequence[str]
    rename: Mapping[str, str] | Sequence[str]
    resize: str | tuple[int, int]
    stride: int
    shard_size: int | str
    name: str
    fps: float
    task: str
    images: str
    video_codec: str
    crf: int
    skip_bad: bool
    dedupe: bool
    verify: bool
    lossless: bool
    overwrite: bool
    dry_run: bool


def locate_all(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    return [locate(source) for source in ([sources] if isinstance(sources, str | OsPathLike) else sources)]


def convert(
    sources: PathLike | Iterable[PathLike], output: PathLike, *, to: str | None = None, **options: Unpack[Converting]
) -> Conversion:
    """Convert, merge, reshard and edit datasets in one pass. Without `to`, the format is kept.

    The options are the command's flags, with _ for -, and `source_format` for --from.
    """
    return _convert(sources, output, to, options, expand=False)


def merge(
    sources: PathLike | Iterable[PathLike], output: PathLike, *, to: str | None = None, **options: Unpack[Converting]
) -> Conversion:
    """As `convert`, and a folder that holds several datasets stands for them all."""
    return _convert(sources, output, to, options, expand=True)


def _convert(
    sources: PathLike | Iterable[PathLike], output: PathLike, to: str | None, options: Mapping[str, Any], expand: bool
) -> Conversion:
    require_known(options, Converting)
    reading, edits, writing = ReadOptions.among(options), Edits.among(options), WriteOptions.among(options)
    selection, running, destination = Selection.among(options), RunOptions.among(options), locate(output)
    writer = writer_for(to) if to else None
    views = open_sources(locate_all(sources), reading, destination, expand)
    if writer is None:
        formats = list(dict.fromkeys(view.schema.format for view in views))
        if len(formats) > 1:
            raise UsageError(f"The sources have different formats ({', '.join(formats)}). Choose the target with --to.")
        writer = writer_for(formats[0])
    chosen = {**reading.chosen(), **selection.chosen(), **edits.chosen(), **writing.chosen()}
    chosen |= {name: True for name in ("skip_bad", "dedupe") if getattr(running, name)}
    view = screen(select_by_number(edit_and_merge(views, edits), selection), running)
    if selection.where or selection.top:
        with start_workers(running) as workers:
            view = require_some(select_by_content(view, selection, workers, Console(not running.progress)), selection)
    plan = make_plan(view, writer(destination, writing), chosen)
    conversion = run(plan, running)
    if running.verify and not running.dry_run:
        verify(plan, running)
    return conversion
