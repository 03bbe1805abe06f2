"""Putting streams on one clock, by choosing rows, so that values stay lazy. Time is integer nanoseconds."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from episodio.model.columns import Column, LazyColumn
from episodio.model.errors import DataError, error_context, field_error
from episodio.model.limits import require_within
from episodio.model.notes import Kind, Note

SECOND = 1_000_000_000
RULES = ("hold", "nearest", "linear")
_PERIODS = 5  # Of its own, after which a stream's value is stale.
_HICCUP, _HICCUP_TICKS = SECOND // 10, 4  # A recorder may stall for the less of these: many periods of a fast stream.


class Stream(NamedTuple):
    times: np.ndarray  # int64, in order.
    sync: str = "hold"
    max_age: float | None = None  # Seconds; inf is no limit, and None the default.
    latched: bool = False  # Its last value stays true, as with text: it does not end, and by default does not age.


class Picks(NamedTuple):
    """For each tick, a stream's row. A linear one goes `weights` of the way from there to the next row."""

    rows: np.ndarray
    weights: np.ndarray | None = None


class Timing(NamedTuple):
    """How one stream met the clock."""

    rate: float  # Messages a second; 0 if there is only one.
    worst_age: int
    repeated: int  # Ticks that took the same message as the tick before.
    skipped: int  # Messages between the first tick's and the last's that no tick took.


class Synced(NamedTuple):
    ticks: np.ndarray
    picks: dict[str, Picks]
    timings: dict[str, Timing]
    notes: tuple[Note, ...]  # For the episode. They have no figures, so that a run prints each once.


def synchronise(
    streams: Mapping[str, Stream],
    clock: str | None = None,
    fps: float | None = None,
    start: int | None = None,
    stop: int | None = None,
) -> Synced:
    """A tick for each message of the stream `clock`, or else `fps` in a second. They lie in [start, stop) if given."""
    for key, stream in streams.items():
        _require_ordered(key, stream.times)
    first, last = _span(streams, start, stop)
    if clock is None:
        assert fps
        ticks, own = _even_ticks(first, last, fps), None
    else:
        times = streams[clock].times
        own = np.arange(np.searchsorted(times, first), np.searchsorted(times, last, "right"))
        ticks = times[own]
        if not len(ticks):
            raise field_error(clock, "is the clock, and has no value while all the others do. Check their times.")
    tick_period, picks, timings, notes = usual_period(ticks), {}, {}, []
    for key, stream in streams.items():
        period = usual_period(stream.times)
        allowed = _allowed_age(stream, period, tick_period)
        if key == clock and own is not None:
            picks[key], ages = Picks(own), np.zeros(1, np.int64)
            if np.diff(ticks).max(initial=0) > allowed:
                text = "is the clock and has gaps, across which rows lie further apart than the rate says"
                notes.append(Note(Kind.WARNING, "clock-gap", key, text))
        else:
            picks[key], ages = _pick(stream, ticks)
            _require_fresh(key, ages, allowed, ticks)
        timings[key] = _timing(picks[key], ages, period)
    return Synced(ticks, picks, timings, (*notes, *_shortfalls(streams, start, stop)))


def _shortfalls(streams: Mapping[str, Stream], start: int | None, stop: int | None) -> Iterator[Note]:
    """A camera that died makes a short episode, which nothing else would show."""
    live = [stream.times for stream in streams.values() if not stream.latched]
    if not live:
        return
    first = min(int(times[0]) for times in live) if start is None else start
    last = max(int(times[-1]) for times in live) if stop is None else stop
    for name, stream in streams.items():
        slack = SECOND + (0 if stream.latched else usual_period(stream.times[:1000]))
        if stream.times[0] - first > slack:
            yield Note(Kind.WARNING, "late-start", name, "starts over a second late, and what came before is left out")
        if last - stream.times[-1] > slack and not stream.latched:
            yield Note(Kind.WARNING, "early-end", name, "ends over a second early, and what came after is left out")


