import h5py
import numpy as np
from support.recordings import save_hdf5

from episodio.containers.hdf5_confined import linked_files


def link(path, **targets):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a") as file:
        for name, target in targets.items():
            file[name.replace("__", "/")] = h5py.ExternalLink(target, name.rpartition("__")[2])
    return path


def test_links_are_followed_through_files_and_not_out_of_the_folder(tmp_path):
    folder = tmp_path / "set"
    main = link(folder / "main.hdf5", group__a="parts/one.hdf5", b="../private.hdf5", c="absent.hdf5", d="main.hdf5")
    expected = [link(folder / "parts/one.hdf5", a="two"), link(folder / "parts/two", a="one.hdf5")]
    link(tmp_path / "private.hdf5")
    link(folder / "unrelated.hdf5")
    (folder / "damaged.hdf5").write_bytes(b"no")
    assert linked_files([main, folder / "damaged.hdf5"]) == expected


def test_a_linked_file_is_never_replaced(cli, tmp_path):
    vectors, ends = np.ones((4, 2), np.float32), np.arange(4) % 2 == 1
    arrays = {"actions": vectors, "rewards": vectors[:, 0], "terminals": ends}
    part = save_hdf5(tmp_path / "part.hdf5", arrays | {"observations": vectors})
    main, before = link(save_hdf5(tmp_path / "main.hdf5", arrays), observations=part.name), part.read_bytes()
    assert "a file of a source" in cli("convert", main, "-o", part, "--to", "d4rl", "--overwrite", status=2).err
    assert part.read_bytes() == before
