"""convert --for and check --for, as far as no trainer is needed to judge them."""

import ast
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.frames import frame_numbers, numbered_frames
from support.simulated import LENGTHS, demonstration, ramp, save_demonstrations
from support.videos import read_video

import episodio
from episodio import UsageError
from episodio.options.trainers import TRAINERS
from episodio.storage.files import locate

STATES = {"act": "observation.state", "gr00t": "observation.state", "openpi": "state", "d3rlpy": "observations"}
NORM_STATS, STATISTICS = "meta/openpi/norm_stats.json", "trainer_statistics.json"


def load(folder, name):
    return json.loads(Path(folder, name).read_text())


def errors(path, trainer):
    findings = episodio.check(path, trainer=trainer, progress=False)["findings"]
    return "\n".join(finding["message"] for finding in findings if finding["level"] == "error")


def saved(path, *episodes, **options):
    episodio.write(episodes, path, format="npz", fps=10, progress=False, **options)
    return path


@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_state_holds_only_what_the_robot_senses(convert, trainer):
    conversion = convert(trainer, verify=True)
    state = episodio.open(conversion.output)[1][STATES.get(trainer, "observation/state")]
    assert np.array_equal(state[: LENGTHS[1]], np.hstack([ramp(1, 2, 1), ramp(1, 6, 2)]))
    assert "state vector is observation/robot0_gripper_qpos + observation/robot0_joint_pos\n" in conversion.plan
    assert "previous action" in conversion.plan and "simulator" in conversion.plan
    assert errors(conversion.output, trainer) == ""


@pytest.mark.parametrize("trainer", TRAINERS)
def test_an_output_converts_for_every_trainer_again(convert, trainer):
    first = convert("openpi" if trainer == "gr00t" else "gr00t", name="first").output
    second = convert(trainer, first, verify=True).output
    assert errors(second, trainer) == ""
    assert errors(convert(trainer, second, name="third", verify=True).output, trainer) == ""


def test_a_join_chooses_the_state(convert):
    first = convert("gr00t", name="first").output
    output = convert("gr00t", first, join="state=observation.object+observation.snake_pos").output
    assert np.array_equal(episodio.open(output)[0]["observation.state"], np.hstack([ramp(0, 5, 8), ramp(0, 3, 7)]))


def test_a_stored_state_with_previous_actions_is_pointed_out(convert, demonstrations, tmp_path):
    episodio.convert(demonstrations, tmp_path / "plain", to="lerobot", progress=False)
    assert "holds actions, object, which may be" in convert("act", tmp_path / "plain", dry_run=True).plan


def test_without_a_camera_act_sees_the_objects(convert):
    output = convert("act", drop=["*image", "*depth"], verify=True).output
    scene = episodio.open(output)[0]["observation.environment_state"]
    assert np.array_equal(scene, np.hstack([ramp(0, 5, 8), ramp(0, 3, 7)]))
    inputs = [key for key in load(output, "meta/info.json")["features"] if key.startswith(("observation", "action"))]
    assert sorted(inputs) == ["action", "observation.environment_state", "observation.state"]


