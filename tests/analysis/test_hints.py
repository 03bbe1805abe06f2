import csv
import json

import numpy as np
import pytest
from support.demonstrations import CAMERA, STATE, demonstration, rows_of, save, with_sensor_noise

import episodio
from episodio.transforms.motion import smoothed

PLANTED = {
    1: ("short", "", None),
    3: ("still", "", None),
    5: ("idle", "", 0),
    7: ("idle", "", 69),
    9: ("spike", "action", 33),
    11: ("spike", STATE, 20),
    13: ("dead-sensor", CAMERA, 30),
    15: ("dead-sensor", CAMERA, 0),
    17: ("dead-sensor", STATE, 25),
    19: ("dead-sensor", STATE, 0),
    21: ("no-task", "", None),
}


def a_bad_day(noise, seed):
    shapes = {
        1: {"steps": 18},
        5: {"rests": (45, 0)},
        7: {"steps": 70, "rests": (0, 45)},
        3: {"steps": 1, "rests": (70, 0)},
    }
    day = [demonstration(number, noise=noise, seed=seed, **shapes.get(number, {})) for number in range(32)]
    day[9]["action"][33, 2] += 1.5
    day[11][STATE][20:22, 0] -= 2
    day[13][CAMERA][30:] = day[13][CAMERA][30]
    day[15][CAMERA][:] = 3
    day[17][STATE][25:] = day[17][STATE][25]
    day[19][STATE] = demonstration(19, 1, (len(day[19]["row"]) - 1, 0), noise, seed)[STATE]
    day[21]["task"] = ""
    return [episode | {CAMERA: with_sensor_noise(episode[CAMERA])} for episode in day]


def hints(path, **options):
    found = episodio.check(path, progress=False, **options)["findings"]
    listed = [
        (f, *place) for f in found if f["level"] == "hint" for place in zip(f["episodes"], f["steps"], strict=True)
    ]
    return sorted((number, f["kind"], f["field"], step) for f, number, step in listed)


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return save(tmp_path_factory.mktemp("day") / "day", a_bad_day(0.003, 0))


@pytest.mark.parametrize(("noise", "format"), [(0, "npz"), (0.002, "lerobot"), (0.01, "npz"), (0.02, "npz")])
def test_each_planted_episode_is_found_through_noise_and_no_other(tmp_path, noise, format):
    found = hints(save(tmp_path / "day", a_bad_day(noise, 1), format))
    assert [hint[:3] for hint in found] == [(number, *planted[:2]) for number, planted in PLANTED.items()]
    assert [hint[3] for hint in found] == pytest.approx([step for _, _, step in PLANTED.values()], abs=2)


def test_hints_are_shown_and_do_not_fail_a_strict_check(cli, tmp_path):
    path = save(tmp_path / "a", [demonstration(n, 12 if n == 2 else 70) for n in range(5)])
    episodio.convert(path, path := tmp_path / "b", slice="action[0:4]", progress=False)
    assert cli("check", path, "--strict").out.splitlines() == [
        "hint: there are far fewer steps than usual, in episode 2 (12, where 70 is usual)",
        "5 episodes: 0 errors, 0 warnings, 1 hint.",
    ]


def test_the_verdict_does_not_depend_on_what_else_is_chosen(day):
    assert hints(day, episodes="1,5,6", workers=2) == [(1, "short", "", None), (5, "idle", "", 0)]
    assert [row["episode"] for row in episodio.index(day, episodes="1:3", where="flagged", progress=False)] == [1]


def test_flagged_is_what_check_hints_at(day, tmp_path):
    assert [e.number for e in episodio.open(day).select(where="flagged")] == list(PLANTED)
    episodio.convert(day, tmp_path / "clean", where="not flagged", progress=False)
    assert (len(rows_of(tmp_path / "clean")), hints(tmp_path / "clean")) == (32 - len(PLANTED), [])


