import json
import shutil

import numpy as np
import pytest
from support.episodes import SPLITS, make_dreamer_episode, make_episodes, save_dreamer_episodes, save_episodes

import episodio
from episodio.engine.manifests import manifest_path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("original"))


def diff(a, b, **options):
    return episodio.diff(a, b, progress=False, **options)


def convert(source, output, to, **options):
    episodio.convert(source, output, to=to, progress=False, **options)
    return output


def changed(folder, key, change, only=None):
    episodes = make_episodes()
    for number, episode in enumerate(episodes):
        if only in (None, number):
            episode[key] = change(episode[key])
    return save_episodes(folder, episodes, SPLITS)


def bumped(values):
    values = values.copy()
    values.reshape(len(values), -1)[4, -1] += 1
    return values


def test_equal_datasets_exit_0(cli, original):
    assert "Equal: 6 episodes in 12 fields." in cli("diff", original, original).out


@pytest.mark.parametrize("key", ["action/arm", "observation/image", "observation/depth", "reward", "infos/contacts"])
@pytest.mark.parametrize("to", ["rlds", "dreamer", "d4rl"])
def test_one_changed_number_is_found_in_any_format(original, tmp_path, key, to):
    other = convert(changed(tmp_path / "changed", key, bumped, only=2), tmp_path / "out", to)
    (found,) = diff(original, other)["differences"]
    assert (found["episode_a"], found["step"]) == (2, 4)
    assert found["field"].startswith(key)


def test_the_command_points_at_the_first_differences(cli, original, tmp_path):
    other = changed(tmp_path, "action/arm", bumped, only=4)
    assert (
        "episode 4, action/arm, step 4: element [2] is 304042.5 against 304043.5"
        in cli("diff", original, other, status=1).out
    )
    result = json.loads(cli("diff", original, other, "--json", status=1).out)
    assert (result["equal"], result["differing_by_field"]) == (False, {"action/arm": 1})
    cli("diff", original, other, "--drop", "action")
    cli("diff", original, other, "--episodes", "0:4")
    cli("diff", original, other, "--where", "length > 10", status=1)


@pytest.mark.parametrize(
    ("key", "spoil"),
    [
        ("reward", np.zeros_like),
        ("language_instruction", lambda texts: np.full(len(texts), "")),
        ("observation/wrist", lambda frames: np.roll(frames, 1, axis=0)),
        ("observation/image", lambda frames: frames[..., ::-1]),
        ("action/gripper", lambda values: values * np.nan),
        ("action/arm", lambda values: values[:, :2]),
    ],
)
def test_quiet_faults_of_converters_are_differences(original, tmp_path, key, spoil):
    other = convert(changed(tmp_path / "changed", key, spoil), tmp_path / "out", "rlds")
    for pair in ((original, other), (other, original)):
        assert {found["field"] for found in diff(*pair)["differences"]} == {key}


