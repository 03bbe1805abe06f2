import io
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy
from support.reading import flip

from episodio import DataError
from episodio.containers.npz import NpzFile, write_npz

ARRAYS = {
    "big_endian": np.arange(6, dtype=">i4").reshape(3, 2),
    "fortran": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
    "text": np.array(["café", ""]),
    "scalar": np.array(2.5, np.float16),
    "empty": np.zeros((0, 3)),
    "größe/a b": np.array([True, False]),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_what_numpy_saves(tmp_path, save):
    save(tmp_path / "a.npz", **ARRAYS)
    file = NpzFile(tmp_path / "a.npz")
    assert {key: file.array(key).tolist() for key in file.headers} == {k: v.tolist() for k, v in ARRAYS.items()}
    assert file.array("big_endian").dtype == np.int32


def test_numpy_loads_what_we_write(tmp_path):
    write_npz(tmp_path / "a.npz", ARRAYS)
    with np.load(tmp_path / "a.npz") as loaded:
        assert list(loaded) == list(ARRAYS)
        for key, values in ARRAYS.items():
            np.testing.assert_array_equal(loaded[key], values, strict=True)


@pytest.mark.filterwarnings("ignore:Data type alias")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_flipped_bit_changes_what_is_read(tmp_path, save):
    path, arrays = tmp_path / "a.npz", {"a": np.arange(3.0), "b": np.arange(3)}
    save(path, **arrays)
    refusals = 0
    for offset in range(path.stat().st_size):
        for bit in (0, 6):
            flip(path, offset, bit)
            try:
                file = NpzFile(path)
                np.testing.assert_equal({key: file.array(key) for key in file.headers}, arrays)
            except DataError as error:
                refusals += 1
                assert "a.npz" in str(error)
            flip(path, offset, bit)
    assert refusals > path.stat().st_size


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_is_not_executed(tmp_path):
    np.savez(tmp_path / "a.npz", a=np.array([MakesFile(tmp_path / "ran")], object))
    with pytest.raises(DataError, match="field a"):
        NpzFile(tmp_path / "a.npz").stored("a")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("shape", "phrase"), [((10**12,), "does not fit"), ((10**12, 0), "over the limit")])
def test_a_shape_is_not_believed(tmp_path, shape, phrase):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    with pytest.raises(DataError, match=phrase):
        NpzFile(tmp_path / "a.npz").column("a")


def test_the_limit_on_decompressed_size(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", a=np.zeros(10**6))
    monkeypatch.setenv("EPISODIO_MAX_ARRAY", "1MB")
    with pytest.raises(DataError, match="--limit array=8000128"):
        NpzFile(tmp_path / "a.npz").array("a")
