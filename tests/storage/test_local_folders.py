import ctypes
import errno
import os
import subprocess
import sys

import pytest
from support.episodes import save_episodes

import episodio
from episodio.storage import durability, locks

WRITING = """
import os, sys, tempfile
import numpy as np
import episodio
from episodio.cli.main import main

source, parent = sys.argv[1:]
assert not os.access(parent, os.W_OK)
tempfile.tempdir = parent  # The temporary folder may be small, or read-only too.
episodes = [{"observation": np.ones((3, 2)), "action": np.ones((3, 1))}] * 6
for overwrite in (False, True):
    assert main(["convert", source, "-o", f"{parent}/converted", "--to", "rlds", *["--overwrite"] * overwrite]) == 0
    episodio.convert(source, f"{parent}/file/data.hdf5", to="robomimic", overwrite=overwrite)
    episodio.write(episodes, f"{parent}/written", format="npz", overwrite=overwrite)
assert main(["convert", source, "-o", f"{parent}/new", "--to", "rlds"]) == 1
"""


def obey_permissions():
    """Root ignores them for as long as it has CAP_DAC_OVERRIDE."""
    if os.geteuid() == 0:
        drop_capability, dac_override = 24, 1
        ctypes.CDLL(None).prctl(drop_capability, dac_override, 0, 0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="drops a Linux capability")
def test_a_writable_folder_under_a_read_only_parent(tmp_path):
    source, parent = save_episodes(tmp_path / "source"), tmp_path / "parent"
    for name in ("converted", "written", "file"):
        (parent / name).mkdir(parents=True)
    parent.chmod(0o555)
    try:
        subprocess.run([sys.executable, "-c", WRITING, source, parent], preexec_fn=obey_permissions, check=True)
    finally:
        parent.chmod(0o755)
    for name in ("converted", "written", "file/data.hdf5"):
        assert episodio.info(parent / name)["episodes"] == 6
    assert not list(parent.rglob(".*"))


def test_a_lease_stands_in_where_a_disk_has_no_locks(tmp_path, monkeypatch):
    def unsupported(descriptor, blocking):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("filelock.lock_descriptor", unsupported)
    folder = tmp_path / "new" / "work"
    with (
        locks.locked_folder(folder, tmp_path),
        pytest.raises(episodio.UsageError, match="Another run"),
        locks.locked_folder(folder, tmp_path),
    ):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("refusal", "calls"), [(0, ["full"]), (errno.ENOTSUP, ["full", "plain"]), (errno.EIO, None)])
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch, refusal, calls):
    fcntl, made = pytest.importorskip("fcntl"), []

    def control(descriptor, request):
        made.append("full" if request == 51 else request)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    (file := tmp_path / "file").touch()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda descriptor: made.append("plain"))
        if calls:
            durability.sync(file)
            assert made == calls
        else:
            with pytest.raises(OSError, match=os.strerror(refusal)):
                durability.sync(file)
