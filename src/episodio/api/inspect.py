"""Looking at datasets without changing them: info, index, check, stats, diff, report and preview."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from episodio.analysis.check.dataset import CHECK_VERSION, Finding, check_view
from episodio.analysis.diff.datasets import Matching, compare, match_episodes
from episodio.analysis.diff.frames import TOLERANCE
from episodio.analysis.diff.pairing import Lineage, lineage_of
from episodio.analysis.diff.rules import Terms
from episodio.analysis.info import summarise
from episodio.analysis.statistics import (
    dataset_statistics,
    default_fields,
    named_fields,
    save_for_trainers,
    source_statistics,
    trainer_fields,
)
from episodio.api.dataset import Dataset, views_of
from episodio.engine.destination import side_file
from episodio.engine.discovery import UnknownLayout
from episodio.engine.index import Index, as_rows, build_index, require_index_path, save_index
from episodio.engine.inventory import with_inventory
from episodio.engine.progress import Console
from episodio.engine.select import select, split_long
from episodio.engine.workers import Workers, start_workers
from episodio.formats.registry import all_formats, read_options
from episodio.model.errors import UsageError, catch_data_error, unknown_name
from episodio.model.limits import parse_bytes
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Field, Schema
from episodio.model.view import View
from episodio.options.base import parse_names, parse_number, parse_pairs, require_known
from episodio.options.io import ReadOptions, WorkerOptions
from episodio.options.selection import Selection
from episodio.options.trainers import TrainerOptions
from episodio.storage.files import PathLike, has_suffix, locate
from episodio.trainers.check import trainer_findings
from episodio.transforms import fields
from episodio.viewer.commands import play_command
from episodio.viewer.preview.write import FASTEST_FPS, SLOWEST_FPS, write_preview
from episodio.viewer.report.build import build_report

Source: TypeAlias = PathLike | Dataset


@contextmanager
def inspecting(
    source: Source, options: Mapping[str, Any], chooses: bool = True
) -> Iterator[tuple[View, Workers, Console]]:
    """`chooses`: the command takes a Selection. With --max-steps, each segment counts as an episode."""
    require_known(options, *read_options(), WorkerOptions, *([Selection] if chooses else []))
    (view,), running = views_of(source, options), WorkerOptions.among(options)
    if (cut := split_long(view, ReadOptions.among(options).max_steps, running)) is not view:
        view = cut.renumbered()
    with start_workers(running) as workers:
        yield view, workers, Console(quiet=not running.progress)


def info(source: Source, **options: Any) -> dict[str, Any]:
    """The dataset's format, episodes, steps, splits and features, as `episodio info --json` prints them.

    Of a source that needs a mapping, `format` is None and `contents` lists the topics, keys or files.
    """
    try:
        with inspecting(source, options, chooses=False) as (view, workers, console):
            return summarise(view, workers, console)
    except UnknownLayout as unknown:
        from episodio.api.mapping import describe_unmapped

        if described := describe_unmapped(unknown.path, Console(quiet=not WorkerOptions.among(options).progress)):
            return described
        raise


def index(
    source: Source, output: PathLike | None = None, *, measures: bool = False, overwrite: bool = False, **options: Any
) -> list[dict[str, Any]]:
    """One row an episode: its length, return, ending, split, task and source. `output` is a .parquet or .csv file.

    `measures` adds the numbers behind the hints of `check`, and each episode's own values.
    """
    return list(as_rows(index_columns(source, output, measures=measures, overwrite=overwrite, **options)))


def index_columns(
    source: Source, output: PathLike | None = None, *, measures: bool = False, overwrite: bool = False, **options: Any
) -> Index:
    """The index by column, in a fifth of the memory."""
    selection = Selection.among(options)
    if output is not None:
        require_index_path(locate(output))
    with inspecting(source, options) as (view, workers, console):
        console.log_notes(view.notes)
        columns = build_index(select(view, selection, workers, console), workers, console, view if measures else None)
    if output is not None:
        save_index(columns, locate(output), view, overwrite)
    return columns


def list_formats() -> list[dict[str, Any]]:
    """Each format's name and summary, and whether it is read and written."""
    formats = sorted(all_formats().values(), key=lambda format: format.name)
    return [{"name": f.name, "read": True, "write": f.writer is not None, "summary": f.summary} for f in formats]


def check(source: Source, *, strict: bool = False, trainer: str | None = None, **options: Any) -> dict[str, Any]:
    """Reads every value, and lists damage and defects, as `episodio check --json` prints them.

    Damage is a finding, and is not raised. `ok` is false if there are errors, or with `strict`, warnings.
    What keeps the `trainer` from loading the dataset is an error too.
    """
    selection = Selection.among(options)
    format, episodes, trainer = None, 0, TrainerOptions(trainer).trainer
    with catch_data_error() as damage, inspecting(source, options) as (view, workers, console):
        format, chosen = view.sources[0].reader.format, select(view, selection, workers, console)
        episodes, findings = len(chosen), check_view(chosen, workers, console, view)
        findings = [*trainer_findings(trainer, view), *findings] if trainer else findings
    if damage.error:
        findings = [Finding.of_damage(damage.error)]
    levels = Counter(finding.level for finding in findings)
    return {
        "check_version": CHECK_VERSION,
        "ok": not (levels["error"] or (strict and levels["warning"])),
        "format": format,
        "episodes": episodes,
        "errors": levels["error"],
        "warnings": levels["warning"],
        "hints": levels["hint"],
        "findings": [finding.to_json() for finding in findings],
    }


