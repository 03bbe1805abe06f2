import numpy as np
import pytest
from support.demonstrations import CAMERA, STATE, demonstration, rows_of, save
from support.editing import ALIGNMENTS, actions, positions, rewards, save_aligned
from support.episodes import LENGTHS
from support.frames import frame_number, frame_numbers
from support.videos import packets

import episodio

RESTS = [(30, 20), (0, 25), (41, 0), (2, 3)]
MARGIN = 4  # 0.2 s.


def convert(source, output, **options):
    return episodio.convert(source, output, verify=True, progress=False, **options)


def resting(noise=0.003, has_camera=False):
    return [demonstration(n, 60, rests, noise, has_camera=has_camera) for n, rests in enumerate(RESTS)]


def paused(episode, at, steps, noise):
    rows = np.r_[:at, np.full(steps, at), at : len(episode["row"])]
    jitter = noise * np.random.default_rng(at).normal(size=(2, len(rows), 6)) * [1, 1, 1, 1, 1, 0]
    held = {
        key: (episode[key][rows] + own).astype(np.float32) for key, own in zip((STATE, "action"), jitter, strict=True)
    }
    return episode | held | {"row": np.arange(len(rows))}


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize(("trim", "steps"), [("1:-2", slice(1, -2)), ("-3:", slice(-3, None)), (":99", slice(99))])
def test_trim_is_a_python_slice_of_the_steps(tmp_path, alignment, trim, steps):
    source = save_aligned(tmp_path / "a", alignment)
    convert(source, tmp_path / "b", trim=trim)
    kept = [(number, range(length)[steps]) for number, length in enumerate(LENGTHS) if range(length)[steps]]
    real = {"transitions": slice(None), "final-row": slice(-1), "arrival": slice(1, None)}[alignment]
    for episode, (number, own) in zip(episodio.open(tmp_path / "b"), kept, strict=True):
        assert np.array_equal(episode["action"][real], actions(number, own))
        assert np.array_equal(episode["reward"][real], rewards(number, own))
        assert np.array_equal(episode["position"], positions(number, range(own.start, own.start + episode.length)))
        assert episode.ending == (episodio.open(source)[number].ending if own.stop == LENGTHS[number] else "truncated")


def test_episodes_with_no_step_left_are_named(cli, tmp_path):
    source = save_aligned(tmp_path / "a", "arrival")
    assert "are left out: 1" in cli("convert", source, "-o", tmp_path / "b", "--trim", "1:").err
    assert "no step of any" in cli("convert", source, "-o", tmp_path / "c", "--trim", "99:", status=2).err
    for wrong in ("5", "1:2:3", "a:b", "1.5:"):
        assert "START:STOP" in cli("convert", source, "-o", tmp_path / "c", "--trim", wrong, status=2).err


def test_a_negative_start_is_not_taken_for_a_flag(cli, tmp_path):
    cli("convert", save(tmp_path / "a", resting()), "-o", tmp_path / "b", "--trim", "-3:-1")
    assert rows_of(tmp_path / "b")[0] == [107, 108]


def test_trim_then_max_steps_and_stride(tmp_path):
    source = save(tmp_path / "a", [demonstration(0, 20, has_camera=False)])
    convert(source, tmp_path / "b", trim="3:-4", max_steps=6, stride=2)
    convert(episodio.open(source, max_steps=10), tmp_path / "c", trim="8:")
    assert (rows_of(tmp_path / "b"), rows_of(tmp_path / "c")) == ([[3, 5, 7], [9, 11, 13], [15]], [[8, 9], [18, 19]])


@pytest.mark.parametrize("noise", [0, 0.003, 0.015])
def test_trim_idle_keeps_the_motion_and_a_margin(tmp_path, noise):
    convert(save(tmp_path / "a", resting(noise)), tmp_path / "b", trim_idle=True)
    for rows, (before, after) in zip(rows_of(tmp_path / "b"), RESTS, strict=True):
        expected = max(0, before - MARGIN), before + 59 + min(after, MARGIN)
        assert (rows[0], rows[-1]) == pytest.approx(expected, abs=2 if noise else 0)
        assert rows == list(range(rows[0], rows[-1] + 1))


def test_slow_motion_and_a_gripper_that_opens_alone_are_not_rests(tmp_path):
    episodes = resting()
    for key in (STATE, "action"):
        episodes[0][key][:30, 1] += np.linspace(-0.12, 0, 30)  # About a noise's width at each step.
        episodes[0][key][-5:, 5] = 1
    convert(save(tmp_path / "a", episodes), tmp_path / "b", trim_idle=True)
    assert (rows_of(tmp_path / "b")[0][0], rows_of(tmp_path / "b")[0][-1]) == (0, 109)


