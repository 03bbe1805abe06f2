"""An append or an edit in place, stopped at many points, is finished by the same command and made just once."""

import shutil

import numpy as np
import pytest
from support import lerobot_files as files
from support.changing import assert_holds, save
from support.episodes import make_episode, save_episodes
from support.outputs import snapshot

import episodio
from episodio.engine import publish, tasks

STOPPED = {"kill": -9, "interrupt": 130, "full": 1}
MARKER = "EPISODIO-UNFINISHED.txt"


def appending(cli, folder, format):
    if format in ("v2", "v3"):
        save(folder / "big", format)
        return [save(folder / "today", format, (2, 4), 100), "-o", folder / "big", "--append"]
    for name, numbers in (("first", [0, 1]), ("today", [2, 3])):
        episodes = (make_episode(number, 3) for number in numbers)
        save_episodes(folder / name, [{k: e[k] for k in ("action/arm", "reward")} for e in episodes])
    cli("convert", folder / "first", "-o", folder / "big", "--to", format)
    return [folder / "today", "-o", folder / "big", "--append"]


def editing(cli, folder, format):
    """Made twice, it would remove more."""
    layout = {"data_files": [0, 0, 1], "video_files": {files.CAMERA: [0, 0, 1]}} if format == "v3" else {}
    return [save(folder / "big", format, **layout), "--in-place", "--episodes", "1:"]


@pytest.mark.parametrize(
    ("change", "format"),
    [*((appending, name) for name in ("v3", "v2", "rlds", "npz")), (editing, "v3"), (editing, "v2")],
)
@pytest.mark.parametrize(("fault", "points"), [("kill", 16), ("full", 4), ("interrupt", 3)])
def test_the_same_command_finishes_it_once(forks, cli, tmp_path, change, format, fault, points):
    command, big = ["convert", *change(cli, tmp_path, format), "--workers", 1], tmp_path / "big"
    earlier, old = shutil.copytree(big, tmp_path / "earlier"), snapshot(big)
    whole = forks.run(*command)
    assert whole.status == 0, whole.output
    new, states = snapshot(big), set()
    # Most of them fall in the second half, where the files are exchanged.
    for at in sorted({int(at) for at in np.linspace(0, 1, points) ** 0.5 * (whole.changes - 1)}):
        shutil.rmtree(big)
        shutil.copytree(earlier, big)
        stopped = forks.run(*command, fault=fault, at=at)
        assert stopped.status in (0, STOPPED[fault]), stopped.output
        assert "Traceback" not in stopped.output
        found = {name: content for name, content in snapshot(big).items() if name != f"{MARKER}.pending"}
        states.add("old" if found == old else "new" if found == new else "unfinished")
        if found not in (old, new):
            with pytest.raises(episodio.DataError, match="stopped"):
                episodio.info(big)
            # Nor can the official loader take a mixture for a dataset.
            is_loadable = format != "npz" and {"meta/info.json", "dataset_info.json"} & found.keys()
            assert not is_loadable or {name: found[name] for name in found.keys() - {MARKER}} in (old, new)
        cli(*command)
        assert snapshot(big) == new, f"stopped at change {at}"
        assert not list(tmp_path.glob(".*"))
    assert states == {"old", "unfinished", "new"} or fault != "kill"


def test_episodes_recorded_after_a_kill_are_not_written_over(cli, tmp_path, monkeypatch):
    command = ["convert", *appending(cli, tmp_path, "v3")]

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(publish, "_move_files", stop)
        cli(*command, status=130)
    save(tmp_path / "big", "v3", (4, 6, 3, 2))
    cli(*command)
    assert_holds(tmp_path / "big", files.numbers_of((4, 6, 3, 2)) + files.numbers_of((2, 4), 100))


def test_a_destination_that_changes_during_the_run_is_left_alone(cli, tmp_path, monkeypatch):
    command, encode = ["convert", *appending(cli, tmp_path, "v3"), "--workers", 1], tasks.encode_batch

    def recording(*arguments):
        save(tmp_path / "big", "v3", (4, 6, 3, 2))
        return encode(*arguments)

    monkeypatch.setattr(tasks, "encode_batch", recording)
    assert "changed during the run" in cli(*command, status=1).err
    assert len(episodio.open(tmp_path / "big")) == 4


def test_again_is_not_repeated_by_the_run_that_finishes_it(cli, tmp_path, monkeypatch):
    command, remove = ["convert", *editing(cli, tmp_path, "v3"), "--again"], publish._remove

    def stop(*arguments):
        remove(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(publish, "_remove", stop)
        cli(*command, status=130)
    cli(*command)
    assert_holds(tmp_path / "big", files.numbers_of((4, 6, 3))[1:])
