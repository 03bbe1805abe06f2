"""Whatever a source holds is carried, named or refused."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.episodes import save_episodes
from support.outputs import TARGETS

import episodio
from episodio.containers import example, tfrecord

FOLDERS = [name for name, (output, _) in TARGETS.items() if output == "data"]
GROUPS = {"robomimic": "data/demo_{}", "minari": "episode_{}", "aloha": "/"}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives a copy of three short episodes in a format, as another tool would have left them."""
    root = tmp_path_factory.mktemp("written")
    steps = np.arange(1, 5, dtype="float32")
    image = np.zeros((4, 32, 32, 3), "uint8")
    episodes = [
        {"image": image, "state": steps[:, None] + n, "action": steps[:, None], "reward": steps} for n in range(3)
    ]
    source = save_episodes(root / "source", episodes)

    def copy(target):
        name, flags = TARGETS[target]
        if not (root / target).exists():
            episodio.convert(source, root / target / name, to=flags[1], fps=10, progress=False)
        ignored = shutil.ignore_patterns("*episodio.json")
        return shutil.copytree(root / target, tmp_path_factory.mktemp("copy") / "in", ignore=ignored) / name

    return copy


def losses(source, **options):
    output = source.parent.with_name("out") / source.name
    return "\n".join(episodio.convert(source, output, fps=10, overwrite=True, verify=True, **options).losses), output


def refusal(source, **options):
    with pytest.raises(episodio.DataError) as raised:
        episodio.convert(source, source.parent.with_name("refused") / source.name, fps=10, lossless=True, **options)
    return str(raised.value)


@given(st.sampled_from(FOLDERS), st.sampled_from(["LICENSE", "notes.txt", "calibration/top.yaml", "a/b/c.bin"]))
def test_a_side_file_is_carried_within_a_format_and_named_across(written, target, name):
    source = written(target)
    (source / name).parent.mkdir(exist_ok=True, parents=True)
    (source / name).write_text("ours")
    lost, output = losses(source)
    assert name not in lost and (output / name).read_text() == "ours"
    assert not (output / name).samefile(source / name)
    other = "npz" if target != "npz" else "rlds"
    lost, output = losses(source, to=other)
    assert (output / name).exists() == (name == "LICENSE") == (name not in lost)
    if name != "LICENSE":
        assert name in refusal(source, to=other)
        assert name not in losses(source, to=other, drop=name)[0]


def test_a_single_file_has_no_place_for_a_licence(written):
    source = written("npz")
    (source / "LICENSE").write_text("ours")
    assert "LICENSE" in refusal(source, to="d4rl")


def test_unread_data_is_named_and_never_copied(written):
    source = written("npz")
    (source / "old").mkdir()
    shutil.copy(source / "episode_000000.npz", source / "old")
    lost, output = losses(source)
    assert "old/episode_000000.npz" in lost and not (output / "old").exists()


def test_sources_that_disagree_on_a_side_file_lose_one(written, tmp_path):
    sources = written("rlds"), written("rlds")
    for source, text in zip(sources, "ab", strict=True):
        (source / "README.md").write_text(text)
        (source / "LICENSE").write_text("same")
    assert episodio.merge(sources, tmp_path / "out", verify=True).losses == [
        "loss: README.md: this file is not carried over"
    ]
    assert [(tmp_path / "out" / name).read_text() for name in ("README.md", "LICENSE")] == ["a", "same"]


def test_overwriting_removes_the_side_files_that_came_with_the_old_dataset(written, tmp_path):
    source = written("rlds")
    (source / "old.txt").write_text("stale")
    episodio.convert(source, tmp_path / "out")
    (tmp_path / "out" / "mine.txt").write_text("mine")
    episodio.convert(written("rlds"), tmp_path / "out", overwrite=True)
    assert [file.name for file in (tmp_path / "out").glob("*.txt")] == ["mine.txt"]


def test_diff_and_verify_compare_inventories(written, tmp_path, monkeypatch):
    ours, theirs = written("rlds"), written("rlds")
    (ours / "only.txt").write_text("a")
    for source in (ours, theirs):
        (source / "both.txt").write_text(str(source))
    assert [d["field"] for d in episodio.diff(ours, theirs)["differences"]] == ["only.txt", "both.txt"]
    assert episodio.diff(ours, theirs, drop="*.txt")["equal"]
    monkeypatch.setattr("episodio.engine.run.copy_side_files", lambda files, work, own: None)
    with pytest.raises(episodio.DataError, match=r"only\.txt: only A has it"):
        episodio.convert(ours, tmp_path / "out", verify=True)


def test_diff_compares_declarations_and_element_names(written):
    ours, theirs = written("lerobot"), written("lerobot")
    for source, name in ((ours, "elbow"), (theirs, "wrist")):
        info = json.loads((source / "meta/info.json").read_text())
        info["features"]["action"]["names"], info["robot_type"] = [name], name
        (source / "meta/info.json").write_text(json.dumps(info))
    assert {d["kind"] for d in episodio.diff(ours, theirs)["differences"]} == {"names", "declaration"}


