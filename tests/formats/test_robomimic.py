import json

import h5py
import numpy as np
import pytest
from support.episodes import ENDINGS, LENGTHS, SPLITS, coded, frames, save_dreamer_episodes, save_episodes, task
from support.frames import frame_numbers
from support.groups import convert, cut_short, load, point_outside, shorten, skipped, view_of

from episodio import DataError

ENV_ARGS = json.dumps({"env_name": "Lift", "type": 1, "env_kwargs": {"control_freq": 20}})


def demo(number, length=4):
    steps = np.arange(length)
    return {
        "actions": coded(3, number, steps, 2),
        "rewards": coded(5, number, steps),
        "dones": np.int64(steps >= 1),  # Success, from mid-episode on.
        "states": coded(2, number, steps, 3),
        "obs/agentview_image": frames(0, number, steps),
        "obs/eef": coded(1, number, steps, 3),
        "next_obs/agentview_image": frames(0, number, steps + 1),
        "next_obs/eef": coded(1, number, steps + 1, 3),
    }


def save(path, demos, masks=None, **attributes):
    with h5py.File(path, "w") as file:
        for number, arrays in demos.items():
            group = file.create_group(f"data/demo_{number}")
            group.attrs.update(num_samples=len(arrays["actions"]), model_file=f"<mujoco é='{number}'/>" * 5000)
            group.update(arrays)
        file["data"].attrs.update({"env_args": ENV_ARGS, **attributes})
        for name, numbers in (masks or {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in numbers], "S")
    return path


def demos(*numbers):
    return {number: demo(number) for number in numbers}


def source_number(actions):
    return int(np.ravel(actions[0])[0]) // 1000 % 100


def masks_by_source(path):
    with h5py.File(path) as file:
        assert {mask.dtype.kind for mask in file["mask"].values()} == {"S"}
        return {
            name: sorted(source_number(file["data"][member]["actions"]) for member in mask[()])
            for name, mask in file["mask"].items()
        }


def test_demos_are_in_numeric_order_and_not_split_at_dones(tmp_path):
    path = save(tmp_path / "lift.H5", demos(10, 2, 0))
    assert [(source_number(e.columns["actions"]), len(e), e.ending) for e in load(path)] == [
        (number, 4, "unknown") for number in (0, 2, 10)
    ]
    assert view_of(path).schema.fps == 20


def test_a_copy_keeps_every_value_and_attribute(tmp_path):
    source = save(tmp_path / "lift.hdf5", demos(0, 1))
    assert convert(source, tmp_path / "copy.hdf5", lossless=True).losses == []
    with h5py.File(source) as theirs, h5py.File(tmp_path / "copy.hdf5") as ours:
        assert (ours["data"].attrs["env_args"], ours["data"].attrs["total"]) == (ENV_ARGS, 8)
        assert dict(ours["data/demo_1"].attrs) == dict(theirs["data/demo_1"].attrs)
        assert list(ours) == list(theirs)
        for key, values in demo(1).items():
            np.testing.assert_array_equal(ours["data/demo_1"][key][()], values, strict=True)


def test_overlapping_masks_follow_their_demos_through_selection_and_merging(tmp_path):
    masks = {"train": [0, 2, 3], "valid": [1, 10], "better": [1, 3, 4], "better_train": [3]}
    masked, bare = save(tmp_path / "a.hdf5", demos(0, 1, 2, 3, 4, 10), masks), save(tmp_path / "b.hdf5", demos(20))
    assert [e.split for e in load(masked)] == ["train", "valid", "train", "train", "unassigned", "valid"]
    assert convert([masked, bare], tmp_path / "out.hdf5", episodes="1:7", lossless=True).losses == []
    assert masks_by_source(tmp_path / "out.hdf5") == masks | {"train": [2, 3, 20]}


