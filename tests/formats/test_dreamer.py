import numpy as np
import pytest
from support.episodes import coded, make_dreamer_episode, save_episodes
from support.reading import LFS_POINTER, arrays_of, cut, scribble, skipped_episodes, view_of
from support.recordings import resave, save_dreamer
from support.records import episode_numbers, small_episode

import episodio
from episodio import DataError


def test_written_files_suit_dreamers_loader(tmp_path):
    episodio.convert(
        save_episodes(tmp_path / "source", [small_episode(n, n + 1) for n in range(12)]), tmp_path / "out", to="dreamer"
    )
    files = sorted((tmp_path / "out").glob("*.npz"), key=str)
    assert [int(file.stem.rpartition("-")[2]) for file in files] == list(range(1, 13))
    with np.load(files[3]) as episode:
        assert sorted(episode) == ["action", "image", "is_first", "is_last", "is_terminal", "reward"]
        assert {len(column) for column in episode.values()} == {5}
        np.testing.assert_array_equal(episode["action"], [[0, 0], *coded(3, 3, range(4), 2)])


@pytest.mark.parametrize("without", [(), ("discount",), ("is_terminal",), ("is_first", "is_last", "is_terminal")])
def test_endings_come_from_either_key(tmp_path, without):
    save_dreamer(tmp_path, without=without)
    view = view_of(tmp_path)
    assert view.schema.format == "dreamer"
    assert [episode.ending for episode in view] == ["truncated", "terminated", "truncated"]


@pytest.mark.parametrize("absent", ["discount", "is_terminal"])
def test_a_key_that_some_files_lack_is_derived_and_reported(tmp_path, absent):
    save_dreamer(tmp_path / "in", (3,))
    save_dreamer(tmp_path / "in", (4, 4), without=[absent], first=1)
    (loss,) = episodio.convert(tmp_path / "in", tmp_path / "out").losses
    assert loss.startswith(f"invented: {absent}: is absent") and loss.endswith("(in 2 episodes)")
    np.testing.assert_equal(arrays_of(tmp_path / "out")[1], make_dreamer_episode(1, 4, "terminated"))


def test_drq_v2_replay(samples):
    view = view_of(samples / "drqv2")
    assert (view.schema.format, view.schema.fields["observation"].image) == ("dreamer", "chw")
    for ours, file in zip(arrays_of(samples / "drqv2"), sorted((samples / "drqv2").rglob("*.npz")), strict=True):
        with np.load(file) as theirs:
            np.testing.assert_equal(ours, dict(theirs))


def test_the_same_keys_in_rlds_order_are_not_shifted(tmp_path):
    episode = small_episode(0) | {"reward": np.ones(3), "is_terminal": np.zeros(3, bool)}
    assert view_of(save_episodes(tmp_path, [episode])).schema.format == "npz"


@pytest.mark.parametrize("without", [(), ("discount",), ("discount", "is_terminal", "reward")])
def test_a_dreamer_v3_chunk_without_its_name_is_refused(tmp_path, cli, without):
    episode = {key: column for key, column in make_dreamer_episode(0, 3).items() if key not in without}
    np.savez(tmp_path / "renamed.npz", **episode, stepid=np.zeros((4, 20), np.uint8))
    error = cli("convert", tmp_path, "-o", tmp_path / "out", "--to", "rlds", status=1).err
    assert "renamed.npz" in error and "DreamerV3 replay chunk" in error


def test_an_episode_that_starts_in_mid_file_is_refused(tmp_path):
    resave(save_dreamer(tmp_path)[1], is_first=np.array([False, True, False]))
    with pytest.raises(DataError, match=r"episode 1: is_first is set in mid-file.*DreamerV3"):
        arrays_of(tmp_path)


DAMAGE = {
    "cut": (lambda file: cut(file, 500), "cannot be read"),
    "emptied": (lambda file: cut(file, 0), "empty"),
    "flipped": (lambda file: scribble(file, 150), "field image"),
    "pointer": (lambda file: file.write_bytes(LFS_POINTER), "git lfs pull"),
    "short column": (lambda file: resave(file, reward=np.zeros(1, np.float32)), "differ in length"),
    "lost column": (lambda file: resave(file, position=None), "position is missing"),
    "other shape": (lambda file: resave(file, position=np.zeros((4, 9), np.float32)), "float32[9]"),
}


@pytest.mark.parametrize("bad", [0, 2])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_can_be_skipped(tmp_path, cli, kind, bad):
    spoil, phrase = DAMAGE[kind]
    file, out = save_dreamer(tmp_path / "in", (3, 3, 3, 3))[bad], tmp_path / "out"
    spoil(file)
    error = cli("convert", tmp_path / "in", "-o", out, status=1).err.splitlines()[-1]
    assert file.name in error and phrase in error and not out.exists()
    assert f"{file.name}, episode {bad}" in cli("convert", tmp_path / "in", "-o", out, "--skip-bad").err
    assert episode_numbers(out) == [number for number in range(4) if number != bad]
    assert skipped_episodes(out / "episodio.json") == [bad]


def test_many_damaged_files_before_the_first_valid_one(tmp_path, cli):
    for file in save_dreamer(tmp_path / "in", [1] * 20)[:19]:
        file.write_bytes(LFS_POINTER)
    cli("convert", tmp_path / "in", "-o", tmp_path / "out", "--skip-bad")
    assert episode_numbers(tmp_path / "out") == [19]


def test_ordinary_mess(tmp_path):
    folder = tmp_path / "mes épisodes"
    for file in save_dreamer(folder):
        with np.load(file) as stored:
            resave(
                file,
                reward=stored["reward"][:, None].astype(">f4"),
                is_last=stored["is_last"] * 1.0,
                action=np.asfortranarray(stored["action"]),
            )
        file.with_name(f"._{file.name}").write_bytes(b"\0")
        file.rename(file.with_suffix(".NPZ")).chmod(0o444)
    episodio.convert(f"{folder}/", tmp_path / "out")
    np.testing.assert_equal(arrays_of(tmp_path / "out")[1], make_dreamer_episode(1, 2, "terminated"))


@pytest.mark.parametrize(
    ("terminal", "zero", "is_lost"), [([4], [], True), ([], [4], True), ([2], [], True), ([4], [4], False)]
)
def test_an_append_loses_a_terminal_flag_that_the_discount_does_not_tell(tmp_path, terminal, zero, is_lost):
    save_dreamer(big := tmp_path / "big", (3,), without=["is_terminal"])
    (file,) = save_dreamer(tmp_path / "new", (4,), first=1)
    resave(file, is_terminal=np.isin(range(5), terminal), discount=np.float32(~np.isin(range(5), zero)))
    if is_lost:
        with pytest.raises(DataError, match=r"(?s)episode 0.*--lossless.*loss: is_terminal"):
            episodio.convert(file.parent, big, append=True, lossless=True)
    losses = episodio.convert(file.parent, big, append=True, verify=True).losses
    assert [loss.startswith("loss: is_terminal") for loss in losses] == [True] * is_lost


def test_an_append_loses_no_flag_that_the_source_never_had(tmp_path):
    save_dreamer(tmp_path / "big", (3,), without=["is_terminal"])
    files = save_dreamer(tmp_path / "new", (4, 4), without=["is_terminal"], first=1)
    resave(files[1], discount=np.float32([1, 1, 0, 1, 1]))
    assert episodio.convert(tmp_path / "new", tmp_path / "big", append=True, lossless=True).losses == []
