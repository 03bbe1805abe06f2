"""A spoilt file is read correctly or refused with our own error. Where a format has no checksum, it is only read."""

import random

import numpy as np
import pytest
from support.reading import arrays_of
from support.recordings import d4rl_arrays, drq_arrays, save_dreamer, save_hdf5
from support.records import bair_trajectory, save_bair, save_rlds, shards

import episodio
from episodio import EpisodioError


def zarr(folder, name):
    save_dreamer(folder / "source", without=["image"])
    episodio.convert(folder / "source", folder / "in" / name, to="diffusion-policy", progress=False)
    return [file for file in sorted((folder / "in").rglob("*")) if file.is_file() and "episodio" not in file.name]


def flat_hdf5(folder, arrays):
    return [save_hdf5(folder / "in/data.hdf5", arrays, chunk_rows=4)]


# A function that makes the dataset and returns the files to spoil, and whether checksums cover those.
MAKERS = {
    "rlds shards": (lambda folder: shards(save_rlds(folder / "in")), True),
    "rlds metadata": (lambda folder: sorted(save_rlds(folder / "in").glob("*.json")), False),
    "dreamer": (lambda folder: save_dreamer(folder / "in"), True),
    "bair": (lambda folder: [save_bair(folder / "in/traj_0_to_1.tfrecords", map(bair_trajectory, (0, 1)))], True),
    "zarr folder": (lambda folder: zarr(folder, "a.zarr"), False),
    "zarr zip": (lambda folder: zarr(folder, "a.zarr.zip"), True),
    "d4rl": (lambda folder: flat_hdf5(folder, d4rl_arrays([6, 6, 6], "TOT")), False),
    "drq": (lambda folder: flat_hdf5(folder, drq_arrays([0, 1])), False),
}


def mutated(data, chance):
    at = chance.randrange(len(data))
    flipped = data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]
    overwritten = data[:at] + chance.randbytes(8) + data[at + 8 :]
    return chance.choice([flipped, flipped, flipped, overwritten, data[:at], data[:at] + data[at + 5 :]])


@pytest.mark.parametrize("name", MAKERS)
def test_mutations(tmp_path, name, seed=0, trials=60):
    make, is_checked = MAKERS[name]
    files, chance, refused = make(tmp_path), random.Random(seed), 0
    expected = arrays_of(tmp_path / "in")
    for _ in range(trials):
        file = chance.choice(files)
        data = file.read_bytes()
        file.write_bytes(mutated(data, chance))
        try:
            found = arrays_of(tmp_path / "in")
        except EpisodioError:
            refused += 1
        else:
            if is_checked:
                np.testing.assert_equal(found, expected)
        file.write_bytes(data)
    assert refused > trials // 5
