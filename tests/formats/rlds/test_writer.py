import json

import numpy as np
import pytest
from support.episodes import LENGTHS, make_episodes, save_episodes
from support.reading import contents, view_of
from support.records import episode_numbers, record_starts, save_rlds, shards, small_episode

import episodio
from episodio import DataError
from episodio.containers import example
from episodio.formats.rlds import features
from episodio.formats.rlds.records import Record
from episodio.model.columns import Computed

OLD = pytest.param("tfds-old", marks=pytest.mark.conformance)


@pytest.mark.parametrize("judge", ["tfds", OLD])
def test_tfds_reads_what_comes_from_another_format(oracle, judge, tmp_path):
    out = tmp_path / "root" / "my_kitchen" / "0.3.0"
    episodio.convert(save_episodes(tmp_path / "source"), out, to="rlds", shard_size=3, lossless=True)
    read = oracle(judge)("with_tfds.read", out)
    assert [len(read["train"]), len(read["val"])] == [4, 2]
    for found, given in zip(read["train"] + read["val"], make_episodes(), strict=True):
        for key in given.keys() - {"language_instruction", "terminated", "truncated"}:
            np.testing.assert_array_equal(found[f"steps/{key}"], given[key], key, strict=True)
        assert [text.decode() for text in found["steps/language_instruction"]] == list(given["language_instruction"])
        assert found["steps/is_terminal"].tolist() == given["terminated"].tolist()
        assert np.flatnonzero(found["steps/is_first"]).tolist() == [0]
        assert np.flatnonzero(found["steps/is_last"]).tolist() == [len(given["reward"]) - 1]
    described = oracle(judge)("with_tfds_features.describe", out)
    assert (described["name"], described["version"]) == ("my_kitchen", "0.3.0")
    assert described["shards"] == {"train": [3, 1], "val": [2]}
    assert oracle(judge)("with_tfds_features.count_by_name", tmp_path / "root", "my_kitchen") == len(LENGTHS)


def test_float64_that_is_trained_on_is_narrowed_for_dlimp_and_reported(tmp_path):
    (loss,) = episodio.convert(save_episodes(tmp_path / "source"), tmp_path / "out", to="rlds").losses
    assert "observation/joints/velocity: float64 becomes float32" in loss
    assert view_of(tmp_path / "out").schema.fields["observation/joints/velocity"].hints["rlds"].encoding == "none"


@pytest.mark.parametrize(
    ("folder", "flags", "name", "version"),
    [
        ("bridge/2.10.0", [], "bridge", "2.10.0"),
        ("My Data-v2", [], "my_data_v2", "1.0.0"),
        ("2024", [], "dataset_2024", "1.0.0"),
        ("日本", [], "dataset", "1.0.0"),
        ("bridge/1.01.0", [], "dataset_1_01_0", "1.0.0"),
        ("bridge/2.0.0", ["--name", "Other_1"], "Other_1", "2.0.0"),
    ],
)
def test_name_and_version(tfds, cli, tmp_path, folder, flags, name, version):
    out = tmp_path / folder
    cli("convert", save_rlds(tmp_path / "source", range(1)), "-o", out, *flags)
    described = tfds("with_tfds_features.describe", out)
    assert (described["name"], described["version"]) == (name, version)
    own = ["dataset_info.json", "episodio.json", "features.json", f"{name}-train.tfrecord-00000-of-00001"]
    assert sorted(contents(out)) == sorted(own)


@pytest.mark.parametrize(("flags", "phrase"), [(["--name", "a-b"], "--name"), (["--images", "video"], "no video")])
def test_refused_options(cli, tmp_path, flags, phrase):
    source = save_rlds(tmp_path / "source", range(1))
    assert phrase in cli("convert", source, "-o", tmp_path / "out", *flags, status=2).err
    cli("convert", source, "-o", tmp_path / "out", "--images", "frames")
    assert episode_numbers(tmp_path / "out") == [0]


