import gzip
import json
import os
import tracemalloc
import zlib

import numpy as np
import pytest
from support.episodes import coded
from support.reading import LFS_POINTER, contents, cut, edit_json, flip, in_memory, skipped_episodes, view_of
from support.records import episode_numbers, record_starts, save_rlds, shards

from episodio import DataError
from episodio.containers import example, tfrecord
from episodio.formats.rlds import features
from episodio.formats.rlds.reader import RldsReader
from episodio.model.schema import Alignment
from episodio.options.formats import LastRowOptions


@pytest.fixture
def source(tmp_path):
    """Episodes 0 to 5, three a shard."""
    return save_rlds(tmp_path / "source")


def list_lengths(folder, lengths):
    edit_json(folder / "dataset_info.json", lambda info: info["splits"][0].update(shardLengths=lengths))


def lose_bytes(path, start, size):
    data = path.read_bytes()
    path.write_bytes(data[:start] + data[start + size :])


# What is done to the first shard, given where its records start; what is said; the episodes that are lost.
DAMAGE = {
    "payload": (lambda file, at: flip(file, at[1] + 40), "CRC", [1]),
    "length": (lambda file, at: flip(file, at[1] + 1), "CRC", [1]),
    "first length": (lambda file, at: flip(file, 3), "CRC", [0]),
    "lost bytes": (lambda file, at: lose_bytes(file, 100, 30), "CRC", [0]),
    "cut in a record": (lambda file, at: cut(file, at[1] + 20), "ends before", [1, 2]),
    "cut in a header": (lambda file, at: cut(file, at[2] + 5), "ends before", [2]),
    "cut between records": (lambda file, at: cut(file, at[2]), "holds 2 episodes, but dataset_info.json lists 3", [2]),
    "emptied": (lambda file, at: cut(file, 0), "holds 0 episodes", [0, 1, 2]),
    "pointer": (lambda file, at: file.write_bytes(LFS_POINTER), "git lfs pull", [0, 1, 2]),
    "gzip": (lambda file, at: file.write_bytes(gzip.compress(file.read_bytes())), "gunzip", [0, 1, 2]),
    "deleted": (lambda file, at: file.unlink(), "missing", [0, 1, 2]),
}


