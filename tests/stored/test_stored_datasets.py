"""What a release wrote opens whole in every later one.

v1.tar.xz holds `save_dreamer_episodes` as 0.1.0 wrote it to each target. Never make it again: add an archive beside it.
"""

import tarfile
from pathlib import Path

import pytest
from support.episodes import ENDINGS, LENGTHS, SPLITS, coded, save_dreamer_episodes

import episodio

V1 = {
    **dict.fromkeys(("aloha", "diffusion-policy", "dreamer", "drq", "lerobot", "lerobot-v2"), "data"),
    **dict.fromkeys(("minari", "npz", "rlds"), "data"),
    **dict.fromkeys(("d4rl", "drq-file", "robomimic"), "data.hdf5"),
    "zarr-zip": "data.zarr.zip",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("v1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    save_dreamer_episodes(folder / "source")
    return folder


@pytest.mark.parametrize("target", V1)
def test_a_version_1_dataset_opens_whole(stored, target):
    dataset = stored / target / V1[target]
    info, rows = episodio.info(dataset), episodio.index(dataset)
    assert info["fps"] == (None if target in ("drq-file", "zarr-zip") else 10)
    assert not [note for note in info["notes"] if note.startswith("warning")]
    assert [(row["split"], row["ending"]) for row in rows] == list(zip(SPLITS, ENDINGS, strict=True))
    returns = [coded(5, number, range(length), dtype="float64").sum() for number, length in enumerate(LENGTHS)]
    assert [row["return"] for row in rows] == returns
    assert episodio.diff(stored / "source", dataset)["differences"] == []


def test_diff_reads_the_notes_of_a_version_1_manifest(stored):
    notes = episodio.diff(stored / "source", stored / "lerobot/data")["notes"]
    assert any(note.startswith("is_first: only A has it (the conversion noted: stored as") for note in notes)
