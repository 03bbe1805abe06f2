import pytest
from support.episodes import LENGTHS, save_episodes

import episodio


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("source"))


@pytest.mark.parametrize("function", [episodio.index, episodio.check, episodio.stats])
def test_a_dataset_stands_for_its_path_and_selection(source, function):
    assert function(episodio.open(source)[[4, 2]]) == function(source, episodes="4,2")


def test_a_mapped_dataset_is_described_and_compared_as_it_is(source):
    dataset = episodio.open(source)[[4, 2]]
    doubled = dataset.map(lambda episode: episode | {"reward": episode["reward"] * 2})
    assert episodio.info(doubled)["steps"] == LENGTHS[4] + LENGTHS[2]
    assert episodio.diff(source, dataset, episodes="4,2")["equal"]
    assert episodio.diff(dataset, doubled)["differing_by_field"] == {"reward": 2}


def test_a_dataset_is_shown_as_its_selection_is(source, tmp_path):
    dataset = episodio.open(source)[:2]
    ours = episodio.preview(dataset, tmp_path / "a.png")
    assert ours.read_bytes() == episodio.preview(source, tmp_path / "b.png", episodes="0:2").read_bytes()
    assert episodio.report(episodio.open(source)[4:], tmp_path / "a.html").read_text().count('id="data-clip-') == 2


def test_every_command_obeys_max_steps(source):
    assert [row["length"] for row in episodio.index(source, max_steps=5)] == [5, 1, 5, 4, 3, 5, 5, 2, 2]
    assert [
        function(source, max_steps=5)["episodes"] for function in (episodio.info, episodio.check, episodio.stats)
    ] == [9] * 3


def test_a_mapped_dataset_is_cut_after_the_function(source, tmp_path):
    mapped = episodio.open(source)[4:5].map(lambda episode: episode | {"left": range(episode.length, 0, -1)})
    episodio.write(mapped, tmp_path / "out", max_steps=5)
    assert [left for episode in episodio.open(tmp_path / "out") for left in episode["left"]] == list(range(12, 0, -1))
