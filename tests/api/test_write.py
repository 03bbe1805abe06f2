import json
import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.editing import assert_same, save_aligned
from support.episodes import ENDINGS, frames, make_episodes, save_episodes
from support.frames import frame_numbers, numbered_frames

import episodio
from episodio.codecs import images
from episodio.model.errors import DataError, UsageError


def logs(count=3):
    for number in range(count):
        steps = np.arange(number + 2)
        yield {
            "observation": {"wrist": list(frames(0, number, steps)), "state": np.outer(steps, [1, 2]).astype("f4")},
            "action": [[number, step / 2] for step in steps.tolist()],
            "task": f"pick «{number}»",
            "operator": "ana",
            "attributes": {"goal": [number, 0.5]},
            "split": "val" if number == 2 else "train",
            "ending": "terminated" if number else "truncated",
        }


def test_logs_become_rlds_that_tfds_reads(tmp_path, tfds):
    output = tmp_path / "lab" / "1.0.0"
    episodio.write(logs(), output, format="rlds", verify=True)
    assert [path.name for path in output.parent.iterdir()] == ["1.0.0"]
    episode = tfds("with_tfds.read", output)["train"][1]
    assert frame_numbers(episode["steps/observation/wrist"]) == [64, 65, 66]
    assert episode["steps/action"].tolist() == [[1, 0], [1, 0.5], [1, 1]]
    assert list(episode["steps/language_instruction"]) == ["pick «1»".encode()] * 3
    assert episode["steps/is_terminal"].tolist() == [False, False, True]
    assert (episode["operator"], episode["goal"].tolist()) == (b"ana", [1, 0.5])
    assert episodio.open(output).splits == {"train": 2, "val": 1}


def test_logs_become_lerobot(tmp_path):
    episodio.write(logs(), tmp_path / "out", format="lerobot", fps=15)
    dataset = episodio.open(tmp_path / "out")
    assert (dataset.fps, dataset[2].task) == (15, "pick «2»")
    assert frame_numbers(dataset[2]["observation.images.wrist"]) == [128, 129, 130, 131]


def test_values_and_endings_are_exact(tmp_path):
    episodio.write(iter(make_episodes()), tmp_path / "out", format="npz", lossless=True)
    for found, given, ending in zip(episodio.open(tmp_path / "out"), make_episodes(), ENDINGS, strict=True):
        assert_same(dict(found), given)
        assert found.ending == ending


def test_an_iterable_can_be_verified(tmp_path):
    assert episodio.write([GOOD], tmp_path / "out", format="npz", verify=True).episodes == 1


def test_steps_as_dicts_and_reused_buffers(tmp_path):
    def episodes():
        buffer = np.zeros((2, 1), ">f4")
        for number, reward in enumerate((0, 0.5, 1)):
            buffer[:] = number
            steps = [{"observation": {"x": row}, "action": [0.0], "reward": reward} for row in buffer]
            yield {"steps": steps} if number else steps

    episodio.write(episodes(), tmp_path / "out", format="npz", task="reach")
    found = [(e["observation/x"].tolist(), e["reward"].tolist(), e.task) for e in episodio.open(tmp_path / "out")]
    assert found == [([[n], [n]], [n / 2] * 2, "reach") for n in range(3)]


def test_one_more_observation_than_actions_is_the_final_one(tmp_path):
    def episode(steps, observations):
        flags = np.arange(steps) == steps - 1
        return {
            "observations": np.arange(observations, dtype="f4"),
            "actions": np.ones(steps, "f4"),
            "terminations": flags,
            "task": "go",
        }

    episodio.write([episode(2, 3), episode(1, 2)], tmp_path / "out", format="rlds")
    found = episodio.open(tmp_path / "out").transitions(with_next=True)
    assert (found["observations"].ravel().tolist(), found["next_observations"].ravel().tolist()) == (
        [0, 1, 0],
        [1, 2, 1],
    )
    assert (found["terminals"].tolist(), found["actions"].all()) == ([False, True, True], True)
    with pytest.raises(DataError, match="episode 1: field actions has 2 rows for 2 observations"):
        episodio.write([episode(2, 3), episode(2, 2)], tmp_path / "other", format="rlds")


