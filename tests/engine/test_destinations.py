"""What an output may replace, and how sources are found."""

import json

import numpy as np
import pytest
from support.episodes import make_episodes, save_dreamer_episodes, save_episodes
from support.outputs import TARGETS, snapshot

import episodio


@pytest.mark.parametrize("target", TARGETS)
def test_a_source_is_never_replaced(cli, tmp_path, target):
    name, flags = TARGETS[target]
    dataset = tmp_path / "real" / name
    cli("convert", save_episodes(tmp_path / "source"), "-o", dataset, *flags)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    before = snapshot(tmp_path / "real")
    for output in (dataset, tmp_path / "link" / name, tmp_path / "source" / ".." / "real" / name):
        for source in (dataset, tmp_path / "link" / name):
            assert "source" in cli("convert", source, "-o", output, *flags, "--overwrite", status=2).err
    assert snapshot(tmp_path / "real") == before


def test_a_source_made_of_links_into_the_output_is_protected(cli, tmp_path):
    real = save_episodes(tmp_path / "real", make_episodes())
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "one.npz").symlink_to(real / "episode_1.npz")
    assert "one.npz" in cli("convert", tmp_path / "links", "-o", real, "--overwrite", status=2).err
    assert len(list(real.iterdir())) == 6


def test_overwrite_is_needed_and_replaces_only_a_datasets_own_files(cli, tmp_path):
    source, output = save_episodes(tmp_path / "source"), tmp_path / "out"
    cli("convert", source, "-o", output, "--to", "rlds", "--shard-size", 1)
    (output / "notes.txt").write_text("mine")
    (output / "dataset_statistics_0a.json").write_text("{}")
    assert "--overwrite" in cli("convert", source, "-o", output, status=2).err
    cli("convert", source, "-o", output, "--overwrite")
    assert {file.name for file in output.iterdir()} == {"train", "val", "notes.txt", "episodio.json"}


@pytest.mark.parametrize(
    ("output", "format"), [("thesis", "rlds"), ("thesis/chapter.tex", "d4rl"), ("thesis/chapter.tex", "rlds")]
)
def test_what_is_no_dataset_is_never_replaced(cli, tmp_path, output, format):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "chapter.tex").write_text("mine")
    cli("convert", save_episodes(tmp_path / "source"), "-o", tmp_path / output, "--to", format, "--overwrite", status=2)
    assert snapshot(tmp_path / "thesis") == {"chapter.tex": b"mine"}


def test_a_failed_run_leaves_the_old_dataset_and_nothing_else(cli, tmp_path):
    source, output = save_episodes(tmp_path / "source"), tmp_path / "out" / "data"
    cli("convert", source, "-o", output, "--to", "rlds")
    before = snapshot(output)
    (source / "val" / "episode_5.npz").write_bytes(b"")
    cli("convert", source, "-o", output, "--to", "rlds", "--overwrite", status=1)
    assert snapshot(output) == before
    assert list(output.parent.iterdir()) == [output]


def test_a_dry_run_writes_nothing(cli, tmp_path):
    plan = cli(
        "convert", save_dreamer_episodes(tmp_path / "source"), "-o", tmp_path / "a" / "b", "--to", "rlds", "--dry-run"
    ).out
    assert "image -> observation/image" in plan
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("exists", [True, False])
def test_no_input_is_one_line_and_no_output(cli, tmp_path, exists):
    if exists:
        (tmp_path / "source").mkdir()
    (line,) = cli("convert", tmp_path / "source", "-o", tmp_path / "out", status=1).err.splitlines()
    assert str(tmp_path / "source") in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", TARGETS)
def test_found_from_a_parent_folder_among_litter_and_without_its_manifest(cli, tmp_path, target):
    name, flags = TARGETS[target]
    parent = tmp_path / "my données"
    cli("convert", save_episodes(tmp_path / "source"), "-o", f"{parent}/deep/{name}/", *flags)
    for path in list(parent.rglob("*")):
        if path.name.endswith("episodio.json"):
            path.unlink()
        else:
            (path.parent / f"._{path.name}").write_bytes(b"\0\5\26\7")
            (path.parent / ".DS_Store").write_bytes(b"\0")
    info = json.loads(cli("info", f"{parent}/", "--json").out)
    assert (info["format"], info["episodes"]) == (flags[1], 6)


def test_several_datasets_in_a_folder_need_merge(cli, tmp_path):
    for name in ("run10", "run2"):
        save_episodes(tmp_path / "runs" / name, make_episodes()[: 1 if name == "run2" else 3])
    assert "2 datasets" in cli("convert", tmp_path / "runs", "-o", tmp_path / "out", status=2).err
    for _ in range(2):  # The second time, the output lies among the sources.
        cli("merge", tmp_path / "runs", "-o", tmp_path / "runs" / "all", "--overwrite")
        assert [row["length"] for row in episodio.index(tmp_path / "runs" / "all")] == [5, 5, 1, 9]


def test_skip_bad_and_dedupe_account_for_every_episode(cli, tmp_path):
    episodes = make_episodes()
    source = save_episodes(tmp_path / "source", [*episodes, episodes[2]])
    (source / "episode_0.npz").write_bytes((source / "episode_0.npz").read_bytes()[:300])
    np.savez(source / "episode_3.npz", **{**episodes[3], "reward": np.zeros(2, np.float32)})
    said = cli(
        "convert", source, "-o", tmp_path / "out", "--to", "diffusion-policy", "--skip-bad", "--dedupe", "-q"
    ).err
    skipped = json.loads((tmp_path / "out" / "episodio.json").read_text())["skipped"]
    assert [(skip["episode"], skip["reason"]) for skip in skipped] == [(0, "damaged"), (3, "damaged"), (6, "duplicate")]
    assert all(f"episode_{number}.npz" in said for number in (0, 3, 6))
    assert [row["length"] for row in episodio.index(tmp_path / "out")] == [1, 9, 12, 2]