def test_masks_that_another_format_cannot_hold_are_a_loss(tmp_path):
    source = save(tmp_path / "a.hdf5", demos(0, 1), {"train": [0, 1], "valid": [1, 7], "better": [0]})
    warnings = " ".join(note.text for note in view_of(source).notes)
    assert "do not exist: demo_7" in warnings
    assert "mask/valid shares demos" in warnings
    assert any("mask/better" in loss for loss in convert(source, tmp_path / "out", "npz").losses)


def test_other_formats_get_the_names_that_the_loader_needs(tmp_path):
    convert(save_episodes(tmp_path / "npz"), tmp_path / "out.hdf5", "robomimic")
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert set(file["data/demo_3/obs"]) == {"image", "wrist", "depth", "joints_position", "joints_velocity"}
        assert file["data/demo_3/dones"][()].tolist() == [0, 0, 1]
        assert file["data/demo_3/actions"].shape == (3, 4)
        assert json.loads(file["data"].attrs["env_args"])["env_kwargs"] == {}
        assert file["mask/valid"][()].tolist() == [b"demo_4", b"demo_5"]
    episodes = load(tmp_path / "out.hdf5")
    assert [(e.split, e.ending) for e in episodes] == list(zip(SPLITS, ENDINGS, strict=True))
    assert episodes[4].columns["language_instruction"][-1] == task(4)


def test_bytes_do_not_depend_on_workers(tmp_path):
    source = save_episodes(tmp_path / "npz")
    for workers in (1, 3):
        convert(source, tmp_path / f"{workers}.hdf5", "robomimic", workers=workers)
    assert (tmp_path / "1.hdf5").read_bytes() == (tmp_path / "3.hdf5").read_bytes()


def test_the_rate_follows_a_stride(tmp_path):
    convert(save(tmp_path / "a.hdf5", demos(0)), tmp_path / "out.hdf5", stride=2)
    (tmp_path / "out.hdf5.episodio.json").unlink()
    assert view_of(tmp_path / "out.hdf5").schema.fps == 10


def test_demos_without_observations_convert_unless_the_target_needs_them(tmp_path):
    source = save(tmp_path / "raw.hdf5", {0: {key: demo(0)[key] for key in ("states", "actions")}})
    assert "cannot train" in convert(source, tmp_path / "copy.hdf5").plan
    np.testing.assert_array_equal(load(tmp_path / "copy.hdf5")[0].columns["states"], demo(0)["states"])
    with pytest.raises(DataError, match="minari needs an observation"):
        convert(source, tmp_path / "out", "minari")
    assert not (tmp_path / "out").exists()
    convert(source, tmp_path / "out", "minari", rename={"states": "observation"})
    np.testing.assert_array_equal(load(tmp_path / "out")[0].columns["observations"][:-1], demo(0)["states"])


def test_mimicgen_keeps_its_values_of_other_lengths(tmp_path):
    def generated(number):
        extra = {"src_demo_inds": np.arange(4 - number), "datagen_info/object_poses/cube": np.ones((4, 4, 4))}
        return {"actions": demo(number)["actions"], "obs/eef": demo(number)["obs/eef"], **extra}

    convert(save(tmp_path / "gen.hdf5", {0: generated(0), 1: generated(1)}), tmp_path / "copy.hdf5")
    with h5py.File(tmp_path / "copy.hdf5") as file:
        for key, values in generated(1).items():
            np.testing.assert_array_equal(file["data/demo_1"][key][()], values, strict=True)


def libero_demo(number):
    steps = np.arange(4)
    return {
        "actions": coded(3, number, steps, 2),
        "states": coded(2, number, steps, 3),
        "robot_states": coded(4, number, steps + 1, 3),
        "obs/agentview_rgb": frames(0, number, steps + 1),
        "rewards": np.uint8(steps == 3),
        "dones": np.uint8(steps == 3),
    }


def save_libero(path, number, instruction="open the drawer"):
    return save(path, {0: libero_demo(number)}, problem_info=json.dumps({"language_instruction": instruction}))


