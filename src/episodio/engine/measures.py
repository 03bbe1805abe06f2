"""How an episode behaves, in numbers, and the hints that they give when set against the rest of its dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from episodio.engine.progress import Console
from episodio.engine.scan import scan_positions
from episodio.engine.workers import Workers
from episodio.model.columns import windows
from episodio.model.episode import EpisodeData, episode_task
from episodio.model.errors import catch_data_error
from episodio.model.schema import ACTION_SIDE, INCIDENTAL, Schema
from episodio.model.view import View
from episodio.transforms.footage import Footage, colour_cameras
from episodio.transforms.motion import Channel, Motion, Profile, Scale, channels_of, quantile, signals_of, smoothed

T = TypeVar("T")

MEASURES = {
    "motion": float,
    "idle_start": int,
    "idle_end": int,
    "noops": int,
    "spike": float,
    "stuck": float,
    "frozen": float,
    "dark": float,
    "hints": str,
    "flagged": bool,
}
OF_CAMERAS = ("frozen", "dark", "hints", "flagged")  # For these the frames are decoded.
HINTS = ("short", "still", "idle", "spike", "dead-sensor", "no-task")
_SAMPLE, _SAMPLE_OF_FOOTAGE = 100, 20
_FEWEST_STEPS = 5  # Fewer say nothing of behaviour.
_STILL, _DEAD, _DARK = 0.1, 1 / 3, 0.1
_PLACEHOLDERS = ("", "none", "null", "nan", "n/a", "todo")


class Hint(NamedTuple):
    kind: str
    field: str
    text: str  # The same for all episodes.
    detail: str = ""
    step: int | None = None


@dataclass(frozen=True)
class Norms:
    """What is usual in one source. It comes from episodes spread over all of it, whichever are then judged."""

    fps: float | None
    scale: Scale | None
    length: float = 0  # Steps.
    shortest: Mapping[str | None, float] = field(default_factory=dict)  # By task, and under None for all.
    rests: tuple[float, float] = (0, 0)  # At the start and at the end.
    longest_rests: tuple[float, float] = (np.inf, np.inf)
    lively: frozenset[str] = frozenset()  # The state fields that are not known to stand still for long.
    roughness: Mapping[str, float] = field(default_factory=dict)  # Over 1 for fields that often spike, as forces do.

    @property
    def long_rest(self) -> float:
        return max(self.fps or 10, self.length / 10)

    def motion_of(self, episode: EpisodeData, schema: Schema) -> Motion | None:
        if self.scale is None or len(episode) < 2:
            return None
        return Motion(signals_of(episode, schema, self.scale.channels), self.scale, self.fps)


def norms_of(view: View, workers: Workers, console: Console, fps: Sequence[float | None] = ()) -> dict[str, Norms]:
    """By `source_key`. Damaged episodes are passed over. `fps` has a rate for each source, if they do not."""
    norms, channels = {}, channels_of(view.schema)
    most = _SAMPLE_OF_FOOTAGE if any(channel.kind == "camera" for channel in channels) else _SAMPLE
    for number, source in enumerate(view.sources):
        own = np.flatnonzero(view.table.columns["source"] == number)
        sample = view.select(own[np.linspace(0, len(own) - 1, min(most, len(own))).astype(int)])
        rate = (fps[number] if fps else None) or view.schema.fps or source.schema.fps
        norms[str(source.reader.path)] = _norms(sample, channels, rate, workers, console)
    return norms


def source_key(view: View, position: int) -> str:
    """A worker's part of a view numbers the sources afresh."""
    return str(view.sources[view.table.columns["source"][position]].reader.path)


def _norms(sample: View, channels: list[Channel], fps: float | None, workers: Workers, console: Console) -> Norms:
    def survey(ask: Callable[[Schema, EpisodeData], T | None]) -> list[T]:
        answers = scan_positions(sample, partial(_unless_damaged, ask), workers, console, "sampling")
        return [answer for answer in answers if answer is not None]

    if not (outlines := survey(partial(_outline, channels))):
        return Norms(fps, None)
    lengths: dict[str | None, list[int]] = {None: [steps for steps, _, _ in outlines]}
    for steps, task, _ in outlines:
        lengths.setdefault(task, []).append(steps)
    scale = Scale.of(channels, [profile for _, _, profile in outlines if profile])
    shortest = {task: _shortest(own) for task, own in lengths.items() if len(own) >= 3}
    norms = Norms(fps, scale, float(quantile(lengths[None])), shortest)
    if not (habits := survey(partial(_habits, norms)) if scale else []):
        return norms
    rests = np.array([habit.rests for habit in habits])
    usual = quantile(rests)
    longest = np.maximum(usual + np.maximum(usual, 6 * quantile(np.abs(rests - usual))), norms.long_rest)
    return replace(
        norms,
        rests=tuple(usual.tolist()),
        longest_rests=tuple(longest.tolist()),
        lively=frozenset(key for key in habits[0].stuck if quantile([h.stuck[key] for h in habits], 0.75) < 0.1),
        roughness={
            key: max(1, 2.5 * float(quantile([h.spikes[key] for h in habits], 0.75))) for key in habits[0].spikes
        },
    )


