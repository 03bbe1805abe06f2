from dataclasses import replace

import numpy as np
import pytest
from support.editing import actions, arrays, positions, save_aligned, view_of, view_over
from support.episodes import LENGTHS, frames, make_episode, save_episodes
from support.frames import frame_numbers

import episodio
from episodio.model.errors import DataError
from episodio.model.notes import Kind
from episodio.options.edits import Edits
from episodio.transforms.merge import merge
from episodio.transforms.pipeline import edit_and_merge


def described(view, **changes):
    return replace(view, schema=replace(view.schema, **changes))


def test_splits_and_order_are_kept(tmp_path, cli):
    for name, numbers in (("b", (0, 1, 2)), ("a", (3, 4, 5))):
        save_episodes(tmp_path / name, [make_episode(n, n + 1) for n in numbers], ("train", "train", "val"))
    cli("merge", tmp_path / "b", tmp_path / "a", "-o", tmp_path / "out")
    found = [(episode.split, episode.length) for episode in episodio.open(tmp_path / "out")]
    assert found == [("train", 1), ("train", 2), ("train", 4), ("train", 5), ("val", 3), ("val", 6)]


def test_every_difference_is_named_and_can_be_edited_away(tmp_path):
    one = view_over(tmp_path / "a", {"action": np.ones((2, 3), "f4"), "pos": np.ones(2), "extra": np.ones(2)})
    other = view_over(tmp_path / "b", {"action": np.ones((3, 4)), "position": np.ones(3)})
    with pytest.raises(DataError) as refusal:
        merge([one, other])
    for line in ("action: float32[3] against float64[4]", "extra: only in the first", "position: only in the second"):
        assert line in str(refusal.value)
    edits = Edits(drop="extra", rename="pos=position", cast="action=float32", slice="action[:3]")
    assert [arrays(e)["action"].shape for e in edit_and_merge([one, other], edits)] == [(2, 3), (3, 3)]


def test_cameras_of_two_sizes_are_merged_only_by_resize(tmp_path):
    views = [
        view_over(tmp_path / str(n), {"image": frames(0, n, [0, 1], side, side)}) for n, side in enumerate((16, 32))
    ]
    with pytest.raises(DataError, match=r"(?s)uint8\[16,16,3\] against uint8\[32,32,3\].*--resize"):
        merge(views)
    merged = edit_and_merge(views, Edits(resize="24x24"))
    assert [frame_numbers(arrays(episode)["image"]) for episode in merged] == [[0, 1], [64, 65]]


def test_frame_rates(tmp_path):
    view = view_over(tmp_path, {"action": np.arange(6)})
    fast, slow = described(view, fps=30), described(view, fps=10)
    with pytest.raises(DataError, match="30 against 10"):
        merge([fast, slow])
    assert [len(episode) for episode in edit_and_merge([fast, slow], Edits(resample=10))] == [2, 6]
    assert [note.kind for note in merge([view, fast]).notes] == [Kind.INVENTED]
    assert Kind.INVENTED not in [note.kind for note in edit_and_merge([view, fast], Edits(fps=30)).notes]


@pytest.mark.parametrize(
    "alignments", [("arrival", "final-row"), ("final-row", "transitions"), ("transitions", "arrival")]
)
def test_rows_that_lie_differently_are_brought_into_line(tmp_path, alignments):
    merged = merge([view_of(save_aligned(tmp_path / alignment, alignment)) for alignment in alignments])
    assert merged.schema.alignment == ("transitions" if "transitions" in alignments else "final-row")
    for position, episode in enumerate(merged):
        number, found = position % len(LENGTHS), arrays(episode)
        steps = range(LENGTHS[number])
        assert np.array_equal(found["action"][merged.schema.alignment.transition_rows], actions(number, steps))
        assert np.array_equal(found["position"][: len(steps)], positions(number, steps))


def test_agreed_metadata_survives_and_disagreement_is_a_loss(tmp_path):
    view, shared = view_over(tmp_path, {"action": np.ones(2)}), {"limits": np.arange(2), "score": float("nan")}
    merged = merge([described(view, metadata={**shared, "robot": name}) for name in ("ur5", "panda")])
    assert merged.schema.metadata.keys() == {"limits", "score", "robot"}
    assert [(note.kind, "robot" in note.text) for note in merged.notes] == [(Kind.LOSS, True)]