def within(stream: Stream, start: int | None, stop: int | None) -> tuple[int, Stream]:
    """The part that ticks in [start, stop) can use, and its first row.

    A stream that pauses between episodes starts and ends within each, and does not reach over the pause.
    """
    times = stream.times
    first = 0 if start is None else int(np.searchsorted(times, start))
    last = len(times) if stop is None else int(np.searchsorted(times, stop))
    allowed = longest_gap(stream._replace(times=times[first:last]) if last - first > 2 else stream)
    is_inside = first < last
    if first and not (is_inside and times[first] - times[first - 1] > allowed):
        first -= 1
    if last < len(times) and not (is_inside and times[last] - times[last - 1] > allowed):
        last += 1
    return first, stream._replace(times=times[first:last])


def longest_gap(stream: Stream, tick_period: float = _HICCUP) -> float:
    """That which no tick can find stale."""
    return _allowed_age(stream, usual_period(stream.times), tick_period)


def usual_period(times: np.ndarray) -> float:
    """Neither a few gaps nor arrival in bursts sways it. It is 0 for a single time."""
    gaps = np.sort(np.diff(times))
    if not len(gaps):
        return 0.0
    ordinary = gaps[: max(1, len(gaps) * 19 // 20)]
    median = float(gaps[(len(gaps) - 1) // 2])
    # Times rounded to milliseconds bias the median, so regular ones are averaged.
    regular = gaps[np.abs(gaps - median) <= median / 2]
    return float(regular.mean()) if ordinary.mean() < 1.5 * median else float(ordinary.mean())


def usual_rate(times: np.ndarray) -> float | None:
    """Rounded as a dataset's rate is: to a whole number, unless the stream is too slow for that."""
    if not (period := usual_period(times)):
        return None
    rate = SECOND / period
    return float(round(rate)) if rate >= 5 else float(f"{rate:.2g}")


def _require_ordered(key: str, times: np.ndarray) -> None:
    if not len(times):
        raise field_error(key, "has no values in this episode. Leave the episode out, or the field.")
    if len(back := np.flatnonzero(times[1:] < times[:-1])):
        amount = _duration(int(times[back[0]]) - int(times[back[0] + 1]))
        raise field_error(key, f"goes back in time by {amount} at row {back[0] + 1}. Put its rows in order.")


def _span(streams: Mapping[str, Stream], start: int | None, stop: int | None) -> tuple[int, int]:
    starts = {key: int(stream.times[0]) for key, stream in streams.items()}
    ends = {key: int(stream.times[-1]) for key, stream in streams.items() if not stream.latched}
    starts |= {} if start is None else {"the episode": start}
    ends |= {} if stop is None else {"the episode": stop - 1}
    ends = ends or {"": max(int(stream.times[-1]) for stream in streams.values())}
    late, early = max(starts, key=starts.__getitem__), min(ends, key=ends.__getitem__)
    if starts[late] > ends[early]:
        raise DataError(
            f"{late} starts {_duration(starts[late] - ends[early])} after {early} ends, so at no time do all fields "
            "have a value. Check that their times come from one clock, and are in the unit that the mapping says."
        )
    return starts[late], ends[early]


def _even_ticks(first: int, last: int, fps: float) -> np.ndarray:
    """Each is rounded by itself, so that no error builds up."""
    period = SECOND / Fraction(fps).limit_denominator(100_000)
    count = int((last - first + Fraction(1, 2)) / period) + 1
    require_within("steps", count)
    whole, part = divmod(period.numerator, period.denominator)
    steps = np.arange(count, dtype=np.int64)
    ticks = first + steps * whole + (2 * steps * part + period.denominator) // (2 * period.denominator)
    return ticks[ticks <= last]


def _pick(stream: Stream, ticks: np.ndarray) -> tuple[Picks, np.ndarray]:
    """With how far from each tick the furthest message that it uses lies."""
    times = stream.times
    before = np.searchsorted(times, ticks, "right") - 1
    after = np.minimum(before + 1, len(times) - 1)
    since, until = ticks - times[before], times[after] - ticks
    is_between = (since > 0) & (until > 0)
    if stream.sync == "nearest":
        ahead = is_between & (until < since)
        return Picks(np.where(ahead, after, before)), np.where(ahead, until, since)
    if stream.sync == "linear":
        weights = np.divide(since, since + until, out=np.zeros(len(ticks)), where=is_between)
        return Picks(before, weights), np.where(is_between, np.maximum(since, until), since)
    return Picks(before), since


def _allowed_age(stream: Stream, period: float, tick_period: float) -> float:
    if stream.max_age is not None:
        return float(np.round(stream.max_age * SECOND))
    return np.inf if stream.latched else max(_PERIODS * period, min(_HICCUP_TICKS * tick_period, _HICCUP))


def _require_fresh(key: str, ages: np.ndarray, allowed: float, ticks: np.ndarray) -> None:
    if ages[worst := int(ages.argmax())] > allowed:
        raise field_error(
            key,
            f"has a gap: {_duration(ticks[worst] - ticks[0])} into the episode its value is {_duration(ages[worst])} "
            f"old, and max_age is {_duration(allowed)}. Raise max_age in the mapping, or leave the episode out with "
            "--skip-bad.",
        )


def _timing(picks: Picks, ages: np.ndarray, period: float) -> Timing:
    rows, repeats = picks.rows, np.diff(picks.rows) == 0
    if picks.weights is not None:
        rows, repeats = np.r_[rows, rows[picks.weights > 0] + 1], repeats & (np.diff(picks.weights) == 0)
    skipped = int(rows.max() - rows.min()) + 1 - len(np.unique(rows))
    return Timing(SECOND / period if period else 0.0, int(ages.max()), int(repeats.sum()), skipped)


def timing_notes(timings: Iterable[Mapping[str, Timing]], scope: str = "") -> list[Note]:
    """For the plan: one for each stream, over some episodes. `scope` says which, if they are not all."""
    by_stream: dict[str, list[Timing]] = {}
    for episode in timings:
        for key, timing in episode.items():
            by_stream.setdefault(key, []).append(timing)
    text = "{rate:g} Hz, worst age {worst_age_ms:g} ms, {repeated} repeated, {skipped} skipped{scope}"
    return [
        Note(
            Kind.INFO,
            "timing",
            key,
            text,
            rate=float(f"{np.median([timing.rate for timing in some]):.4g}"),
            worst_age_ms=round(max(timing.worst_age for timing in some) / 1e6, 3),
            repeated=sum(timing.repeated for timing in some),
            skipped=sum(timing.skipped for timing in some),
            scope=scope and f" ({scope})",
        )
        for key, some in by_stream.items()
    ]


def _duration(nanoseconds: float) -> str:
    return f"{nanoseconds / 1e6:.4g} ms" if nanoseconds < SECOND else f"{nanoseconds / SECOND:.6g} s"


def at_ticks(column: Column, picks: Picks, quaternions: Iterable[int] = ()) -> Column:
    """`quaternions`: the elements at which each starts. A linear field turns those along the shorter arc."""
    return column[picks.rows] if picks.weights is None else _Blended(column, picks, tuple(quaternions))


def blended_dtype(dtype: np.dtype | str) -> np.dtype:
    """What lies between two whole numbers is not one."""
    return np.dtype(dtype) if np.dtype(dtype).kind == "f" else np.dtype(np.float64)


class _Blended(LazyColumn):
    errors = error_context

    def __init__(self, column: Column, picks: Picks, quaternions: tuple[int, ...]) -> None:
        super().__init__(len(picks.rows), column.shape[1:], blended_dtype(column.dtype))
        self._column, self._picks, self._quaternions = column, picks, quaternions

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        assert self._picks.weights is not None
        before, weights = self._picks.rows[rows], self._picks.weights[rows]
        values = np.asarray(self._column[before]).astype(np.float64).reshape(len(rows), -1)
        if len(moved := np.flatnonzero(weights)):  # The others keep their value, whatever comes next.
            low, share = values[moved], weights[moved, None]
            high = np.asarray(self._column[before[moved] + 1]).astype(np.float64).reshape(low.shape)
            values[moved] = low + (high - low) * share
            for first in self._quaternions:
                part = slice(first, first + 4)
                values[moved, part] = _slerp(low[:, part], high[:, part], share)
        return values.reshape(len(rows), *self.row_shape).astype(self.dtype)


def _slerp(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
    cosine = (low * high).sum(1, keepdims=True)
    turns = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    # sin(s * angle) / sin(angle), in a form that holds at 0.
    near, far = (s * np.sinc(s * turns) / np.sinc(turns) for s in (1 - share, share))
    return near * low + far * np.where(cosine < 0, -high, high)
