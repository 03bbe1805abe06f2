import numpy as np
import pytest
from support.episodes import save_episodes
from support.reading import contents, edit_json, flip, skipped_episodes
from support.records import record_starts, save_rlds, shards, small_episode

import episodio


@pytest.fixture
def run(cli, tmp_path):
    def command(*flags, sources=("logs",), output="out", status=0):
        roots = [tmp_path / source for source in sources]
        return cli("reshard-rlds", "--rlds_dirs", *roots, "--output_rlds", tmp_path / output, *flags, status=status)

    return command


@pytest.fixture
def loaded(tfds, tmp_path):
    """The episodes' numbers in each split, as TFDS finds them."""

    def numbers(output="out"):
        splits = tfds("with_tfds.read", tmp_path / output)
        return {split: [int(e["steps/action"][0, 0]) // 1000 % 100 for e in found] for split, found in splits.items()}

    return numbers


@pytest.fixture
def logs(tmp_path):
    return [save_rlds(tmp_path / "logs/run2", [0, 1, 2]), save_rlds(tmp_path / "logs/run10/deep", [3, 4])]


def records(*folders):
    return b"".join(shard.read_bytes() for folder in folders for shard in shards(folder))


def test_records_are_copied_in_a_fixed_order(run, loaded, logs, tmp_path):
    said = run("--shard_size", 2, sources=("logs", "logs/run2"))
    out = tmp_path / "out"
    assert sorted(contents(out)) == [
        "dataset_info.json",
        "features.json",
        *(f"run2-train.tfrecord-0000{n}" for n in range(3)),
    ]
    assert records(out) == records(*logs) and loaded() == {"train": [0, 1, 2, 3, 4]}
    assert f"About {round(200 * 2**20 / (len(records(out)) / 5 - 16))} episodes per shard" in said.out


def test_what_tfds_wrote_keeps_its_name_version_and_values(run, tfds, tmp_path):
    given = [
        e
        for name in "ab"
        for e in tfds("with_tfds_features.write", tmp_path / "logs" / name, ["rgb", "label"], ["text"])
    ]
    run()
    assert tfds("with_tfds_features.read", tmp_path / "out") == given
    described = tfds("with_tfds_features.describe", tmp_path / "out")
    assert (described["name"], described["version"], described["shards"]) == ("kinds", "2.1.0", {"train": [6]})


def test_every_split_goes_into_train_with_a_warning(run, loaded, tmp_path):
    save_rlds(tmp_path / "logs", range(3), ["train", "val", "val"])
    assert "2 episodes of split 'val' go into 'train'" in run().err
    assert loaded() == {"train": [0, 1, 2]}


def test_a_second_run_appends_and_overwrite_starts_again(run, loaded, logs, tmp_path):
    run("--shard_size", 2)
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "appending" in run("--shard_size", 2, sources=["logs/run10"]).err
    assert loaded() == {"train": [0, 1, 2, 3, 4, 3, 4]}
    (tmp_path / "out/dataset_statistics_0a.json").write_text("{}")
    run("--overwrite", sources=["logs/run10"])
    assert loaded() == {"train": [3, 4]}
    assert sorted(contents(tmp_path / "out")) == [
        "dataset_info.json",
        "deep-train.tfrecord-00000",
        "features.json",
        "notes.txt",
    ]


def test_appending_to_counted_names_keeps_the_other_splits(run, loaded, logs, tmp_path):
    save_rlds(tmp_path / "out", [7, 8, 9], ["train", "train", "val"], shard_size=1)
    run()
    assert loaded() == {"train": [7, 8, 0, 1, 2, 3, 4], "val": [9]}
    assert [shard.name for shard in shards(tmp_path / "out")] == [
        *(f"out-train.tfrecord-0000{n}" for n in range(3)),
        "out-val.tfrecord-00000",
    ]


def test_appending_keeps_an_unlisted_shard(run, logs, tmp_path):
    run()
    (tmp_path / "out/run2-train.tfrecord-00001").write_bytes(b"an unfinished recording")
    before = contents(tmp_path / "out")
    assert "run2-train.tfrecord-00001 is in the way" in run(status=2).err
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("listed", [0, 4, 6])
def test_appending_to_a_miscounted_dataset_is_refused(run, logs, tmp_path, listed):
    run()
    edit_json(tmp_path / "out/dataset_info.json", lambda info: info["splits"][0].update(shardLengths=[listed]))
    before = contents(tmp_path / "out")
    assert "holds 5 episodes" in run(status=1).err and contents(tmp_path / "out") == before


def test_an_output_inside_an_input_folder_is_never_a_source(run, loaded, logs):
    for _ in range(2):
        run("--overwrite", output="logs/all")
    assert loaded("logs/all") == {"train": [0, 1, 2, 3, 4]}


@pytest.mark.parametrize("output", ["logs/run2", "logs/run10/../run2", "link"])
def test_a_source_is_never_the_output(run, logs, tmp_path, output):
    (tmp_path / "link").symlink_to(logs[0])
    before = contents(logs[0])
    assert "both a source and the output" in run("--overwrite", sources=["logs/run2"], output=output, status=2).err
    assert contents(logs[0]) == before


def test_unequal_schemas_name_the_fields(run, logs, tmp_path):
    other = save_episodes(tmp_path / "npz", [small_episode(5) | {"reward": np.ones(3, np.float32)}])
    episodio.convert(other, tmp_path / "odd", to="rlds")
    assert "reward: only in the second" in run(sources=["logs", "odd"], status=1).err
    run()
    assert "reward: only in the second" in run(sources=["odd"], status=1).err


def test_sources_that_store_a_field_differently_are_encoded_again_exactly(run, tfds, tmp_path):
    given = tfds("with_tfds_features.write", tmp_path / "logs/a", ["float64_bytes"])
    plain = tmp_path / "plain"
    others = tfds("with_tfds_features.write", plain, ["float16"])
    # The same field, declared as unencoded float64.
    episodio.convert(plain, tmp_path / "logs/b", rename={"float16": "float64_bytes"})
    (tmp_path / "logs/b/episodio.json").unlink()
    schema = tmp_path / "logs/b/features.json"
    schema.write_text(schema.read_text().replace("float16", "float64"))
    assert "copied unchanged" not in run().err
    found = [episode["steps/float64_bytes"] for episode in tfds("with_tfds_features.read", tmp_path / "out")]
    assert found == [e["steps/float64_bytes"] for e in given] + [e["steps/float16"] for e in others]
    assert "other encodings" in run(sources=["logs/b"], status=1).err


def test_damage_stops_it_unless_skipped(run, loaded, logs, tmp_path):
    (shard,) = shards(logs[0])
    flip(shard, record_starts(shard)[0] + 50)
    shards(logs[1])[0].unlink()
    assert "files are missing" in run(status=1).err
    assert f"{shard.name}, episode 0" in run(sources=["logs/run2"], status=1).err
    assert not (tmp_path / "out").exists()
    assert "5 episodes found: 2 to write, 3 skipped" in run("--skip-bad").err
    assert loaded() == {"train": [1, 2]} and skipped_episodes(tmp_path / "out/episodio.json") == [0, 0, 1]
    run("--skip-bad")
    assert loaded() == {"train": [1, 2, 1, 2]} and episodio.info(tmp_path / "out")["episodes"] == 4


def test_no_input(run, tmp_path):
    assert "found no RLDS dataset" in run(status=1).err and not contents(tmp_path)


def test_appending_keeps_the_manifest_true(cli, tmp_path):
    episode = {"observation": np.ones((4, 2), "f4"), "action": np.ones((3, 2), "f4"), "ending": "terminated"}
    for name, fps in (("joined", 10), ("more", 10), ("faster", 20)):
        episodio.write([episode] * 2, tmp_path / name, format="rlds", fps=fps)
    cli("reshard-rlds", "--rlds_dirs", tmp_path / "more", "--output_rlds", tmp_path / "joined")
    joined = episodio.open(tmp_path / "joined")
    assert (len(joined), joined.fps, joined.alignment) == (4, 10, "final-row")
    said = cli("reshard-rlds", "--rlds_dirs", tmp_path / "faster", "--output_rlds", tmp_path / "joined").err
    assert "different frame rates" in said and episodio.open(tmp_path / "joined").fps is None
