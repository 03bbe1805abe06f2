import numpy as np
import pytest

from episodio import DataError
from episodio.transforms.sync import SECOND, Stream, at_ticks, synchronise, timing_notes, usual_rate

MS = 1_000_000
EPOCH = 1_700_000_000 * SECOND


def every(milliseconds, start, stop):
    return EPOCH + np.arange(start, stop + 1, milliseconds) * MS


def jittery(random):
    period = random.integers(2 * MS, 100 * MS)
    return EPOCH + random.integers(SECOND) + np.cumsum(random.integers(period // 2, period * 2, 3 * SECOND // period))


@pytest.mark.parametrize("seed", range(40))
def test_values_that_are_their_own_times_show_no_slip(seed):
    random = np.random.default_rng(seed)
    streams = {rule: Stream(jittery(random), rule) for rule in ("hold", "nearest", "linear")}
    streams["camera"] = Stream(jittery(random))
    fps = float(random.choice([7.5, 10, 29.97, 30, 200]))
    synced = synchronise(streams, "camera" if seed % 2 else None, fps)
    first, last = max(s.times[0] for s in streams.values()), min(s.times[-1] for s in streams.values())
    if seed % 2:
        assert synced.ticks.tolist() == [time for time in streams["camera"].times if first <= time <= last]
    else:
        assert np.abs(synced.ticks - first - np.arange(len(synced.ticks)) * SECOND / fps).max() <= 0.501
        assert 0 <= last - synced.ticks[-1] < SECOND / fps
    ticks = synced.ticks - EPOCH
    times = {key: stream.times - EPOCH for key, stream in streams.items()}
    values = {key: np.asarray(at_ticks(times[key], synced.picks[key])) for key in streams}
    for key in ("hold", "camera"):
        assert values[key].tolist() == [times[key][times[key] <= tick].max() for tick in ticks]
    assert values["nearest"].tolist() == [times["nearest"][np.abs(times["nearest"] - tick).argmin()] for tick in ticks]
    assert np.abs(values["linear"] - ticks).max() < 0.01
    assert synced.timings["hold"].worst_age == (ticks - values["hold"]).max()


def test_the_report_counts_repeated_and_skipped_messages():
    synced = synchronise({"fast": Stream(every(25, 0, 1000)), "slow": Stream(every(200, 0, 1000))}, fps=10)
    assert [str(note) for note in timing_notes([synced.timings])] == [
        "note: fast: 40 Hz, worst age 0 ms, 0 repeated, 30 skipped",
        "note: slow: 5 Hz, worst age 100 ms, 5 repeated, 0 skipped",
    ]


def test_a_gap_is_an_error_unless_max_age_allows_it():
    holed = np.r_[every(10, 0, 400), every(10, 700, 1000)]
    with pytest.raises(DataError, match="field joints has a gap: 600 ms into the episode its value is 200 ms old"):
        synchronise({"joints": Stream(holed)}, fps=10)
    assert synchronise({"joints": Stream(holed, max_age=0.2)}, fps=10).timings["joints"].worst_age == 200 * MS
    assert [note.code for note in synchronise({"joints": Stream(holed)}, "joints").notes] == ["clock-gap"]


def test_a_latched_stream_neither_ends_nor_ages():
    streams = {"joints": Stream(every(10, 0, 1000)), "task": Stream(every(1, 200, 200), latched=True)}
    assert synchronise(streams, fps=10).ticks.tolist() == every(100, 200, 1000).tolist()
    within = synchronise(streams, fps=10, start=EPOCH + 300 * MS, stop=EPOCH + 600 * MS)
    assert within.ticks.tolist() == every(100, 300, 500).tolist()


@pytest.mark.parametrize(
    ("times", "message"),
    [(every(10, 2000, 3000), "b starts 1 s after a ends"), (every(10, 0, 50)[::-1], "goes back"), ([], "no values")],
)
def test_times_that_cannot_be_matched_are_refused(times, message):
    with pytest.raises(DataError, match=message):
        synchronise({"a": Stream(every(10, 0, 1000)), "b": Stream(np.asarray(times, np.int64))}, fps=10)


def test_quaternions_turn_along_the_shorter_arc():
    picks = synchronise({"pose": Stream(every(1000, 0, 1000), "linear")}, fps=4).picks["pose"]
    turned = np.asarray(at_ticks(np.array([[0, 0, 0, 1], [0, 0, -(0.5**0.5), -(0.5**0.5)]]), picks, [0]))
    assert np.allclose(turned[1], [0, 0, np.sin(np.pi / 16), np.cos(np.pi / 16)])


def test_the_usual_rate_survives_rounded_times_gaps_and_bursts():
    assert usual_rate(np.round(np.arange(300) * 1000 / 60).astype(np.int64) * MS) == 60
    assert usual_rate(np.r_[every(20, 0, 2000), every(20, 9000, 9500)]) == 50
    assert usual_rate((every(20, 0, 5000)[:, None] + np.arange(2)).ravel()) == pytest.approx(100, rel=0.1)
