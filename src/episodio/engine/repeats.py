"""Noticing episodes that the destination of an append has already. They go by their values, wherever they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.engine.plan import Plan
from episodio.engine.progress import Console
from episodio.engine.scan import measure, scan_positions
from episodio.engine.select import episode_digest
from episodio.engine.workers import start_workers
from episodio.model.columns import Column, stretches
from episodio.model.episode import Ending, EpisodeData
from episodio.model.errors import catch_data_error, counted
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Field, array_dtype
from episodio.model.view import Skipped, View
from episodio.options.io import WorkerOptions

_BLOCKS = 8  # Along each side of a frame.
_PATCH = 4  # Pixels a side.
# The most by which a lossy codec moves the mean brightness and colour of a block, and of a plain patch, of 255.
_BLOCK_ERROR, _PATCH_ERROR = (10, 40), (25, 50)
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
    values = {
        k: s for k, s in view.schema.attributes.items() if k in plan.existing.schema.attributes and not s.is_ragged
    }
    digest = partial(_digest, [key for key, spec in specs.items() if not spec.image and spec.dtype != OPAQUE], values)
    with start_workers(options) as workers:
        alike = plan.writer.lookalikes(view, plan.job, plan.existing, partial(measure, view, workers, quiet))
        if not len(stored := plan.existing.select(alike)):
            return {}
        known: dict[bytes | None, list[int]] = {}
        found = scan_positions(stored, digest, workers, Console(quiet=not options.progress), "looking for repeats")
        for position, own in enumerate(found):
            known.setdefault(own, []).append(position)
        digests = scan_positions(view, digest, workers, quiet, "scanning")
    cameras = {k: replace(s, lossy=s.lossy or stored.schema.fields[k].lossy) for k, s in specs.items() if s.image}
    repeats = {}
    for at, own in enumerate(digests):
        for position in known.get(own, ()) if own else ():
            if _is_same(view.read(at), stored.read(position), cameras):
                repeats[at] = stored.table[position].number
                known[own].remove(position)  # A source may hold two equal episodes, and then both belong.
                break
    return repeats


def _digest(keys: Sequence[str], values: Mapping[str, Field], view: View, position: int) -> bytes | None:
    """A damaged episode equals none. If it is a new one, it fails when it is written."""
    with catch_data_error():
        episode = view.read(position)
        steps = {"": np.empty((len(episode), 0)), **{key: episode.columns[key] for key in keys}}
        own = {key: np.array([episode.attributes[key]], array_dtype(spec.dtype)) for key, spec in values.items()}
        return episode_digest(EpisodeData(steps)) + episode_digest(EpisodeData(own))
    return None


def _is_same(ours: EpisodeData, theirs: EpisodeData, cameras: Mapping[str, Field]) -> bool:
    """In what a digest cannot judge. An ending may be unknown only because the format has no place for it."""
    if {ours.ending, theirs.ending} == {Ending.TERMINATED, Ending.TRUNCATED}:
        return False
    return all(_same_frames(ours.columns[key], theirs.columns[key], spec) for key, spec in cameras.items())


def _same_frames(ours: Column, theirs: Column, spec: Field) -> bool:
    for some, others in zip(stretches(ours, 8), stretches(theirs, 8), strict=True):
        one, other = np.asarray(some), np.asarray(others)
        if np.array_equal(one, other, equal_nan=one.dtype.kind == "f"):
            continue
        if not spec.lossy or one.dtype != np.uint8:
            return False
        if spec.image == "chw":
            one, other = np.moveaxis(one, 1, 3), np.moveaxis(other, 1, 3)
        if not _look_alike(*(frames.reshape(*frames.shape[:3], -1) for frames in (one, other))):
            return False
    return True


def _look_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Blocks show a change of light, and patches a small object. A codec errs most where both frames have detail."""
    apart, sides = one.astype(np.float32) - other, one.shape[1:3]
    blocks = [np.unique(np.arange(_BLOCKS) * side // _BLOCKS) for side in sides]
    if (_excess(apart, blocks, *_BLOCK_ERROR) > 0).any():
        return False
    patches = [np.arange(0, max(1, side - _PATCH + 1), _PATCH) for side in sides]
    if not ((excess := _excess(apart, patches, *_PATCH_ERROR)) > 0).any():
        return True
    contrasts = [(_pooled(np.maximum, f, patches) - _pooled(np.minimum, f, patches)).max(3) for f in (one, other)]
    return bool((excess <= np.minimum(*contrasts) / 2).all())


def _excess(apart: np.ndarray, starts: Sequence[np.ndarray], brightness: int, colour: int) -> np.ndarray:
    """For each tile, by how much its mean differs beyond these errors."""
    means = _pooled(np.add, apart, starts) / _pooled(np.add, np.ones_like(apart[:1, :, :, :1]), starts)
    luma = np.abs(means @ _LUMA) if means.shape[3] == 3 else np.abs(means).max(3)
    return np.maximum(luma - brightness, np.abs(means).max(3) - colour)


def _pooled(operation: np.ufunc, frames: np.ndarray, starts: Sequence[np.ndarray]) -> np.ndarray:
    return operation.reduceat(operation.reduceat(frames, starts[0], 1), starts[1], 2)