def _unless_damaged(ask: Callable[[Schema, EpisodeData], T], view: View, position: int) -> T | None:
    with catch_data_error():
        return ask(view.schema, view.read(position))
    return None


def steps_in(episode: EpisodeData, schema: Schema) -> int:
    return max(0, len(episode) - schema.alignment.extra_rows)


def _outline(channels: list[Channel], schema: Schema, episode: EpisodeData) -> tuple[int, str, Profile | None]:
    is_telling = channels and len(episode) >= _FEWEST_STEPS
    profile = Profile.of(signals_of(episode, schema, channels)) if is_telling else None
    return steps_in(episode, schema), episode_task(episode, schema) or "", profile


def _shortest(lengths: list[int]) -> float:
    """Under half the median, and outside the spread of the others. A tenth of the median is short in any spread."""
    logs = np.log(np.maximum(lengths, 1))
    spread = 1.48 * np.median(np.abs(logs - np.median(logs)))
    return float(np.exp(np.median(logs)) * np.clip(np.exp(-3 * spread), 0.1, 0.5))


class _Habits(NamedTuple):
    rests: tuple[int, int]
    stuck: dict[str, float]
    spikes: dict[str, float]


def _habits(norms: Norms, schema: Schema, episode: EpisodeData) -> _Habits | None:
    if (motion := norms.motion_of(episode, schema)) is None or motion.is_still:
        return None
    stuck = {key: share for key, (share, _) in _stuck_fields(motion, ~motion.resting()).items()}
    spikes = {key: size for key, (size, _, _) in _spikes(motion).items()}
    return _Habits((motion.idle_start, motion.idle_end), stuck, spikes)


def _longest_standstill(is_repeat: np.ndarray, is_moving: np.ndarray) -> tuple[float, int]:
    """The greatest share of the episode's motion that a sensor misses in one run, and where that run begins."""
    runs = np.cumsum(~is_repeat)
    missed = np.bincount(runs, is_repeat & is_moving)
    if missed.max() < _FEWEST_STEPS - 1:
        return 0.0, 0
    return float(missed.max() / is_moving[1:].sum()), int(np.searchsorted(runs, missed.argmax()))


def _stuck_fields(motion: Motion, is_moving: np.ndarray) -> dict[str, tuple[float, int]]:
    same = motion.signals[1:] == motion.signals[:-1]
    states = (channel for channel in motion.scale.channels if channel.kind == "state")
    return {key: _longest_standstill(np.r_[False, same[:, at].all(1)], is_moving) for key, at, _, _ in states}


def _spikes(motion: Motion) -> dict[str, tuple[float, int, str]]:
    """Each field's worst: a value that leaves and comes back, or a far larger jump. A wrapped angle is neither."""
    scale, signals, found = motion.scale, motion.signals, {}
    glitches, jumps = np.abs(signals - smoothed(signals)), np.abs(np.diff(signals, axis=0, prepend=signals[:1]))
    for key, at, kind, _ in scale.channels:
        if kind == "camera" or not scale.span[at].any():
            continue
        is_used = scale.span[at] > scale.tolerance[at]
        span = np.where(is_used, scale.span[at], scale.span[at].max())
        sizes = glitches[:, at] / np.maximum.reduce([3 * scale.glitch[at], span / 4, 2 * scale.tolerance[at]])
        lasting = jumps[:, at] * is_used / np.maximum(5 * scale.jump[at], 2 * span)
        sizes = np.maximum(sizes, lasting) * ~scale.is_switch[at]
        step, element = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        found[key] = float(sizes[step, element]), step, f"element {element} is {signals[step, at][element]:.4g}"
    return found