@given(st.sampled_from(sorted(GROUPS)), st.integers(0, 2), st.sampled_from(["attribute", "column", "compound"]))
def test_an_unknown_thing_in_any_episode_is_named_or_refused(written, target, number, kind):
    source = written(target)
    file = {"aloha": source / f"episode_{number}.hdf5", "minari": source / "data/main_data.hdf5"}.get(target, source)
    with h5py.File(file, "a") as stored:
        group = stored[GROUPS[target].format(number)]
        action, rows = "action" if target == "aloha" else "actions", 4 + (target == "minari")
        if kind == "attribute":
            group[action].attrs["unit"], name = "rad", f"{action}@unit"
        else:
            group[name := "infos/planted"] = np.ones(rows, "f4" if kind == "column" else "f4,i2")
    assert name in refusal(source)
    assert name not in losses(source, drop=name)[0]
    assert kind != "attribute" or name in losses(source)[0]


@pytest.mark.parametrize("target", ["robomimic", "minari", "drq"])
def test_an_attribute_of_the_file_is_named(written, target):
    source = written(target)
    with h5py.File(source if source.is_file() else next(source.rglob("*.hdf5")), "a") as file:
        file.attrs["operator"] = "left-handed"
    assert "@operator" in losses(source)[0]


@pytest.mark.parametrize("number", [0, 2])
def test_an_undeclared_key_in_a_record_is_copied_or_named(written, number):
    source = written("rlds")
    (shard,) = source.glob("*.tfrecord*")
    records = [tfrecord.read_record(shard, offset) for offset in tfrecord.scan(shard).offsets[:-1].tolist()]
    records[number] += example.serialise({"steps/planted": ("float_list", [[1.0] * 4])})
    with shard.open("wb") as file:
        for record in records:
            tfrecord.write_record(file, record)
    lost, output = losses(source)
    assert not lost and b"steps/planted" in next(output.glob("*.tfrecord*")).read_bytes()
    assert "steps/planted" in losses(source, to="npz")[0] and "steps/planted" in refusal(source, stride=2)


def test_what_dataset_info_says_outlives_another_format(written, tmp_path):
    source, about = written("rlds"), {"citation": "@misc{a}", "releaseNotes": {"1.0.0": "First."}}
    (source / "dataset_info.json").write_text(
        json.dumps(json.loads((source / "dataset_info.json").read_text()) | about)
    )
    (source / "other.labels.txt").write_text("left\nright\n")
    assert (losses(source)[1] / "other.labels.txt").read_text() == "left\nright\n"
    episodio.convert(source, tmp_path / "between", to="npz")
    episodio.convert(tmp_path / "between", tmp_path / "back", to="rlds")
    assert json.loads((tmp_path / "back/dataset_info.json").read_text()).items() >= about.items()


def test_a_zarr_store_keeps_its_attributes_and_names_other_nodes(written):
    source = written("diffusion-policy")
    (source / ".zattrs").write_text('{"robot": "ur5"}')
    (source / "data/action/.zattrs").write_text('{"unit": "m"}')
    shutil.copytree(source / "meta/episode_ends", source / "meta/seeds")
    shutil.copytree(source / "meta/episode_ends", source / "extra")
    lost, output = losses(source)
    assert "data/action@unit" in lost and "extra" in lost
    assert json.loads((output / ".zattrs").read_text()) == {"robot": "ur5"}
    assert (output / "meta/seeds/0").read_bytes() == (source / "meta/seeds/0").read_bytes()


def test_a_side_file_never_takes_the_place_of_the_outputs_own(cli, tmp_path):
    episodes = [{"image": np.zeros((3, 64, 64, 3), np.uint8), "action": np.ones((3, 2), np.float32)}]
    source = episodio.write(episodes, tmp_path / "a", format="lerobot", fps=10, images="frames").output
    (stray := tmp_path / "a" / (name := "videos/observation.images.image/chunk-000/file-000.mp4")).parent.mkdir(
        parents=True
    )
    stray.write_bytes(b"of an earlier take")
    command = ["convert", source, "-o", tmp_path / "b", "--images", "video"]
    assert f"--drop {name}" in cli(*command, status=1).err
    cli(*command, "--drop", name)
    assert episodio.open(tmp_path / "b")[0]["observation.images.image"].shape == (3, 64, 64, 3)


def test_files_named_for_episodes_stay_behind_when_the_numbers_change(cli, tmp_path):
    episodes = [{"action": np.full((3, 2), number, np.float32)} for number in range(3)]
    source = episodio.write(episodes, tmp_path / "a", format="lerobot", fps=10).output
    for number in range(3):
        (tmp_path / f"a/episode_{number:06d}.txt").write_text(str(number))
    (tmp_path / "a/deep2.txt").write_text("of no episode")
    cli("convert", source, "-o", tmp_path / "whole", "--lossless")
    assert (tmp_path / "whole/episode_000002.txt").read_text() == "2"
    said = cli("convert", source, "-o", tmp_path / "part", "--episodes", "1:")
    assert re.search(r"loss: .*episode_000002.txt", said.out + said.err)
    assert [file.name for file in (tmp_path / "part").glob("*.txt")] == ["deep2.txt"]
    said = cli("convert", source, "--in-place", "--episodes", "1:")
    assert re.search(r"warning: .*episode_000002.txt: is named for episodes", said.out + said.err)
