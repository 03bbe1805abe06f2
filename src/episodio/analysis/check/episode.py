"""What can be wrong with the values of one episode."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from episodio.engine.select import episode_digest
from episodio.model.columns import Column, Computed
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, catch_data_error
from episodio.model.schema import ACTION_SIDE, FLAGS, INCIDENTAL, TEXT, Field, Role, Schema, is_clock
from episodio.transforms.footage import Footage, colour_cameras

Level = Literal["error", "warning", "hint"]
_BLACK = 4  # Of 255.
_CODEC_NOISE = 6  # Levels by which lossy frames of one still image may differ.
_FEWEST_FROZEN = 5


class Defect(NamedTuple):
    """Episodes with the same first four are reported together, with the first one's `detail`."""

    level: Level
    kind: str
    field: str
    text: str
    detail: str = ""
    step: int | None = None  # Where it begins.


@dataclass
class Examination:
    digest: bytes | None = None  # None unless there are steps, and all could be read.
    defects: list[Defect] = field(default_factory=list)
    damage: list[DataError] = field(default_factory=list)
    bounds: dict[str, np.ndarray] = field(default_factory=dict)  # The least and greatest of each action dimension.
    cameras: dict[str, Footage] = field(default_factory=dict)


def examine(episode: EpisodeData, schema: Schema) -> Examination:
    """Reads every value once, field by field, so that one that is damaged does not hide the others."""
    found, digest = Examination(), hashlib.sha256()
    for key, spec in schema.fields.items():
        column, watch = episode.columns[key], _Watch(key, spec, schema, len(episode))
        watched = Computed(column, partial(_show, watch), column.shape[1:], column.dtype)
        with catch_data_error() as damage:
            digest.update(episode_digest(replace(episode, columns={key: watched})))
        if damage.error:
            found.damage.append(damage.error)
            continue
        found.defects += watch.defects()
        if watch.bounds is not None:
            found.bounds[key] = watch.bounds
        if watch.footage:
            found.cameras[key] = watch.footage
    if not len(episode):
        found.defects.append(Defect("warning", "empty", "", "there are no steps"))
    elif not found.damage:
        found.digest = digest.digest()[:16]
    notes = (note for note in episode.notes if note.needs_attention)
    found.defects += [Defect("warning", "storage", note.field, note.text) for note in notes]
    return found


def _show(watch: "_Watch", rows: Column) -> np.ndarray:
    window = np.asarray(rows)
    watch.see(window)
    return window


