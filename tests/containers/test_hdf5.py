import h5py
import numpy as np
import pytest
from support.reading import in_memory

from episodio import DataError
from episodio.containers import hdf5


@pytest.fixture
def path(tmp_path):
    """Where a test makes its file. Another lies beside it, and one outside its folder."""
    (tmp_path / "set").mkdir()
    for other, value in ((tmp_path / "private.hdf5", 13), (tmp_path / "set/part.hdf5", 7)):
        with h5py.File(other, "w") as file:
            file["group/values"] = [value]
    return tmp_path / "set/main.hdf5"


def write(path, **members):
    with h5py.File(path, "w") as file:
        for name, member in members.items():
            file[name.replace("__", "/")] = member


def everything(path):
    with hdf5.open_hdf5(path) as file:
        return {name: dataset[()].tolist() for name, dataset in hdf5.datasets(file)}


@pytest.mark.parametrize("remote", [False, True])
def test_links_within_the_folder_are_followed(path, remote):
    links = {"a__near": h5py.SoftLink("own"), "far": h5py.SoftLink("/a/own"), "via": h5py.SoftLink("/part/values")}
    write(path, a__own=[1], part=h5py.ExternalLink("part.hdf5", "/group"), **links)
    found = everything(in_memory(path.parent) / path.name if remote else path)
    assert found == {"a/own": [1], "a/near": [1], "far": [1], "part/values": [7], "via": [7]}


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(
    "look",
    [
        lambda file: list(hdf5.datasets(file)),
        lambda file: file["a/out/values"],
        lambda file: file["a"].get("out"),
        lambda file: list(file["a"].items()),
        lambda file: file["alias"],
        lambda file: "a/out/values" in file,
        lambda file: file["a"]["out"],
    ],
)
def test_links_cannot_leave_the_folder(path, absolute, look):
    target = str(path.parent.parent / "private.hdf5") if absolute else "../private.hdf5"
    write(path, a__out=h5py.ExternalLink(target, "/group"), alias=h5py.SoftLink("/a/out/values"))
    with hdf5.open_hdf5(path) as file, pytest.raises(DataError, match="outside the dataset's folder"):
        look(file)


def test_a_linked_file_is_not_sought_in_the_working_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent.parent)
    write(path, out=h5py.ExternalLink("private.hdf5", "/group"))
    with pytest.raises(DataError, match=r"set.private\.hdf5"):
        everything(path)


@pytest.mark.parametrize("kind", ["external", "virtual"])
def test_values_stored_in_other_files_are_refused(path, kind):
    private = str(path.parent.parent / "private.hdf5")
    with h5py.File(path, "w") as file:
        if kind == "external":
            file.create_dataset("values", (8,), np.uint8, external=[(private, 0, 8)])
        else:
            layout = h5py.VirtualLayout((1,), np.int64)
            layout[:] = h5py.VirtualSource(private, "group/values", (1,))
            file.create_virtual_dataset("values", layout)
    with pytest.raises(DataError, match="field values keeps its values in other files"):
        everything(path)


@pytest.mark.parametrize(
    ("members", "phrase"),
    [
        ({"a": h5py.SoftLink("/b"), "b": h5py.SoftLink("/a")}, "circle"),
        ({"a": h5py.ExternalLink("main.hdf5", "/a")}, "circle"),
        ({"a__up": h5py.SoftLink("/a")}, "over and over"),
        ({"a": h5py.ExternalLink("main.hdf5", "/")}, "over and over|nesting"),
        ({"a": h5py.SoftLink("/gone")}, "leads nowhere"),
        ({"__".join("g" * 40): [1]}, "nesting"),
    ],
)
def test_cycles_and_depth(path, members, phrase):
    write(path, **members)
    with pytest.raises(DataError, match=phrase):
        everything(path)


def test_hard_links_that_double_at_each_level(path):
    with h5py.File(path, "w") as file:
        group = file
        for _ in range(30):
            group["b"] = group.create_group("a")
            group = group["a"]
    with pytest.raises(DataError, match="over and over"):
        everything(path)


def test_declared_sizes_are_refused_before_reading(path, monkeypatch):
    with h5py.File(path, "w") as file:
        file.create_dataset("long", (10**12,), np.uint8, chunks=(1000,))
        file.create_dataset("wide", (2, 10**11), np.uint8, chunks=(1, 1000))
        file.create_dataset("chunky", (1,), np.uint8, chunks=(10**9,), maxshape=(None,))
    monkeypatch.setenv("EPISODIO_MAX_ARRAY", "100MB")
    with hdf5.open_hdf5(path) as file:
        for attempt in (
            lambda: hdf5.whole(file["long"]),
            lambda: hdf5.blocked(file["long"]).column(),
            lambda: hdf5.blocked(file["wide"]),
            lambda: file["chunky"],
        ):
            with pytest.raises(DataError, match="over the limit"):
                attempt()


def test_absent_names_behave_as_in_h5py(path):
    write(path, a__b=[1])
    with hdf5.open_hdf5(path) as file:
        assert [name in file for name in ("a", "/a/b", "a/", "a/c", "x/b", "a/b/c")] == [True] * 3 + [False] * 3
        assert file.get("a/c") is None and file["a"]["/a/b"][0] == 1
