"""Looking at datasets without changing them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack

from episodio.analysis.index import as_rows, build_index
from episodio.analysis.index_files import require_index_path, save_index
from episodio.analysis.selection import select
from episodio.analysis.summary import summarise
from episodio.api.options import Describing, Inspecting, require_known
from episodio.engine.discovery import open_sources
from episodio.engine.progress import Console
from episodio.engine.workers import Workers, start_workers
from episodio.formats.registry import all_formats
from episodio.model.errors import UsageError
from episodio.model.options import ReadOptions, RunOptions
from episodio.model.selection import Selection
from episodio.model.view import View
from episodio.storage.files import PathLike, locate


@contextmanager
def inspecting(source: PathLike, options: Mapping[str, Any]) -> Iterator[tuple[View, Workers, Console]]:
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"This takes a dataset's path, not a {type(source).__name__}.")
    running = RunOptions.among(options)
    (view,) = open_sources([locate(source)], ReadOptions.among(options), running=running)
    with start_workers(running) as workers:
        yield view, workers, Console(quiet=not running.progress)


def info(source: PathLike, **options: Unpack[Describing]) -> dict[str, Any]:
    """The dataset's format, episodes, steps, splits and features, as `episodio info --json` prints them."""
    require_known(options, Describing)
    with inspecting(source, options) as (view, workers, console):
        return summarise(view, workers, console)


def index(
    source: PathLike, output: PathLike | None = None, *, overwrite: bool = False, **options: Unpack[Inspecting]
) -> list[dict[str, Any]]:
    """One row an episode: its length, return, ending, split, task and source. `output` is a .parquet or .csv file."""
    return list(as_rows(index_columns(source, output, overwrite=overwrite, **options)))


def index_columns(
    source: PathLike, output: PathLike | None = None, *, overwrite: bool = False, **options: Unpack[Inspecting]
) -> dict[str, list[Any]]:
    """The index by column, in a fifth of the memory."""
    require_known(options, Inspecting)
    selection = Selection.among(options)
    if output is not None:
        require_index_path(locate(output))
    with inspecting(source, options) as (view, workers, console):
        console.tell(view.notes)
        columns = build_index(select(view, selection, workers, console), workers, console)
    if output is not None:
        save_index(columns, locate(output), view, overwrite)
    return columns


def list_formats() -> list[dict[str, Any]]:
    """Each format's name and summary, and whether it is read and written."""
    formats = sorted(all_formats().values(), key=lambda format: format.name)
    return [{"name": f.name, "read": True, "write": f.writer is not None, "summary": f.summary} for f in formats]