@pytest.mark.parametrize("edit", [{}, {"rename": {"observation/image": "observation/front"}}])
def test_shards_are_filled_up_to_a_size_in_bytes(tmp_path, edit):
    source, out = save_rlds(tmp_path / "source", range(7)), tmp_path / "out"
    limit = int(record_starts(shards(source)[0])[1] * 2.6)
    episodio.convert(source, out, shard_size=f"{limit}B", **edit)
    (split,) = json.loads((out / "dataset_info.json").read_text())["splits"]
    sizes = [shard.stat().st_size for shard in shards(out)]
    assert split["shardLengths"] == ["2", "2", "2", "1"] and max(sizes) <= limit
    assert int(split["numBytes"]) == sum(sizes) - 16 * 7
    assert episode_numbers(out) == list(range(7))


def test_encoding_gives_the_lists_that_copying_does(tmp_path, monkeypatch):
    source = save_rlds(tmp_path / "source")
    assert "copied unchanged" in episodio.convert(source, tmp_path / "a/out", shard_size=4).plan
    monkeypatch.setattr("episodio.formats.rlds.writer.RldsJob.can_copy", lambda self, reader: False)
    monkeypatch.setattr("episodio.formats.rlds.records.WINDOW_BYTES", 1)
    assert "copied unchanged" not in episodio.convert(source, tmp_path / "b/out", shard_size=4).plan

    def parsed(folder):
        view = view_of(folder)
        records = [example.Example(view.sources[0].reader.record(ref)) for ref in view.table]
        return [{key: list(r.values(key, r.kind(key))) for key in r.keys()} for r in records]  # noqa: SIM118

    assert parsed(tmp_path / "a/out") == parsed(tmp_path / "b/out")
    for name in ("dataset_info.json", "features.json"):
        assert (tmp_path / "a/out" / name).read_text() == (tmp_path / "b/out" / name).read_text()


def test_an_oversized_record_names_its_episode_and_can_be_split(tmp_path, cli, monkeypatch):
    episodes = [small_episode(0), small_episode(1, 60)]
    source = save_episodes(tmp_path / "source", episodes)
    monkeypatch.setenv("EPISODIO_MAX_RECORD", "4000")
    error = cli("convert", source, "-o", tmp_path / "out", "--to", "rlds", status=1).err
    assert all(phrase in error for phrase in ("episode_1.npz, episode 1", "limit of 4,000", "--max-steps"))
    cli("convert", source, "-o", tmp_path / "out", "--to", "rlds", "--max-steps", 10)
    assert [len(episode) for episode in view_of(tmp_path / "out")] == [3] + [10] * 6


@pytest.mark.parametrize(("encoding", "most_rows"), [("none", 0), ("bytes", 0), ("zlib", 16)])
def test_an_oversized_record_is_refused_before_it_is_whole(monkeypatch, encoding, most_rows):
    made = []

    def noise(rows):
        made.extend(rows)
        return np.random.default_rng(0).integers(0, 256, (len(rows), 1 << 20), np.uint8)

    monkeypatch.setenv("EPISODIO_MAX_RECORD", "8MB")
    leaf = features.tensor_leaf((*features.STEPS, "a"), "uint8", (1 << 20,), encoding)
    with pytest.raises(DataError, match="--max-steps"):
        Record().add(leaf, Computed(np.arange(100), noise, (1 << 20,), "uint8"))
    assert len(made) <= most_rows


def test_wide_integers_count_at_their_stored_size(monkeypatch):
    monkeypatch.setenv("EPISODIO_MAX_RECORD", "9000")
    leaf = features.tensor_leaf((*features.STEPS, "a"), "int64", (), "none")
    Record().add(leaf, np.full(1000, 2**55))
    with pytest.raises(DataError, match="at least 10,0"):
        Record().add(leaf, np.full(1000, -1))
