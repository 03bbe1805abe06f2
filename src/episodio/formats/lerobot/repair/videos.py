"""Where each episode lies in the videos that a v3.0 camera's episodes share.

A video does not mark its episodes. Where the list of episodes does not tell, the frames are counted off against the
rows, and that is believed only where the counts meet exactly at the ends of the files.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from episodio.codecs.video.track import Span, Track
from episodio.formats.lerobot.repair.rows import Run
from episodio.formats.lerobot.repair.scratch import Footage
from episodio.formats.lerobot.v3_reader import Period
from episodio.model.errors import catch_damage, counted, listing, parsing

_CUT = (
    "{file} is cut short; if the recorder was killed while it copied that file, the whole video is still in the "
    "system's temporary folder, as the newest tmp*.mp4, and can be put in its place"
)


class Frames(NamedTuple):
    """A range of a video."""

    file: str
    start: int
    stop: int


Block = tuple[Run | None, int]  # An episode, or rows that are lost, and the frames that it takes.


@dataclass
class Camera:
    files: Mapping[str, int]  # The videos in order, with their numbers.
    open_track: Callable[[str], Track]
    fps: float
    total_rows: int  # As info.json counts them.
    may_lack: Callable[[Run], bool]  # Whether the recorder may have been killed before it added the episode's frames.

    def place(self, runs: Sequence[Run], periods: Mapping[Run, Period]) -> dict[Run, Footage | str]:
        """Each episode's frames, or why they cannot be had. `runs` are in the order of recording."""
        by_file: dict[str, dict[Run, Period]] = defaultdict(dict)
        for run, period in periods.items():
            by_file[period.file][run] = period
        placed = {run: frames for file, own in by_file.items() for run, frames in self._listed(file, own)}
        anchors = [(self.files[placed[run].file], placed[run].start) for run in runs if run in placed]
        problems = {run: self._problem(period.file) for run, period in periods.items() if run not in placed}
        known = [-1, *(at for at, run in enumerate(runs) if run in placed), len(runs)]
        for low, high in pairwise(known) if anchors == sorted(anchors) else ():
            if stretch := runs[low + 1 : high]:
                before, after = (runs[at] if 0 <= at < len(runs) else None for at in (low, high))
                found, problem = self._count(stretch, before, after, placed)
                placed |= found
                problems |= {run: problems.get(run) or problem for run in stretch}
        unknown = "nothing tells where its frames are"
        return {run: self._footage(run, placed[run]) if run in placed else problems.get(run) or unknown for run in runs}

    def _track(self, file: str) -> Track | None:
        with catch_damage(), parsing(file):
            return self.open_track(file) if file in self.files else None
        return None

    def _problem(self, file: str) -> str:
        return "" if self._track(file) else _CUT.format(file=file) if file in self.files else f"{file} is missing"

    def _footage(self, run: Run, frames: Frames) -> Footage | str:
        if frames.stop - frames.start != run.length:
            return f"it has {counted(frames.stop - frames.start, 'frame')} for {counted(run.length, 'row')}"
        with catch_damage() as damage:
            Span(self.open_track(frames.file), frames.start, frames.stop).require_present()
        return _CUT.format(file=frames.file) if damage.error else Footage(frames.file, frames.start)

    def _listed(self, file: str, periods: Mapping[Run, Period]) -> Iterator[tuple[Run, Frames]]:
        """As far as the list is credible. It is so too where it shows that an episode has too few frames."""
        if not (track := self._track(file)):
            return
        runs, half = sorted(periods, key=lambda run: periods[run].start), 0.5 / self.fps
        ends = [periods[run].stop or periods[run].start + run.length / self.fps for run in runs]
        after = periods[runs[-1]].next_start or np.inf
        starts, stops, (last,) = (
            np.searchsorted(track.times, np.array(times) - half).tolist()
            for times in ([periods[run].start for run in runs], ends, [after])
        )
        nexts = [*starts[1:], last]
        if np.array_equal(np.subtract(nexts, starts), [run.length for run in runs]):
            stops = nexts
        elif np.greater(stops, nexts).any() or not ends[-1] < track.times[-1] + 3 * half:
            return
        for run, earlier, start, stop, following in zip(runs, [0, *stops], starts, stops, nexts, strict=False):
            if run.length == following - start == stop - start + 1:  # to_timestamp is often one frame short.
                yield run, Frames(file, start, following)
            elif stop - start == run.length or start == earlier:
                yield run, Frames(file, start, stop)

    def _count(
        self, runs: Sequence[Run], before: Run | None, after: Run | None, placed: Mapping[Run, Frames]
    ) -> tuple[dict[Run, Frames], str]:
        """For the episodes between two that are placed. It also says why any are left over."""
        ranges, unbroken, fault = self._between(before and placed[before], after and placed[after])
        blocks, problem = [(run, run.length) for run in runs], fault or _mismatch(ranges, runs)
        if (with_gaps := self._with_gaps(runs, before, after)) is None:
            return {}, "the episodes around it are out of order, so nothing tells where its frames are"
        # The videos may or may not hold the frames of episodes whose rows are lost.
        tried = [list(_fill(own, ranges)) for own in (blocks, with_gaps)]
        fits = [_joined(laid) for laid in tried if len(laid) == len(ranges) and self._is_all(laid, runs)]
        if fits and fits[0] == fits[-1] and runs[-1] in fits[0]:
            return fits[0], problem
        has_gaps = any(run is None for run, _ in with_gaps[:-1])
        return {} if has_gaps else _joined(self._lay_some(runs, ranges[:unbroken], bool(fault))), problem

    def _is_all(self, laid: Sequence[Mapping[Run, Frames]], runs: Sequence[Run]) -> bool:
        placed = _joined(laid)
        return all(run in placed or run.is_abandoned or self.may_lack(run) for run in runs)

    def _lay_some(self, runs: Sequence[Run], ranges: Sequence[Frames], is_broken: bool) -> list[dict[Run, Frames]]:
        """Where frames are too few, the files before the shortage. With too many, any file may be the wrong one."""
        frames = sum(own.stop - own.start for own in ranges)
        lacking = sum(run.length for run in runs if not (run.is_abandoned or self.may_lack(run))) - frames
        # A file that has lost as many frames as an episode has would seem to fit.
        if frames > sum(run.length for run in runs) or (lacking >= min(run.length for run in runs) and not is_broken):
            return []
        laid = list(_fill([(run, run.length) for run in runs], ranges))
        is_keyed = [all(map(self._starts_on_keyframe, own.values())) for own in laid]
        return laid[: [*is_keyed, False].index(False)]

    def _starts_on_keyframe(self, frames: Frames) -> bool:
        return Span(self.open_track(frames.file), frames.start, frames.stop).is_clean_cut

    def _between(self, low: Frames | None, high: Frames | None) -> tuple[list[Frames], int, str]:
        """The frames, how many of those ranges come before any file that is missing or unreadable, and that fault."""
        first, last = self.files[low.file] if low else 0, self.files[high.file] if high else np.inf
        ranges, expected, unbroken, fault = list[Frames](), first, 0, ""
        for file, number in self.files.items():
            if first <= number <= last:
                fault = fault or (f"the video before {file} is missing" if number > expected else self._problem(file))
                start = low.stop if low and number == first else 0
                stop = high.start if high and number == last else len(self._track(file) or ())
                ranges += [Frames(file, start, stop)] * (start < stop)
                expected, unbroken = number + 1, unbroken if fault else len(ranges)
        return ranges, unbroken, fault

    def _with_gaps(self, runs: Sequence[Run], before: Run | None, after: Run | None) -> list[Block] | None:
        """The column `index` shows how many rows are lost where a number is skipped. None if the numbers go back."""
        chain = [before or Run(-1, "", 0, 0), *runs, after or Run(runs[-1].number + 2, "", 0, 0, self.total_rows)]
        blocks: list[Block] = []
        for earlier, run in pairwise(chain):
            if run.number <= earlier.number and not earlier.is_abandoned:
                return None
            gap = run.first_index - earlier.first_index - earlier.length
            if run.number > earlier.number + 1 and (gap > 0 or run is not chain[-1]):
                blocks.append((None, max(gap, 0)))
            blocks.append((run, run.length))
        return blocks[:-1]


