"""Settling which steps of each episode stay: --trim, --trim-idle and --drop-noops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from episodio.codecs.video.column import VideoFrames
from episodio.engine.measures import Norms, norms_of, source_key, steps_in
from episodio.engine.progress import Console
from episodio.engine.scan import scan_positions
from episodio.engine.workers import start_workers
from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError, counted
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Role, Schema
from episodio.model.view import View
from episodio.options.curation import Curation
from episodio.options.io import WorkerOptions
from episodio.transforms.motion import Motion, signals_of
from episodio.transforms.revision import Revision
from episodio.transforms.time import combined_notes

_MARGIN = 0.2  # Seconds.
_ASSUMED_FPS = 25


class _Cut(NamedTuple):
    """In steps of the episode as it was read."""

    steps: int
    sliced: range  # By --trim.
    kept: range
    pauses: tuple[tuple[int, int], ...] = ()
    is_still: bool = False


def trimmed(view: View, whole: View, curation: Curation, fps: Sequence[float | None], options: WorkerOptions) -> View:
    """Motion is judged by the `whole` from which the view was chosen. `fps` is by source."""
    if not curation.cuts_steps:
        return view
    view.require_valid()
    with start_workers(options) as workers:
        console = Console(quiet=not options.progress)
        norms = norms_of(whole, workers, console, fps) if curation.trim_idle or curation.drop_noops else {}
        cuts = scan_positions(view, partial(_cut, curation, norms), workers, console, "trimming")
    segments, revisions = [], []
    for ref, cut in zip(view.table, cuts, strict=True):
        source, revision = view.sources[ref.source], ref.revision or Revision()
        assert isinstance(revision, Revision)
        extra = (source.transforms[source.settled - 1] if source.settled else source).schema.alignment.extra_rows
        first, is_cut = ref.segment[0] if ref.segment else 0, len(cut.kept) < cut.steps or cut.pauses
        segments.append((first + cut.kept.start, first + cut.kept.stop + extra) if is_cut else ref.segment)
        pauses = tuple((first + start, first + stop) for start, stop in cut.pauses)
        rests_to = first + cut.steps + extra if cut.kept.stop < cut.sliced.stop == cut.steps else None
        revision = replace(revision, pauses=pauses, rests_to=rests_to)
        revisions.append(None if revision == Revision() else revision)
    kept = [at for at, cut in enumerate(cuts) if cut.kept or not cut.steps]
    if not kept:
        longest = max(cut.steps for cut in cuts)
        raise UsageError(f"--trim {curation.trim} leaves no step of any episode. The longest has {longest}.")
    notes = _notes(view, curation, norms, cuts)
    return replace(view, table=view.table.updated(segment=segments, revision=revisions).take(kept)).with_notes(*notes)


def _cut(curation: Curation, norms: Mapping[str, Norms], view: View, position: int) -> _Cut:
    episode, schema = view.read(position), view.schema
    steps = steps_in(episode, schema)
    kept = sliced = range(steps)[curation.steps]
    usual = norms.get(source_key(view, position))
    if not (usual and usual.scale and len(sliced) > 1):
        return _Cut(steps, sliced, kept)
    signals = signals_of(episode, schema, usual.scale.channels)[kept.start : kept.stop + schema.alignment.extra_rows]
    if (motion := Motion(signals, usual.scale, usual.fps)).is_still:
        return _Cut(steps, sliced, kept, is_still=True)
    if curation.trim_idle:
        margin = max(1, round(_MARGIN * (usual.fps or _ASSUMED_FPS)))
        start, stop = (
            sliced.start + max(0, motion.idle_start - margin),
            sliced.stop - max(0, motion.idle_end - margin),
        )
        if start > sliced.start and not curation.drop_noops:
            start = _at_keyframe(episode, start)
        kept = range(start, stop) if start < stop else kept
    if not curation.drop_noops:
        return _Cut(steps, sliced, kept)
    is_noop = motion.noops()[kept.start - sliced.start : kept.stop - sliced.start]
    if is_noop.all():
        return _Cut(steps, sliced, kept, is_still=True)
    # A cut is cheaper than a pause, since video can be copied. But what is earned has to stay, with the step before.
    is_free = is_noop & ~_is_rewarded(episode, schema)[kept.start : kept.stop]
    start, stop = int(is_free.argmin()), len(kept) - (int(is_free[::-1].argmin()) if sliced.stop == steps else 0)
    edges = np.flatnonzero(np.diff(is_noop[start + 1 : stop], prepend=False, append=False)) + kept.start + start + 1
    return _Cut(steps, sliced, kept[start:stop], tuple((a, b) for a, b in edges.reshape(-1, 2).tolist()))


def _is_rewarded(episode: EpisodeData, schema: Schema) -> np.ndarray:
    found = np.zeros(steps_in(episode, schema), bool)
    for key in schema.with_role(Role.REWARD):
        found |= np.asarray(episode.columns[key])[schema.alignment.transition_rows].reshape(len(found), -1).any(1)
    return found


def _at_keyframe(episode: EpisodeData, start: int) -> int:
    """One step more of the rest is better than encoding the video again."""
    videos = [column for column in episode.columns.values() if isinstance(column, VideoFrames)]
    return max((int(video.prefer_keyframes(np.array([start]))[0]) for video in videos), default=start)


def _notes(view: View, curation: Curation, norms: Mapping[str, Norms], cuts: Sequence[_Cut]) -> Iterator[Note]:
    numbers, schema = view.table.columns["number"].tolist(), view.schema

    def told(flags: str, counts: list[int], then: str = "") -> Note:
        steps, episodes = counted(sum(counts), "step"), counted(sum(map(bool, counts)), "episode")
        text = "{steps} cut from {episodes} by {flags}{then}"
        return Note(Kind.EDIT, "trimmed", "", text, flags=flags, steps=steps, episodes=episodes, then=then)

    if curation.trim:
        is_early = any(cut.sliced and cut.sliced.stop < cut.steps for cut in cuts)
        then = "; those that lose their last step end as truncated" * is_early
        yield told(f"--trim {curation.trim}", [cut.steps - len(cut.sliced) for cut in cuts], then)
    if emptied := [number for number, cut in zip(numbers, cuts, strict=True) if cut.steps and not cut.kept]:
        text = "--trim leaves no step of these episodes, which are left out: {episodes}"
        yield Note(Kind.WARNING, "trimmed-away", "", text, episodes=emptied)
    if not norms:
        return
    flags = " and ".join(["--trim-idle"] * curation.trim_idle + ["--drop-noops"] * curation.drop_noops)
    yield told(flags, [len(cut.sliced) - len(cut.kept) + sum(b - a for a, b in cut.pauses) for cut in cuts])
    if still := [number for number, cut in zip(numbers, cuts, strict=True) if cut.is_still]:
        text = 'nothing moves in these episodes, which stay whole: {episodes}. --where "not flagged" leaves them out'
        yield Note(Kind.WARNING, "still", "", text, episodes=still)
    for path, usual in norms.items():
        if usual.scale is None:
            text = "no state or action of {path} tells motion from noise, so no rest is found in it"
            yield Note(Kind.WARNING, "no-motion", "", text, path=path)
        elif curation.trim_idle and not usual.fps:
            text = "{path} has no frame rate, so the margin is {steps} steps (give the rate with --fps)"
            yield Note(Kind.WARNING, "margin", "", text, path=path, steps=round(_MARGIN * _ASSUMED_FPS))
    if any(cut.pauses for cut in cuts):
        yield from combined_notes(schema)
        text = "its records on the dropped steps go with them, and times within it are not corrected"
        records = [key for key, spec in schema.fields.items() if spec.dtype == OPAQUE]
        yield from schema.notes(Note(Kind.WARNING, "stride-events", "", text), records)
