import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.editing import arrays, assert_same, save_aligned, view_of, view_over
from support.episodes import make_episode, task
from support.frames import frame_numbers

import episodio
from episodio.model.episode import episode_return, episode_task
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind
from episodio.model.schema import Role
from episodio.options.edits import Edits
from episodio.transforms.alignment import next_observations
from episodio.transforms.pipeline import edit_and_merge

SOURCE = make_episode(1, 4)


@pytest.fixture
def edit(tmp_path):
    """Gives the edited view, as a worker would get it."""

    def run(*episodes, **options):
        view = view_over(tmp_path / str(len(list(tmp_path.iterdir()))), *(episodes or [SOURCE]))
        return pickle.loads(pickle.dumps(edit_and_merge([view], Edits(**options))))

    return run


def test_keep_and_drop_take_names_groups_and_patterns(edit):
    view = edit(keep=["observation/joints", "action/*,reward"], drop="*velocity")
    assert list(arrays(view.read(0))) == ["observation/joints/position", "action/arm", "action/gripper", "reward"]
    assert {note.field for note in view.notes} == SOURCE.keys() - view.schema.fields.keys()


def test_keep_makes_unlike_episodes_alike(edit):
    view = edit({"action": np.ones(2)}, {"action": np.ones(3), "stray": np.ones(3)}, keep="action")
    assert [len(episode) for episode in view] == [2, 3]


def test_renaming_swaps_names_and_moves_groups(edit):
    view = edit(
        rename="action/arm=action/gripper,action/gripper=action/arm,observation/joints/position=q,observation=obs"
    )
    found = arrays(view.read(0))
    assert (found["action/gripper"] == SOURCE["action/arm"]).all()
    assert {"q", "obs/joints/velocity", "obs/image"} < found.keys()


@pytest.mark.parametrize("format", ["rlds", "npz", "d4rl"])
def test_a_new_action_and_reward_take_the_roles_from_the_old(tmp_path, format):
    steps = np.arange(3, dtype=np.float32)
    source = {"observation": steps[:, None], "action": steps[:, None] + 10, "reward": steps + 20}
    view_over(tmp_path / "in", {**source, "target": steps[:, None] + 30, "sparse": steps + 40})
    rename = {"action": "a_raw", "reward": "dense", "target": "action", "sparse": "reward"}
    output = tmp_path / ("out.hdf5" if format == "d4rl" else "out")
    plan = episodio.convert(tmp_path / "in", output, to=format, rename=rename).plan
    found = episodio.open(output).transitions()
    assert (found["actions"].tolist(), found["rewards"].tolist()) == ([[30], [31], [32]], [40, 41, 42])
    assert "ordinary field now that action is the action" in plan


def test_a_new_reward_under_another_spelling_wins(edit):
    view = edit(rename="infos/contacts=rewards")
    assert episode_return(view.read(0), view.schema) == SOURCE["infos/contacts"].sum()


def test_a_renamed_flag_decides_the_ending(edit):
    episodes = [{"action": np.ones(2), "done": np.array([0.0, last])} for last in (1, 0)]
    assert [episode.ending for episode in edit(*episodes, rename="done=terminals")] == ["terminated", "unknown"]
    overruled = {"action": np.ones(2), "is_terminal": np.array([False, True]), "success": np.zeros(2, bool)}
    assert edit(overruled, rename="is_terminal=old,success=is_terminal").read(0).ending == "unknown"


def test_an_episode_value_can_become_the_task(edit):
    view = edit({"action": np.ones(2), "goal": np.array("stack")}, rename="goal=task")
    assert episode_task(view.read(0), view.schema) == "stack"


def test_slices_replace_their_field(edit):
    view = edit(
        slice=["action/arm[2,0]", "head=observation/joints/position[:2]", "tail=observation/joints/position[-1]"]
    )
    found, whole = arrays(view.read(0)), SOURCE["observation/joints/position"]
    expected = {"action/arm": SOURCE["action/arm"][:, [2, 0]], "head": whole[:, :2], "tail": whole[:, 2:]}
    assert_same({key: found[key] for key in expected}, expected)
    assert "observation/joints/position" not in found


def test_joining_follows_the_order_given_and_names_the_parts(edit):
    view = edit(join=["action=action/gripper+action/arm", "state=observation/joints"], keep="state,reward")
    joints = [SOURCE[f"observation/joints/{name}"] for name in ("position", "velocity")]
    expected = {"action": np.hstack([SOURCE["action/gripper"], SOURCE["action/arm"]]), "state": np.hstack(joints)}
    assert_same(arrays(view.read(0)), {**expected, "reward": SOURCE["reward"]})
    assert view.schema.fields["action"].names == ("gripper.0", "arm.0", "arm.1", "arm.2")
    assert [view.schema.fields[key].role for key in expected] == [Role.ACTION, Role.OBSERVATION]


