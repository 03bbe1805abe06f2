import json
import zipfile

import numpy as np
import pytest
from support.editing import view_of, view_over
from support.episodes import save_episodes

import episodio
from episodio.engine.progress import Console
from episodio.engine.select import select
from episodio.engine.workers import start_workers
from episodio.model.errors import UsageError
from episodio.options.io import RunOptions
from episodio.options.selection import Selection


def chosen(view, **options):
    with start_workers(RunOptions(workers=1)) as workers:
        return select(view, Selection(**options), workers, Console(quiet=True)).table.columns["number"].tolist()


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """Of lengths 5, 1, 9, 3, 12 and 2, with returns in the same order as those."""
    return view_of(save_episodes(tmp_path_factory.mktemp("selection")))


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ({"episodes": "0:2, 4"}, [0, 1, 4]),
        ({"episodes": "5,-2:,::4"}, [5, 4, 0]),
        ({"episodes": "4:100"}, [4, 5]),
        ({"episodes": 0}, [0]),
        ({"episodes": np.array([3, -1])}, [3, 5]),
        ({"episodes": slice(1, 3)}, [1, 2]),
        ({"where": "return > 1e6 and length < 9"}, [0, 3, 5]),
        ({"where": "2 < length <= 5 OR split = 'val' && not length > 2"}, [0, 3, 5]),
        ({"where": "ending != 'truncated'"}, [0, 3, 5]),
        ({"where": "'block 2' in task or 'return' in task"}, [2]),
        ({"where": "task == 'put block 3 in the \"café\" bowl'"}, [3]),
        ({"where": "episode % 2 == 1 and length not in [1, 2]"}, [3]),
        ({"where": "return / (length - 1) > 0 and -episode > -3"}, [0, 2]),
        ({"where": "'episode_4' in source or name == 'C:\\new'"}, [4]),
        ({"top": "50%"}, [0, 2, 4]),
        ({"top": "1%"}, [4]),
        ({"top": 100}, [0, 1, 2, 3, 4, 5]),
        ({"episodes": "1:", "where": "episode != 4", "top": 2}, [2, 3]),
    ],
)
def test_choosing(view, options, numbers):
    assert chosen(view, **options) == numbers


def test_top_prefers_the_earlier_of_equals_and_puts_nan_last(tmp_path):
    view = view_over(tmp_path, *({"reward": np.array([value])} for value in (np.nan, 1.0, -np.inf, 1.0)))
    assert [chosen(view, top=count) for count in (1, 3)] == [[1], [1, 2, 3]]


def test_what_the_scan_knows_is_not_read(view, monkeypatch):
    monkeypatch.delattr(type(view.sources[0].reader).__mro__[1], "read")
    assert chosen(view, episodes="3:", where="split == 'val' and episode > 4") == [5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"episodes": text}, "such as 0:10,15") for text in ("0-3", "", "a", "::0", 1.5, [True], [])),
        *(({"episodes": text}, "names no episode. There are 6") for text in ("6", "-7", "3:3", "0,9:12")),
        *(({"top": text}, "such as 10%") for text in ("0", "0%", "101%", 0.1, "-1", "nan%")),
        *(({"where": text}, "not a condition") for text in ("", "length >", "length > 1 # x", "(" * 5000, 3)),
        ({"where": "lenght > 3"}, "Did you mean 'length'"),
        ({"where": "split == val"}, "needs quotes"),
        ({"where": "ending != 'terminted'"}, "Did you mean 'terminated'"),
        ({"where": "length"}, "a condition is needed"),
        ({"where": "length > '3'"}, "a number is needed"),
        ({"where": "length in task"}, "text is needed"),
        ({"where": "len(task) > 3"}, "none of"),
        ({"where": "task.upper == 'A'"}, "none of"),
        ({"where": "length ** 2 > 3"}, "none of"),
        ({"where": "length > 100"}, "No episode meets"),
    ],
)
def test_requests_that_cannot_be_met(view, options, message):
    with pytest.raises(UsageError, match=message):
        chosen(view, **options)


def numbered(folder, count=5):
    episodes = [
        {"action": np.full(3, n), "reward": np.full(3, float(n)), "image": np.zeros((3, 8, 8, 3), "u1")}
        for n in range(count)
    ]
    return save_episodes(folder, episodes)


def written(path):
    return [int(episode["action"][0]) for episode in episodio.open(path)]


def damage(file, key):
    with zipfile.ZipFile(file) as archive:
        member = archive.getinfo(f"{key}.npy")
    content = bytearray(file.read_bytes())
    content[content.index(member.CRC.to_bytes(4, "little"), archive.start_dir)] ^= 1
    file.write_bytes(content)


def test_episodes_are_judged_before_they_are_edited(tmp_path):
    episodio.convert(numbered(tmp_path / "in"), tmp_path / "out", keep="action", stride=3, where="length == 3", top=2)
    assert (written(tmp_path / "out"), list(episodio.open(tmp_path / "out").features)) == ([3, 4], ["action"])


def test_no_reward_is_no_ranking(tmp_path):
    with pytest.raises(UsageError, match="by a reward that this dataset lacks"):
        chosen(view_over(tmp_path, {"action": np.ones(2)}), top=1)


def test_numbers_are_the_sources_and_damage_is_skipped_before_ranking(tmp_path, cli):
    source, output = numbered(tmp_path / "in", 6), tmp_path / "out"
    (source / "episode_1.npz").write_bytes(b"cut")
    damage(source / "episode_4.npz", "reward")
    damage(source / "episode_3.npz", "image")
    flags = ("--episodes", "1:5", "--where", "episode >= 2", "--top", "2", "--drop", "image", "--skip-bad", "--dedupe")
    cli("convert", source, "-o", output, *flags)
    manifest = json.loads((output / "episodio.json").read_text())
    assert written(output) == [2, 3]
    assert [skip["episode"] for skip in manifest["skipped"]] == [1, 4]
    assert manifest["options"].items() >= {"skip_bad": True, "dedupe": True, "episodes": "1:5", "top": "2"}.items()


def test_damage_outside_the_chosen_numbers_does_not_matter(tmp_path):
    source = numbered(tmp_path / "in")
    (source / "episode_1.npz").write_bytes(b"cut")
    episodio.convert(source, tmp_path / "out", episodes="2:", top=1)
    assert written(tmp_path / "out") == [4]


def test_an_instruction_that_is_replaced_still_chooses(tmp_path):
    options = {"where": "'block 2' in task", "drop": "language_instruction", "task": "stack"}
    episodio.convert(save_episodes(tmp_path / "in"), tmp_path / "out", **options)
    assert [(episode.length, episode.task) for episode in episodio.open(tmp_path / "out")] == [(9, "stack")]
