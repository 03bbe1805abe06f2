"""Changing the episode table before planning: choosing episodes, leaving out bad ones, and cutting long ones."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from episodio.engine.index import column_types, episode_values, index_column, with_columns
from episodio.engine.progress import Console
from episodio.engine.scan import measure, scan_positions
from episodio.engine.workers import Workers, start_workers
from episodio.model.columns import Column, windows
from episodio.model.episode import EpisodeData, segment_bounds
from episodio.model.errors import DataError, UsageError, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import Role, Schema
from episodio.model.view import Skipped, View
from episodio.options.conditions import Condition
from episodio.options.edits import Edits
from episodio.options.io import RunOptions, WorkerOptions
from episodio.options.selection import Selection
from episodio.transforms.revision import Revision

_ROLES = {"return": Role.REWARD, "task": Role.TASK}


def select(view: View, selection: Selection, workers: Workers, console: Console) -> View:
    """Raises if nothing is left. Episodes keep their source's number, in `view.table[position].number`."""
    chosen = select_by_content(select_by_number(view, selection), selection, workers, console, view)
    return require_some(chosen, selection)


def select_by_number(view: View, selection: Selection) -> View:
    """--episodes, and the labels' `keep`. Neither reads anything. An episode that labels have split counts once."""
    if selection.episodes is not None:
        starts = [at for at, revision in enumerate(_revisions(view)) if not revision.is_continued] + [len(view)]
        named = selection.positions(len(starts) - 1)
        view = _narrowed(view, [at for n in named for at in range(starts[n], starts[n + 1])], "--episodes")
    if not any(view.table.columns["revision"]):
        return view
    if not (kept := [at for at, revision in enumerate(_revisions(view)) if revision.is_kept]):
        raise UsageError("The labels leave out every episode. Look at their column keep.")
    return view.select(kept)


def _revisions(view: View) -> list[Revision]:
    untouched = Revision()
    return [revision or untouched for revision in view.table.columns["revision"].tolist()]


def select_by_content(
    view: View, selection: Selection, workers: Workers, console: Console, whole: View | None = None
) -> View:
    """--where, then --top. Episodes are read only for the columns that the scan does not know.

    Measures go by the `whole` from which the view was chosen.
    """
    if not (selection.where or selection.top) or not len(view):
        return view
    for role in lacking_roles(view.schema, selection):
        raise UsageError(
            f"Episodes cannot be chosen by a {role} that this dataset lacks. "
            f"If a field holds it, name that with --rename FIELD={role} in `episodio convert`."
        )
    types, whole = column_types(view.schema), whole or view
    if selection.top and types.get(selection.ranking or "", "text") == "text":
        raise unknown_name("--by column", selection.ranking or "", (name for name in types if types[name] != "text"))
    if selection.where:
        condition = Condition(selection.where, types)
        view = with_columns(view, condition.columns, whole, workers, console)
        index: dict[str, Any] = {name: index_column(view, name) for name in condition.columns}
        rows = ({name: column[at] for name, column in index.items()} for at in range(len(view)))
        view = _narrowed(
            view, [at for at, row in enumerate(rows) if condition.holds(row)], f"--where {selection.where}"
        )
    if selection.ranking and len(view):
        view = with_columns(view, [selection.ranking], whole, workers, console)
        values = np.array(index_column(view, selection.ranking), np.float64)
        # NaN sorts last, and of equal values the earlier episode wins.
        ranked = np.argsort(values if selection.lowest else -values, kind="stable")
        view = _narrowed(view, sorted(ranked[: selection.top_count(len(view))].tolist()), f"--top {selection.top}")
    return view


def require_some(view: View, selection: Selection) -> View:
    if selection.where and not len(view):
        raise UsageError(f"No episode meets --where {selection.where!r}. `episodio index` lists their values.")
    return view


def lacking_roles(schema: Schema, selection: Selection) -> list[Role]:
    """The roles that the selection goes by, and that no field has."""
    present = {spec.role for spec in schema.fields.values()}
    present |= {spec.role for spec in schema.attributes.values() if spec.role is Role.TASK}
    named = selection.columns(column_types(schema))
    return [role for column, role in _ROLES.items() if column in named and role not in present]


def sparing_values(edits: Edits, views: Sequence[View], selection: Selection) -> Edits:
    """For judging: episodes can be chosen by a value that --keep or --drop then leaves out."""
    if not (selection.where or selection.top):
        return edits
    known = [episode_values(view.schema) for view in views]
    named = {own.get(name, name) for own in known for name in selection.columns(own.values())}
    keys = sorted(key for key in named if all(key in own.values() for own in known))
    drop = [name for name in edits.drop if not any(name in (key, re.split(r"[./]", key)[-1]) for key in keys)]
    return replace(edits, keep=edits.keep and (*edits.keep, *keys), drop=tuple(drop))


