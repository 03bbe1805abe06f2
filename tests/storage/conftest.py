import socket
from types import SimpleNamespace

import fsspec
import pytest
from support.stores import Gcs, Hub

from episodio.storage import remote


@pytest.fixture(scope="session")
def stand_ins():
    servers = {"hf": Hub(), "gs": Gcs()}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture
def stores(stand_ins, monkeypatch, tmp_path):
    """The real clients, turned to the stand-ins, with no credentials and no pause before a retry."""
    hub, gcs, look_up = stand_ins["hf"].endpoint, stand_ins["gs"].endpoint, socket.getaddrinfo

    def loopback_only(host, *details, **more):
        if host != "127.0.0.1":
            pytest.fail(f"a client looked up {host}")
        return look_up(host, *details, **more)

    async def no_pause(seconds):
        pass

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name in ("HF_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "HF_ENDPOINT": hub,
        "HF_HUB_OFFLINE": "0",
        "HF_HOME": tmp_path / "no-credentials",
        "CLOUDSDK_CONFIG": tmp_path / "no-credentials",
        "STORAGE_EMULATOR_HOST": gcs,
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It asks a gRPC service what kind of bucket this is.
        "FSSPEC_GS_TOKEN": "anon",  # Or an earlier gcsfs would go looking for credentials.
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    from huggingface_hub import constants

    assert hub == constants.ENDPOINT, "huggingface_hub was imported before it could be turned to the stand-in"
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setattr("gcsfs.retry.asyncio", SimpleNamespace(sleep=no_pause))
    monkeypatch.setattr(remote, "_PAUSES", (0,))
    return stand_ins


@pytest.fixture(params=["hf", "gs"])
def store(request, stores):
    return stores[request.param]