def test_a_sliced_action_still_moves_with_the_action(tmp_path):
    source = save_aligned(tmp_path / "in", "arrival")
    episodio.convert(source, tmp_path / "out", to="rlds", slice=["action/arm=action[:2]", "action/hand=action[2]"])
    before, after = episodio.open(source)[0], episodio.open(tmp_path / "out")[0]
    assert (np.hstack([after["action/arm"], after["action/hand"]])[:-1] == before["action"][1:]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"slice": "observation/a[:1]"},
        {"slice": "first=observation/a[0]"},
        {"join": "observation/state=observation/b+observation/a"},
        {"cast": "observation/a=float32"},
        {"rename": "observation/a=observation/c"},
    ],
)
def test_next_observations_get_the_same_edit(edit, options):
    a, b = np.arange(8.0).reshape(4, 2), -np.arange(4.0)
    now, later = (
        {"observation/a": a[:3], "observation/b": b[:3]},
        {"next_observation/a": a[1:], "next_observation/b": b[1:]},
    )
    view = edit({**now, **later}, **options)
    found, pairs = arrays(view.read(0)), next_observations(view.schema)
    assert {*pairs, *pairs.values()} == found.keys()
    assert all((found[key][1:] == found[twin][:-1]).all() for key, twin in pairs.items())


def test_a_cast_rounds_floats_only(edit):
    view = edit(cast={"observation/joints": "float32", "infos/contacts": "int32"})
    assert (
        arrays(view.read(0))["observation/joints/velocity"] == SOURCE["observation/joints/velocity"].astype("f4")
    ).all()
    assert {note.kind for note in view.notes} == {Kind.EDIT}


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0.5, "int32"), (256, "uint8"), (-1, "uint64"), (2, "bool"), (np.nan, "int8"), (1e40, "float32")],
)
def test_a_cast_never_wraps_or_truncates(edit, value, dtype):
    with pytest.raises(DataError, match=f"field x: .* cannot be stored as {dtype}"):
        arrays(edit({"x": np.array([0, value])}, cast=f"x={dtype}").read(0))


LAYOUTS = {"hwc": lambda frames: frames, "chw": lambda frames: frames.transpose(0, 3, 1, 2)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"crop": "6x8+1+2"}, np.s_[:, 2:10, 1:7]),
        ({"crop": "6x8+0+0"}, np.s_[:, :8, :6]),
        ({"crop": (6, 8)}, np.s_[:, 1:9, 3:9]),
        ({"flip": "horizontal"}, np.s_[:, :, ::-1]),
        ({"flip": "image=vertical"}, np.s_[:, ::-1]),
        ({"flip": "both", "swap_channels": True}, np.s_[:, ::-1, ::-1, ::-1]),
        ({"resize": "12x10"}, np.s_[:]),
    ],
)
def test_frames_are_cropped_flipped_and_swapped(edit, layout, options, expected):
    frames = np.random.default_rng(0).integers(0, 256, (3, 10, 12, 3), np.uint8)
    view = edit({"image": LAYOUTS[layout](frames)}, **options)
    assert_same(arrays(view.read(0)), {"image": LAYOUTS[layout](frames[expected])})


def test_cameras_are_edited_one_by_one(edit):
    found = arrays(edit(resize=["wrist=16x12", "32x24"], swap_channels="wrist").read(0))
    assert [found[f"observation/{key}"].shape[1:3] for key in ("image", "wrist", "depth")] == [
        (24, 32),
        (12, 16),
        (24, 32),
    ]
    assert frame_numbers(found["observation/image"]) == [64, 65, 66, 67]
    assert frame_numbers(found["observation/wrist"][..., ::-1]) == [2112, 2113, 2114, 2115]
    assert np.isin(found["observation/depth"], SOURCE["observation/depth"]).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float16", "float32"])
@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (1, 8, 8)])
def test_resizing_never_blends_depth(edit, dtype, shape):
    depth = np.kron([[10, 200], [90, 0]], np.ones((4, 4))).astype(dtype).reshape(1, *shape)
    found = arrays(edit({"depth": depth}, resize="6x6").read(0))["depth"]
    assert found.dtype == dtype
    assert (found.reshape(6, 6) == np.kron([[10, 200], [90, 0]], np.ones((3, 3)))).all()


