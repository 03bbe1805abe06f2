import multiprocessing
import pickle

import numpy as np
import pytest
from support.editing import ALIGNMENTS, actions, positions, rewards, save_aligned
from support.episodes import ENDINGS, LENGTHS, make_episode, save_episodes, task
from support.frames import frame_numbers

import episodio
from episodio.codecs import images
from episodio.model.errors import DataError, UsageError


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return episodio.open(save_episodes(tmp_path_factory.mktemp("dataset")))


@pytest.fixture(scope="module", params=ALIGNMENTS)
def aligned(request, tmp_path_factory):
    return episodio.open(save_aligned(tmp_path_factory.mktemp("aligned") / "data", request.param))


@pytest.fixture(scope="module")
def rlds(dataset, tmp_path_factory):
    return episodio.open(episodio.convert(dataset, tmp_path_factory.mktemp("rlds") / "data", to="rlds").output)


@pytest.fixture
def decoded(monkeypatch):
    """A list that grows with each frame decoded."""
    calls, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    return calls


def lengths(dataset):
    return [episode.length for episode in dataset]


def test_a_dataset_is_a_sequence(dataset):
    assert (len(dataset), dataset.format, dataset.splits) == (6, "npz", {"train": 4, "val": 2})
    assert dataset.features["action/arm"] == {"dtype": "float32", "shape": (3,), "role": "action"}
    assert lengths(dataset) == lengths(reversed(dataset))[::-1] == list(LENGTHS)
    assert dataset[np.int64(-2)].length == 12
    assert lengths(dataset[1::2][::-1]) == [2, 3, 1]
    assert lengths(dataset[[4, 0, -1]]) == [12, 5, 2]
    assert lengths(dataset[np.array(LENGTHS) > 5]) == [9, 12]
    assert lengths(dataset.select(where="split == 'train'", top=2)) == [5, 9]
    assert len(dataset[[]]) == len(dataset.select(where="length > 99").map(dict)) == 0
    for key, error in ((6, IndexError), ([6], IndexError), ([True], IndexError), ("val", TypeError), (1.0, TypeError)):
        with pytest.raises(error):
            dataset[key]


def test_an_episode_is_a_mapping_of_arrays(dataset):
    episode, expected = dataset[3], make_episode(3, 3, "terminated")
    for found in (episode, pickle.loads(pickle.dumps(episode))):
        assert list(found) == list(expected)
        assert all(type(values) is np.ndarray and (values == expected[key]).all() for key, values in found.items())
    assert (episode.ending, episode.split, episode.task) == ("terminated", "train", task(3))
    assert "rewad" not in episode and episode.get("rewad") is None
    with pytest.raises(KeyError, match="Did you mean 'reward'"):
        episode["rewad"]
    with pytest.raises(ValueError, match="read-only"):
        episode["reward"][0] = 0


def test_only_the_frames_asked_for_are_decoded(rlds, decoded):
    episode = rlds[2]
    assert "observation/image" in episode and "uint8[9,48,64,3]" in repr(episode | {"reward": np.zeros(9)})
    assert frame_numbers(episode["observation/image", 4:6]) == [132, 133]
    assert len(decoded) == 2


def test_names_stay_text_in_a_notebook(tmp_path):
    dataset = episodio.open(save_episodes(tmp_path / "a&b", [{"<b>x": np.ones(2)}]))
    for thing in (dataset, dataset[0]):
        assert "&lt;b&gt;x" in thing._repr_html_() and "<b>" not in thing._repr_html_()
        assert "'<b>x': float64[" in repr(thing)
    assert "a&amp;b" in dataset._repr_html_()


