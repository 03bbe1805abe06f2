"""--append, in every format that has it."""

import json
import shutil

import numpy as np
import pytest
from support.episodes import coded, make_episode, save_episodes
from support.frames import frame_numbers
from support.outputs import snapshot

import episodio

FORMATS = ("lerobot", "lerobot-v2", "rlds", "npz", "dreamer", "aloha", "drq")
KEPT = ("observation/image", "observation/joints/position", "action/arm", "reward")


def recording(folder, numbers, splits=None):
    episodes = [make_episode(number, 3 + number % 2) for number in numbers]
    return save_episodes(folder, [{key: episode[key] for key in KEPT} for episode in episodes], splits)


def episode_numbers(path):
    """As the frames and the actions both tell."""
    dataset = episodio.open(path)
    camera = next(key for key, feature in dataset.features.items() if len(feature["shape"]) == 3)
    action = next(key for key, feature in dataset.features.items() if feature["role"] == "action")
    found = []
    for episode in dataset:
        frames = np.asarray(episode[camera])
        shown = frame_numbers(frames[:3] if frames.shape[3] == 3 else frames[:3].transpose(0, 2, 3, 1))
        found.append(shown[0] // 64)
        assert shown == [64 * found[-1] + step for step in range(3)]
        assert np.array_equal(episode[action][dataset.alignment == "arrival" :][:2], coded(3, found[-1], [0, 1], 3))
    return found


@pytest.mark.parametrize("format", FORMATS)
def test_episodes_follow_in_the_destinations_format_and_only_once(cli, tmp_path, format):
    big, flags = tmp_path / "big", ["--fps", 10, "--append"]
    cli("convert", recording(tmp_path / "a", range(3)), "-o", big, "--to", format, *flags)
    before = {name: content for name, content in snapshot(big).items() if not name.endswith((".json", ".jsonl", ".md"))}
    said = cli("convert", recording(tmp_path / "b", [3, 4]), "-o", big, *flags, "--verify")
    assert said.out == f"Appended 2 episodes to {big}.\n"
    assert "verified: 2 episodes" in said.err
    assert episode_numbers(big) == [0, 1, 2, 3, 4]
    assert {name: old for name, old in before.items() if not name.startswith("meta/")}.items() <= snapshot(big).items()
    assert "is ignored" not in cli("check", big).err + cli("info", big).err

    after = snapshot(big)
    for day in ("a", "b"):
        said = cli("convert", tmp_path / day, "-o", big, *flags, "--quiet")
        assert "already" in said.err
        assert said.out == f"{big} is unchanged.\n"
    assert snapshot(big) == after
    assert "has 2 of these 3" in cli("convert", recording(tmp_path / "b", [3, 4, 5]), "-o", big, *flags).err
    cli("convert", tmp_path / "b", "-o", big, *flags, "--again", "--episodes", 0)
    assert episode_numbers(big) == [0, 1, 2, 3, 4, 5, 3]
    manifest = json.loads((big / "episodio.json").read_text())
    assert [change["sources"][0]["episodes"] for change in manifest["changes"]] == [2, 1, 1]
    assert manifest["sources"][0]["path"] == str(tmp_path / "a")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_destination_without_a_manifest(cli, tmp_path, format):
    for name, numbers in (("big", range(3)), ("today", [2, 3])):
        cli("convert", recording(tmp_path / f"{name}-npz", numbers), "-o", tmp_path / name, "--to", format, "--fps", 10)
        (tmp_path / name / "episodio.json").unlink()
    cli("convert", tmp_path / "today", "-o", tmp_path / "big", "--append")
    assert episode_numbers(tmp_path / "big") == [0, 1, 2, 3]


@pytest.mark.parametrize("format", ["lerobot", "npz"])
def test_equal_numbers_with_other_pictures_are_no_repeat(cli, tmp_path, format):
    episode = make_episode(0, 3)
    for name, camera in (("a", "observation/image"), ("b", "observation/wrist")):
        save_episodes(tmp_path / name, [{"action": episode["action/arm"], "image": episode[camera]}])
        cli("convert", tmp_path / name, "-o", tmp_path / "big", "--append", "--to", format, "--fps", 10)
    assert len(episodio.open(tmp_path / "big")) == 2


@pytest.mark.parametrize("codec", ["av1", "h264"])
def test_a_small_object_elsewhere_or_in_another_colour_is_no_repeat(cli, tmp_path, codec):
    cubes = [(41, (200, 30, 30)), (250, (200, 30, 30)), (41, (30, 130, 30))]
    for number, (left, colour) in enumerate(cubes):
        frames = np.full((4, 240, 320, 3), 128, np.uint8)
        frames[:, :64, :64] = np.random.default_rng(0).integers(0, 256, (4, 64, 64, 3))
        frames[:, 101:111, left : left + 10] = colour
        source = save_episodes(tmp_path / str(number), [{"action": coded(3, 0, range(4), 2), "image": frames}])
        flags = ["--append", "--to", "lerobot", "--fps", 10, "--video-codec", codec]
        assert "already" not in cli("convert", source, "-o", tmp_path / "big", *flags).err
    (tmp_path / "big/episodio.json").unlink()
    assert "already" in cli("convert", source, "-o", tmp_path / "big", *flags).err
    assert len(episodio.open(tmp_path / "big")) == 3


@pytest.mark.parametrize("format", ["lerobot", "npz"])
def test_another_value_or_ending_is_no_repeat(cli, tmp_path, format):
    source, big = recording(tmp_path / "a", [0]), tmp_path / "big"
    for number, row in enumerate(["yes,terminated", "no,terminated", "no,truncated"]):
        (tmp_path / "labels.csv").write_text(f"episode,success,ending,score\n0,{row},0.1\n")
        flags = ["--labels", tmp_path / "labels.csv", "--to", format, "--fps", 10]
        cli("convert", source, "-o", tmp_path / str(number), *flags)
        assert "already" not in cli("convert", tmp_path / str(number), "-o", big, "--append").err
    assert "already" in cli("convert", tmp_path / "1", "-o", big, "--append").err
    found = [(episode.attributes["success"], episode.ending) for episode in episodio.open(big)]
    assert found == [(True, "terminated"), (False, "terminated"), (False, "truncated")]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_an_ending_that_only_the_manifest_held_makes_no_new_episode(cli, tmp_path, format, ending):
    (tmp_path / "labels.csv").write_text(f"episode,ending\n0,{ending}\n")
    command = ["convert", recording(tmp_path / "a", [0]), "-o", tmp_path / "big", "--to", format, "--fps", 10]
    cli(*command, "--labels", tmp_path / "labels.csv")
    (tmp_path / "big/episodio.json").unlink()
    assert "already" in cli(*command, "--labels", tmp_path / "labels.csv", "--append").err


@pytest.mark.parametrize("format", ["rlds", "npz", "dreamer"])
def test_each_episode_joins_its_split(cli, tmp_path, format):
    big = tmp_path / "big"
    cli("convert", recording(tmp_path / "a", [0, 1], ["train", "val"]), "-o", big, "--to", format)
    cli("convert", recording(tmp_path / "b", [2, 3, 4], ["val", "train", "test"]), "-o", big, "--append", "--verify")
    splits = [episode.split for episode in episodio.open(big)]
    assert dict(zip(episode_numbers(big), splits, strict=True)) == {
        0: "train",
        3: "train",
        1: "val",
        2: "val",
        4: "test",
    }


def test_new_files_go_on_from_the_destinations_names(cli, tmp_path):
    big = recording(tmp_path / "big", [0, 1])
    for number, name in enumerate(["run_09.npz", "run_99.npz"]):
        (big / f"episode_{number}.npz").rename(big / name)
    cli("convert", recording(tmp_path / "b", [2]), "-o", big, "--append")
    assert (big / "run_100.npz").exists()
    assert episode_numbers(big) == [0, 1, 2]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--drop", "reward"], 1, "next.reward: only in"),
        (["--resize", "32x32"], 1, "against"),
        (["--fps", 20], 1, "--resample 10"),
        (["--to", "rlds"], 2, "stays so"),
        (["--overwrite"], 2, "Leave one of them out"),
        (["--video-codec", "h264"], 2, "av1 video"),
        (["--lossless"], 1, "--lossless cannot be met"),
        (["--dry-run"], 0, ""),
    ],
)
def test_what_does_not_fit_changes_nothing(cli, tmp_path, flags, status, message):
    cli("convert", recording(tmp_path / "a", [0]), "-o", tmp_path / "big", "--to", "lerobot", "--fps", 10)
    source, before = recording(tmp_path / "b", [1]), snapshot(tmp_path / "big")
    assert message in cli("convert", source, "-o", tmp_path / "big", "--append", *flags, status=status).err
    assert snapshot(tmp_path / "big") == before
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(("name", "format"), [("big.hdf5", "d4rl"), ("big", "minari"), ("big", "diffusion-policy")])
def test_formats_that_are_written_whole_are_refused(cli, tmp_path, name, format):
    cli("convert", recording(tmp_path / "a", [0]), "-o", tmp_path / name, "--to", format, "--drop", "observation/image")
    before = snapshot(tmp_path)
    cli("convert", tmp_path / "a", "-o", tmp_path / name, "--append", status=2)
    assert snapshot(tmp_path) == before