def test_libero_pairs_each_action_with_what_was_seen_before_it(tmp_path, tfds):
    result = convert(save_libero(tmp_path / "drawer.hdf5", 0), tmp_path / "rlds", "rlds")
    assert any("obs/agentview_rgb" in loss and "before the first action" in loss for loss in result.losses)
    (episode,) = tfds("with_tfds.read", tmp_path / "rlds")["train"]
    assert frame_numbers(episode["steps/observation/agentview"]) == [1, 1, 2, 3, 4]
    np.testing.assert_array_equal(episode["steps/action"], [*coded(3, 0, range(4), 2), [0, 0]])
    np.testing.assert_array_equal(episode["steps/states"][:4], coded(2, 0, range(4), 3))
    assert set(episode["steps/language_instruction"]) == {b"open the drawer"}


def test_libero_is_not_shifted_twice_after_a_detour(tmp_path):
    convert(save_libero(tmp_path / "drawer.hdf5", 0), tmp_path / "npz", "npz")
    convert(tmp_path / "npz", tmp_path / "back.hdf5", "robomimic")
    (tmp_path / "back.hdf5.episodio.json").unlink()
    assert frame_numbers(load(tmp_path / "back.hdf5")[0].columns["obs/agentview"]) == [1, 1, 2, 3]


@pytest.mark.parametrize("last_row", ["auto", "real"])
def test_merged_libero_files_keep_their_rows_and_their_own_tasks(tmp_path, last_row):
    sources = [save_libero(tmp_path / "a.hdf5", 0), save_libero(tmp_path / "b.hdf5", 1, '"lift the mug"')]
    result = convert(sources, tmp_path / "out.hdf5", last_row=last_row)
    assert not any("invented" in loss for loss in result.losses)
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert (file["data"].attrs["total"], file["data/demo_1"].attrs["num_samples"]) == (8, 4)
        for key, values in libero_demo(1).items():
            np.testing.assert_array_equal(file["data/demo_1"][key][()], values, strict=True)
    episodes = load(tmp_path / "out.hdf5")
    assert [e.columns["language_instruction"][0] for e in episodes] == ["open the drawer", "lift the mug"]
    assert len(episodes[0]) == (5 if last_row == "auto" else 4)


@pytest.mark.parametrize("number", [0, 1])
def test_a_short_column_names_its_demo_and_can_be_skipped(tmp_path, number):
    source = save(tmp_path / "a.hdf5", demos(0, 1, 2), {"train": [0, 1], "valid": [2]})
    shorten(source, f"data/demo_{number}/obs/eef")
    with pytest.raises(DataError, match=f"a.hdf5, episode {number}: field obs/eef has 3 rows"):
        convert(source, tmp_path / "out.hdf5")
    convert(source, tmp_path / "out.hdf5", skip_bad=True)
    assert masks_by_source(tmp_path / "out.hdf5") == {"train": [1 - number], "valid": [2]}


def test_a_truncated_file_is_named(tmp_path):
    cut_short(save(tmp_path / "a.hdf5", demos(0, 1)))
    with pytest.raises(DataError, match=r"a\.hdf5"):
        convert(tmp_path / "a.hdf5", tmp_path / "out", "npz")


@pytest.mark.parametrize("how", ["link", "raw", "virtual"])
def test_values_in_another_file_are_refused(tmp_path, how):
    (tmp_path / "in").mkdir()
    source = save(tmp_path / "in/a.hdf5", demos(0, 1, 2))
    point_outside(source, "data/demo_0/states", tmp_path / "outside", how)
    with pytest.raises(DataError, match="episode 0"):
        convert(source, tmp_path / "out.hdf5")
    convert(source, tmp_path / "out.hdf5", skip_bad=True)
    assert skipped(tmp_path / "out.hdf5") == [0]


