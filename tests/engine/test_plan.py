import json

import numpy as np
from support.episodes import save_dreamer_episodes, save_episodes

import episodio


def test_equal_notes_print_once_and_losses_come_last(tmp_path):
    source = save_dreamer_episodes(tmp_path / "source")
    keep = ["image", "position", "action"]
    lines = episodio.convert(source, tmp_path / "out", to="aloha", keep=keep, dry_run=True).plan.splitlines()
    assert [line for line in lines if "--keep" in line] == [
        "  edit: reward, discount, is_first, is_last, is_terminal: left out by --keep"
    ]
    assert lines[-1].startswith("  loss: image, position: the value after each episode's last action")
    assert sum("loss" in line for line in lines) == 1


def test_notes_that_do_not_apply_are_not_printed(tmp_path):
    source = save_episodes(tmp_path / "source")
    assert "how each episode ended" not in episodio.convert(source, tmp_path / "out", dry_run=True).plan
    assert "how each episode ended" in episodio.convert(source, tmp_path / "out", to="aloha", dry_run=True).plan


def test_endings_that_are_unknown_need_no_place(tmp_path):
    episode = {"action": np.zeros((3, 2), np.float32), "task": "wait"}
    for ending in ("unknown", "truncated"):
        episodio.write([episode | {"ending": ending}], tmp_path / ending, format="lerobot", fps=10)
        plan = episodio.convert(tmp_path / ending, tmp_path / "out", dry_run=True).plan
        assert ("how each episode ended" in plan) == (ending != "unknown")


def test_the_manifest_holds_notes_as_data(tmp_path):
    episodio.convert(save_episodes(tmp_path / "source"), tmp_path / "out", to="rlds")
    manifest = json.loads((tmp_path / "out/episodio.json").read_text())
    (loss,) = (note for note in manifest["coded_notes"] if note["kind"] == "loss")
    assert (manifest["manifest_version"], loss["code"], loss["field"]) == (2, "cast", "observation/joints/velocity")
    assert loss["data"] == {"old": "float64", "new": "float32"}
