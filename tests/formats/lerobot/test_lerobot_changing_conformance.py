"""The official library records a dataset, we change it, and it goes on working with the result."""

import shutil
from functools import partial

import numpy as np
import pytest
from support.changing import stamps
from support.frames import frame_number, numbered_frames

import episodio

pytestmark = pytest.mark.conformance

CAMERA, STILL = "observation.images.top", "observation.images.side"
AXES = ["height", "width", "channels"]
FEATURES = {
    CAMERA: {"dtype": "video", "shape": (64, 64, 3), "names": AXES},
    STILL: {"dtype": "image", "shape": (64, 64, 3), "names": AXES},
    "observation.state": {"dtype": "float32", "shape": (2,), "names": ["number", "half"]},
    "action": {"dtype": "float32", "shape": (2,), "names": ["number", "half"]},
    "next.success": {"dtype": "bool", "shape": (1,), "names": None},
}


def episode(number):
    numbers = np.arange(5 + number % 2) + 10 * number
    frames, state = numbered_frames(numbers, 64, 64), np.float32([numbers, numbers / 2]).T
    columns = {CAMERA: frames, STILL: frames, "observation.state": state, "action": -state}
    return columns | {"next.success": (numbers % 10 == 4)[:, None], "task": [f"task {number % 3}"] * len(numbers)}


class Official:
    def __init__(self, call):
        self.call = call

    def record(self, root, numbers):
        self.call("with_lerobot.write", root, 10, FEATURES, list(map(episode, numbers)))
        return root

    def resume(self, root, number):
        self.call("with_lerobot_changes.resume", root, episode(number))

    def assert_loads(self, root, numbers, steps=None, tasks=None):
        """`steps` and `tasks` have the slice and the task of those episodes that were edited."""
        shutil.rmtree(f"{root}-cache", ignore_errors=True)
        rows, stats = self.call("with_lerobot.read", root, delta_timestamps={"action": [0, 0.1]})
        expected = []
        for index, number in enumerate(numbers):
            own = episode(number)["observation.state"][(steps or {}).get(number, slice(None)), 0].tolist()
            task = (tasks or {}).get(number, f"task {number % 3}")
            expected += [(index, task, n, n, n, -min(n + 1, own[-1])) for n in own]
        found = []
        for row in rows:
            shown = [frame_number(row[key].transpose(1, 2, 0) * 255) for key in (CAMERA, STILL)]
            found.append((row["episode_index"], row["task"], row["observation.state"][0], *shown, row["action"][1, 0]))
        assert found == expected
        assert stats["observation.state"]["mean"][0] == pytest.approx(np.mean([row[2] for row in expected]), rel=1e-5)
        assert stats[CAMERA]["mean"].ravel() == pytest.approx(np.mean([r[CAMERA] for r in rows], (0, 2, 3)), abs=0.03)


convert = partial(episodio.convert, progress=False)


@pytest.mark.parametrize("version", ["lerobot", "lerobot_v2"])
def test_it_loads_and_resumes_after_each_change(oracle, tmp_path, version):
    official = Official(oracle(version))
    big, today = official.record(tmp_path / "big", [0, 1, 2]), official.record(tmp_path / "today", [2, 3, 4])
    assert convert(today, big, append=True, verify=True).episodes == 2
    official.assert_loads(big, range(5))
    official.resume(big, 5)
    convert(official.record(tmp_path / "raw", [6]), tmp_path / "rlds", to="rlds")
    convert(tmp_path / "rlds", big, append=True, drop="is_terminal")
    official.assert_loads(big, range(7))

    before = stamps(big, "*.mp4") | stamps(big / "data")
    convert(big, in_place=True, replace_task={"task 1": "pour"})
    assert stamps(big, "*.mp4") | stamps(big / "data") == before
    (labels := tmp_path / "labels.csv").write_text("episode,keep,start,stop,grade\n1,no,,,\n3,,1,-1,2\n")
    convert(big, in_place=True, labels=labels, verify=True)
    official.resume(big, 8)
    official.assert_loads(big, [0, 2, 3, 4, 5, 6, 8], {3: slice(1, -1)}, {4: "pour"})


@pytest.mark.parametrize("change", ["append", "in place"])
def test_its_own_tools_edit_the_result(oracle, tmp_path, change):
    official = Official(call := oracle("lerobot"))
    big = official.record(tmp_path / "big", [0, 1, 2])
    convert(official.record(tmp_path / "today", [3, 4]), big, append=True)
    numbers, steps = [0, 1, 2, 3, 4], {}
    if change == "in place":
        (labels := tmp_path / "labels.csv").write_text("episode,keep,start\n0,no,\n3,,1\n")
        convert(big, in_place=True, labels=labels)
        numbers, steps = [1, 2, 3, 4], {3: slice(1, None)}
    call("with_lerobot.merge", [official.record(tmp_path / "other", [6]), big], tmp_path / "merged")
    call("with_lerobot.delete_episodes", tmp_path / "merged", [len(numbers)], tmp_path / "fewer")
    official.assert_loads(tmp_path / "fewer", [6, *numbers[:-1]], steps)
    call("with_lerobot_changes.reword", big, {"task 1": "pour"})
    official.assert_loads(big, numbers, steps, {1: "pour", 4: "pour"})


def test_language_and_scores_follow(oracle, tmp_path):
    official = Official(call := oracle("lerobot"))
    big, today = official.record(tmp_path / "big", [0, 1]), official.record(tmp_path / "today", [2])
    for root in (big, today):
        call("with_lerobot.annotate", root)
    convert(today, big, append=True)
    assert list(call("with_lerobot.scores", big, "progress")["index"]) == [0, 2, 5, 7, 11, 13]
    convert(big, in_place=True, episodes="1:")
    assert list(call("with_lerobot.scores", big, "progress")["index"]) == [0, 2, 6, 8]
    official.assert_loads(big, [1, 2])
