"""HDF5 crashes if a write fails while it closes a dataset, so no write may be left until then."""

import shutil

import numpy as np
import pytest
from support.recordings import save_hdf5


def transitions(rows):
    random = np.random.default_rng(0)
    arrays = {key: random.random((rows, 3), np.float32) for key in ("observations", "actions")}
    ends = np.arange(rows) % 5 == 4
    return arrays | {"rewards": random.random(rows, np.float32), "terminals": ends, "timeouts": np.zeros(rows, bool)}


@pytest.mark.parametrize("command", ["convert", "trajectory-info"])
def test_a_full_disk_at_any_size_is_a_plain_error(forks, tmp_path, command):
    source, output = tmp_path / "in/hopper.hdf5", tmp_path / "out"
    source.parent.mkdir()
    if command == "convert":
        texts = {"infos/note": np.array([b"row %d " % row * 9 for row in range(20)])}
        metadata = {"metadata/policy/weight": np.arange(3000.0), "metadata/algorithm": np.array(b"SAC" * 900)}
        save_hdf5(source, transitions(20) | texts | metadata)
        arguments = ["convert", source, "-o", output / "data.hdf5", "--to", "d4rl", "--workers", 1]
    else:
        save_hdf5(source, transitions(20_000))
        arguments = ["trajectory-info", output / source.name]

    def run(**limits):
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(source.parent, output)
        return forks.run(*arguments, **limits)

    assert (whole := run()).status == 0, whole.output
    (written,) = set(output.glob("*.hdf5")) - {output / source.name}
    faults = {}
    for size in np.linspace(500, written.stat().st_size - 1, 16).astype(int).tolist():
        stopped = run(file_size=size)
        if stopped.status != 1 or "File too large" not in stopped.output or "Traceback" in stopped.output:
            faults[size] = stopped.status, stopped.output[-300:]
        assert not written.exists()
    assert not faults