@pytest.mark.parametrize("format", ["npz", "rlds", "dreamer"])
@pytest.mark.parametrize("flag", ["trim_idle", "drop_noops"])
def test_an_episode_ends_as_it_did_when_its_rest_is_cut(tmp_path, format, flag):
    def rewarded(episode):
        is_last = episode["row"] == episode["row"][-1]
        return episode | {"reward": 5.0 * is_last, "is_terminal": is_last, "success": is_last}

    convert(save(tmp_path / "a", map(rewarded, resting()), format), tmp_path / "b", **{flag: True})
    rows = episodio.index(tmp_path / "b", measures=True, progress=False)
    assert [(r["return"], r["ending"], r["success"], r["length"] < 72) for r in rows] == [
        (5, "terminated", True, True)
    ] * 4
    assert not [f for f in episodio.check(tmp_path / "b", progress=False)["findings"] if f["kind"] == "flags"]


@pytest.mark.parametrize("format", ["npz", "dreamer"])
@pytest.mark.parametrize(
    ("usual", "bonuses", "terminates", "last"),
    [
        (-1, {-1: 100}, True, 100),
        (-1, {-1: 100}, False, 100),
        (-1, {-1: 0}, True, 0),
        (-1, {-5: 100}, True, 100),
        (-1, {-17: 100}, True, 100),
        (-1, {}, True, -1),
        (np.arange(110), {}, True, 109),
        (np.arange(110), {}, False, None),
    ],
)
def test_the_closing_reward_outlives_a_rest_that_is_rewarded_too(tmp_path, format, usual, bonuses, terminates, last):
    episode, reward = resting(0)[0], np.full(110, usual, np.float32)
    reward[list(bonuses)] = list(bonuses.values())
    episode |= {"reward": reward, "is_terminal": (episode["row"] == 109) & terminates}
    convert(save(tmp_path / "a", [episode], format), tmp_path / "b", trim_idle=True, lossless=True)
    found = episodio.open(tmp_path / "b")[0]
    step = found["row"][-1 - (format == "dreamer")]
    assert step < 100
    assert found["reward"][-2:].tolist() == [reward[step - 1], reward[step] if last is None else last]


def test_a_terminal_reward_that_finds_the_last_step_taken_is_a_loss(cli, tmp_path):
    episode, reward = resting(0)[0], np.full(110, -1.0)
    reward[[93, 109]] = 100, 10
    source = save(tmp_path / "a", [episode | {"reward": reward, "is_terminal": episode["row"] == 109}])
    assert "loss: reward" in cli("convert", source, "-o", tmp_path / "b", "--trim-idle", "--lossless", status=1).err


@pytest.mark.parametrize("noise", [0, 0.003, 0.015])
def test_drop_noops_drops_pauses_and_nothing_else(tmp_path, noise):
    episodes = [paused(demonstration(n, 60, noise=0, has_camera=False), 10 + n, 25, noise) for n in range(4)]
    convert(save(tmp_path / "a", episodes), tmp_path / "b", drop_noops=True)
    for n, rows in enumerate(rows_of(tmp_path / "b")):
        moving, dropped = {*range(10 + n), *range(36 + n, 85)}, set(range(85)) - set(rows)
        assert len(dropped & moving) <= (noise > 0.01)
        assert len(dropped) >= 25 - (3 if noise else 0)


def test_zero_displacements_are_noops_but_a_steady_push_and_a_grasp_are_not(tmp_path):
    pushes = np.zeros((40, 2), np.float32)
    pushes[3:20, 0], pushes[21:35, 1] = 0.02, -0.03
    grip = np.where(np.arange(40) < 37, -1, 1)
    episode = {STATE: np.cumsum(pushes, 0) - pushes, "action": np.c_[pushes, grip], "row": np.arange(40)}
    convert(save(tmp_path / "a", [episode]), tmp_path / "b", drop_noops=True)
    assert rows_of(tmp_path / "b") == [[*range(3, 20), *range(21, 35), 37]]


def test_rewards_of_dropped_steps_stay_and_max_steps_counts_the_source(tmp_path):
    episode = paused(demonstration(0, 30, (10, 10), 0, has_camera=False), 20, 15, 0)
    source = save(tmp_path / "a", [episode | {"reward": np.ones(65)}])
    convert(source, tmp_path / "b", drop_noops=True)
    convert(source, tmp_path / "c", drop_noops=True, max_steps=40)
    assert [row["return"] for name in "bc" for row in episodio.index(tmp_path / name, progress=False)] == [65, 40, 25]
    assert rows_of(tmp_path / "b") == [[0, *range(11, 21), *range(36, 55)]]


def test_a_still_episode_stays_whole_with_a_warning(cli, tmp_path):
    source = save(tmp_path / "a", [*resting(), demonstration(4, 1, (50, 0), has_camera=False)])
    assert "stay whole: 4" in cli("convert", source, "-o", tmp_path / "b", "--trim-idle", "--drop-noops").err
    assert len(rows_of(tmp_path / "b")[4]) == 51