@pytest.mark.parametrize(
    ("trainer", "options", "advice"),
    [
        ("openvla", {"slice": "action[0:6]"}, r"has 6 elements.*--slice.*--for octo"),
        ("openvla", {"drop": "task"}, "--task"),
        ("openvla", {"slice": ["b=action[0:6]", "a=action[6]"]}, "--join action=POSITION"),
        ("octo", {"drop": "*image"}, "no colour camera"),
        ("octo", {"split": "a=0.5,b=0.5"}, "No split is named train"),
        ("octo", {"name": "My Robot/1.0.0"}, "my_robot/1.0.0"),
        ("act", {"keep": ["action", "robot0_joint_pos"]}, "environment_state = observation/robot0_joint_pos"),
        ("act", {"keep": ["action", "*image"]}, "no state vector"),
        ("act", {"slice": "action[0]"}, "--pad action=2"),
        ("act", {"to": "rlds"}, "needs --to lerobot"),
        ("openpi", {"pad": "action=33"}, "33 elements, and the stock model takes 32"),
        ("gr00t", {"drop": "*pos"}, "--join state=A\\+B, from among observation/actions, observation/object"),
        ("gr00t", {"video_codec": "av1"}, "needs --video-codec h264"),
        ("d3rlpy", {"drop": "action"}, "--rename FIELD=action"),
        ("smolvla", {}, "act, openpi"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(convert, tmp_path, trainer, options, advice):
    with pytest.raises(UsageError, match=advice):
        convert(trainer, **options)
    assert not list(tmp_path.iterdir())


def test_joint_actions_suit_octo_but_not_openvla(convert, cli, tmp_path):
    source = save_demonstrations(tmp_path / "humanoid", action_width=26)
    assert "26 elements" in cli("convert", source, "-o", tmp_path / "x", "--for", "openvla", status=2).err
    output = convert("octo", source).output
    assert "26 elements" in cli("check", output, "--for", "openvla", status=1).out
    assert "It will load in octo." in cli("check", output, "--for", "octo").out


def test_blank_instructions_are_refused_or_counted(convert, tmp_path):
    blank = demonstration(0) | {"task": np.full(LENGTHS[0], "")}
    with pytest.raises(UsageError, match="No episode has an instruction"):
        convert("openvla", saved(tmp_path / "none", blank, blank))
    output = convert("openvla", saved(tmp_path / "one", blank, demonstration(1))).output
    assert "skip the episode (--task fills it) (in 1 episode)" in str(load(output, "episodio.json")["notes"])


def test_a_gripper_of_another_range_is_pointed_out(convert):
    assert "expects 0 for closed" in convert("openvla", set="action[6] = -1", dry_run=True).plan


@pytest.mark.parametrize("odd", [1, 19])
def test_the_gripper_of_every_episode_is_judged(convert, tmp_path, odd):
    def episode(gripper):
        action = np.full((3, 7), gripper, np.float32)
        return {"image": numbered_frames(range(3)), "state": action, "action": action, "task": np.full(3, "push")}

    source = saved(tmp_path / "a", *(episode(-1 if number == odd else 1) for number in range(20)))
    output = convert("openvla", source).output
    assert str(load(output, "episodio.json")["notes"]).count("expects 0 for closed") == 1
    for path in (source, output):
        assert "in episode" in str(episodio.check(path, trainer="openvla", progress=False)["findings"])
    assert f"-1 to -1 in episode {odd}," in str(episodio.check(source, trainer="openvla", progress=False)["findings"])
    good = convert("openvla", source, "good", episodes="2:19").output
    said = load(good, "episodio.json")["notes"], episodio.check(good, trainer="openvla", progress=False)["findings"]
    assert "0 for closed" not in str(said)


@pytest.mark.parametrize("trainer", ["octo", "act"])
def test_no_filler_is_left_to_learn_from(convert, tmp_path, trainer):
    episode = {"image": numbered_frames(range(5)), "action": ramp(0, 3)[:5] * (np.arange(5) > 0)[:, None]}
    source = saved(tmp_path / "dreamer", episode | {"state": ramp(0, 2)[:5]}, alignment="arrival")
    written = episodio.open(convert(trainer, source, verify=True).output)[0]
    assert np.array_equal(written["action"], ramp(0, 3)[1:5])
    assert frame_numbers(written["observation/image" if trainer == "octo" else "observation.images.image"]) == [
        0,
        1,
        2,
        3,
    ]


def test_d3rlpy_gets_frames_channels_first_where_there_is_no_state(convert):
    output = convert("d3rlpy", keep=["action", "reward", "agentview_image"], verify=True).output
    frames = episodio.open(output)[0]["observations"]
    assert frame_numbers(np.moveaxis(frames, 1, 3))[:3] == [0, 1, 2]
    assert errors(output, "d3rlpy") == ""


def test_gr00t_gets_h264_and_the_parts_of_each_vector(convert):
    names = "action=left_a,left_b,left_gripper,right_a,right_b,right_c,right_gripper"
    output = Path(convert("gr00t", names=names).output)
    modality = load(output, "meta/modality.json")
    assert modality["state"] == {
        "robot0_gripper_qpos": {"start": 0, "end": 2},
        "robot0_joint_pos": {"start": 2, "end": 8},
    }
    ends = {"left_arm": 2, "left_gripper": 3, "right_arm": 6, "right_gripper": 7}
    assert {name: part["end"] for name, part in modality["action"].items()} == ends
    camera = modality["video"]["agentview_image"]["original_key"]
    assert load(output, "meta/info.json")["features"][camera]["info"]["video.codec"] == "h264"
    assert frame_numbers(read_video(output / f"videos/chunk-000/{camera}/episode_000001.mp4"))[:2] == [64, 65]
    assert {len(values) for values in load(output, "meta/stats.json")["action"].values()} == {7}


def warnings(path, trainer):
    findings = episodio.check(path, trainer=trainer, progress=False)["findings"]
    return "\n".join(f["message"] for f in findings if (f["kind"], f["level"]) == ("trainer", "warning"))


def test_gr00t_points_out_episodes_shorter_than_its_chunk(convert):
    assert "N1.6 skips" not in convert("gr00t", trim="0:16", dry_run=True).plan
    assert "here 3 of 3. To train on them, change range(16) in the config to at most 15." in (
        convert("gr00t", trim="0:15", dry_run=True).plan
    )
    output = convert("gr00t", trim="2:").output
    assert "here 1 of 3" in warnings(output, "gr00t")


def test_gr00t_points_out_cameras_of_unlike_size(convert):
    conversion = convert("gr00t", resize="robot0_eye_in_hand_image=32x32")
    assert "differ in size (64x48, 32x32)" in conversion.plan
    assert "--resize 64x48" in warnings(conversion.output, "gr00t")
    described = load(conversion.output, "meta/modality.json")
    del described["video"]["robot0_eye_in_hand_image"]
    Path(conversion.output, "meta/modality.json").write_text(json.dumps(described))
    assert warnings(conversion.output, "gr00t") == ""


def test_octo_gets_an_empty_instruction_where_there_is_none(convert, demonstrations, tmp_path):
    conversion = convert("octo", drop="task", verify=True)
    key = ast.literal_eval(conversion.config.partition(" = ")[2])["language_key"]
    assert list(episodio.open(conversion.output)[0][key]) == [""] * LENGTHS[0]
    assert errors(conversion.output, "octo") == ""
    plain = episodio.convert(demonstrations, tmp_path / "plain/1.0.0", to="rlds", drop="task", progress=False).output
    assert "There is no instruction" in errors(plain, "octo")


def chunks(*episodes):
    rows = (np.minimum(start + np.arange(50), LENGTHS[n] - 1) for n in episodes for start in range(LENGTHS[n]))
    numbers = (n for n in episodes for _ in range(LENGTHS[n]))
    return np.concatenate([ramp(n, 7)[some] for n, some in zip(numbers, rows, strict=True)]).astype(float)


def test_openpi_statistics_are_of_padded_chunks(convert):
    found, actions = load(convert("openpi").output, NORM_STATS)["norm_stats"]["actions"], chunks(0, 1, 2)
    expected = [actions.mean(0), actions.std(0), *np.quantile(actions, [0.01, 0.99], axis=0)]
    assert np.allclose([found[name] for name in ("mean", "std", "q01", "q99")], expected)


def test_long_datasets_sample_their_chunks_evenly(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("episodio.trainers.openpi._ENOUGH_ROWS", 500)
    found = load(convert("openpi").output, NORM_STATS)["norm_stats"]["actions"]
    assert found["mean"] != chunks(0, 1, 2).mean(0).tolist()
    assert np.allclose(found["mean"], chunks(0, 1, 2).mean(0), atol=2e-3)


@pytest.mark.parametrize(
    ("trainer", "name"), [("openpi", NORM_STATS), ("octo", STATISTICS), ("gr00t", "meta/modality.json")]
)
def test_an_append_renews_what_describes_the_whole(convert, trainer, name):
    whole = convert(trainer, name="whole").output
    grown = convert(trainer, episodes="0").output
    convert(trainer, episodes="1:", append=True, verify=True)
    for ours, theirs in zip(*(leaves(load(folder, name)) for folder in (grown, whole)), strict=True):
        assert ours == pytest.approx(theirs)


def leaves(tree):
    return [leaf for branch in tree.values() for leaf in leaves(branch)] if isinstance(tree, dict) else [tree]


@pytest.mark.parametrize(("trainer", "name"), [("openpi", NORM_STATS), ("octo", STATISTICS)])
def test_statistics_never_outlive_their_episodes(convert, tmp_path, trainer, name):
    output = Path(convert(trainer).output)
    episodio.convert(output, tmp_path / "fewer", episodes="0", progress=False)
    assert not (tmp_path / "fewer" / name).exists()
    convert(trainer, overwrite=True, episodes="1:")
    assert (output / name).exists()
    episodio.convert(tmp_path / "fewer", output, append=True, progress=False)
    assert not (output / name).exists()


@pytest.mark.parametrize(
    ("given", "written"), [("robot", "robot/1.0.0"), ("robot/2.1.0", "robot/2.1.0"), ("A B", "A B/a_b/1.0.0")]
)
def test_rlds_lies_where_tfds_looks(convert, tmp_path, given, written):
    conversion = convert("octo", name=given)
    settings = ast.literal_eval(conversion.config.partition(" = ")[2])
    assert Path(conversion.output) == tmp_path / written
    assert Path(settings["data_dir"], settings["name"]) == (tmp_path / written).parent
    assert settings["image_obs_keys"] == {"primary": "agentview_image", "wrist": "robot0_eye_in_hand_image"}
    assert json.loads(Path(settings["dataset_statistics"]).read_text())["num_transitions"] == sum(LENGTHS)


def test_dlimp_gets_depth_as_plain_floats(convert):
    output = convert("openvla").output
    steps = load(output, "features.json")["featuresDict"]["features"]["steps"]["sequence"]["feature"]
    depth = steps["featuresDict"]["features"]["observation"]["featuresDict"]["features"]["agentview_depth"]
    assert (depth["tensor"]["dtype"], depth["tensor"]["encoding"]) == ("float32", "none")


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_path_stays_text_in_the_config(convert, tmp_path, trainer):
    conversion = convert(trainer, name="it's $(a)\n\"b/robot", dry_run=True)
    if trainer == "act":
        assert shlex.split(conversion.config)[-1] == f"--dataset.root={conversion.output}"
    else:
        texts = [node.value for node in ast.walk(ast.parse(conversion.config)) if isinstance(node, ast.Constant)]
        assert trainer == "gr00t" or any("it's $(a)\n\"b" in str(text) for text in texts)


def test_the_command_prints_the_config_and_a_recipe_names_the_trainer(cli, demonstrations, tmp_path):
    (tmp_path / "job.toml").write_text('for = "GR00T"\noutput = "robot"\n')
    assert "register_modality_config({" in cli("convert", demonstrations, "--recipe", tmp_path / "job.toml").out


def test_write_takes_a_trainer(tmp_path):
    episodio.write([demonstration(0)], tmp_path / "robot", trainer="openpi", fps=10, progress=False)
    assert errors(tmp_path / "robot", "openpi") == ""


def test_check_finds_what_keeps_other_datasets_from_loading(demonstrations, tmp_path):
    def plain(name, **options):
        return episodio.convert(demonstrations, tmp_path / name, progress=False, **options).output

    assert "It reads LeRobot v3.0, and this is npz" in errors(demonstrations, "act")
    assert "agentview_depth for a colour camera" in errors(plain("v3", to="lerobot"), "act")
    assert "ROOT/NAME/VERSION" in errors(plain("flat", to="rlds"), "octo")
    assert "action is stored as encoded" in errors(
        plain("a/1.0.0", to="rlds", cast="action=float64", lossless=True), "octo"
    )
    assert "must be one array" in errors(plain("minari", to="minari"), "d3rlpy")
    v2 = plain("v2", to="lerobot-v2")
    assert errors(v2, "openpi") == ""
    stats = load(v2, "meta/stats.json")
    Path(v2, "meta/stats.json").write_text(json.dumps(stats | {"action": stats["action"] | {"count": [60]}}))
    found = errors(v2, "gr00t")
    assert "modality.json is missing" in found and "is AV1" in found and "the count of action" in found
    Path(v2, "meta/modality.json").write_text('{"state": {"arm": {"start": 0, "end": 99}}, "video": {"top": {}}}')
    found = errors(v2, "gr00t")
    assert "has no action" in found and "state.arm past the end" in found and "no such feature" in found


@pytest.mark.parametrize(
    ("sample", "trainer", "problem"),
    [
        ("rlds/octo_bridge_debug", "octo", ""),
        ("rlds/octo_bridge_debug", "openvla", ""),
        ("lerobot/unitree_g1_v2.1", "openvla", "26 elements"),
    ],
)
def test_check_on_real_datasets(samples, sample, trainer, problem):
    found = episodio.check(samples / sample, trainer=trainer, episodes="0", progress=False)["findings"]
    found = "".join(f["message"] for f in found if (f["kind"], f["level"]) == ("trainer", "error"))
    assert problem in found if problem else not found


@pytest.mark.parametrize(("trainer", "name"), [("openpi", NORM_STATS), ("octo", STATISTICS)])
def test_a_bucket_gets_the_same_statistics(convert, demonstrations, bucket, trainer, name):
    stored = episodio.convert(demonstrations, f"{bucket}/robot", trainer=trainer, progress=False)
    assert json.loads((locate(stored.output) / name).read_bytes()) == load(convert(trainer).output, name)
    assert f"{bucket}/" in f"{stored.config}/".replace("'", "/")