@pytest.mark.parametrize("options", [{"resize": "8x8"}, {"crop": "8x8"}])
def test_episodes_with_frames_of_other_sizes_are_brought_to_one(edit, options):
    view = edit(*({"image": np.full((2, side, side, 3), side, np.uint8)} for side in (12, 20)), **options)
    assert [np.unique(arrays(episode)["image"]).tolist() for episode in view] == [[12], [20]]


def test_fps_supplies_a_rate_and_never_replaces_one(tmp_path):
    view = edit_and_merge([view_over(tmp_path, SOURCE)], Edits(fps=30))
    assert edit_and_merge([view], Edits(fps=30, stride=3)).schema.fps == 10
    with pytest.raises(UsageError, match=r"recorded at 30 .* --resample 10"):
        edit_and_merge([view], Edits(fps=10))


def test_task_fills_what_is_missing_and_says_so(tmp_path):
    def episode(*texts):
        return {"action": np.ones(2), **({"language_instruction": np.array(texts)} if texts else {})}

    views = [view_over(tmp_path / "a", episode()), view_over(tmp_path / "b", episode("", "lift"), episode("", " "))]
    view = edit_and_merge(views, Edits(task="push"))
    assert [episode_task(episode, view.schema) for episode in view] == ["push", "lift", "push"]
    assert [note.kind for note in view.notes if "--drop language_instruction" in note.text] == [Kind.WARNING]


def test_task_replaces_a_dropped_instruction(edit):
    view = edit(task="push", drop="language_instruction")
    assert episode_task(view.read(0), view.schema) == "push" != task(1)


def test_edited_rlds_is_not_copied_record_by_record(tmp_path):
    episodio.convert(save_aligned(tmp_path / "in", "final-row"), tmp_path / "a", to="rlds")
    episodio.convert(tmp_path / "a", tmp_path / "b", flip="vertical", crop="24x8")
    before, after = (arrays(view_of(tmp_path / name).read(2)) for name in "ab")
    assert (after["observation/image"] == before["observation/image"][:, 4:12][:, ::-1]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "rewad"}, "Did you mean 'reward'"),
        ({"keep": [""]}, "needs the name"),
        ({"drop": "*"}, "No field"),
        ({"rename": "infos/contacts=reward"}, "both be named reward"),
        ({"rename": "infos/contacts=rewards,terminated=reward"}, "would be the reward"),
        ({"rename": "reward=../x"}, "cannot use"),
        ({"slice": "action/arm[0:4]"}, "has 3 elements"),
        ({"slice": "action/arm[3]"}, "has 3 elements"),
        ({"slice": "action/arm[2:1]"}, "has 3 elements"),
        ({"slice": "action[0]"}, "group or pattern"),
        ({"slice": "action/arm=0:2"}, r"FIELD\[ELEMENTS\]"),
        ({"slice": ["action/arm[0]", "action/arm[1]"]}, "twice"),
        ({"slice": "reward=action/arm[0]"}, "exists already"),
        ({"slice": "observation/image[0]"}, "--crop"),
        ({"join": "state=observation"}, "camera"),
        ({"join": "state=reward+language_instruction"}, "language_instruction cannot be joined"),
        ({"join": "reward=action"}, "exists already"),
        ({"cast": "reward=float"}, "Did you mean"),
        ({"cast": "language_instruction=int32"}, "not a fixed-size array"),
        ({"crop": "65x48"}, "64x48"),
        ({"crop": "60x40+5+0"}, "does not fit"),
        ({"crop": "60x40+5"}, "LEFT"),
        ({"resize": "wirst=8x8"}, "no camera 'wirst'"),
        ({"resize": "8x8,4x4"}, "once for each"),
        ({"resize": 8}, "WIDTHxHEIGHT"),
        ({"resize": "8x8", "keep": "reward"}, "found no camera"),
        ({"flip": "up"}, "vertical"),
        ({"swap_channels": "depth"}, "no colour camera 'depth'"),
        *(({"fps": fps}, "above 0") for fps in (0, -1, np.nan, np.inf, "fast", True)),
        *(({"task": text}, "as text") for text in ("", " ", 3)),
        ({"stride": 0}, "1 or more"),
    ],
)
def test_edits_that_cannot_be_made(edit, options, message):
    with pytest.raises(UsageError, match=message):
        edit(**options)


def test_options_survive_being_parsed_again():
    edits = Edits(crop="4x4+0+0", resize=(2, 2), slice="a[0]", join="b=c+d", split="x=0.5,y=50%", swap_channels=True)
    assert replace(edits) == edits


def test_a_cast_makes_episodes_of_unlike_types_alike(edit):
    view = edit(*({"action": np.ones(2, dtype)} for dtype in ("f4", "f8", "i8")), cast="action=float32")
    assert [arrays(episode)["action"].dtype for episode in view] == [np.float32] * 3