def test_the_index_shows_the_numbers_behind_them(cli, day, tmp_path):
    rows = json.loads(cli("index", day, "--measures", "--json").out)["episodes"]
    assert {row["episode"]: row["hints"] for row in rows if row["flagged"]} == {n: p[0] for n, p in PLANTED.items()}
    assert (rows[3]["motion"], rows[5]["idle_start"], rows[7]["idle_end"], rows[15]["dark"]) == pytest.approx(
        (0, 45, 45, 1), rel=0.03
    )
    assert rows[9]["spike"] > 1 > rows[8]["spike"]
    assert min(rows[13]["frozen"], rows[17]["stuck"]) > 0.5
    for name in ("m.csv", "m.parquet"):
        cli("index", day, "--measures", "--episodes", "5", "-o", tmp_path / name)
    with (tmp_path / "m.csv").open() as file:
        assert next(csv.DictReader(file))["idle_start"] == str(rows[5]["idle_start"])


def test_rests_that_all_episodes_have_are_told_once_and_flag_none(tmp_path):
    path = save(tmp_path / "a", [demonstration(n, rests=(30 + n, 0), has_camera=False) for n in range(6)])
    (hint,) = [f for f in episodio.check(path, progress=False)["findings"] if f["level"] == "hint"]
    assert (hint["kind"], hint["episodes"], "--trim-idle" in hint["message"]) == ("idle", [], True)


def test_a_task_that_is_always_brief_is_not_short(tmp_path):
    episodes = [demonstration(n, 20 if n < 3 else 70, has_camera=False) for n in range(10)]
    assert len(hints(save(tmp_path / "a", episodes))) == 3
    assert hints(save(tmp_path / "b", [e | {"task": "tap"} for e in episodes[:3]] + episodes[3:])) == []


@pytest.mark.parametrize("kind", ["ticks", "wandering", "units", "clock"])
def test_rests_are_found_through_the_noise_that_real_arms_have(tmp_path, kind):
    def recorded(number):
        episode = demonstration(number, 70, (50 * (number == 2), 0), noise=0, has_camera=False)
        random, state = np.random.default_rng(number), episode[STATE].astype(np.float64)
        if kind == "ticks":
            state[:, :5] = (np.round(500 * state) + (random.random(state.shape) < 0.03))[:, :5] * 0.088
        elif kind == "wandering":
            drift = [np.convolve(random.normal(size=len(state) + 5), np.hanning(6), "valid") for _ in range(5)]
            state[:, :5] += 0.001 * np.transpose(drift)
        elif kind == "units":
            state = (state + 0.004 * random.normal(size=state.shape)) * [1000, 1, 0.001, 90, 1, 0.04]
        return episode | {STATE: state, "observation.timestamp": 1.7e9 + episode["row"] / 20}

    assert hints(save(tmp_path / "a", map(recorded, range(8)))) == [(2, "idle", "", 0)]


def test_values_that_are_not_finite_are_flagged_and_spoil_no_measure(tmp_path):
    episodes = [demonstration(n, has_camera=False) for n in range(4)]
    episodes[1][STATE][[0, 9], 1] = np.nan, np.inf
    rows = episodio.index(save(tmp_path / "a", episodes), measures=True, progress=False)
    assert [row["hints"] for row in rows] == ["", "not-finite", "", ""]


def test_the_smoothing_is_a_median_of_five():
    values = np.random.default_rng(0).integers(0, 9, (200, 2)).astype(float)
    expected = np.median(np.lib.stride_tricks.sliding_window_view(values, 5, axis=0), axis=-1)
    assert np.array_equal(smoothed(values)[2:-2], expected)


@pytest.mark.parametrize(
    "name",
    ["d4rl/door-human-v0.hdf5", "diffusion-policy/pusht_first5.zarr", "dreamer/walker_walk", "minari/door", "d3rlpy"],
)
def test_good_samples_raise_none(samples, name):
    assert episodio.check(samples / name, progress=False)["hints"] == 0


def test_a_real_recording_whose_arm_was_not_logged(samples):
    rows = episodio.index(samples / "lerobot/so101_v3.0", measures=True, episodes="3:5", progress=False)
    assert [row["hints"] for row in rows] == ["still dead-sensor", "short still dead-sensor"]