@pytest.mark.parametrize("key", ["language_instruction", "reward", "observation/wrist", "action/gripper", "infos"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_field_that_went_missing_is_a_difference(original, tmp_path, key, has_manifest):
    other = convert(original, tmp_path / "out", "rlds", drop=key)
    if not has_manifest:
        manifest_path(other).unlink()
    assert "only A has it" in diff(original, other)["differences"][0]["message"]
    assert "only B has it" in diff(other, original)["differences"][0]["message"]


def test_a_dropped_or_moved_split_is_a_difference(original, tmp_path):
    result = diff(original, save_episodes(tmp_path / "dropped", make_episodes()[:4]))
    assert [found["message"] for found in result["differences"]] == ["episodes: 6 (train 4, val 2) against 4 (train 4)"]
    assert result["episodes"] == 4
    result = diff(original, save_episodes(tmp_path / "merged", make_episodes()))
    assert [found["kind"] for found in result["differences"]] == ["splits"]


def test_splits_may_come_in_another_order_and_spelling(original, tmp_path):
    names = {"train": "train", "val": "valid"}
    assert diff(original, save_episodes(tmp_path, make_episodes(), [names[split] for split in SPLITS]))["equal"]
    mixed = convert(original, tmp_path / "mixed.hdf5", "d4rl", episodes="4,0,1,5,2,3")
    assert diff(original, mixed)["equal"]


def test_lengths_and_endings_are_compared(original, tmp_path):
    episodes = make_episodes()
    episodes[2] = {key: values[1:] for key, values in episodes[2].items()}
    episodes[3] |= {"terminated": episodes[3]["truncated"], "truncated": episodes[3]["terminated"]}
    found = diff(original, save_episodes(tmp_path, episodes, SPLITS), drop=["terminated", "truncated"])["differences"]
    assert [f["message"] for f in found] == ["episode 2: 9 steps against 8", "episode 3: terminated against truncated"]


def test_rounding_and_additions_are_said(original, tmp_path):
    result = diff(original, convert(original, tmp_path / "out", "rlds"))
    notes = "\n".join(result["notes"])
    assert result["equal"]
    assert "velocity: equal after rounding (float64 against float32); the largest error is" in notes
    assert "is_first: only B has it" in notes


def test_a_wider_type_gives_no_licence_to_differ(original, tmp_path):
    assert not diff(original, changed(tmp_path / "a", "observation/joints/velocity", lambda v: v + 1e-7))["equal"]
    large = changed(tmp_path / "b", "infos/contacts", lambda values: values + 2**60 + 1)
    rounded = changed(tmp_path / "c", "infos/contacts", lambda values: np.float64(values + 2**60 + 1))
    assert "rounding" in diff(large, rounded)["notes"][0]
    assert diff(*[changed(tmp_path / "d", "reward", lambda values: values * np.nan)] * 2)["equal"]


@pytest.mark.parametrize("to", ["rlds", "d4rl", "diffusion-policy", "drq", "minari", "robomimic"])
def test_another_tools_conversion_needs_no_manifest(tmp_path, to):
    source = save_dreamer_episodes(tmp_path / "source")
    other = convert(source, tmp_path / "out", to)
    manifest_path(other).unlink()
    assert diff(source, other)["differences"] == []


def test_outputs_of_one_source_equal_each_other(original, tmp_path):
    outputs = [convert(original, tmp_path / to, to) for to in ("rlds", "d4rl", "dreamer")]
    for at, one in enumerate(outputs):
        assert diff(one, outputs[at - 1])["differences"] == []


def test_actions_left_in_the_arrival_rows_are_a_difference(tmp_path):
    source = save_dreamer_episodes(tmp_path / "source")
    unshifted = convert(source, tmp_path / "npz", "npz")
    other = tmp_path / "rlds"
    manifest_path(unshifted).unlink()
    convert(unshifted, other, "rlds", source_format="npz")
    assert diff(source, other)["differing_by_field"] == {"length": 6}
    manifest_path(other).unlink()
    assert {"action", "reward"} <= diff(other, source, last_row="filler")["differing_by_field"].keys()


def test_the_final_observation_is_compared_through_next_observations(tmp_path):
    source = save_dreamer_episodes(tmp_path / "source")
    other = convert(source, tmp_path / "out.hdf5", "d4rl")
    episode = make_dreamer_episode(0, 5, "terminated")
    episode["position"][-1] += 1
    np.savez(min((source / "train").iterdir()), **episode)
    assert {found["step"] for found in diff(source, other)["differences"]} == {4, 5}


def test_rename_pairs_what_names_cannot(cli, original, tmp_path):
    names = {"observation/image": "left", "observation/wrist": "right"}
    other = save_episodes(tmp_path, [{names.get(k, k): v for k, v in e.items()} for e in make_episodes()], SPLITS)
    cli("diff", original, other, status=1)
    cli("diff", original, other, "--rename", "observation/image=left", "observation/wrist=right")
    assert "Did you mean 'left'" in cli("diff", original, other, "--rename", "observation/image=lef", status=2).err


def test_a_selection_equals_its_conversion(original, tmp_path):
    assert diff(original, convert(original, tmp_path / "out", "rlds", top=3), top=3)["equal"]


def test_damage_and_wrong_flags_are_errors(cli, original, tmp_path):
    other = shutil.copytree(original, tmp_path / "copy")
    (other / "val/episode_4.npz").write_bytes(b"PK")
    assert "episode_4.npz" in cli("diff", original, other, status=1).err
    assert "--tolerance" in cli("diff", original, original, "--tolerance", "nan", status=2).err