def _narrowed(view: View, positions: list[int], flag: str) -> View:
    text = "{flag} keeps {kept} of {total} episodes"
    note = Note(Kind.EDIT, "selected", "", text, flag=flag, kept=len(positions), total=len(view))
    return view.select(np.array(positions, np.int64)).with_notes(note)


def validate(view: View, options: RunOptions) -> View:
    """Reads every value once, if --skip-bad or --dedupe asks for it."""
    if not (options.skip_bad or options.dedupe):
        return view
    with start_workers(options) as workers:
        examine = partial(_examine, options.skip_bad)
        findings = scan_positions(view, examine, workers, Console(quiet=not options.progress), "validating")
    kept: list[int] = []
    skipped, firsts = [], dict[bytes, int]()
    for position, found in enumerate(findings):
        if isinstance(found, str):
            skipped.append(_skipped(view, position, "damaged", found))
        elif options.dedupe and (first := firsts.setdefault(found, position)) != position:
            skipped.append(
                _skipped(view, position, "duplicate", f"{view.locate(position)}: equal to {view.locate(first)}")
            )
        else:
            kept.append(position)
    if not kept and skipped:
        raise DataError(f"no episode is valid. The first: {skipped[0].problem}")
    notes = [Note(Kind.WARNING, "skipped", "", "skipped {problem}", problem=skip.problem) for skip in skipped]
    text = "{found} episodes found: {kept} to write, {skipped} skipped"
    notes.append(Note(Kind.EDIT, "validated", "", text, found=len(view), kept=len(kept), skipped=len(skipped)))
    return replace(view.select(kept), skipped=(*view.skipped, *skipped), is_validated=True).with_notes(*notes)


def _skipped(view: View, position: int, reason: str, problem: str) -> Skipped:
    ref = view.table[position]
    return Skipped(str(view.sources[ref.source].reader.file_of(ref)), ref.number, reason, problem)


def _examine(skip_bad: bool, view: View, position: int) -> bytes | str:
    """The episode's digest, or what is wrong with it."""
    try:
        episode = view.read(position)
        if skip_bad and not len(episode):
            raise DataError("it has no steps.", view.locate(position))
        return episode_digest(episode)
    except DataError as error:
        if not skip_bad or not error.is_damage:
            raise
        return str(error.within(view.locate(position)))


def episode_digest(episode: EpisodeData) -> bytes:
    """Of every decoded step value and the ending. Names, splits and episode attributes do not count."""
    digest = hashlib.sha256(episode.ending.encode())
    for key in sorted(episode.columns):
        digest.update(repr((key, len(episode))).encode())
        _feed(digest, episode.columns[key])
    return digest.digest()[:16]


def _feed(digest: "hashlib._Hash", column: Column) -> None:
    for window in windows(column):
        if window.dtype != object:
            digest.update(np.ascontiguousarray(window).reshape(-1).view(np.uint8).data)
            continue
        for item in window.flat:
            is_array = isinstance(item, np.ndarray)
            digest.update(ascii(item.shape if is_array else item).encode())
            if is_array:
                _feed(digest, np.atleast_1d(item))


def split_long(view: View, max_steps: int | None, options: WorkerOptions) -> View:
    """Steps are counted as the source has them, before any stride."""
    if not max_steps:
        return view
    view.require_valid()
    sources = tuple(
        replace(s, transforms=(*s.transforms[: s.settled], *takewhile(lambda t: t.lenient, s.transforms[s.settled :])))
        for s in view.sources
    )
    # Dropped steps count too, since a segment is a range of the source's.
    plain = replace(view, sources=sources, table=view.table.updated(revision=None))
    with start_workers(options) as workers:
        lengths = measure(plain, workers, Console(quiet=not options.progress))
    alignments = [sources[source].alignment for source in view.table.columns["source"].tolist()]
    bounds = [segment_bounds(rows, max_steps, kind) for rows, kind in zip(lengths.tolist(), alignments, strict=True)]
    counts = np.array([max(1, len(segments)) for segments in bounds])
    if (counts == 1).all():
        return view
    segments, revisions = [], []
    for before, revision, own in zip(
        view.table.columns["segment"], view.table.columns["revision"], bounds, strict=True
    ):
        first = before[0] if before else 0
        segments += [(first + start, first + stop) for start, stop in own] if len(own) > 1 else [before]
        revisions += [revision and revision.before_its_end()] * (len(own) - 1) + [revision]
    table = view.table.take(np.repeat(np.arange(len(view)), counts))
    table = table.without_facts().updated(segment=segments, revision=revisions)
    text = "--max-steps splits {count} episodes; each segment but the last ends as truncated"
    return replace(view, table=table).with_notes(Note(Kind.EDIT, "segments", "", text, count=int((counts > 1).sum())))
