"""Telling motion from sensor noise, in the state and the actions of an episode."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.schema import Alignment, Role, Schema
from episodio.transforms.footage import coarse_frames, colour_cameras

_WIDEST = 512  # Wider fields are embeddings or point clouds.
_COUNTER = re.compile(r"(?i)(.*[/._])?(time|(time)?stamps?|(time)?steps?|index|embedding)(_[mun]?s)?")
_SIGMAS = 6
_LEAST_SHARE = 0.01  # Of a dimension's usual range: less is no motion, however clean the sensor.
_LEAST_CREEP = 0.002  # The same within a pause, which has no margin to make up for an error.
_LEAST_LEVELS = 3  # Of 255, where a camera stands in for the state.
# The lower quartile of the size of white noise's second difference, in standard deviations.
_QUARTILE = 0.3186 * 6**0.5


class Channel(NamedTuple):
    """A field, as columns of the signals."""

    key: str
    columns: slice
    kind: str  # "state", "action" or "camera".
    is_discrete: bool = False


def channels_of(schema: Schema) -> list[Channel]:
    """Cameras stand in only where there is no state: they also see what moves in the background."""
    found = [
        (key, prod(spec.fixed_shape), "action" if spec.role is Role.ACTION else "state", np.dtype(spec.dtype).kind)
        for key, spec in schema.with_role(Role.OBSERVATION, Role.ACTION).items()
        if spec.is_numeric and not spec.image and 0 < prod(spec.fixed_shape) <= _WIDEST and not _COUNTER.fullmatch(key)
    ]
    found = [field for field in found if field[3] in "biuf"]
    if not any(kind == "state" for _, _, kind, _ in found):
        found += [(key, 64, "camera", "f") for key in colour_cameras(schema)]
    ends = np.cumsum([width for _, width, _, _ in found]).tolist()
    return [
        Channel(key, slice(end - width, end), kind, number != "f")
        for (key, width, kind, number), end in zip(found, ends, strict=True)
    ]


def signals_of(episode: EpisodeData, schema: Schema, channels: Sequence[Channel]) -> np.ndarray:
    """A row for each observation, with the action taken on it. What is not finite repeats the value before."""
    signals = np.zeros((len(episode), channels[-1].columns.stop if channels else 0))
    for key, columns, kind, _ in channels if len(episode) else ():
        column = episode.columns[key]
        values = coarse_frames(column, schema.fields[key]) if kind == "camera" else np.asarray(column)
        if kind == "action" and schema.alignment is not Alignment.TRANSITIONS and len(values) > 1:
            values = values[schema.alignment.transition_rows]
            values = np.concatenate([values, values[-1:]])
        signals[:, columns] = values.reshape(len(values), -1)
    if not (is_finite := np.isfinite(signals)).all():
        rows = np.maximum.accumulate(np.where(is_finite, np.arange(len(signals))[:, None], is_finite.argmax(0)))
        signals = np.nan_to_num(np.take_along_axis(signals, rows, 0), posinf=0, neginf=0)
    return signals.clip(-1e150, 1e150, out=signals)


def smoothed(signals: np.ndarray) -> np.ndarray:
    """The median of five rows, which glitches of one or two steps do not reach."""
    padded = np.pad(signals, ((2, 2), (0, 0)), "reflect")
    a, b, c, d, e = (padded[at : at + len(signals)] for at in range(5))
    low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e))


class Profile(NamedTuple):
    """Of one episode, with a value for each dimension."""

    span: np.ndarray
    noise: np.ndarray  # A standard deviation.
    tick: np.ndarray  # The least change; infinite if there is none.
    swings: np.ndarray  # How often it crosses its mean.
    glitch: np.ndarray  # The farthest from the smoothed values.
    jump: np.ndarray
    is_switch: np.ndarray  # It holds only -1, 0 and 1.

    @classmethod
    def of(cls, signals: np.ndarray) -> "Profile":
        """There are three rows at least."""
        smooth, changes = smoothed(signals), np.abs(np.diff(signals, axis=0))
        bends = np.sort(np.abs(np.diff(signals, 2, axis=0)), axis=0)
        return cls(
            np.ptp(smooth, axis=0),
            bends[len(bends) // 4] / _QUARTILE,
            np.where(changes > 0, changes, np.inf).min(0),
            np.diff(signals > signals.mean(0), axis=0).sum(0),
            np.abs(signals - smooth).max(0),
            changes.max(0),
            ((signals == 0) | (np.abs(signals) == 1)).all(0),
        )


def quantile(values: Sequence[np.ndarray] | Sequence[float] | np.ndarray, share: float = 0.5) -> np.ndarray:
    """One of the values, so that of two episodes the odd one does not set the norm."""
    return np.sort(values, axis=0)[int(share * (len(values) - 1) + 0.49)]


@dataclass(frozen=True)
class Scale:
    """What is usual in a dataset, for each dimension of its signals."""

    channels: Sequence[Channel]
    tolerance: np.ndarray  # A change within it is noise.
    slack: np.ndarray  # The part of that which need not look like white noise.
    span: np.ndarray
    noise: np.ndarray
    glitch: np.ndarray
    jump: np.ndarray
    is_switch: np.ndarray

    @classmethod
    def of(cls, channels: Sequence[Channel], profiles: Sequence[Profile]) -> "Scale | None":
        """None if motion cannot be told from noise in this dataset."""
        if not (channels and profiles):
            return None
        every = Profile(*map(np.array, zip(*profiles, strict=True)))
        span, noise, is_switch = quantile(every.span, 0.75), quantile(every.noise), every.is_switch.min(0)
        tick, swings = every.tick.min(0), quantile(every.swings)
        # A base that drives on has a range that says nothing of what is a small move.
        reach = np.minimum(span, 100 * quantile(every.jump, 0.75))
        tolerance, slack = np.maximum(_SIGMAS * noise, _LEAST_SHARE * reach), _LEAST_CREEP * reach
        is_rough = (_SIGMAS * noise > span / 2) & ~is_switch
        for _, at, kind, is_discrete in channels:
            own, widest = slack[at], span[at].max()
            if kind == "camera":
                np.maximum(own, _LEAST_LEVELS, out=own)
                continue
            # An encoder at rest flickers by a tick, which the joints that travel show to be small.
            ticks = tick[at][span[at] > 50 * tick[at]]
            flickers = ((tick[at, None] < 4 * ticks) & ~is_switch[at, None]).any(1)
            own[flickers] = np.maximum(own, 2.5 * tick[at])[flickers]
            # A joint that is not used wanders, more smoothly than white noise does.
            wanders = (swings[at] >= 6) & (span[at] < widest / 20) & ~is_switch[at]
            own[wanders] = np.maximum(own, 1.5 * span[at])[wanders]
            if kind == "action":  # Those of an exploring policy look like noise, but fill their range.
                is_meant = is_rough[at] & (span[at] >= span[at][noise[at] > 0].max(initial=0) / 4)
                tolerance[at][is_meant] = span[at][is_meant] / 10
                is_rough[at] &= ~is_meant
            own[is_switch[at]] = tolerance[at][is_switch[at]] = 0.5
            is_switch[at] |= is_discrete and widest < 50
        if is_rough.any() and (is_rough | (span == 0)).all():
            return None
        slack, glitch, jump = np.maximum(slack, 1e-9), quantile(every.glitch), quantile(every.jump)
        return cls(channels, np.maximum(tolerance, slack), slack, span, noise, glitch, jump, is_switch)

    def columns(self, *kinds: str) -> np.ndarray:
        chosen = np.zeros(len(self.span), bool)
        for channel in self.channels:
            chosen[channel.columns] = channel.kind in kinds
        return chosen


class Motion:
    """Where one episode rests. It has a row at least."""

    def __init__(self, signals: np.ndarray, scale: Scale, fps: float | None) -> None:
        self.signals, self.scale = signals, scale
        self._scaled = signals / scale.tolerance
        self._shortest = max(4, round(0.2 * (fps or 0)))
        self.is_still = (first := _rest_length(self._scaled)) == len(signals)
        # The steps before the first that changes anything, and those after the last.
        self.idle_start, self.idle_end = first - 1, _rest_length(self._scaled[::-1]) - 1

    def resting(self) -> np.ndarray:
        """For each row, whether it is as the one before."""
        count = len(self.signals)
        same = np.r_[False, (self.signals[1:] == self.signals[:-1]).all(1)]
        for start, stop in [(0, count)] if self.is_still else self._pauses():
            same[start + 1 : stop] = True
        return same

    def _pauses(self) -> Iterator[tuple[int, int]]:
        count = len(self.signals)
        ends = [(0, self.idle_start + 1), (count - self.idle_end - 1, count)]
        found = np.zeros(count, bool)
        for first, end in (*ends, *_quiet_stretches(self._scaled)):
            if end - first >= self._shortest and not found[(first + end) // 2]:
                start, stop = _rest_about(self.signals, first, end, self.scale.slack)
                if stop - start >= self._shortest:
                    found[start:stop] = True
                    yield start, stop

    def noops(self) -> np.ndarray:
        """For each row, whether its step can go: it repeats the one before, or commands nothing and nothing follows."""
        scale, same = self.scale, self.resting()
        acted, seen = scale.columns("action"), scale.columns("state", "camera")
        if not ((amounts := acted & ~scale.is_switch).any() and seen.any()):
            return same
        is_zero = (np.abs(self.signals[:, amounts]) <= 1e-4 * scale.span[amounts]).all(1)
        switches, state = self.signals[:, acted & scale.is_switch], self._scaled[:, seen]
        is_held = (np.diff(switches, axis=0, prepend=switches[:1]) == 0).all(1)
        stays = np.r_[(np.abs(np.diff(state, axis=0)) <= 1).all(1), False]
        return same | (is_zero & is_held & stays)


def _quiet_stretches(scaled: np.ndarray) -> Iterator[tuple[int, int]]:
    """Slow motion looks like rest through a short window, and so joins a rest beside it. Longer ones part the two."""
    low, high, width = scaled, scaled, 1
    while len(low) > width:
        low, high = np.minimum(low[:-width], low[width:]), np.maximum(high[:-width], high[width:])
        width *= 2
        if not (is_quiet := (high - low <= 1.5).all(1)).any():
            return
        edges = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2).tolist()
        yield from ((first, last + width - 1) for first, last in edges if width >= 4)


def _rest_about(signals: np.ndarray, first: int, end: int, slack: np.ndarray) -> tuple[int, int]:
    """The rows about the middle of a stretch that hold nothing but noise, if any.

    Noise changes as much from one row to the next as over many. Motion, however slow or erratic, gets somewhere.
    """
    middle, half = (first + end) // 2, max((end - first) // 4, min((end - first) // 2, 5))
    core = signals[middle - half : middle + half]
    noise = np.sqrt((np.diff(core, axis=0) ** 2).mean(0) / 2)
    if (varies := np.ptp(core, axis=0) > slack).any():
        ratios = core[:, varies].var(0, ddof=1) / noise[varies] ** 2
        error = 1 / np.sqrt(len(core))
        if len(core) < 10 or ratios.max() > 1 + 12 * error or ratios.mean() > 1.1 + 3 * error / np.sqrt(len(ratios)):
            return 0, 0
    # It looks beyond the stretch, to find the motion that ends the rest and go back to where that began.
    tolerance, reach = np.maximum(slack, _SIGMAS * noise), 2 * (end - first)
    before, after = (_rest_length(rows[:reach] / tolerance) for rows in (signals[middle::-1], signals[middle:]))
    return middle + 1 - before, middle + after


def _rest_length(scaled: np.ndarray) -> int:
    """The rows at the start that stay within a tolerance of 1."""
    level = np.sort(scaled[:3], axis=0)[1] if len(scaled) > 2 else scaled[0]
    is_away = (np.abs(scaled - level) > 1).any(1)
    if not is_away.any():
        return len(scaled)
    if (first := int(is_away.argmax())) < 2:
        return 1
    # The motion began before it cleared the noise: go back along the dimension that cleared it.
    at = int(np.abs(scaled[first] - level).argmax())
    offsets = scaled[: first + 1, at] - np.sort(scaled[:first, at])[(first - 1) // 2]
    return int(np.flatnonzero(offsets[:-1] * np.sign(offsets[-1]) <= 0.1)[-1]) + 1
