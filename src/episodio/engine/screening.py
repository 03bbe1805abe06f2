"""Leaving out damaged and duplicate episodes. It is done before planning, so that no writer meets a gap."""

import hashlib
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.engine.progress import Console
from episodio.engine.survey import survey_positions
from episodio.engine.workers import start_workers
from episodio.model.columns import Column, windows
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.options import RunOptions
from episodio.model.view import Skipped, View


def screen(view: View, options: RunOptions) -> View:
    """Reads every value once, if --skip-bad or --dedupe asks for it."""
    if not (options.skip_bad or options.dedupe):
        return view
    with start_workers(options) as workers:
        examine = partial(_examine, options.skip_bad)
        findings = survey_positions(view, examine, workers, Console(quiet=not options.progress), "screening")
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
        raise DataError(f"no episode is sound. The first: {skipped[0].problem}")
    notes = [Note(Kind.WARNING, "", f"skipped {skip.problem}") for skip in skipped]
    notes.append(Note(Kind.EDIT, "", f"{len(view)} episodes found: {len(kept)} to write, {len(skipped)} skipped"))
    return replace(view.select(kept), skipped=(*view.skipped, *skipped), is_screened=True).noting(*notes)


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
        if not skip_bad or error.may_pass:
            raise
        where = view.locate(position)
        return str(error) if where in str(error) else f"{where}: {error}"


def episode_digest(episode: Episode) -> bytes:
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
            digest.update(ascii(item if isinstance(item, str) else np.shape(item)).encode())
            if not isinstance(item, str):
                _feed(digest, np.atleast_1d(item))