def test_random_actions_are_never_taken_for_rest(tmp_path):
    random = np.random.default_rng(0)
    episodes = [
        {STATE: random.normal(size=(40, 3)), "action": random.uniform(-1, 1, (40, 2)), "row": np.arange(40)}
        for _ in range(4)
    ]
    convert(save(tmp_path / "a", episodes), tmp_path / "b", drop_noops=True, trim_idle=True)
    assert rows_of(tmp_path / "b") == [list(range(40))] * 4


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize("kind", ["erratic", "slow"])
def test_motion_that_is_small_at_each_step_is_no_pause(tmp_path, kind, noise):
    def moving(number):
        random = np.random.default_rng(number)
        steps = random.normal(0, 0.02, (120, 6)) if kind == "erratic" else np.full((120, 6), 0.004)
        steps[50:80] = 0
        state, action = np.cumsum(steps, 0) + random.normal(0, noise, (2, 120, 6))
        return {STATE: state, "action": action, "row": np.arange(120)}

    convert(save(tmp_path / "a", map(moving, range(5))), tmp_path / "b", drop_noops=True)
    for rows in rows_of(tmp_path / "b"):
        assert set(range(53, 77)) <= set(range(120)) - set(rows) <= set(range(47, 83))


def test_a_base_that_drives_far_is_seen_to_move_from_its_first_step(tmp_path):
    metres = np.cumsum(np.r_[np.zeros(30), np.full(20_000, 0.01)])
    convert(save(tmp_path / "a", [{STATE: metres, "row": np.arange(len(metres))}]), tmp_path / "b", trim_idle=True)
    assert rows_of(tmp_path / "b") == [list(range(29 - MARGIN, len(metres)))]


def test_cameras_stand_in_for_a_state(tmp_path):
    frames = np.full((60, 32, 32, 3), 90, np.uint8)
    for row, frame in enumerate(frames):
        frame[8:16, (left := np.clip(row - 20, 0, 24)) : left + 8] = 240
    convert(save(tmp_path / "a", [{CAMERA: frames, "row": np.arange(60)}]), tmp_path / "b", trim_idle=True)
    assert rows_of(tmp_path / "b") == [list(range(20 - MARGIN, 45 + MARGIN))]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    episodes = resting(has_camera=True)
    for key in (STATE, "action"):
        episodes[3][key][20:35] = episodes[3][key][20]
    return save(tmp_path_factory.mktemp("recorded") / "day", episodes, "lerobot")


@pytest.mark.parametrize(
    ("options", "is_copied"),
    [({"trim": "10:-5"}, True), ({"trim": "11:-4"}, False), ({"trim_idle": True}, True), ({"drop_noops": True}, False)],
    ids=str,
)
def test_packets_are_copied_where_the_cut_allows_and_each_frame_stays_beside_its_row(
    recorded, tmp_path, options, is_copied
):
    conversion = convert(recorded, tmp_path / "b", **options)
    before, after = (packets(*path.rglob("*.mp4")) for path in (recorded, tmp_path / "b"))
    assert (set(after) <= set(before), not conversion.losses) == (is_copied, is_copied)
    assert '"video.codec": "h264"' in (tmp_path / "b/meta/info.json").read_text()
    for episode in episodio.open(tmp_path / "b"):
        assert frame_numbers(episode[CAMERA]) == (256 * episode.number + episode["row"]).tolist()


@pytest.mark.conformance
@pytest.mark.parametrize("format", ["lerobot", "lerobot-v2"])
def test_lerobot_loads_what_was_trimmed_and_labelled(recorded, tmp_path, oracle, format):
    labels = tmp_path / "labels.csv"
    labels.write_text("episode,task,keep,start,stop,success\n0,reach,,,51,no\n0,lift,,51,,yes\n1,,no\n3,,,,,yes\n")
    options = {"labels": labels, "replace_task": "pick up the cube=pick up the die", "trim": "1:", "trim_idle": True}
    convert(recorded, output := tmp_path / "b", to=format, drop_noops=True, **options)
    official, sources = oracle(format.replace("-", "_")), [0, 0, 2, 3]
    rows, _ = official("with_lerobot.read", output)
    assert [[row["row"] for row in rows if row["episode_index"] == n] for n in range(4)] == rows_of(output)
    assert [len(own) for own in rows_of(output)] == pytest.approx([21, 38, 60, 50], abs=1)
    recording = episodio.open(recorded)
    for row in rows:
        number, step = sources[row["episode_index"]], int(row["row"])
        assert frame_number(row[CAMERA].transpose(1, 2, 0) * 255) == 256 * number + step
        assert np.array_equal(row["action"], recording[number]["action", step])
        assert row["task"] == ["reach", "lift", "pick up the die", "pick up the die"][row["episode_index"]]
    if format == "lerobot":
        official("with_lerobot.delete_episodes", output, [1], tmp_path / "fewer")
        for row in official("with_lerobot.read", tmp_path / "fewer")[0]:
            assert frame_number(row[CAMERA].transpose(1, 2, 0) * 255) % 256 == row["row"]