def test_max_steps_cuts_any_format(aligned, tmp_path):
    source = aligned._view.sources[0].reader.path
    episodio.convert(source, tmp_path / "out", max_steps=4)
    for pieces in (episodio.open(source, max_steps=4), episodio.open(tmp_path / "out")):
        found = pieces.transitions()
        assert np.diff(np.flatnonzero(found["terminals"] | found["timeouts"]), prepend=-1).tolist() == [
            4,
            1,
            1,
            4,
            4,
            1,
            3,
            4,
            4,
            4,
            2,
        ]
        assert (found["rewards"] == aligned.transitions()["rewards"]).all()
    with pytest.raises(UsageError, match="max_steps cannot change"):
        episodio.convert(episodio.open(source, max_steps=4), tmp_path / "again", max_steps=2)


def test_map_keeps_the_alignment_and_pickles(aligned, tmp_path):
    doubled = aligned.map(lambda episode: episode | {"action": episode["action"] * 2, "task": "go", "lab": "north"})
    episodio.convert([pickle.loads(pickle.dumps(doubled[:2])), doubled[2:]], tmp_path / "out", to="rlds", verify=True)
    written = episodio.open(tmp_path / "out")
    assert (written.transitions()["actions"] == aligned.transitions()["actions"] * 2).all()
    assert [(e.task, e.attributes["lab"], e.ending) for e in written] == [("go", "north", ending) for ending in ENDINGS]


def test_map_decodes_nothing_that_it_leaves_alone(rlds, tmp_path, decoded):
    episodio.write(rlds.map(lambda episode: episode | {"reward": -episode["reward"]}), tmp_path / "out")
    assert not decoded
    assert (episodio.open(tmp_path / "out")[0]["reward"] == -rlds[0]["reward"]).all()


def test_map_may_give_new_fields_and_lengths(dataset):
    cut = dataset.map(lambda e: {"observation": {"x": e["reward", :2]}, "terminated": e["terminated", :2]})
    assert (lengths(cut), cut.features["observation/x"]["role"]) == ([2, 1, 2, 2, 2, 2], "observation")
    assert [episode.ending for episode in cut[[0, 5]]] == ["unknown", "terminated"]


def test_a_new_task_takes_over(dataset):
    assert dataset.map(lambda episode: episode | {"task": "tidy up"})[1].task == "tidy up"


