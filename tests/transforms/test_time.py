import numpy as np
import pytest
from support.editing import ALIGNMENTS, actions, arrays, positions, rewards, save_aligned, view_of, view_over
from support.episodes import ENDINGS, LENGTHS

from episodio.model.episode import ending_from_flags, episode_return
from episodio.model.errors import DataError, UsageError
from episodio.options.edits import Edits
from episodio.transforms.pipeline import edit_and_merge
from episodio.transforms.time import stride


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("step", [2, 3, 20])
def test_returns_and_endings_hold(tmp_path, alignment, step):
    view = stride(view_of(save_aligned(tmp_path / "a", alignment)), step)
    real = view.schema.alignment.transition_rows
    for number, episode in enumerate(view):
        found, length = arrays(episode), LENGTHS[number]
        kept = list(range(0, length, step))
        spans = [range(start, min(start + step, length)) for start in kept]
        assert (found["position"] == positions(number, kept + [length] * (alignment != "transitions"))).all()
        assert (found["action"][real] == actions(number, kept)).all()
        assert found["reward"][real].tolist() == [rewards(number, span).sum() for span in spans]
        assert found["discount"][real].tolist() == [0.5 ** len(span) for span in spans]
        assert episode_return(episode, view.schema) == rewards(number, range(length)).sum()
        assert ending_from_flags(found, view.schema) == episode.ending == ENDINGS[number]
        assert np.flatnonzero(found["is_first"]).tolist() == [0]
        assert np.flatnonzero(found["is_last"]).tolist() == [len(episode) - 1]


def test_next_observations_and_events_follow(tmp_path):
    steps = np.arange(5.0)
    episode = {"observations": steps, "next_observations": steps + 1, "actions": steps, "done": steps == 4}
    found = arrays(stride(view_over(tmp_path, episode), 3).read(0))
    assert found["next_observations"].tolist() == [3, 5]
    assert found["done"].tolist() == [False, True]


@pytest.mark.parametrize("reward", [np.uint8(200), np.float16(60000), True])
def test_sums_that_do_not_fit_are_refused_until_cast(tmp_path, reward):
    view = view_over(tmp_path, {"action": np.ones(4), "reward": np.full(4, reward)})
    with pytest.raises(DataError, match="--cast reward=float64"):
        stride(view, 2).read(0)
    widened = edit_and_merge([view], Edits(cast="reward=float64", stride=2))
    assert arrays(widened.read(0))["reward"].tolist() == [2 * float(reward)] * 2


@pytest.mark.parametrize(
    ("fps", "wanted", "kept"),
    [(30, 10, [0, 3, 6, 9]), (50, 30, [0, 2, 3, 5, 7, 8, 10]), (30, 30, list(range(11))), (29.97, 9.99, [0, 3, 6, 9])],
)
def test_resampling_keeps_the_nearest_steps(tmp_path, fps, wanted, kept):
    view = view_over(tmp_path, {"action": np.arange(11), "reward": np.ones(11)})
    view = edit_and_merge([view], Edits(fps=fps, resample=wanted))
    found = arrays(view.read(0))
    assert (found["action"].tolist(), found["reward"].sum(), view.schema.fps) == (kept, 11, wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "--fps"), ({"fps": 5}, "only lowers"), ({"fps": 30, "stride": 2}, "one of them")],
)
def test_resampling_that_cannot_be_done(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        edit_and_merge([view_over(tmp_path, {"action": np.ones(3)})], Edits(resample=10, **options))