def test_files_that_are_not_as_episodio_writes_them_are_refused(cli, tmp_path):
    longer = {"observation": coded(1, 0, range(4), 2), "action": coded(3, 0, range(3), 2)}
    joined = {
        "observation": longer["observation"],
        "action": coded(3, 0, range(4), 2),
        "terminals": np.arange(4) % 2 == 1,
    }
    for name, episode in (("longer", longer), ("joined", joined)):
        big = save_episodes(tmp_path / name, [episode])
        assert "merge" in cli("convert", big, "-o", big, "--append", "--again", status=1).err


def test_side_files_are_added_and_never_written_over(cli, tmp_path):
    big, today = recording(tmp_path / "big", [0]), recording(tmp_path / "today", [1])
    for folder, names in ((big, ["README.md"]), (today, ["README.md", "LICENSE"])):
        for name in names:
            (folder / name).write_text(folder.name)
    assert "loss: README.md" in cli("convert", today, "-o", big, "--append", "--quiet").err
    assert [(big / name).read_text() for name in ("README.md", "LICENSE")] == ["big", "today"]
    assert "is ignored" not in cli("info", big).err


def rlds_of(path, value, dtype, bfloat16_as=None):
    """As bytes, one float64 takes the room of four bfloat16."""
    episode = dict.fromkeys(("observation", "action"), np.zeros((2, 1), "f4"))
    episode["extra"] = np.full((2, 1 if bfloat16_as == "bytes" else 4), value, dtype)
    episodio.write([episode], path, format="rlds", progress=False)
    (path / "episodio.json").unlink()
    tree = json.loads((path / "features.json").read_text())
    steps = tree["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]
    steps["extra"]["tensor"] |= {"dtype": "bfloat16", "shape": {"dimensions": ["4"]}} if bfloat16_as else {}
    (path / "features.json").write_text(json.dumps(tree))
    return path


@pytest.mark.parametrize(("dtype", "encoding"), [("f8", "bytes"), ("f4", "none")])
def test_appending_to_bfloat16_is_a_loss_unless_the_source_is_so(cli, tmp_path, dtype, encoding):
    big, alike = (rlds_of(tmp_path / name, value, dtype, encoding) for name, value in (("big", 0), ("alike", 2)))
    command = ["convert", rlds_of(tmp_path / "today", 1.2345678, "f4"), "-o", big, "--append"]
    assert "bfloat16" in cli(*command, "--lossless", status=1).err
    edited = ["convert", alike, "-o", big, "--append", "--lossless", "--set", "extra = extra + 0.001"]
    assert "bfloat16" in cli(*edited, status=1).err
    cli(*edited[:-2])
    assert "loss: extra" in cli(*command, "--quiet").err
    assert episodio.open(big)[2]["extra"][0, 0] == pytest.approx(1.2345678, rel=2**-7)


def test_tfds_loads_appended_shards_beside_the_old_names(cli, tfds, tmp_path):
    big = tmp_path / "robot" / "1.0.0"
    cli("convert", recording(tmp_path / "a", range(3)), "-o", big, "--to", "rlds", "--shard-size", 2)
    (cache := big / "dataset_statistics_0123abcd.json").write_text("{}")
    assert cache.name in cli("convert", recording(tmp_path / "b", [3]), "-o", big, "--append").err
    cli("convert", recording(tmp_path / "c", [4, 5], ["train", "val"]), "-o", big, "--append")
    assert not cache.exists()
    assert (big / "robot-train.tfrecord-00001-of-00002").exists()
    assert_tfds_loads(tfds, big, {"train": [0, 1, 2, 3, 4], "val": [5]})


def assert_tfds_loads(tfds, path, expected):
    found = tfds("with_tfds.read", path)
    shown = {split: [frame_numbers(e["steps/observation/image"])[1] for e in own] for split, own in found.items()}
    assert shown == {split: [64 * number + 1 for number in numbers] for split, numbers in expected.items()}


@pytest.mark.conformance
def test_the_tfds_of_octo_and_openvla_loads_them_too(cli, oracle, tmp_path):
    for number in range(2):
        cli("convert", recording(tmp_path / str(number), [number]), "-o", tmp_path / "big", "--to", "rlds", "--append")
    assert_tfds_loads(oracle("tfds-old"), tmp_path / "big", {"train": [0, 1]})


@pytest.mark.parametrize(
    "sample",
    [
        "rlds/octo_bridge_debug",
        "dreamer/walker_walk",
        "lerobot/so101_v3.0",
        "lerobot/unitree_g1_v2.1",
        "lerobot/unitree_g1_v3.0",
    ],
)
def test_other_peoples_datasets_gain_an_episode(cli, samples, tmp_path, sample):
    source = next(
        path.parent
        for path in (samples / sample).rglob("*")
        if path.name == "meta" or path.suffix == ".npz" or path.name == "features.json"
    )
    big = shutil.copytree(source, tmp_path / "big", copy_function=shutil.copyfile)
    count, command = len(episodio.open(big)), ["convert", source, "-o", big, "--append", "--episodes", 0]
    assert "already" in cli(*command).err
    cli(*command, "--again")
    assert len(episodio.open(big)) == count + 1
    assert "already" in cli(*command).err