GOOD = {"action": np.ones((2, 3), "f4"), "count": np.arange(2), "lab": "north"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": np.ones((2, 4), "f4")}, r"field action is float32\[4\] here, but float32\[3\]"),
        ({"action": np.ones((2, 3))}, r"field action is float64\[3\] here"),
        ({"count": [0.5, 1]}, r"field count is float64\[\] here"),
        ({"lab": 3}, r"field lab is int64\[\] here"),
        ({"extra": [1, 2]}, "field extra is not in the first"),
        ({"count": 1}, "field count is missing"),
        ({"count": np.arange(3)}, "its fields differ in length: 2 rows in action; 3 rows in count"),
        ({"action": [], "count": []}, "it has no steps"),
        ({"action": [[1, 2, 3], [1]]}, "field action is not an array with one shape"),
        ({"count": [1, None]}, "field count: it holds NoneType, int"),
        ({"count": [1, "2"]}, "field count: it holds int, str"),
        ({"count": [1j, 2]}, "field count: it holds complex128"),
        ({"count": [{"a": 1}, {"b": 1}]}, "field count/a is in only one of steps 0 and 1"),
        ({"ending": "done"}, "its ending is 'done'"),
        ({"..": [1, 2]}, "the name '..' is not usable"),
    ],
)
def test_a_later_episode_that_differs_is_named_and_nothing_is_left(tmp_path, changes, message):
    with pytest.raises(DataError, match=f"^episode 2: {message}"):
        episodio.write([GOOD, GOOD, {**GOOD, **changes}], tmp_path / "new" / "out", format="npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        ([], {}, "no episodes"),
        ([np.ones(3)], {}, "of type ndarray"),
        (GOOD, {}, "in a list"),
        ("folder", {}, "use convert"),
        ([{**GOOD, "is_terminal": [0, 0], "ending": "terminated"}], {}, "field is_terminal denies"),
        ([GOOD], {"format": None}, "which format"),
        ([GOOD], {"format": "rdls"}, "Did you mean 'rlds'"),
        ([GOOD], {"fsp": 3}, "Did you mean 'fps'"),
        ([GOOD], {"alignment": "dreamer"}, "arrival"),
    ],
)
def test_calls_that_cannot_be_met(tmp_path, episodes, options, message):
    with pytest.raises(episodio.EpisodioError, match=message):
        episodio.write(episodes, tmp_path / "out", **{"format": "npz", **options})


def test_a_refusal_comes_before_the_iterable_is_used_up(tmp_path):
    episodes = logs()
    with pytest.raises(UsageError, match="--overwrite"):
        episodio.write(episodes, save_episodes(tmp_path / "out"), format="rlds")
    assert len(list(episodes)) == 2


def test_an_error_in_the_generator_is_its_own(tmp_path):
    with pytest.raises(ZeroDivisionError):
        episodio.write(({"action": [1 / number]} for number in (1, 0)), tmp_path / "out", format="npz")
    assert not list(tmp_path.iterdir())


