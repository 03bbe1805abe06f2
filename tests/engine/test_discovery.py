import sys

import h5py
import numcodecs
import numpy as np
import pytest
from support.episodes import save_episodes

import episodio
from episodio.formats import registry


@pytest.mark.parametrize(
    ("to", "lost"), [("lerobot", "meta/info.json"), ("minari", "data/*"), ("diffusion-policy", "meta/*/.zarray")]
)
def test_a_member_of_a_merged_folder_that_does_not_open_is_an_error(tmp_path, cli, to, lost):
    source = save_episodes(tmp_path / "source", [{"state": np.ones((3, 2)), "action": np.ones((3, 2))}])
    for day in ("monday", "tuesday"):
        episodio.convert(source, tmp_path / "all" / day, to=to, fps=10)
    for file in (tmp_path / "all/tuesday").glob(lost):
        file.unlink()
    assert "tuesday" in cli("merge", tmp_path / "all", "-o", tmp_path / "out", status=1).err
    assert "tuesday" in cli("convert", tmp_path / "all", "-o", tmp_path / "out", "--quiet").err


@pytest.mark.parametrize("place", ["lab.h5", "."])
def test_an_unknown_layout_is_not_a_wrong_path(tmp_path, cli, place):
    with h5py.File(tmp_path / "lab.h5", "w") as file:
        file["take_1/q_measured"] = np.ones((5, 7))
    said = cli("convert", tmp_path / place, "-o", tmp_path / "out", status=1).err
    assert "q_measured" in said and "Check the path" not in said


def test_a_broken_plug_in_is_named(tmp_path, cli, monkeypatch):
    (tmp_path / "lab-0.dist-info").mkdir()
    (tmp_path / "lab-0.dist-info/METADATA").write_text("Name: lab\nVersion: 0\n")
    (tmp_path / "lab-0.dist-info/entry_points.txt").write_text("[episodio.formats]\nlab = lab_gone:FORMAT\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_plug_ins", registry._plug_ins.__wrapped__)
    source = save_episodes(tmp_path / "source")
    assert "plug-in lab_gone:FORMAT cannot be loaded" in cli("info", source, status=2).err
    cli("info", source, "--from", "npz")


def with_filter(path, number):
    state = np.arange(200 * 64, dtype="float32").reshape(200, 64)
    with h5py.File(path, "w") as file:
        file.update({"data/demo_0/obs/x": state} | {f"data/demo_{n}/actions": state[:, :2] for n in range(2)})
        packed = {"chunks": state.shape, "compression": number, "allow_unknown_filter": True}
        array = file.create_dataset("data/demo_1/obs/x", state.shape, "float32", **packed)
        array.id.write_direct_chunk((0, 0), numcodecs.Zstd().encode(state))
    return state


def test_a_missing_filter_is_not_damage(tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with_filter(tmp_path / "source.hdf5", 32999)
    command = "convert", tmp_path / "source.hdf5", "-o", tmp_path / "out", "--to", "npz", "--skip-bad"
    assert "needs the HDF5 filter 32999" in cli(*command, status=2).err
    assert "2 episodes" in cli(*command, "--drop", "obs/x").out


def test_the_usual_filters_are_read(tmp_path):
    state = with_filter(tmp_path / "source.hdf5", 32015)
    assert np.array_equal(episodio.open(tmp_path / "source.hdf5")[1]["obs/x"], state)


@pytest.mark.parametrize("rows", [15, 11, 3])
def test_a_dropped_field_may_have_any_length(tmp_path, cli, rows):
    demo = {"actions": np.ones((10, 7)), "obs/eef": np.ones((10, 3)), "states": np.ones((rows, 20))}
    with h5py.File(tmp_path / "source.hdf5", "w") as file:
        file.update({f"data/demo_{n}/{key}": values for n in range(2) for key, values in demo.items()})
    command = "convert", tmp_path / "source.hdf5", "-o", tmp_path / "out", "--to", "npz"
    assert "states" in cli(*command, status=1).err
    assert "(20 rows)" in cli(*command, "--drop", "states").out
