import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.editing import (
    ALIGNMENTS,
    aligned_episode,
    arrays,
    assert_same,
    positions,
    save_aligned,
    view_of,
    view_over,
)
from support.episodes import ENDINGS, LENGTHS, save_episodes

from episodio.model.notes import Kind
from episodio.model.schema import Alignment
from episodio.transforms.alignment import realign


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(ALIGNMENTS, 2)))
def test_every_pair_of_alignments(tmp_path, source, target):
    view = realign(view_of(save_aligned(tmp_path / "a", source)), Alignment(target))
    assert [episode.ending for episode in view] == list(ENDINGS)
    for number, episode in enumerate(view):
        found, expected = arrays(episode), aligned_episode(target, number)
        if source == "transitions":
            for key in ("image", "position"):
                expected[key][-1] = expected[key][-2]
        if target == "final-row":
            expected["discount"][-1] = found["discount"][-1]  # Filler.
        assert_same(found, expected)
    told = {note.kind for note in view.notes if note.field == "position"}
    assert told == ({Kind.INVENTED} if source == "transitions" else {Kind.LOSS} if target == "transitions" else set())


def test_next_observations_carry_the_final_observation_there_and_back(tmp_path):
    view = view_of(save_aligned(tmp_path / "a", "arrival"))
    flat = realign(view, Alignment.TRANSITIONS, keep_next=True)
    assert_same(
        {"o": arrays(flat.read(2))["next_observation/position"]}, {"o": positions(2, np.arange(LENGTHS[2]) + 1)}
    )
    back = realign(flat, Alignment.ARRIVAL)
    assert not [note for note in back.notes if note.kind in (Kind.LOSS, Kind.INVENTED)]
    for number, episode in enumerate(back):
        assert_same(arrays(episode), aligned_episode("arrival", number))
        assert not episode.notes


@pytest.mark.parametrize("values", [np.arange(4.0), np.array(["room a", "room b", "room c", "room d"])])
def test_a_next_observation_that_is_not_the_next_row_is_a_loss(tmp_path, values):
    valid = {"observation/x": values[:3], "next_observation/x": values[1:], "action": np.ones(3)}
    source = save_episodes(tmp_path, [valid, {**valid, "next_observation/x": values[[3, 2, 1]]}])
    view = realign(view_of(source, boundaries="files"), Alignment.FINAL_ROW)  # Or the break would end an episode.
    assert [[note.kind for note in episode.notes] for episode in view] == [[], [Kind.LOSS]]


def test_values_that_go_with_the_extra_row_are_reported(tmp_path):
    view = view_over(tmp_path, {"action": np.ones(3), "task": np.array(["go", "go", "stop"])})
    view = replace(view, schema=replace(view.schema, alignment=Alignment.FINAL_ROW))
    notes = realign(view, Alignment.TRANSITIONS).read(0).notes
    assert {(note.kind, note.field) for note in notes} == {(Kind.LOSS, "action"), (Kind.LOSS, "task")}