def _fill(blocks: Sequence[Block], ranges: Sequence[Frames]) -> Iterator[dict[Run, Frames]]:
    """The episodes in each range, up to the first that they do not fill exactly."""
    waiting = deque(blocks)
    for file, at, stop in ranges:
        laid = {}
        while waiting and at < stop:
            run, length = waiting.popleft()
            if run is None and at + length > stop:
                waiting.appendleft((None, at + length - stop))
                length = stop - at
            elif run and run.is_abandoned and (not at or at + length != stop):
                continue  # The next session began a new file, so its frames can only be the last of one.
            elif run:
                laid[run] = Frames(file, at, at + length)
            at += length
        if at != stop:
            return
        yield laid


def _joined(laid: Sequence[Mapping[Run, Frames]]) -> dict[Run, Frames]:
    return {run: frames for own in laid for run, frames in own.items()}


def _mismatch(ranges: Sequence[Frames], runs: Sequence[Run]) -> str:
    frames, rows = sum(own.stop - own.start for own in ranges), sum(run.length for run in runs)
    if not frames or frames == rows - runs[-1].length:
        return "its frames are not in the videos"
    return (
        f"the videos have {counted(frames, 'frame')} for the {rows} rows of episodes "
        f"{listing(run.number for run in runs)}, and nothing tells which are whose"
    )