def test_what_a_killed_run_left_is_cleared(tmp_path):
    stale = tmp_path / ".out.episodio-spool" / "episodes"
    save_episodes(stale)
    episodio.write([GOOD], tmp_path / "out", format="npz")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    "derive",
    [lambda d: d, lambda d: d.map(dict), list, lambda d: ({"action": episode["reward"]} for episode in d)],
    ids=["dataset", "map", "list", "generator"],
)
def test_a_source_is_never_overwritten(tmp_path, derive):
    source = save_episodes(tmp_path / "in")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.npz")}
    with pytest.raises(UsageError, match="a file of a source"):
        episodio.write(derive(episodio.open(source)), source, format="npz", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.npz")} == before


def test_episodes_of_a_dataset_keep_their_alignment(tmp_path):
    source = episodio.open(save_aligned(tmp_path / "in", "arrival"))
    episodio.write((episode | {"task": "go"} for episode in source), tmp_path / "a", format="rlds")
    with pytest.raises(UsageError, match='alignment="arrival"'):
        episodio.write(map(dict, source), tmp_path / "b", format="rlds")
    episodio.write(map(dict, source), tmp_path / "b", format="rlds", alignment="arrival")
    for name in "ab":
        assert_same(episodio.open(tmp_path / name).transitions(), source.transitions())


def test_memory_does_not_grow_with_the_episodes(tmp_path):
    def peak(count):
        tracemalloc.start()
        try:
            episodes = ({"action": np.full((128, 1024), float(number))} for number in range(count))
            episodio.write(episodes, tmp_path / str(count), format="npz", workers=1, engine="threads")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(48) < peak(4) + 8 * 2**20  # An episode is 1 MiB.


def test_other_processes_read_the_spool_and_run_a_lambda(tmp_path):
    episodio.write(logs(), tmp_path / "a", format="npz", engine="processes", workers=2)
    negated = episodio.open(tmp_path / "a").map(lambda episode: episode | {"action": -episode["action"]})
    episodio.write(negated, tmp_path / "b", engine="processes", workers=2)
    assert episodio.open(tmp_path / "b")[1]["action"].tolist() == [[-1, 0], [-1, -0.5], [-1, -1]]


@pytest.mark.parametrize("codec", ["jpeg", "png"])
@pytest.mark.parametrize(
    ("format", "options"), [("rlds", {}), ("lerobot", {"images": "frames", "fps": 10}), ("minari", {})]
)
def test_image_files_are_a_camera_and_are_copied(tmp_path, codec, format, options):
    files = [images.encode(frame, codec) for frame in numbered_frames(range(5))]
    episodes = [
        {"observation": {"front": some}, "action": np.ones((len(some) - 1, 2), "f4")} for some in (files[:2], files[2:])
    ]
    episodio.write(episodes, tmp_path / "out", format=format, verify=True, **options)
    dataset = episodio.open(tmp_path / "out")
    (key,) = (key for key, feature in dataset.features.items() if feature["role"] == "observation")
    assert frame_numbers(dataset[1][key][:2]) == [2, 3]
    if (format, codec) != ("minari", "png"):
        assert dataset[1]._stored.columns[key].payloads()[:2] == files[2:4]


def test_an_image_file_that_is_cut_short_names_its_episode(tmp_path):
    whole = images.encode(numbered_frames([0])[0], "jpeg")
    with pytest.raises(DataError, match="episode 1, field image: a JPEG frame is cut short"):
        episodio.write([{"image": [whole] * 2}, {"image": [whole, whole[:-30]]}], tmp_path / "out", format="npz")


def recorded(path, format="lerobot", **options):
    episodio.write([{"action": np.ones((4, 2), "f4"), "task": "go"}] * 2, path, format=format, **options)
    return episodio.open(path)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"fps": 50}, "frame rate: 10 against 50"),
        ({"names": ["action=y,x"]}, r"action: elements named \('x', 'y'\) against \('y', 'x'\)"),
    ],
)
def test_episodes_whose_datasets_mean_other_things_are_refused(tmp_path, other, message):
    usual = {"fps": 10, "names": ["action=x,y"]}
    unnamed, first = recorded(tmp_path / "unnamed", fps=10), recorded(tmp_path / "a", **usual)
    with pytest.raises(DataError, match=f"(?s)^episode 4: .*{tmp_path / 'b'}.*{message}.*merge"):
        episodio.write([*unnamed, *first, *recorded(tmp_path / "b", **usual | other)], tmp_path / "out", format="npz")
    assert not (tmp_path / "out").exists()


def test_metadata_on_which_episodes_disagree_is_a_loss(tmp_path):
    a, b = (recorded(tmp_path / name, fps=10, robot_type=name) for name in "ab")

    def written(name, episodes, **options):
        losses = episodio.write(episodes, tmp_path / name, format="lerobot", **options).losses
        return json.loads((tmp_path / name / "meta/info.json").read_text())["robot_type"], losses

    robot, (loss,) = written("mixed", [*a, *b, *episodio.open(tmp_path / "a")])
    assert not robot and "robot_type" in loss
    assert written("given", [*a, *b], robot_type="c", lossless=True) == ("c", [])
    assert written("same", [*a, *episodio.open(tmp_path / "a")], lossless=True) == ("a", [])


def test_a_frame_rate_that_only_some_episodes_have_is_named(tmp_path):
    none, slow, fast = (recorded(tmp_path / str(fps), "npz", fps=fps) for fps in (None, 10, 50))
    assert "their 10 is taken for all" in episodio.write([*none, *slow], tmp_path / "a", format="npz").plan
    assert "taken for all" not in episodio.write([*none, *slow], tmp_path / "b", format="lerobot", fps=10).plan
    (loss,) = episodio.write([*slow, *fast], tmp_path / "c", format="lerobot", fps=10).losses
    assert "recorded at 50" in loss