def stats(
    source: Source,
    output: PathLike | None = None,
    *,
    keep: str | Sequence[str] = (),
    action: str | Sequence[str] = (),
    proprio: str | Sequence[str] = (),
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Mean, std, min, max and quantiles of each dimension, as `episodio stats --json` prints them.

    `keep` chooses the fields, and may name cameras. `output` is a .json file for OpenVLA and Octo, whose two vectors
    are made of the fields in `action` and `proprio`.
    """
    if output is None and (action or proprio):
        raise UsageError("--action and --proprio shape the statistics file, so they need -o FILE.json.")
    if output is not None and not has_suffix(locate(output), ".json"):
        raise UsageError(f"The statistics are saved as .json, and {output} is not.")
    selection = Selection.among(options)
    with inspecting(source, options) as (view, workers, console):
        console.log_notes(view.notes)
        keys = named_fields(view.schema, parse_names(keep)) if keep else default_fields(view.schema)
        vectors = {} if output is None else trainer_fields(view.schema, parse_names(action), parse_names(proprio))
        for vector, parts in vectors.items():
            made_of = ", ".join(parts) or "zeros, for want of a state"
            console.log_notes([Note(Kind.INFO, "joined", vector, "made of {parts}", parts=made_of)])
            keys += [key for key in parts if key not in keys]
        chosen = select(view, selection, workers, console)
        statistics = dataset_statistics(chosen, workers, console, keys)
        if sources := source_statistics(chosen, workers, console, keys):
            statistics["sources"] = sources
    if output is not None:
        save_for_trainers(statistics, vectors, locate(output), view, overwrite)
    return statistics


def diff(
    a: Source,
    b: Source,
    *,
    drop: str | Sequence[str] = (),
    rename: Mapping[str, str] | Sequence[str] = (),
    tolerance: float = TOLERANCE,
    **options: Any,
) -> dict[str, Any]:
    """Whether two datasets of any formats hold the same values, as `episodio diff --json` prints it.

    `equal` is the verdict, `differences` has the first ones, and `notes` says what could not be compared exactly.
    The reading and selection options are for `a`.
    """
    tolerance = parse_number("--tolerance", tolerance, 0, 255, "a number of levels from 0 to 255")
    selection = Selection.among(options)
    with inspecting(a, options) as (ours, workers, console):
        (theirs,) = views_of(b, {})
        ours, theirs = ours.renumbered(), theirs.renumbered()
        for view in (ours, theirs):
            console.log_notes(note for note in view.notes if note.kind is not Kind.INFO)
        ours, theirs = with_inventory(ours), with_inventory(theirs)
        items = {
            note.field: Field(OPAQUE) for view in (ours, theirs) for note in view.notes if note.code == "left-behind"
        }
        ignored = fields.matching(fields.union([ours.schema, theirs.schema, Schema(items)]), parse_names(drop))
        names = fields.expand_names(ours.schema, parse_pairs("--rename", rename))
        known = [*theirs.schema.fields, *theirs.schema.attributes]
        for name in set(names.values()).difference(known):
            raise unknown_name("field in B named", name, known)
        theirs_made = _made_from(theirs, ours)
        terms = Terms((None if theirs_made else _made_from(ours, theirs), theirs_made), tolerance, ignored, names)
        chosen = select(ours, selection, workers, console)
        if len(chosen) < len(ours) == len(theirs):
            matching = _among(match_episodes(ours, theirs), chosen)
        else:
            ours, matching = chosen, match_episodes(chosen, theirs)
        for view in (ours.select(matching.ours), theirs.select(matching.theirs)):
            view.require_valid()
        return compare(ours, theirs, matching, terms, workers, console)


def _made_from(view: View, source: View) -> Lineage | None:
    lineage = lineage_of(view)
    return lineage if lineage and lineage.starts_from(source) else None


def _among(matching: Matching, chosen: View) -> Matching:
    """B has all of A's episodes, so the selection is a spot check."""
    kept = np.isin(matching.ours, chosen.table.columns["number"])
    return replace(matching, ours=matching.ours[kept], theirs=matching.theirs[kept])


def report(
    source: Source,
    output: PathLike,
    *,
    max_size: int | str = "15MB",
    check: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write one self-contained .html page about the whole dataset, and return its path.

    `episodes`, `where` and `top` choose the episodes that it can play, as far as they fit in `max_size` bytes.
    Without `check`, defects are not looked for, and the other episodes' images are not decoded.
    """
    path, selection, size = locate(output), Selection.among(options), parse_bytes("--max-size", max_size)
    if not has_suffix(path, ".html", ".htm"):
        raise UsageError(f"The report is a web page, so its name ends in .html, and {path} does not.")
    with inspecting(source, options) as (view, workers, console), side_file(path, view, overwrite) as pending:
        command = play_command(None if isinstance(source, Dataset) else locate(source), options)
        pending.write_bytes(build_report(view.renumbered(), selection, size, check, command, workers, console))
    return path


def preview(
    source: Source, output: PathLike, *, fps: float | None = None, overwrite: bool = False, **options: Any
) -> Path:
    """Draw episodes as a .gif, an .mp4 or a .png contact sheet, and return its path.

    `fps` is the steps shown in a second: the dataset's rate by default, or 10 if it states none.
    """
    path, selection = locate(output), Selection.among(options)
    if not has_suffix(path, ".gif", ".mp4", ".png"):
        raise UsageError(f"A preview is saved as .gif, .mp4 or .png, and {path} is none of these.")
    if fps is not None:
        fps = parse_number("--fps", fps, SLOWEST_FPS, FASTEST_FPS, f"a number from {SLOWEST_FPS} to {FASTEST_FPS}")
    with inspecting(source, options) as (view, workers, console), side_file(path, view, overwrite) as pending:
        console.log_notes(view.notes)
        write_preview(view.renumbered(), selection, fps, pending, workers, console)
    return path
