import errno
from itertools import count
from pathlib import Path

import pytest
from support.episodes import save_episodes
from support.lerobot_files import save_v3
from support.outputs import TARGETS

import episodio
from episodio import DataError
from episodio.engine.discovery import open_sources


def described(dataset):
    (view,) = open_sources([dataset], {})
    return repr(view.schema), list(view.table), view.notes


@pytest.mark.parametrize("target", TARGETS)
def test_a_fault_while_opening_never_gives_another_dataset(cli, tmp_path, monkeypatch, target):
    """Readers pass over damage, such as a spoilt manifest, to find what a dataset is. A fault is not damage."""
    name, flags = TARGETS[target]
    cli("convert", save_episodes(tmp_path / "source"), "-o", tmp_path / name, *flags)
    expected, plain_open = described(tmp_path / name), Path.open

    def faulty_open(path, *arguments, **keywords):
        if next(calls) == failing:
            raise OSError(errno.EIO, "Input/output error")
        return plain_open(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", faulty_open)
    for failing in count():
        calls = count()
        try:
            assert described(tmp_path / name) == expected
        except DataError as error:
            assert error.may_pass
        if next(calls) <= failing:
            break
    assert failing > 0


@pytest.mark.parametrize(("command", "failing"), [("check", "stats.json"), ("preview", ".mp4"), ("report", ".mp4")])
def test_a_fault_is_not_shown_as_a_defect_of_the_data(tmp_path, monkeypatch, command, failing):
    dataset, plain_open = episodio.open(save_v3(tmp_path / "data")), Path.open
    (tmp_path / "data/meta/stats.json").write_text("{}")

    def faulty_open(path, *arguments, **keywords):
        if path.name.endswith(failing) and path.is_relative_to(tmp_path / "data"):
            raise OSError(errno.EIO, "Input/output error")
        return plain_open(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", faulty_open)
    arguments = {"check": {}, "preview": {"output": tmp_path / "out.gif"}}.get(
        command, {"output": tmp_path / "out.html", "check": False}
    )
    with pytest.raises(DataError, match="Input/output error") as raised:
        getattr(episodio, command)(dataset, workers=1, progress=False, **arguments)
    assert raised.value.code == "transient"