@pytest.mark.parametrize("first", [dict, lambda episode: episode], ids=["dicts", "episodes"])
def test_dicts_from_a_later_dataset_whose_rows_lie_otherwise_are_refused(tmp_path, first):
    def both(*alignments):
        yield from map(first, episodio.open(tmp_path / alignments[0]))
        yield from map(dict, episodio.open(tmp_path / alignments[1]))

    for alignment in ("transitions", "arrival"):
        save_aligned(tmp_path / alignment, alignment)
    with pytest.raises(UsageError, match=rf"^Episode {len(ENDINGS)} is made from .*arrival, whose rows.*merge\(\)"):
        episodio.write(both("transitions", "arrival"), tmp_path / "out", format="npz")
    assert episodio.write(both("transitions", "transitions"), tmp_path / "out", format="npz").losses == []


def test_episodes_bring_their_losses_and_documents(tmp_path):
    recorded(source := tmp_path / "in", fps=10)
    (source / "episodio.json").unlink()
    table = pq.read_table(file := next(source.glob("data/*/*.parquet")))
    times = pa.array(table["timestamp"].to_numpy() + np.float32(0.03) * (np.arange(8) > 5))
    pq.write_table(table.set_column(table.schema.get_field_index("timestamp"), "timestamp", times), file)
    for name in ("LICENSE", "episode_0.txt"):
        (source / name).write_text(name)
    dataset = episodio.open(source)
    whole = episodio.write(dataset, tmp_path / "whole").losses
    episodes = [pickle.loads(pickle.dumps(episode[:] | {"task": "stop"})) for episode in reversed(dataset)]
    losses = episodio.write(episodes, tmp_path / "out", format="lerobot", verify=True).losses
    assert "timestamp" in whole[0] and losses == ["loss: episode_0.txt: this file is not carried over", *whole]
    assert (tmp_path / "out/LICENSE").read_text() == "LICENSE" and not (tmp_path / "out/episode_0.txt").exists()
    with pytest.raises(DataError, match=r"(?s)--lossless cannot be met.*timestamp"):
        episodio.write(iter(dataset), tmp_path / "exact", format="lerobot", lossless=True, drop=["episode_0.txt"])


def test_a_loss_is_not_taken_back_by_a_writer_that_cannot_reach_the_source(tmp_path):
    episodio.write([{"action": [0.5], "subtask_index": [0], "task": "go"}], tmp_path / "in", format="lerobot", fps=10)
    (tmp_path / "in/meta/subtasks.jsonl").write_text('{"subtask_index": 0, "subtask": "reach"}\n')
    (loss,) = episodio.write(iter(episodio.open(tmp_path / "in")), tmp_path / "out", format="lerobot").losses
    assert "meta/subtasks.jsonl" in loss


def test_whole_numbers_beyond_int64_stay_whole(tmp_path):
    ids = [[2**63 + 1, 1], [2**64 - 1, 0]]
    episode = {"id": ids, "large": [2**60, 1e300], "unmasked": np.ma.array([1.0, 2.0], mask=[0, 0])}
    episodio.write([episode], tmp_path / "out", format="npz")
    found = episodio.open(tmp_path / "out")[0]
    assert found["id"].dtype == np.uint64
    assert {key: values.tolist() for key, values in found.items()} == episode | {"unmasked": [1, 2]}


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1700000000000000001, 0.5], "1700000000000000001"),
        ([2**63 + 1, -1], "9223372036854775809"),
        ([np.array([2**53 + 1]), np.array([0.5])], "9007199254740993"),
        (np.array([np.int64(-(2**53) - 1), 0.5], object), "-9007199254740993"),
        (np.ma.array([1.0, 999.0], mask=[0, 1]), "masked"),
        (list(np.ma.array([[1.0], [999.0]], mask=[[0], [1]])), "masked"),
        ([[1.0], [np.ma.masked]], "masked"),
    ],
)
def test_values_that_an_array_would_change_are_refused(tmp_path, values, message):
    with pytest.raises(DataError, match=f"^episode 0: field x: it holds {message}"):
        episodio.write([{"x": values}], tmp_path / "out", format="npz")


def test_image_files_are_checked_without_holding_their_pixels(tmp_path):
    file = images.encode(np.zeros((480, 640, 3), np.uint8), "jpeg")
    episodio.write([{"image": [file]}], tmp_path / "imports", format="rlds")
    tracemalloc.start()
    try:
        episodio.write([{"image": [file] * 100}], tmp_path / "out", format="rlds", workers=1, engine="threads")
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20  # The pixels are 88 MiB.
    finally:
        tracemalloc.stop()
    with pytest.raises(DataError, match=r"^episode 1.*a JPEG frame cannot be decoded"):
        episodio.write([{"image": [file]}, {"image": [file[:-900] + file[-2:]]}], tmp_path / "bad", format="rlds")
