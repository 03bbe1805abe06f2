"""Noticing episodes that the destination of an append has already. They go by their values, wherever they came from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.engine.plan import Plan
from episodio.engine.progress import Console
from episodio.engine.scan import measure, scan_positions
from episodio.engine.select import episode_digest
from episodio.engine.workers import start_workers
from episodio.model.columns import Column, stretches
from episodio.model.episode import EpisodeData
from episodio.model.errors import catch_data_error, counted
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE
from episodio.model.view import Skipped, View
from episodio.options.io import WorkerOptions

_BLOCKS = 8  # Along each side of a frame.
_BRIGHTNESS_ERROR, _COLOUR_ERROR = 10, 40  # The most by which a lossy codec moves a block's mean, of 255.
_LUMA = np.array([0.299, 0.587, 0.114])


def without_repeats(plan: Plan, options: WorkerOptions) -> View:
    """The plan's source view, which may then be empty."""
    view, repeats = plan.source_view, _repeats(plan, options)
    if not repeats:
        return view
    skipped = [
        Skipped(str(view.locate(at).file), view.table[at].number, "duplicate", f"it is episode {number} already")
        for at, number in repeats.items()
    ]
    text = "{output} has {count} already, as its {numbers}: not appended a second time (--again would)"
    count = f"{len(repeats)} of these {counted(len(view), 'episode')}"
    note = Note(Kind.WARNING, "repeated", "", text, output=plan.writer.output, count=count, numbers=[*repeats.values()])
    view = view.select([at for at in range(len(view)) if at not in repeats])
    return replace(view, skipped=(*view.skipped, *skipped)).with_notes(note)


def _repeats(plan: Plan, options: WorkerOptions) -> dict[int, int]:
    """By position among the new episodes, the destination's that equals it."""
    assert plan.existing
    view, quiet = plan.view, Console(quiet=True)
    specs = {key: spec for key, spec in view.schema.fields.items() if key in plan.existing.schema.fields}
    digest = partial(_digest, [key for key, spec in specs.items() if not spec.image and spec.dtype != OPAQUE])
    with start_workers(options) as workers:
        alike = plan.writer.lookalikes(view, plan.job, plan.existing, partial(measure, view, workers, quiet))
        if not len(stored := plan.existing.select(alike)):
            return {}
        known: dict[bytes | None, list[int]] = {}
        found = scan_positions(stored, digest, workers, Console(quiet=not options.progress), "looking for repeats")
        for position, own in enumerate(found):
            known.setdefault(own, []).append(position)
        digests = scan_positions(view, digest, workers, quiet, "scanning")
    lossy = {key: spec.lossy or stored.schema.fields[key].lossy for key, spec in specs.items() if spec.image}
    repeats = {}
    for at, own in enumerate(digests):
        for position in known.get(own, ()) if own else ():
            ours, theirs = view.read(at).columns, stored.read(position).columns
            if all(_same_frames(ours[key], theirs[key], is_lossy) for key, is_lossy in lossy.items()):
                repeats[at] = stored.table[position].number
                known[own].remove(position)  # A source may hold two equal episodes, and then both belong.
                break
    return repeats


def _digest(keys: Sequence[str], view: View, position: int) -> bytes | None:
    """A damaged episode equals none. If it is a new one, it fails when it is written."""
    with catch_data_error():
        episode = view.read(position)
        return episode_digest(EpisodeData({"": np.empty((len(episode), 0)), **{k: episode.columns[k] for k in keys}}))
    return None


def _same_frames(ours: Column, theirs: Column, is_lossy: bool) -> bool:
    for some, others in zip(stretches(ours, 8), stretches(theirs, 8), strict=True):
        one, other = np.asarray(some), np.asarray(others)
        if np.array_equal(one, other, equal_nan=one.dtype.kind == "f"):
            continue
        if not is_lossy or one.dtype != np.uint8:
            return False
        apart = one.astype(np.float32) - other
        for axis in (1, 2):
            starts = np.unique(np.arange(_BLOCKS) * apart.shape[axis] // _BLOCKS)
            sizes = np.diff([*starts, apart.shape[axis]]).reshape(-1, *[1] * (apart.ndim - axis - 1))
            apart = np.add.reduceat(apart, starts, axis) / sizes
        brightness = apart @ _LUMA if apart.shape[3:] == (3,) else apart
        if np.abs(brightness).max() > _BRIGHTNESS_ERROR or np.abs(apart).max() > _COLOUR_ERROR:
            return False
    return True
