"""--verify against writers that have been given a fault."""

from dataclasses import replace

import numpy as np
import pytest
from support.episodes import make_episodes, save_dreamer_episodes, save_episodes

import episodio
from episodio.formats.registry import all_formats, writer_for
from episodio.model.episode import Ending
from episodio.model.notes import Kind
from episodio.model.view import Transform
from episodio.transforms import fields


def spoiling(key, spoil):
    def fault(view):
        return view.then(Transform(view.schema, lambda e: e.with_columns({key: spoil(np.asarray(e.columns[key]))})))

    return fault


FAULTS = {
    "reward": spoiling("reward", np.zeros_like),
    "action/arm": spoiling("action/arm", lambda values: np.roll(values, 1, axis=0)),
    "observation/image": spoiling("observation/image", lambda frames: frames ^ 1),
    "language_instruction": spoiling("language_instruction", lambda texts: np.full(len(texts), "", object)),
    "did not say so": lambda view: replace(view, notes=tuple(n for n in view.notes if n.kind is not Kind.LOSS)),
    "against 4 (train 4)": lambda view: view.select(slice(4)),
    "against truncated": lambda view: view.then(Transform(view.schema, lambda e: replace(e, ending=Ending.TRUNCATED))),
}


@pytest.mark.parametrize("symptom", FAULTS)
def test_a_fault_in_the_writers_own_steps_is_found(cli, monkeypatch, tmp_path, symptom):
    writer = writer_for("rlds")
    adapt = writer.adapt

    def faulty(self, view):
        view, job = adapt(self, view)
        return FAULTS[symptom](view), job

    monkeypatch.setattr(writer, "adapt", faulty)
    arguments = "convert", save_episodes(tmp_path / "source"), "-o", tmp_path / "out", "--to", "rlds", "--verify"
    error = cli(*arguments, "--engine", "threads", status=1).err.partition("--verify found")[2]
    assert symptom in error


def test_a_field_dropped_in_silence_is_found(monkeypatch, tmp_path):
    writer = writer_for("npz")
    adapt = writer.adapt
    monkeypatch.setattr(writer, "adapt", lambda self, v: adapt(self, replace(fields.drop(v, ["reward"]), notes=())))
    with pytest.raises(episodio.DataError, match="reward: only A has it"):
        episodio.convert(save_episodes(tmp_path / "a"), tmp_path / "b", verify=True)


def test_video_is_held_to_its_tolerance(monkeypatch, tmp_path):
    writer, shifted = writer_for("lerobot"), spoiling("observation/wrist", lambda frames: np.roll(frames, 1, axis=0))
    adapt = writer.adapt
    monkeypatch.setattr(writer, "adapt", lambda self, view: adapt(self, shifted(view)))
    options = {"to": "lerobot", "fps": 10, "video_codec": "h264", "engine": "threads"}
    with pytest.raises(episodio.DataError, match=r"observation.images.wrist, step \d: B's frames are one step late"):
        episodio.convert(save_episodes(tmp_path / "a"), tmp_path / "b", verify=True, **options)


@pytest.mark.parametrize("to", [name for name, format in all_formats().items() if format.writer])
def test_awkward_values_verify(capsys, tmp_path, to):
    episodes = make_episodes()
    for number, episode in enumerate(episodes):
        rows = len(episode["reward"])
        episode["language_instruction"] = np.resize([b"", b"caf\xe9", b"{0}"], rows)
        episode["observation/joints/position"][-1] = np.nan, np.inf, -0.0
        episode["infos/contacts"] += 2**62
        episode["seed"], episode["operator"] = np.int64(number), np.str_(f"person {number}")
    episodio.convert(save_episodes(tmp_path / "a", episodes), tmp_path / "b", to=to, fps=10, verify=True)
    assert "agree with the source" in capsys.readouterr().err
    assert episodio.diff(tmp_path / "a", tmp_path / "b")["differences"] == []


def test_a_fault_in_realigning_is_found(monkeypatch, tmp_path):
    monkeypatch.setattr("episodio.transforms.alignment.shift", lambda schema, target, episode: episode)
    with pytest.raises(episodio.DataError, match="episode 0, action, step 0"):
        episodio.convert(
            save_dreamer_episodes(tmp_path / "a"), tmp_path / "b", to="rlds", verify=True, engine="threads"
        )


@pytest.mark.parametrize("to", ["rlds", "d4rl", "dreamer", "minari", "lerobot"])
@pytest.mark.parametrize(
    "edits",
    [
        {"resize": "32x24", "stride": 2, "drop": "infos"},
        {"rename": {"observation/image": "observation/wrist", "observation/wrist": "observation/image"}},
        {"episodes": "5,0,4,2", "drop": "language_instruction", "task": "by hand"},
        {"max_steps": 4},
    ],
)
def test_the_users_edits_are_no_difference(capsys, tmp_path, to, edits):
    episodio.convert(save_episodes(tmp_path / "source"), tmp_path / "out", to=to, fps=10, verify=True, **edits)
    assert "agree with the source" in capsys.readouterr().err


def test_a_merge_is_verified(capsys, tmp_path):
    sources = [save_dreamer_episodes(tmp_path / name) for name in "ab"]
    episodio.convert(sources, tmp_path / "out", to="rlds", verify=True)
    assert "verified: 12 episodes" in capsys.readouterr().err


def test_every_task_runs_in_other_processes(tmp_path):
    source, output = save_dreamer_episodes(tmp_path / "a"), tmp_path / "b.hdf5"
    running = {"engine": "processes", "workers": 1, "progress": False}
    episodio.convert(source, output, to="d4rl", verify=True, **running)
    assert episodio.check(output, **running) == episodio.check(output, progress=False)
    assert episodio.stats(output, **running) == episodio.stats(output, progress=False)


def test_an_output_in_an_object_store_is_verified(capsys, tmp_path):
    source, output = save_episodes(tmp_path / "a"), f"memory://{tmp_path.name}/out"
    episodio.convert(source, output, to="rlds", verify=True)
    assert "agree with the source" in capsys.readouterr().err
    assert episodio.diff(source, output)["equal"]
    assert episodio.check(output, strict=True)["ok"]
