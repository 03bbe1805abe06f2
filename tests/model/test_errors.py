import errno
import pickle

import pytest
from support.episodes import save_episodes

import episodio
from episodio.containers.npz import NpzFile


def test_an_error_carries_its_file_episode_field_and_code(tmp_path):
    file = save_episodes(tmp_path) / "train/episode_2.npz"
    content = bytearray(file.read_bytes())
    content[content.index(b"observation/wrist.npy") - 60] ^= 1
    file.write_bytes(content)
    with pytest.raises(episodio.DataError) as raised:
        episodio.open(tmp_path)[2]["observation/image"]
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.file, error.episode, error.field, error.code) == (str(file), 2, "observation/image", "damage")
        assert str(error).startswith(f"{file}, episode 2, field observation/image: ")


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (MemoryError(), MemoryError),
        (OSError("Can't read data (memory allocation failed for chunk)"), MemoryError),
        (ImportError("libfoo.so"), ImportError),
        (TypeError("our mistake"), TypeError),
        (AttributeError("our mistake"), AttributeError),
        (PermissionError(errno.EACCES, "Permission denied"), episodio.DataError),
        (OSError(errno.EIO, "Input/output error"), episodio.DataError),
    ],
)
@pytest.mark.parametrize("command", ["convert", "check"])
def test_only_bad_bytes_are_damage(tmp_path, monkeypatch, fault, raised, command):
    source, stored = save_episodes(tmp_path / "source"), NpzFile.stored

    def failing(file, key):
        if (file.path.name, key) == ("episode_3.npz", "observation/wrist"):
            raise fault
        return stored(file, key)

    monkeypatch.setattr(NpzFile, "stored", failing)
    with pytest.raises(raised):
        episodio.check(source) if command == "check" else episodio.convert(source, tmp_path / "out", skip_bad=True)
    assert not (tmp_path / "out").exists()


def test_a_value_that_an_edit_cannot_take_is_not_skipped(tmp_path, cli):
    flags = ["--cast", "infos/contacts=int8", "--skip-bad"]
    error = cli("convert", save_episodes(tmp_path / "source"), "-o", tmp_path / "out", *flags, status=1).err
    assert "cannot be stored as int8" in error and "no episode is valid" not in error
