import json
import shutil
import sys
import zipfile

import imagecodecs
import numcodecs
import numpy as np
import pytest
from imagecodecs.numcodecs import Jpegxl
from support.episodes import coded, frames, save_episodes
from support.frames import frame_numbers
from support.reading import LFS_POINTER, arrays_of, contents, cut, edit_json, in_memory, skipped_episodes, view_of
from support.records import episode_numbers

import episodio
from episodio import DataError, UsageError
from episodio.formats.base.flat_arrays import FlatArrayJob
from episodio.formats.diffusion_policy import DiffusionPolicyReader
from episodio.options.io import ReadOptions

BLOSC = {"id": "blosc", "cname": "zstd", "clevel": 5, "shuffle": 2}
EPISODES = [
    {"action": coded(3, n, range(7), 5), "img": frames(0, n, range(7), 8, 8), "task": np.full(7, f"tâche {n}", object)}
    for n in range(4)
]
STORED = {f"data/{key}": np.concatenate([episode[key] for episode in EPISODES]) for key in EPISODES[0]}
STORED["meta/episode_ends"] = np.array([7, 14, 21, 28])


@pytest.fixture
def write_ours(tmp_path, monkeypatch):
    """In chunks of 10 rows, which end within episodes."""
    monkeypatch.setattr(FlatArrayJob, "chunk_rows", lambda self, spec: 10)
    source = save_episodes(
        tmp_path / "source", [episode | {"task": episode["task"].astype(str)} for episode in EPISODES]
    )

    def write(name, workers=1):
        episodio.convert(source, tmp_path / name, to="diffusion-policy", workers=workers, engine="threads")
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["out.zarr", "out.zarr.zip"])
def test_zarr_2_reads_what_we_write(tfds, write_ours, name):
    found = tfds("with_zarr2.read", write_ours(name, workers=4))
    assert found.keys() == STORED.keys()
    for key, values in STORED.items():
        np.testing.assert_array_equal(found[key], values, strict=True)


def test_chunks_shared_by_episodes_do_not_depend_on_the_workers(write_ours):
    assert contents(write_ours("one.zarr")) == contents(write_ours("four.zarr", workers=4))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.zarr", {}),
        ("a.zarr.zip", {"compressor": BLOSC}),
        ("a.zarr", {"compressor": BLOSC, "order": "F", "dimension_separator": "/"}),
        ("a.zarr", {"compressor": BLOSC, "filters": [{"id": "delta", "dtype": "<f4"}, {"id": "crc32"}]}),
        *(("a.zarr", {"compressor": {"id": codec}}) for codec in ("zlib", "gzip", "zstd", "lz4", "bz2", "lzma")),
    ],
)
def test_we_read_what_zarr_2_writes(tfds, tmp_path, name, settings):
    tfds(
        "with_zarr2.write",
        tmp_path / name,
        STORED | {"data/action": STORED["data/action"].astype(">f4" if not settings else "<f4")},
        **settings,
    )
    assert not view_of(tmp_path / name).notes
    np.testing.assert_equal(arrays_of(tmp_path / name), EPISODES)


@pytest.mark.parametrize("name", ["out.zarr", "out.zarr.zip"])
def test_a_remote_store(write_ours, name):
    view = DiffusionPolicyReader.open(in_memory(write_ours(name)), ReadOptions(), None)
    np.testing.assert_equal({key: np.asarray(column) for key, column in view.read(2).columns.items()}, EPISODES[2])


def test_text_that_is_not_utf8_is_replaced_and_reported(tmp_path):
    source = save_episodes(tmp_path / "in", [{"action": np.ones((2, 1)), "task": np.array([b"caf\xe9", b"tea"])}])
    (loss,) = episodio.convert(source, tmp_path / "out.zarr", to="diffusion-policy").losses
    assert "not UTF-8" in loss and arrays_of(tmp_path / "out.zarr")[0]["task"].tolist() == ["caf\ufffd", "tea"]


def test_a_zip_of_the_folder_itself(write_ours, tmp_path):
    archive = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, write_ours("out.zarr").name)
    np.testing.assert_equal(arrays_of(tmp_path / archive), EPISODES)


def test_push_t_reads_as_in_zarr_2(tfds, samples):
    store = samples / "diffusion-policy/pusht_first5.zarr"
    expected, episodes = tfds("with_zarr2.read", store), arrays_of(store)
    assert (
        np.cumsum([len(episode["action"]) for episode in episodes]).tolist() == expected["meta/episode_ends"].tolist()
    )
    for key in ("img", "state", "action", "keypoint", "n_contacts"):
        np.testing.assert_array_equal(np.concatenate([e[key] for e in episodes]), expected[f"data/{key}"], strict=True)


