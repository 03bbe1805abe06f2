import pytest
from support.simulated import save_demonstrations

import episodio


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    return save_demonstrations(tmp_path_factory.mktemp("simulated") / "demonstrations")


@pytest.fixture
def convert(demonstrations, tmp_path):
    def run(trainer, source=demonstrations, name="robot", **options):
        return episodio.convert(source, tmp_path / name, trainer=trainer, progress=False, **options)

    return run