def test_faults_in_a_function_are_named_and_never_skipped(dataset, rlds, tmp_path):
    failing = dataset.map(lambda episode: episode | {"x": episode["reward"] * (1 // (episode.length - 1))})
    with pytest.raises(UsageError, match="ZeroDivisionError on episode episode_1"):
        episodio.write(failing, tmp_path / "out", skip_bad=True)
    with pytest.raises(DataError, match=r"episode 1: field x is float64\[1\] here, but float64\[5\]"):
        dataset.map(lambda episode: {"x": np.eye(episode.length)})[1]
    with pytest.raises(UsageError, match="another split"):
        dataset.map(lambda episode: episode | {"split": "test"})
    with pytest.raises(DataError, match="field terminated denies"):
        dataset.map(lambda episode: episode | {"ending": "truncated"})
    with pytest.raises(UsageError, match="returned None"):
        dataset.map(lambda episode: None)
    with pytest.raises(UsageError, match="in some episodes but not in the first"):
        rlds.map(lambda e: e if e.length == 5 else e | {"observation/image": ~e["observation/image"]})[1]


def test_an_interrupted_map_is_never_resumed_by_another(dataset, tmp_path):
    def filling(value, fails):
        def function(episode):
            if fails and episode.length == 2:
                raise KeyboardInterrupt
            return {"action": np.full(episode.length, value)}

        return dataset.map(function)

    with pytest.raises(KeyboardInterrupt):
        episodio.write(filling(1, True), tmp_path / "out", workers=1, engine="threads")
    episodio.write(filling(2, False), tmp_path / "out")
    assert {int(episode["action"][0]) for episode in episodio.open(tmp_path / "out")} == {2}
    assert '"nonce"' not in (tmp_path / "out" / "episodio.json").read_text()


@pytest.mark.parametrize(
    ("horizon", "before", "after", "stride"), [(4, 0, None, 1), (4, 1, 2, 2), (3, 0, 0, 1), (1, 0, 0, 3)]
)
def test_windows_stay_inside_their_episode(aligned, horizon, before, after, stride):
    windows = pickle.loads(pickle.dumps(aligned.windows(horizon, pad_before=before, pad_after=after, stride=stride)))
    after = horizon - 1 if after is None else after
    starts = [
        (n, start) for n, length in enumerate(LENGTHS) for start in range(-before, length + after - horizon + 1, stride)
    ]
    assert len(windows) == len(starts)
    for window, (number, start) in zip(windows, starts, strict=True):
        wanted = start + np.arange(horizon)
        steps = wanted.clip(0, LENGTHS[number] - 1)
        assert window["is_pad"].tolist() == (steps != wanted).tolist()
        assert frame_numbers(window["image"]) == (64 * number + steps).tolist()
        assert (window["action"] == actions(number, steps)).all() and (window["reward"] == rewards(number, steps)).all()


def test_a_window_decodes_its_own_frames_once(rlds, decoded):
    windows = rlds.windows(4, keep="observation/image,language_instruction")
    window = windows[13]
    assert (frame_numbers(window["observation/image"]), len(decoded)) == ([135, 136, 136, 136], 2)
    assert window["language_instruction"] == task(2) and window["observation/image"].flags.writeable


def _sum_of_actions(windows, numbers, answers):
    answers.put([float(windows[number]["actions"].sum()) for number in numbers])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_windows_in_forked_workers_share_no_open_file(tmp_path):
    episodes = (
        {"observation": np.zeros((500, 2)), "action": np.random.default_rng(n).random((500, 64))} for n in range(24)
    )
    windows = episodio.open(episodio.write(episodes, tmp_path / "a.hdf5", format="d4rl").output).windows(2)
    numbers = np.random.default_rng(0).integers(0, len(windows), 60)
    expected = [float(windows[number]["actions"].sum()) for number in numbers]
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    workers = [context.Process(target=_sum_of_actions, args=(windows, numbers, answers), daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    assert [answers.get(timeout=120) for _ in workers] == [expected, expected]


@pytest.mark.parametrize("options", [{"horizon": 0}, {"pad_before": 4}, {"pad_after": -1}, {"keep": "nothing"}])
def test_windows_that_cannot_be_made(dataset, options):
    with pytest.raises(UsageError):
        dataset.windows(**{"horizon": 4, **options})


def test_transitions_are_the_same_in_every_alignment(aligned):
    def stacked(values, shift=0):
        return np.concatenate([values(number, np.arange(length) + shift) for number, length in enumerate(LENGTHS)])

    found, ends = aligned.transitions(), np.cumsum(LENGTHS) - 1
    assert list(found) == ["observations", "actions", "rewards", "terminals", "timeouts"]
    for key, values in (("observations", positions), ("actions", actions), ("rewards", rewards)):
        np.testing.assert_array_equal(found[key], stacked(values), strict=True)
    for key, ending in (("terminals", "terminated"), ("timeouts", "truncated")):
        assert np.flatnonzero(found[key]).tolist() == ends[np.array(ENDINGS) == ending].tolist()
    assert frame_numbers(aligned.transitions("image")["observations"][4:7].transpose(0, 2, 3, 1)) == [4, 64, 128]
    if aligned.alignment == "transitions":
        with pytest.raises(UsageError, match="does not hold position after each last action"):
            aligned.transitions(with_next=True)
    else:
        assert (aligned.transitions(with_next=True)["next_observations"] == stacked(positions, 1)).all()


def test_transitions_join_parts_and_refuse_two_cameras(dataset):
    found, first = dataset.transitions(), make_episode(0, 5)
    assert (found["actions"][:5] == np.hstack([first["action/arm"], first["action/gripper"]])).all()
    assert found["observations"].shape == (sum(LENGTHS), 5)
    with pytest.raises(UsageError, match="one camera"):
        dataset.transitions(["observation/image", "observation/wrist"])