@pytest.fixture
def umi(tfds, tmp_path):
    """One JPEG XL codestream a frame, and no action."""
    path, images = tmp_path / "umi.zarr.zip", frames(0, 0, range(5))
    tfds(
        "with_zarr2.write",
        path,
        {"data/robot0_eef_pos": coded(1, 0, range(5), 3), "meta/episode_ends": np.array([2, 5])},
    )
    described = {"shape": [5, 48, 64, 3], "chunks": [1, 48, 64, 3], "dtype": "|u1", "order": "C", "fill_value": 0}
    described |= {"zarr_format": 2, "filters": None, "compressor": Jpegxl(level=99, numthreads=1).get_config()}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("data/camera0_rgb/.zarray", json.dumps(described))
        for row, image in enumerate(images):
            archive.writestr(f"data/camera0_rgb/{row}.0.0.0", imagecodecs.jpegxl_encode(image, level=99))
    return path


def test_umi_converts_in_worker_processes(umi, tmp_path):
    episodio.convert(umi, tmp_path / "out", to="npz", engine="processes", workers=2)
    assert [frame_numbers(episode["camera0_rgb"]) for episode in arrays_of(tmp_path / "out")] == [[0, 1], [2, 3, 4]]


def test_umi_is_described_without_the_codec_and_names_the_extra(umi, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert episodio.info(umi)["steps"] == 5
    with pytest.raises(UsageError, match=r"episodio\[codecs\]"):
        arrays_of(umi)


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        (lambda chunk: chunk.unlink(), "is missing"),
        (lambda chunk: cut(chunk, 40), "cut short"),
        (lambda chunk: cut(chunk, 0), "empty"),
        (lambda chunk: chunk.write_bytes(LFS_POINTER), "git lfs pull"),
    ],
)
def test_a_lost_chunk_of_ours_is_an_error_for_its_episodes(write_ours, tmp_path, cli, spoil, phrase):
    store, out = write_ours("ours.zarr"), tmp_path / "out"
    spoil(store / "data/action/1.0")
    error = cli("convert", store, "-o", out, "--to", "npz", "--workers", 1, status=1).err.splitlines()[-1]
    assert "ours.zarr, episode 1, field action: chunk data/action/1.0" in error and phrase in error
    cli("convert", store, "-o", out, "--to", "npz", "--skip-bad")
    assert episode_numbers(out) == [0, 3] and skipped_episodes(out / "episodio.json") == [1, 2]


@pytest.mark.parametrize("name", ["meta/episode_ends/0", "data/img/.zarray"])
def test_other_lost_files(write_ours, name):
    store = write_ours("ours.zarr")
    (store / name).unlink()
    with pytest.raises(DataError, match=name.rpartition("/")[0]):
        view_of(store)


def test_an_absent_chunk_of_another_program_is_a_warning(tfds, tmp_path, cli):
    actions = STORED["data/action"].copy()
    actions[4:8] = 9
    tfds(
        "with_zarr2.write",
        tmp_path / "a.zarr",
        STORED | {"data/action": actions},
        fill_value=9,
        write_empty_chunks=False,
    )
    assert "lacks chunks 1.0, 1.1" in cli("convert", tmp_path / "a.zarr", "-o", tmp_path / "out", "--to", "npz").err
    np.testing.assert_array_equal(np.concatenate([e["action"] for e in arrays_of(tmp_path / "out")]), actions)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"shape": [27, 5]}, "the episodes end at row 28"),
        ({"chunks": [0, 5]}, "do not agree"),
        ({"chunks": [10**11, 5]}, "over the limit"),
        ({"compressor": {"id": "pickle"}}, "codec 'pickle'"),
    ],
)
def test_unsound_arrays(write_ours, change, phrase):
    store = write_ours("ours.zarr")
    edit_json(store / "data/action/.zarray", lambda described: described.update(change))
    with pytest.raises(DataError, match=phrase):
        arrays_of(store)


@pytest.mark.parametrize("codec", ["blosc", "zlib", "gzip", "zstd", "lz4", "bz2", "lzma"])
def test_a_chunk_is_not_inflated_past_its_size(write_ours, codec):
    store = write_ours("ours.zarr")
    edit_json(store / "data/action/.zarray", lambda described: described.update(compressor={"id": codec}))
    (store / "data/action/0.0").write_bytes(numcodecs.get_codec({"id": codec}).encode(bytes(1 << 20)))
    with pytest.raises(DataError, match=r"0\.0: it is cut short or damaged"):
        arrays_of(store)