def test_a_demo_that_is_a_link_to_another_file_is_refused(tmp_path):
    (tmp_path / "in").mkdir()
    source, outside = save(tmp_path / "in/a.hdf5", demos(0)), save(tmp_path / "outside.hdf5", demos(1))
    with h5py.File(source, "a") as file:
        file["data/demo_1"] = h5py.ExternalLink(str(outside), "data/demo_1")
    with pytest.raises(DataError, match="demo_1"):
        convert(source, tmp_path / "out.hdf5")


def test_isaac_lab_becomes_rlds_that_tfds_reads(samples, tmp_path, tfds):
    source = samples / "robomimic/isaaclab_snake.hdf5"
    convert(source, tmp_path / "rlds", "rlds")
    episodes = tfds("with_tfds.read", tmp_path / "rlds")["train"]
    with h5py.File(source) as file:
        assert len(episodes) == len(file["data"]) == 10
        for number, episode in enumerate(episodes):
            stored = file[f"data/demo_{number}"]
            np.testing.assert_array_equal(episode["steps/action"], stored["actions"])
            np.testing.assert_array_equal(episode["steps/observation/eef_pos"], stored["obs/eef_pos"])
            pose = "initial_state/articulation/robot/root_pose"
            np.testing.assert_array_equal(next(v for k, v in episode.items() if k.endswith(pose)), stored[pose])
            assert episode["steps/is_terminal"][-1]


def test_isaac_lab_is_copied_whole(samples, tmp_path):
    source = samples / "robomimic/isaaclab_snake.hdf5"
    convert(source, tmp_path / "copy.hdf5", episodes="3")
    with h5py.File(source) as theirs, h5py.File(tmp_path / "copy.hdf5") as ours:
        names = []
        theirs["data/demo_3"].visititems(lambda name, node: names.append(name) if hasattr(node, "shape") else None)
        assert len(names) == 38
        for name in names:
            np.testing.assert_array_equal(ours["data/demo_0"][name][()], theirs["data/demo_3"][name][()], strict=True)


@pytest.mark.conformance
def test_robomimic_loads_converted_episodes(oracle, tmp_path):
    convert(save_dreamer_episodes(tmp_path / "dreamer"), tmp_path / "out.hdf5", "robomimic")
    samples = oracle("lerobot_v2")("with_robomimic.read", tmp_path / "out.hdf5", ["position"], ["image"], "valid")
    steps = [(number, step) for number in (4, 5) for step in range(LENGTHS[number])]
    for sample, (number, step) in zip(samples, steps, strict=True):
        assert frame_numbers([sample["obs/image"], sample["next_obs/image"]]) == [
            number * 64 + step + i for i in (0, 1)
        ]
        np.testing.assert_array_equal(sample["actions"], coded(3, number, [step], 3)[0])
        assert sample["dones"] == ((number, step) == (5, 1))


def test_many_and_large_attributes_survive(tmp_path):
    source = save(tmp_path / "a.hdf5", demos(0))
    with h5py.File(source, "a") as file:
        file["data/demo_0"].attrs.update({f"note {number}": "é" * number for number in range(40)})
        file["data/demo_0/weights"] = np.arange(20_000.0)
    convert(source, tmp_path / "npz", "npz")
    convert(tmp_path / "npz", tmp_path / "out.hdf5", "robomimic")
    attributes = load(tmp_path / "out.hdf5")[0].attributes
    assert (attributes["note 0"], attributes["note 39"]) == ("", "é" * 39)
    np.testing.assert_array_equal(attributes["weights"], np.arange(20_000.0))


def test_a_changed_number_in_our_file_is_noticed(tmp_path):
    convert(save(tmp_path / "a.hdf5", demos(0, 1, 2)), path := tmp_path / "ours.hdf5")
    content = bytearray(path.read_bytes())
    content[content.index(demo(1)["actions"].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match="episode 1"):
        convert(path, tmp_path / "out", "npz")
    assert convert(path, tmp_path / "out", "npz", skip_bad=True).episodes == 2
