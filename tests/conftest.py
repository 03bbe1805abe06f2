import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from oracles.install import is_installed
from support.forks import Forks
from support.oracle import OFFLINE, Oracle
from support.s3 import S3Server

from episodio.cli.main import main

os.environ.update(OFFLINE)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EPISODIO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("EPISODIO_SAMPLES"):
        pytest.skip("set EPISODIO_SAMPLES to the folder of sample datasets")
    return Path(os.environ["EPISODIO_SAMPLES"])


@pytest.fixture(scope="session")
def oracle(tmp_path_factory):
    """oracle(NAME) gives the environment that tests/oracles/NAME.txt lists.

    `make test` installs "tfds" alone, so tests that use another are marked `conformance`.
    Functions that fork get a process of their own, since a fork may hang once others have started threads.
    """
    started = {}

    def get(name, forks=False):
        if not is_installed(name):
            pytest.fail(f"the {name} oracle is not installed: run tests/oracles/install.py {name}")
        if (name, forks) not in started:
            started[name, forks] = Oracle(name, tmp_path_factory.mktemp("oracle") / f"{name}.log")
        return started[name, forks]

    yield get
    for running in started.values():
        running.close()


@pytest.fixture(scope="session")
def tfds(oracle):
    """The current TFDS, and zarr 2."""
    return oracle("tfds")


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    server = Forks(tmp_path_factory.mktemp("forks") / "output.txt")
    yield server
    server.close()


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    """The URL of a new, empty bucket."""
    return s3_server.new_bucket()
