import pytest

import episodio
from episodio.engine.discovery import open_dataset


@pytest.fixture
def convert(tmp_path):
    """Returns the output, which is a new folder each time, and the conversion's losses as one text."""
    made = []

    def run(sources, to="lerobot", **options):
        made.append(tmp_path / f"output {len(made)}")
        conversion = episodio.convert(sources, made[-1], to=to, progress=False, **options)
        return made[-1], "\n".join(conversion.losses)

    return run


@pytest.fixture
def read():
    return lambda path: open_dataset(path, {})
