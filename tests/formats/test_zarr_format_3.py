"""Diffusion Policy stores that the official zarr 3 writes."""

import json
import shutil

import numpy as np
import pytest
from support.reading import arrays_of, contents, cut, scribble, skipped_episodes, view_of

import episodio

zarr = pytest.importorskip("zarr", minversion="3")
pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore::zarr.errors.UnstableSpecificationWarning")
codecs = zarr.codecs
ROWS = np.arange(1, 31)
ARRAYS = {
    "action": np.float32(ROWS[:, None] + [0, 0.5]),
    "camera/img": np.random.default_rng(0).integers(1, 255, (30, 6, 8, 3), np.uint8),
    "flag": np.ones(30, bool),
}


LAYOUTS = {
    "default": lambda shape: {},
    "raw": lambda shape: {"compressors": None, "serializer": codecs.BytesCodec(endian="big")},
    "blosc": lambda shape: {"compressors": [codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")]},
    "gzip": lambda shape: {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "transposed": lambda shape: {"filters": [codecs.TransposeCodec(order=np.roll(range(len(shape)), 1).tolist())]},
    "dots": lambda shape: {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "old names": lambda shape: {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "shards": lambda shape: {"shards": (12, *shape[1:])},
    "tiles": lambda shape: {
        "chunks": (4, *(2 for _ in shape[1:])),
        "shards": {"shape": (8, *(4 for _ in shape[1:])), "index_location": "start"},
    },
}


def save(path, layout="default", arrays=ARRAYS):
    root = zarr.open_group(path, mode="w", zarr_format=3, attributes={"robot": "arm"})
    for key, values in arrays.items():
        options = {"chunks": (4, *values.shape[1:]), **LAYOUTS[layout](values.shape)}
        root.create_array(f"data/{key}", data=values, **options)
    root.create_array("meta/episode_ends", data=np.array([8, 20, 30]))
    root.create_array("meta/scale", data=np.array(2.5))
    return path


def joined(path, key):
    return np.concatenate([episode[key] for episode in arrays_of(path)])


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_values_are_those_written(tmp_path, layout, is_zipped):
    store = save(tmp_path / "a.zarr", layout)
    if is_zipped:
        store = tmp_path / shutil.make_archive(str(store), "zip", store)
    view = view_of(store)
    assert view.known_lengths().tolist() == [8, 12, 10] and not view.notes
    assert view.schema.metadata == {"robot": "arm", "scale": 2.5}
    for key, values in ARRAYS.items():
        np.testing.assert_array_equal(joined(store, key), values, strict=True)


@pytest.mark.parametrize("dtype", ["T", "U4"])
def test_text(tmp_path, dtype):
    texts = [f"é{row}" for row in ROWS]
    assert joined(save(tmp_path / "a.zarr", arrays={"task": np.array(texts, dtype)}), "task").tolist() == texts


def test_zarr_loads_the_copy_and_overwriting_leaves_nothing(tmp_path):
    source, out = save(tmp_path / "a.zarr", "shards"), save(tmp_path / "b.zarr")
    zarr.open_array(source / "data/action").attrs["unit"] = "rad"
    (loss,) = episodio.convert(source, out, overwrite=True).losses
    assert "data/action@unit" in str(loss)
    assert not [name for name in contents(out) if "zarr.json" in name or "/c/" in name]
    np.testing.assert_array_equal(zarr.open_group(out)["data/camera/img"][:], ARRAYS["camera/img"])


@pytest.mark.parametrize("layout", ["default", "shards"])
def test_absent_chunks_are_reported(tmp_path, layout):
    store = save(tmp_path / "a.zarr", layout, ARRAYS | {"gaps": ROWS * (ROWS > 4)})
    (store / "data/action/c/1/0").unlink()
    assert [(note.code, note.field) for note in view_of(store).notes] == [
        ("absent-chunks", k) for k in ("action", "gaps")
    ]
    for key in ("action", "gaps"):
        np.testing.assert_array_equal(joined(store, key), zarr.open_array(store / "data" / key)[:])


@pytest.mark.parametrize(
    ("layout", "chunk", "spoil"),
    [("shards", 2, lambda f: cut(f, 60)), ("shards", 2, lambda f: cut(f, 0)), ("gzip", 6, lambda f: scribble(f, 5))],
)
def test_damage_costs_only_its_episodes(tmp_path, cli, layout, chunk, spoil):
    store, out = save(tmp_path / "a.zarr", layout), tmp_path / "out"
    spoil(store / f"data/action/c/{chunk}/0")
    assert f"episode 2, field action: chunk data/action/c/{chunk}/0" in cli("convert", store, "-o", out, status=1).err
    cli("convert", store, "-o", out, "--skip-bad")
    assert skipped_episodes(out / "episodio.json") == [2]


def test_a_codec_that_unpickles_is_refused(tmp_path, cli):
    file = save(tmp_path / "a.zarr") / "data/action/zarr.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"codecs": [{"name": "numcodecs.pickle"}]}))
    assert "codec 'pickle'" in cli("convert", tmp_path / "a.zarr", "-o", tmp_path / "out", status=1).err
