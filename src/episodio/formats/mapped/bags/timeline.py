"""The feeds of one episode on one clock: which times they go by, and which of their messages count."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from episodio.containers.bags.recording import Recording
from episodio.formats.mapped import mapping as mapping_file
from episodio.formats.mapped.bags.feed import Feed, Series
from episodio.model.columns import Column
from episodio.model.errors import DataError, error_context, field_error
from episodio.model.schema import TEXT
from episodio.transforms.sync import SECOND, Picks, Stream, Synced, at_ticks, synchronise, usual_period, within

_SAME_CLOCK = SECOND  # A delay in transport is shorter, and clocks that differ by more are not one.
_LATCHED_PERIOD = SECOND // 5  # Drivers also declare fast topics as latched, and those do go stale.


class Lane(NamedTuple):
    key: str  # The field.
    series: Series
    stream: Stream


class Timeline:
    def __init__(
        self,
        recording: Recording,
        mapping: mapping_file.Mapping,
        feeds: Mapping[str, Feed],
        start: int | None = None,
        stop: int | None = None,
    ) -> None:
        """`start` and `stop` are the recorder's times. Messages are decoded only where the times depend on them."""
        self._recording, self._mapping, self._feeds, self._bounds = recording, mapping, feeds, (start, stop)
        self._thorough: set[str] = set()
        self._synchronise()

    def _synchronise(self) -> None:
        self._lanes = dict(self._all_lanes())
        shift = self._recording.once((*self._feeds.values(), "shift"), lambda: _clock_shift(self._lanes))
        start, stop = (None if time is None else time + shift for time in self._bounds)
        self._firsts, streams = {}, {}
        for name, lane in self._lanes.items():
            self._firsts[name], streams[name] = within(lane.stream, start, stop)
        clock = next((name for name, lane in self._lanes.items() if lane.key == self._mapping.clock), None)
        # What never changes must neither delay the episode nor end it.
        moving = {name: stream for name, stream in streams.items() if not _is_constant(self._lanes[name].series)}
        streams = moving if moving and clock in (None, *moving) else streams
        self.synced: Synced = synchronise(streams, clock, self._mapping.fps, start, stop)
        self.clock_times = streams[clock].times if clock else None
        self.notes = list(self.synced.notes)

    def _all_lanes(self) -> Iterator[tuple[str, Lane]]:
        for key, feed in self._feeds.items():
            entry = self._mapping.fields[key]
            with error_context(field=key):
                every = feed.series(self._recording, key in self._thorough)
            for label, series in every.items():
                name = key if len(every) == 1 else f"{key} ({label})"
                if series.stamps is not None:
                    _require_sound_stamps(name, series.stamps)
                times = series.arrivals if series.stamps is None else series.stamps
                is_latched = series.is_static or entry.own.get("latched", self._is_latched(feed, times))
                stream = entry.stream(times, is_latched)
                yield (
                    name,
                    Lane(key, series, stream._replace(sync="hold", max_age=None) if series.is_static else stream),
                )

    def _is_latched(self, feed: Feed, times: np.ndarray) -> bool:
        topic = self._recording.find(feed.topic)
        is_declared = topic is not None and topic.is_latched
        return feed.spec.dtype == TEXT or (is_declared and not 0 < usual_period(times[:1000]) < _LATCHED_PERIOD)

    def _picks(self, name: str) -> Picks:
        if name not in self.synced.picks:
            return Picks(np.zeros(len(self.synced.ticks), np.int64))
        rows, weights = self.synced.picks[name]
        return Picks(rows + self._firsts[name], weights)

    def settle(self) -> "Timeline":
        """Checks what the feeds assumed, and goes by all their messages where that was wrong."""
        for name, lane in self._lanes.items():
            if lane.series.is_assumed:
                rows, weights = self._picks(name)
                ends = np.searchsorted(lane.stream.times, self.synced.ticks[-1], "right") - 1
                used = np.unique(np.r_[rows, ends, rows[:0] if weights is None else rows[weights > 0] + 1])
                with error_context(field=lane.key):
                    column = self._feeds[lane.key].borne_out(self._recording, used)
                if column is None:
                    self._thorough.add(lane.key)
                    self._synchronise()
                    return self.settle()
                self._lanes[name] = lane._replace(series=lane.series._replace(column=column))
        for key, feed in self._feeds.items():
            self.notes += [note.about(key) for note in feed.findings(self._recording)]
        return self

    def columns(self) -> dict[str, Column]:
        """Of one that is settled."""
        columns = {}
        for key, feed in self._feeds.items():
            lanes = {name: lane.series for name, lane in self._lanes.items() if lane.key == key}
            with error_context(field=key):
                parts = [(s.part, at_ticks(s.column, self._picks(name), feed.quaternions)) for name, s in lanes.items()]
                columns[key] = feed.combine(parts)
        return columns


def _is_constant(series: Series) -> bool:
    return series.is_static and bool((np.asarray(series.column) == series.column[0]).all())


def _require_sound_stamps(name: str, stamps: np.ndarray) -> None:
    advice = 'so header time cannot be used. Give it time = "log".'
    if len(zero := np.flatnonzero(stamps == 0)) and (len(zero) > 1 or zero[0] or stamps[1:2].sum() > 60 * SECOND):
        raise field_error(name, f"has the stamp zero in message {zero[0]}, {advice}")  # A simulation starts at zero.
    if len(back := np.flatnonzero(stamps[1:] < stamps[:-1])):
        amount = (stamps[back[0]] - stamps[back[0] + 1]) / 1e6
        raise field_error(name, f"has a stamp that goes back by {amount:.4g} ms in message {back[0] + 1}, {advice}")
    if len(stamps) > 2 and stamps[0] == stamps[-1]:
        raise field_error(name, f"has the same stamp in every message, {advice}")


def _clock_shift(lanes: Mapping[str, Lane]) -> int:
    """What the fields' one clock is ahead of the recorder's, if that is more than a delay."""
    ahead = {
        name: 0 if lane.series.stamps is None else int(np.median(lane.series.stamps - lane.series.arrivals))
        for name, lane in lanes.items()
        if not _is_constant(lane.series)
    }
    if not ahead:
        return 0
    early, late = min(ahead, key=ahead.__getitem__), max(ahead, key=ahead.__getitem__)
    if (apart := ahead[late] - ahead[early]) > _SAME_CLOCK:
        raise DataError(
            f"the times of {late} are {apart / SECOND:,.1f} s ahead of those of {early}, so they are not from one "
            'clock. Use time = "log" for them.'
        )
    return ahead[late] if abs(ahead[late]) > _SAME_CLOCK else 0