def widened(bounds: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    both = values if bounds is None else np.concatenate([bounds, values])
    return np.stack([np.fmin.reduce(both), np.fmax.reduce(both)])


class _Watch:
    """Sees one column go by, window after window."""

    def __init__(self, key: str, spec: Field, schema: Schema, length: int) -> None:
        self._key, self._spec, self._fps, self._length = key, spec, schema.fps, length
        self._real = range(length)[schema.alignment.transition_rows if spec.role in ACTION_SIDE else slice(None)]
        self._seen = 0
        self._first_unfit: int | None = None
        self._is_clock = is_clock(key, spec)
        self._kept: list[np.ndarray] = []
        is_colour = spec.modality == "rgb" and spec.is_numeric
        self._camera = _Camera(_CODEC_NOISE if spec.lossy else 0) if is_colour else None
        self.footage = Footage(spec) if is_colour and key in colour_cameras(schema) else None
        self.bounds: np.ndarray | None = None

    def see(self, window: np.ndarray) -> None:
        start, self._seen = self._seen, self._seen + len(window)
        skipped = max(0, self._real.start - start)
        real = window[skipped : max(0, self._real.stop - start)]
        if self._spec.dtype != TEXT and np.dtype(self._spec.dtype).kind in "fc" and self._first_unfit is None:
            self._find_unfit(real, start + skipped)
        if self._spec.role is Role.ACTION and self._spec.is_numeric and real.size:
            self.bounds = widened(self.bounds, real.reshape(len(real), -1))
        if self._is_clock or self._spec.role in FLAGS:
            self._kept.append(window.reshape(-1))
        if self._camera and window.size:
            self._camera.see(np.moveaxis(window, 1, -1) if self._spec.image == "chw" else window, start)
        if self.footage and window.size:
            self.footage.see(window)

    def _find_unfit(self, rows: np.ndarray, start: int) -> None:
        if rows.dtype == object or not np.isfinite(rows).all():
            unfit = (step for step, row in enumerate(rows, start) if not np.isfinite(row).all())
            self._first_unfit = next(unfit, None)

    def defects(self) -> Iterator[Defect]:
        key, spec = self._key, self._spec
        if (step := self._first_unfit) is not None:
            # Depth sensors mark holes in this way, and nobody trains on a field without a role.
            level: Level = "error" if spec.role not in INCIDENTAL and spec.modality != "depth" else "warning"
            yield Defect(level, "not-finite", key, "holds NaN or infinity", f"step {step}", step)
        if self._kept and self._is_clock:
            yield from clock_defects(key, np.concatenate(self._kept), self._fps if key == "timestamp" else None)
        elif self._kept:
            yield from _flag_defects(key, spec, np.concatenate(self._kept) != 0)
        if self._camera:
            yield from self._camera.defects(key, self._length)


def _flag_defects(key: str, spec: Field, flag: np.ndarray) -> Iterator[Defect]:
    place, own = ("first", 0) if spec.role is Role.FIRST else ("last", len(flag) - 1)
    if spec.role in (Role.FIRST, Role.LAST) and not flag[own]:
        yield Defect("warning", "flags", key, f"is not set on the {place} step", "", own)
    if len(others := np.setdiff1d(np.flatnonzero(flag), own)):
        step = int(others[0])
        yield Defect("warning", "flags", key, f"is set on a step that is not the {place}", f"step {step}", step)


def clock_defects(key: str, times: np.ndarray, fps: float | None) -> Iterator[Defect]:
    gaps = np.diff(times.astype("float64" if times.dtype.kind == "f" else "int64")).astype(np.float64)
    if len(back := np.flatnonzero(gaps <= 0)):
        yield Defect("warning", "timestamps", key, "stands still or goes back", f"step {back[0] + 1}", int(back[0]) + 1)
    usual = float(np.median(gaps)) if len(gaps) else 0
    if usual > 0 and len(late := np.flatnonzero(gaps > 1.5 * usual)):
        detail = f"{gaps[late[0]]:g} before step {late[0] + 1}, where {usual:g} is usual"
        yield Defect("warning", "timestamps", key, "has a gap", detail, int(late[0]) + 1)
    if fps and usual > 0 and times.dtype.kind == "f" and abs(usual * fps - 1) > 0.1:
        yield Defect("warning", "timestamps", key, f"does not advance at {fps:g} steps a second", f"{1 / usual:g}")


@dataclass
class _Camera:
    noise: int
    black: int = 0
    first_black: int = 0
    still: np.ndarray | None = None  # The frame that began the present run of equal ones.
    still_since: int = 0
    longest: range = range(0)

    def see(self, frames: np.ndarray, start: int) -> None:
        spacing = max(1, min(frames.shape[1:3]) // 120)
        for step, frame in enumerate(frames[:, ::spacing, ::spacing], start):
            if frame.max() <= (_BLACK if frame.dtype == np.uint8 else 0) and frame.min() >= 0:
                self.first_black, self.black = self.first_black if self.black else step, self.black + 1
                self.still = None
                continue
            frame = frame.astype(np.float32)
            if self.still is None or not np.abs(frame - self.still).max() <= self.noise:
                self.still, self.still_since = frame, step
            self.longest = max(self.longest, range(self.still_since, step + 1), key=len)

    def defects(self, key: str, length: int) -> Iterator[Defect]:
        if self.black:
            detail = f"{self.black} of {length}, from step {self.first_black}"
            yield Defect("warning", "black-camera", key, "has black frames", detail, self.first_black)
        if len(self.longest) >= max(_FEWEST_FROZEN, length / 4):
            detail = f"steps {self.longest[0]} to {self.longest[-1]} of {length}"
            text = "shows one image for a quarter of the episode or more"
            yield Defect("warning", "frozen-camera", key, text, detail, self.longest[0])
