"""What must hold for every format: files as people keep them, and names that would lead outside a folder."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
from support import lerobot_files
from support.episodes import make_episodes, save_episodes
from support.foreign_sources import BUILDERS
from support.outputs import TARGETS, snapshot
from support.reading import cut
from support.records import small_episode

import episodio
from episodio.cli.main import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
ALL = [*TARGETS, *BUILDERS]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    source = save_episodes(root / "source", make_episodes()[:3])

    def get(target):
        name, flags = TARGETS.get(target, ("data", None))
        if not (path := root / target / name).exists():
            if flags:
                assert main(["convert", str(source), "-o", str(path), "--workers", "1", "-q", *flags]) == 0
            else:
                BUILDERS[target](path)
            for manifest in path.parent.rglob("*episodio.json"):
                manifest.unlink()
        return path

    return get


@pytest.fixture
def dataset(originals, target, tmp_path):
    return shutil.copytree(originals(target).parent, tmp_path / "my données") / originals(target).name


@pytest.fixture
def read(cli, tmp_path):
    def values(path):
        shutil.rmtree(tmp_path / "read", ignore_errors=True)
        cli("convert", path, "-o", tmp_path / "read", "--to", "npz", "--workers", 1)
        return [content for name, content in sorted(snapshot(tmp_path / "read").items()) if name.endswith(".npz")]

    return values


def files_of(dataset):
    return sorted(file for file in dataset.parent.rglob("*") if file.is_file())


@pytest.mark.parametrize("target", ALL)
def test_a_git_lfs_pointer_is_named(cli, dataset, tmp_path):
    """In the last file of each kind, and then in all, as after a clone without LFS."""
    stored = [file for file in files_of(dataset) if not re.search(r"\.jsonl?$|^\.z|\.md$|\.txt$", file.name)]
    kinds = {re.sub(r"[0-9]+", "", file.suffix) + file.relative_to(dataset).as_posix()[:4]: file for file in stored}
    for files in [*([file] for file in kinds.values()), stored]:
        contents = {file: file.read_bytes() for file in files}
        for file in files:
            file.unlink()  # As git does. HDF5 would serve a file that is still open from its cache.
            file.write_bytes(POINTER)
        assert "git lfs pull" in cli("convert", dataset, "-o", tmp_path / "read", "--to", "npz", status=1).err, files
        for file, content in contents.items():
            file.write_bytes(content)


@pytest.mark.parametrize("target", ALL)
def test_litter_boms_other_extensions_and_no_permission_to_write(dataset, target, read):
    expected = read(dataset)
    for file in files_of(dataset):
        if re.search(r"\.jsonl?$|^\.z", file.name):
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
        elif file.suffix in (".hdf5", ".npz", ".zip", ".tfrecords") and target != "minari":  # Minari fixes its name.
            renamed = file.rename(file.with_suffix(file.suffix.replace("hdf5", "h5").upper()))
            dataset = renamed if file == dataset else dataset
    for file in files_of(dataset):
        for name in (".DS_Store", f"._{file.name}"):
            file.with_name(name).write_bytes(b"\0\5\26\7")
    paths = [dataset.parent, *dataset.parent.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        # Permissions do not bind root, so look for changes too.
        before = [path.stat().st_mtime_ns for path in paths]
        assert read(f"{dataset}/" if dataset.is_dir() else dataset) == expected
        assert [path.stat().st_mtime_ns for path in paths] == before
    finally:
        for path in paths:
            path.chmod(0o755)


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"), order="F") if values.dtype.kind in "iuf" else values


@pytest.mark.parametrize("target", ["npz", "dreamer", "robomanip", "d4rl", "drq", "robomimic", "minari", "aloha"])
def test_big_endian_and_fortran_order(dataset, read):
    expected, before = read(dataset), snapshot(dataset.parent)
    for path in files_of(dataset):
        if path.suffix == ".npz":
            np.savez(path, **{key: big_endian(values) for key, values in np.load(path, allow_pickle=True).items()})
        elif path.suffix == ".hdf5":
            with h5py.File(path, "a") as file:
                names = []
                file.visit(names.append)
                for name in names:
                    if isinstance(file[name], h5py.Dataset) and file[name].dtype.kind in "iuf":
                        values = file.pop(name)[...]
                        file[name] = big_endian(values)
    assert snapshot(dataset.parent) != before
    assert read(dataset) == expected


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ["camera", "field", "split"])
def test_a_name_cannot_lead_outside_the_output(cli, capsys, tmp_path, target, kind):
    escape = "../" * 5 + "escaped"
    extra = {"camera": f"observation/{escape}", "field": escape}.get(kind, "extra")
    episode = small_episode(0) | {"observation/state": np.ones((3, 2), "f4")}
    episode[extra] = episode["observation/image" if kind == "camera" else "action"]
    source = save_episodes(tmp_path / "source", [episode])
    if kind == "split":
        cli("convert", source, "-o", source := tmp_path / "listed", "--to", "lerobot", "--fps", 10, "--lossless")
        (source / "episodio.json").unlink()
        lerobot_files.edit_info(source, lambda info: info.update(splits={escape: "0:1"}))
    name, flags = TARGETS[target]
    folder, before = tmp_path / "a/b/c/d/e/f", snapshot(tmp_path)
    status = main(["convert", str(source), "-o", str(folder / name), "--workers", "1", *flags])
    added = {tmp_path / name for name in snapshot(tmp_path).keys() - before.keys()}
    assert all(file.is_relative_to(folder / name) or file.name == f"{name}.episodio.json" for file in added)
    if status:
        assert "escaped" in capsys.readouterr().err.splitlines()[-1]
    else:
        assert len(episodio.open(folder / name)) == 1
        assert escape in capsys.readouterr().err or kind == "split"


@pytest.mark.parametrize("save", [lerobot_files.save_v2, lerobot_files.save_v3])
@pytest.mark.parametrize("template", ["data_path", "video_path"])
@pytest.mark.parametrize("absolute", [False, True])
def test_a_template_cannot_lead_outside_the_source(cli, tmp_path, save, template, absolute):
    source = save(tmp_path / "source", (2,))
    other = shutil.copytree(source, tmp_path / "other")
    prefix = other.as_posix() if absolute else "../other"
    (file,) = other.glob("data/**/*.parquet" if template == "data_path" else "videos/**/*.mp4")
    lerobot_files.edit_info(source, lambda info: info.update({template: f"{prefix}/{file.relative_to(other)}"}))
    assert "leads outside" in cli("convert", source, "-o", tmp_path / "out", "--to", "npz", status=1).err


@pytest.mark.parametrize("to", ["npz", "lerobot"])
@pytest.mark.parametrize("damaged", ["v2 table", "v2 video", "v3 table", "v3 video"])
def test_skip_bad_keeps_the_lerobot_episodes_around_the_damage(cli, tmp_path, damaged, to):
    source, output = tmp_path / "source", tmp_path / "out"
    if damaged.startswith("v2"):
        lerobot_files.save_v2(source)
    else:
        lerobot_files.save_v3(source, data_files=[0, 1, 2], video_files={lerobot_files.CAMERA: [0, 1, 2]})
    file = sorted(source.glob("data/**/*.parquet" if damaged.endswith("table") else "videos/**/*.mp4"))[to == "npz"]
    cut(file, file.stat().st_size // 2)
    assert file.name in cli("convert", source, "-o", output, "--to", to, "--skip-bad", "--workers", 1).err
    assert len(json.loads((output / "episodio.json").read_text())["skipped"]) == 1
    assert [len(episode["action"]) for episode in episodio.open(output)] == ([4, 3] if to == "npz" else [6, 3])
