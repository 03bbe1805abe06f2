import errno
from itertools import count
from pathlib import Path

import pytest
from support.episodes import save_episodes
from support.outputs import TARGETS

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