class Assessment:
    """One episode's measures, of which those that cannot be told are None, and its hints."""

    def __init__(self, norms: Norms, schema: Schema, episode: EpisodeData, cameras: Mapping[str, Footage]) -> None:
        self.measures: dict[str, Any] = dict.fromkeys(MEASURES)
        self._norms, self._steps = norms, steps_in(episode, schema)
        task, motion = episode_task(episode, schema), norms.motion_of(episode, schema)
        is_moving = ~motion.resting() if motion else np.ones(len(episode), bool)
        self.hints = [*self._of_length(task)]
        if motion:
            self.measures["noops"] = 0 if motion.is_still else int(motion.noops()[: self._steps].sum())
            found = [*self._of_rests(motion), *self._of_spikes(motion), *self._of_state(motion, is_moving)]
            self.hints += found if self._steps >= _FEWEST_STEPS else []
        for key, footage in cameras.items() if len(episode) else ():
            self.hints += self._of_camera(key, footage, is_moving)
        if task is not None and task.strip().lower() in _PLACEHOLDERS:
            self.hints.append(Hint("no-task", "", "the instruction is missing"))

    def _of_length(self, task: str | None) -> Iterator[Hint]:
        overall = self._norms.shortest.get(None, 0)
        if 0 < self._steps < min(overall, self._norms.shortest.get(task or None, overall)):
            detail = f"{self._steps}, where {self._norms.length:g} is usual"
            yield Hint("short", "", "there are far fewer steps than usual", detail)

    def _of_rests(self, motion: Motion) -> Iterator[Hint]:
        scale, reach = motion.scale, np.ptp(smoothed(motion.signals), axis=0)
        shares = np.where(reach > scale.tolerance, reach / np.maximum(scale.span, scale.tolerance), 0)
        is_used = scale.span > scale.tolerance
        # The mean, since in some dimension or other every episode goes farther than most.
        extent = float(shares[is_used].mean()) if is_used.any() else float(shares.any())
        self.measures |= {"motion": extent, "idle_start": motion.idle_start, "idle_end": motion.idle_end}
        if motion.is_still or (shares.max() < _STILL and not np.ptp(motion.signals[:, scale.is_switch], axis=0).any()):
            yield Hint("still", "", "next to nothing moves")
            return
        ends = (("start", motion.idle_start, 0), ("end", motion.idle_end, len(motion.signals) - 1 - motion.idle_end))
        for (end, rest, step), longest in zip(ends, self._norms.longest_rests, strict=True):
            if rest > longest:
                yield Hint("idle", "", f"there is a long rest at the {end}", duration(rest, self._norms.fps), step)

    def _of_spikes(self, motion: Motion) -> Iterator[Hint]:
        for key, (size, step, value) in _spikes(motion).items():
            size /= self._norms.roughness.get(key, 1)
            self.measures["spike"] = max(self.measures["spike"] or 0.0, size)
            if size > 1:
                yield Hint("spike", key, "has a spike", f"{value} at step {step}", step)

    def _of_state(self, motion: Motion, is_moving: np.ndarray) -> Iterator[Hint]:
        scale, stuck = motion.scale, _stuck_fields(motion, is_moving)
        state, reach = scale.columns("state"), np.ptp(motion.signals, axis=0)
        is_quiet = not motion.is_still and (reach <= 1.5 * scale.tolerance)[state].all()
        is_constant = not (reach[state].any() or scale.span[state].any())
        for key, at, _, _ in (channel for channel in scale.channels if channel.kind == "state"):
            share, step = stuck[key] if key in self._norms.lively else (0.0, 0)
            # A sensor that has noise never repeats itself.
            silent = np.flatnonzero((reach[at] == 0) & (scale.noise[at] > 1e-4 * scale.span[at]))
            if is_constant or (is_quiet and (scale.span[at] > 3 * scale.tolerance[at]).any()):
                share, step = 1.0, 0
            self.measures["stuck"] = max(self.measures["stuck"] or 0.0, share)
            if share >= _DEAD:
                yield Hint("dead-sensor", key, "is constant", f"from step {step}", step)
            elif len(silent) and not motion.is_still and self._steps >= 4 * _FEWEST_STEPS:
                yield Hint("dead-sensor", key, "has a constant element", f"element {silent[0]}", 0)

    def _of_camera(self, key: str, footage: Footage, is_moving: np.ndarray) -> Iterator[Hint]:
        dark, (frozen, step) = (
            float(np.mean(footage.is_dark)),
            _longest_standstill(np.array(footage.is_repeat), is_moving),
        )
        for name, share in (("dark", dark), ("frozen", frozen)):
            self.measures[name] = max(self.measures[name] or 0.0, share)
        if dark >= _DARK:
            first = footage.is_dark.index(True)
            yield Hint("dead-sensor", key, "is black", f"{dark:.0%} of the frames, from step {first}", first)
        if frozen >= _DEAD:
            yield Hint("dead-sensor", key, "is frozen", f"for {frozen:.0%} of the motion, from step {step}", step)


def duration(steps: float, fps: float | None) -> str:
    return f"{steps:g} steps" + (f", {steps / fps:.1f} s" if fps else "")


def measures_at(norms: Mapping[str, Norms], with_cameras: bool, view: View, position: int) -> dict[str, Any]:
    episode, schema = view.read(position), view.schema
    specs = colour_cameras(schema) if with_cameras else {}
    cameras = {key: Footage.of(episode.columns[key], spec) for key, spec in specs.items()}
    found = Assessment(norms[source_key(view, position)], schema, episode, cameras)
    kinds = [kind for kind in HINTS if any(hint.kind == kind for hint in found.hints)]
    kinds += ["empty"] * (not len(episode)) + ["not-finite"] * (with_cameras and not _is_finite(episode, schema))
    measures = found.measures | {"hints": " ".join(kinds), "flagged": bool(kinds)}
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in measures.items()}


def _is_finite(episode: EpisodeData, schema: Schema) -> bool:
    """Where `check` makes an error of it."""
    for key, spec in schema.fields.items():
        if (
            spec.is_numeric
            and spec.dtype.startswith("float")
            and spec.role not in INCIDENTAL
            and spec.modality != "depth"
        ):
            column = episode.columns[key][schema.alignment.transition_rows if spec.role in ACTION_SIDE else slice(None)]
            if not all(np.isfinite(window).all() for window in windows(column)):
                return False
    return True