@pytest.mark.parametrize("target", ["rlds", "npz"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_can_be_skipped(source, tmp_path, cli, kind, target):
    spoil, phrase, lost = DAMAGE[kind]
    shard, out = shards(source)[0], tmp_path / "out"
    spoil(shard, record_starts(shard))
    error = cli("convert", source, "-o", out, "--to", target, "--workers", 1, status=1).err.splitlines()[-1]
    assert shard.name in error and phrase in error and not out.exists()
    if kind not in ("deleted", "cut between records"):
        assert f"episode {lost[0]}" in error
    said = cli("convert", source, "-o", out, "--to", target, "--skip-bad").err
    assert episode_numbers(out) == [number for number in range(6) if number not in lost]
    assert skipped_episodes(out / "episodio.json") == lost
    assert all(f"{shard.name}, episode {number}" in said for number in lost)


@pytest.mark.parametrize("target", ["rlds", "npz"])
@pytest.mark.parametrize("lengths", [[2, 3], [4, 2], [0, 3], [3, 2]])
def test_wrong_counts_are_refused_and_salvage_keeps_every_record(source, tmp_path, cli, lengths, target):
    list_lengths(source, lengths)
    command = ("convert", source, "-o", tmp_path / "out", "--to", target)
    assert "holds 3 episodes, but dataset_info.json lists" in cli(*command, status=1).err
    assert "all are read" in cli(*command, "--skip-bad").err
    assert episode_numbers(tmp_path / "out") == list(range(6))


def test_a_shard_list_that_disagrees_with_the_names_of_the_files(tmp_path, cli):
    source = save_rlds(tmp_path / "source", range(4), shard_size=1)
    shards(source)[2].unlink()
    list_lengths(source, [1, 1, 1])
    assert "lack source-train.tfrecord-00002-of-00004" in cli("convert", source, "-o", tmp_path / "out", status=1).err


def test_stray_bytes_after_the_last_record_are_overlooked_as_in_tfds(source):
    with shards(source)[0].open("ab") as file:
        file.write(b"abc")
    assert episode_numbers(source) == list(range(6))


@pytest.mark.parametrize(
    ("split", "phrase"),
    [
        ({"filepathTemplate": "../{DATASET}-{SHARD_INDEX}"}, "outside the dataset's folder"),
        ({"filepathTemplate": "{DATASET}-{SPLIT}"}, "the same file name"),
        ({"shardLengths": ["-1", "3"]}, "negative"),
        ({"shardLengths": [str(10**15), "3"]}, "over the limit"),
        ({"name": 5}, "must be text"),
    ],
)
def test_unsound_metadata(source, split, phrase):
    edit_json(source / "dataset_info.json", lambda info: info["splits"][0].update(split))
    with pytest.raises(DataError, match=phrase):
        view_of(source)


def test_a_template_with_a_subfolder(source):
    (source / "train").mkdir()
    for number, shard in enumerate(shards(source)):
        shard.rename(source / f"train/part{number:05d}")
    template = {"filepathTemplate": "{SPLIT}/part{SHARD_INDEX}"}
    edit_json(source / "dataset_info.json", lambda info: info["splits"][0].update(template))
    assert episode_numbers(source) == list(range(6))


def handmade(folder, leaves, *records):
    folder.mkdir()
    (folder / "features.json").write_text(json.dumps(features.to_json(leaves)))
    info = {"name": "made", "version": "1.0.0", "splits": [{"name": "train", "shardLengths": [len(records)]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    with (folder / "made-train.tfrecord-00000-of-00001").open("wb") as file:
        for record in records:
            tfrecord.write_record(file, example.serialise({key: (kind, [v]) for key, (kind, v) in record.items()}))
    return folder


def step_leaf(name, dtype="float32", shape=(), encoding="none"):
    return features.tensor_leaf((*features.STEPS, name), dtype, shape, encoding)


@pytest.mark.parametrize(
    ("second", "phrase"),
    [
        ({"steps/b": ("int64_list", [1])}, "columns differ in length"),
        ({}, "steps/b is missing"),
        ({"steps/b": ("float_list", [1, 2])}, "stored as a float_list"),
        ({"steps/b": ("int64_list", [1, 300])}, "do not fit its declared uint8"),
    ],
)
def test_records_that_stray_from_the_schema(tmp_path, cli, second, phrase):
    first = {"steps/a": ("float_list", [1, 2])}
    leaves = [step_leaf("a"), step_leaf("b", "uint8")]
    folder = handmade(tmp_path / "made", leaves, first | {"steps/b": ("int64_list", [1, 2])}, first | second)
    error = cli("convert", folder, "-o", tmp_path / "out", "--to", "npz", status=1).err
    assert "00000-of-00001, episode 1" in error and phrase in error


@pytest.mark.parametrize(("shape", "phrase"), [((4,), "does not hold the declared"), ((None,), "over the limit")])
def test_a_zlib_tensor_is_not_inflated_past_its_size(tmp_path, monkeypatch, shape, phrase):
    record = {"steps/a": ("bytes_list", [zlib.compress(bytes(64 << 20), 1)])}
    view = view_of(handmade(tmp_path / "made", [step_leaf("a", "uint8", shape, "zlib")], record))
    monkeypatch.setenv("EPISODIO_MAX_ARRAY", "1MB")
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=phrase):
            np.asarray(view.read(0).columns["a"])
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "amount"), [("record", "100"), ("pixels", "63"), ("nesting", "2"), ("array", "100")])
def test_limits(source, monkeypatch, name, amount):
    monkeypatch.setenv(f"EPISODIO_MAX_{name.upper()}", amount)
    with pytest.raises(DataError, match=f"--limit {name}="):
        episode_numbers(source)


def with_last_rows(folder, last_action, last_reward=0, flagged=True, discrete=False):
    episodes = []
    for number, last in enumerate(last_action):
        action = np.array([0, 1, 0, 0]) if discrete else coded(3, number, range(4))
        action[-1] = last
        reward, is_last = np.array([1, 2, 3, last_reward], np.float32), [0, 0, 0, int(flagged)]
        lists = {"action": action, "reward": reward, "observation": coded(1, number, range(4))}
        episodes.append(
            {f"steps/{k}": ("float_list", v) for k, v in lists.items()} | {"steps/is_last": ("int64_list", is_last)}
        )
    return handmade(folder, [*map(step_leaf, lists), step_leaf("is_last", "bool")], *episodes)


@pytest.mark.parametrize(
    ("arguments", "alignment"),
    [
        ({"last_action": [0, 0]}, Alignment.FINAL_ROW),
        ({"last_action": [0, 7]}, Alignment.TRANSITIONS),
        ({"last_action": [0, 0], "last_reward": 1}, Alignment.TRANSITIONS),
        ({"last_action": [0, 0], "flagged": False}, Alignment.TRANSITIONS),
        ({"last_action": [0, 0], "discrete": True}, Alignment.TRANSITIONS),
        ({"last_action": [0] * 8, "discrete": True}, Alignment.FINAL_ROW),
    ],
)
def test_the_filler_row_is_guessed_from_the_values(tmp_path, arguments, alignment):
    folder = with_last_rows(tmp_path / "made", **arguments)
    assert view_of(folder).schema.alignment is alignment
    assert view_of(folder, last_row="real").schema.alignment is Alignment.TRANSITIONS
    assert view_of(folder, last_row="filler").schema.alignment is Alignment.FINAL_ROW


def test_a_real_action_is_never_dropped_on_a_guess(tmp_path, cli):
    folder = with_last_rows(tmp_path / "made", [0] * 8 + [7])
    error = cli("convert", folder, "-o", tmp_path / "out.zarr", "--to", "diffusion-policy", status=1).err
    assert "episode 8" in error and "--last-row" in error


def test_records_bound_the_episodes_where_is_last_is_never_set(tmp_path, cli):
    folder = with_last_rows(tmp_path / "made", [5, 6], flagged=False)
    for target, out in (("diffusion-policy", tmp_path / "out.zarr"), ("d4rl", tmp_path / "out.hdf5")):
        cli("convert", folder, "-o", out, "--to", target)
        for manifest in tmp_path.rglob("*episodio.json"):
            manifest.unlink()
        assert [len(episode) for episode in view_of(out)] == [4, 4]
    assert "is_last" in cli("convert", folder, "-o", tmp_path / "eps", "--to", "dreamer").err


@pytest.fixture
def headers_read(monkeypatch):
    seen, parse = [], tfrecord._payload_size
    monkeypatch.setattr(tfrecord, "_payload_size", lambda header: seen.append(header) or parse(header))
    return seen


def many(folder, count, first=0):
    return handmade(folder, [step_leaf("a")], *({"steps/a": ("float_list", [first + n])} for n in range(count)))


def value_at(folder, position):
    return RldsReader.open(folder, LastRowOptions(last_row="real"), None).read(position).columns["a"][0]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EPISODIO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_offsets_of_large_shards_are_cached_outside_the_source(tmp_path, cache, headers_read):
    assert value_at(many(tmp_path / "few", 20), 7) == 7 and not cache.exists()
    before = contents(folder := many(tmp_path / "made", 300))
    assert value_at(folder, 250) == 250
    headers_read.clear()
    assert value_at(folder, 299) == 299
    assert len(headers_read) == 1 and contents(folder) == before


def test_a_stale_spoilt_or_unwritable_cache_does_no_harm(tmp_path, cache, monkeypatch):
    folder = many(tmp_path / "made", 300)
    value_at(folder, 0)
    (entry,) = (cache / name for name in contents(cache))
    for spoil in (lambda: flip(entry, 32 + 8 * 5, 4), lambda: cut(entry, 45), lambda: cut(entry, 0)):
        spoil()
        assert value_at(folder, 5) == 5
    (shard,) = shards(folder)
    for time, sizes in enumerate(([1, 2], [2, 1])):  # The same size, with the records in other places.
        records = [{"steps/a": ("float_list", [9] * size)} for size in sizes * 150]
        shard.write_bytes(shards(handmade(tmp_path / f"other{time}", [step_leaf("a")], *records))[0].read_bytes())
        os.utime(shard, (time, time))
        assert value_at(folder, 5) == 9
    monkeypatch.setenv("EPISODIO_CACHE", str(shard / "cache"))
    assert value_at(folder, 5) == 9


def test_a_remote_shard_is_scanned_only_as_far_as_needed(tmp_path, headers_read):
    remote = in_memory(many(tmp_path / "made", 100))
    assert value_at(remote, 3) == 3
    assert len(headers_read) == 4 + 1


@pytest.mark.parametrize("listed", [9, 11])
def test_a_whole_run_over_a_remote_shard_meets_a_wrong_count(tmp_path, listed):
    list_lengths(folder := many(tmp_path / "made", 10), [listed])
    with pytest.raises(DataError, match="holds 10 episodes"):
        list(RldsReader.open(in_memory(folder), LastRowOptions(), None))


def test_found_below_a_parent_folder_among_litter(tmp_path):
    folder = save_rlds(tmp_path / "données 1" / "kitchen" / "1.0.0")
    (folder / "._kitchen-train.tfrecord-00000-of-00002").write_bytes(b"\0\5")
    (folder / ".DS_Store").write_bytes(b"\0")
    assert not view_of(tmp_path / "données 1").notes
    assert episode_numbers(tmp_path / "données 1") == list(range(6))


def test_other_file_formats_are_refused_by_name(source):
    edit_json(source / "dataset_info.json", lambda info: info.update(fileFormat="array_record"))
    with pytest.raises(DataError, match="array_record"):
        view_of(source)
