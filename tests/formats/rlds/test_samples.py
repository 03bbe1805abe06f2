import numpy as np
import pytest
from support.reading import contents, view_of

import episodio


@pytest.mark.parametrize("judge", ["tfds", pytest.param("tfds-old", marks=pytest.mark.conformance)])
@pytest.mark.parametrize(
    ("name", "episodes", "steps"),
    [
        ("dreamer", 2, 1002),
        ("drqv2", 5, 505),
        ("bair", 1, 30),
        ("frames", 1, 22),
        ("d4rl", 25, 6729),
        ("diffusion-policy", 5, 836),
        ("rlds/octo_bridge_debug", 50, 500),
    ],
)
def test_a_sample_converts_to_rlds_that_tfds_reads(samples, oracle, judge, tmp_path, name, episodes, steps):
    episodio.convert(samples / name, tmp_path / "out", to="rlds")
    lengths, last = oracle(judge)("with_tfds_features.survey", tmp_path / "out")
    assert (len(lengths), sum(lengths)) == (episodes, steps)
    ours = view_of(tmp_path / "out")
    for key, column in ours.read(episodes - 1).columns.items():
        if ours.schema.fields[key].is_numeric and not ours.schema.fields[key].lossy:
            np.testing.assert_array_equal(last[key], np.asarray(column), key, strict=True)


def test_real_jpeg_frames_keep_their_bytes_through_an_edit(samples, tmp_path):
    source = samples / "rlds/octo_bridge_debug"
    episodio.convert(source, tmp_path / "out", stride=2)
    before, after = (
        view_of(path).read(7).columns["observation/image_0"].payloads() for path in (source, tmp_path / "out")
    )
    assert after == before[::2]


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("meta_fractal", "dataset_info.json"),
        ("meta_d4rl_ant_legacy", "-train.tfrecord-00000-of-"),
        ("meta_libero_10_no_noops", "liber_o10-train.tfrecord-00000-of-00032"),
        ("meta_bridge_oxe", "-train.tfrecord-00000-of-"),
        ("meta_language_table", "language_table-train.tfrecord-00000"),
    ],
)
def test_a_schema_without_shards_parses_and_converting_names_the_files(samples, cli, tmp_path, name, missing):
    assert "is_first" in episodio.info(samples / "rlds" / name)["features"]
    error = cli("convert", samples / "rlds" / name, "-o", tmp_path / "out", status=1).err
    assert "files are missing" in error and missing in error and not contents(tmp_path)
