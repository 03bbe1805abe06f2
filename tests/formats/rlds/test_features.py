"""Every kind of feature, written by TFDS and read by it again after passing through us."""

import json

import numpy as np
import pytest
from support.reading import contents, plain, view_of

import episodio

OLD = pytest.param("tfds-old", marks=pytest.mark.conformance)


def ours(folder):
    return [
        {f"steps/{key}": plain(column) for key, column in episode.columns.items()}
        | {key: plain(value) for key, value in episode.attributes.items()}
        for episode in view_of(folder)
    ]


def differing(found, expected):
    pairs = zip(found, expected, strict=True)
    return sorted({key for one, other in pairs for key in one.keys() | other.keys() if one.get(key) != other.get(key)})


@pytest.fixture(scope="module")
def everything(tfds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds") / "source"
    return folder, tfds("with_tfds_features.write", folder, *tfds("with_tfds_features.kinds"))


def test_we_read_the_values_that_tfds_was_given(everything):
    folder, given = everything
    assert differing(ours(folder), given) == []


def test_declared_dtypes_are_kept(everything):
    columns = view_of(everything[0]).read(0).columns
    for name in (
        "float16",
        "float32",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "bool",
    ):
        assert np.asarray(columns[name]).dtype == name
    dtypes = [columns[name].dtype for name in ("float64_plain", "depth16", "depth32", "bfloat16")]
    assert dtypes == ["float64", "uint16", "float32", "float32"]


@pytest.mark.parametrize("judge", ["tfds", OLD])
def test_copied_and_encoded_records_give_tfds_the_same_values(everything, oracle, judge, tmp_path):
    folder, given = everything
    copied = episodio.convert(folder, tmp_path / "copied")
    encoded = episodio.convert(folder, tmp_path / "encoded", drop="scalar")
    assert "copied unchanged" in copied.plan and "copied unchanged" not in encoded.plan
    assert not copied.losses and not encoded.losses
    assert differing(oracle(judge)("with_tfds_features.read", tmp_path / "copied"), given) == []
    assert differing(oracle(judge)("with_tfds_features.read", tmp_path / "encoded"), given) == ["steps/scalar"]
    labels = oracle(judge)("with_tfds_features.describe", tmp_path / "encoded")["labels"]
    assert labels == {"label": ["left", "right", "über"]}


def test_copying_keeps_the_bytes_of_records(everything, tmp_path):
    def records(folder):
        return b"".join(data for name, data in sorted(contents(folder).items()) if ".tfrecord" in name)

    episodio.convert(everything[0], tmp_path / "out", shard_size=1)
    assert records(tmp_path / "out") == records(everything[0])


@pytest.mark.parametrize("judge", ["tfds", OLD])
def test_every_kind_survives_renaming_and_striding(everything, oracle, judge, tmp_path):
    folder, given = everything
    schema = view_of(folder).schema
    names = {key: f"new_{key}" for key in (*schema.fields, *schema.attributes) if not key.startswith("is_")}
    episodio.convert(folder, tmp_path / "out", rename=names, stride=2)
    expected = [
        {f"steps/{new}": episode[f"steps/{old}"][::2] for old, new in names.items() if old in schema.fields}
        | {new: episode[old] for old, new in names.items() if old in schema.attributes}
        for episode in given
    ]
    found = oracle(judge)("with_tfds_features.read", tmp_path / "out")
    assert differing(found, expected) == ["steps/is_first", "steps/is_last"]
    assert [episode["steps/is_last"] for episode in found] == [[False, True], [True], [False, True]]


@pytest.mark.parametrize("judge", ["tfds", OLD])
def test_every_kind_can_be_declared_afresh(everything, oracle, judge, tmp_path, monkeypatch):
    """As when the values come from another format, which says nothing of how to store them."""
    monkeypatch.setattr("episodio.formats.rlds.adapt._stored_leaf", lambda spec: None)
    folder, given = everything
    episodio.convert(folder, tmp_path / "out", drop="scalar", engine="threads")
    assert differing(oracle(judge)("with_tfds_features.read", tmp_path / "out"), given) == ["steps/scalar"]


def test_features_that_tfds_cannot_read_back_are_rewritten_so_that_it_can(tfds, tmp_path):
    given = tfds("with_tfds_features.write", tmp_path / "source", ["fixed_sequence", "uint32_bytes", "grey_alpha"])
    assert ours(tmp_path / "source") == given
    episodio.convert(tmp_path / "source", tmp_path / "out")
    assert tfds("with_tfds_features.read", tmp_path / "out") == given


@pytest.mark.parametrize("judge", ["tfds", OLD])
def test_an_absent_optional_value_reads_as_in_tfds_and_is_reported(tfds, oracle, judge, tmp_path):
    tfds("with_tfds_features.write", tmp_path / "source", ["int64"], ["optional"])
    expected = tfds("with_tfds_features.read", tmp_path / "source")
    assert ours(tmp_path / "source") == expected
    assert "own_optional: is absent" in episodio.convert(tmp_path / "source", tmp_path / "out").losses[0]
    assert oracle(judge)("with_tfds_features.read", tmp_path / "out") == expected


@pytest.mark.parametrize("form", ["legacy", "intermediate"])
def test_older_forms_of_the_schema(tfds, tmp_path, form):
    source = tmp_path / "source"
    given = tfds("with_tfds_features.write", source, ["matrix", "text", "rgb", "sequence", "one_unknown"], ["int64"])
    tfds("with_tfds_features.older_schema", source, form)
    assert tfds("with_tfds_features.read", source) == given  # The older form is one that TFDS accepts.
    assert ours(source) == given
    episodio.convert(source, tmp_path / "out")
    assert tfds("with_tfds_features.read", tmp_path / "out") == given


def test_a_schema_inside_dataset_info(tfds, tmp_path):
    source = tmp_path / "source"
    given = tfds("with_tfds_features.write", source, ["matrix"])
    info = json.loads((source / "dataset_info.json").read_text())
    info["features"] = json.loads((source / "features.json").read_text())
    (source / "dataset_info.json").write_text("\ufeff" + json.dumps(info, indent=1).replace("\n", "\r\n"), "utf-8")
    (source / "features.json").unlink()
    assert ours(source) == given


def test_the_shard_that_an_unclosed_writer_leaves_is_reported(tfds, tmp_path, cli):
    given = tfds("with_tfds_features.write", tmp_path / "source", ["int64"], close=False)
    assert "kinds-train.tfrecord-00001 not listed" in cli("convert", tmp_path / "source", "-o", tmp_path / "out").err
    assert ours(tmp_path / "out") == given[:2]


def test_an_episode_without_steps(tfds, tmp_path):
    given = tfds("with_tfds_features.write", tmp_path / "source", ["matrix", "rgb", "text", "zlib"], lengths=(0, 2))
    assert [len(episode) for episode in view_of(tmp_path / "source")] == [0, 2]
    episodio.convert(tmp_path / "source", tmp_path / "out", drop="text")
    assert differing(tfds("with_tfds_features.read", tmp_path / "out"), given) == ["steps/text"]


def test_merging_says_when_class_names_disagree(tfds, tmp_path):
    for name in "ab":
        tfds("with_tfds_features.write", tmp_path / name, ["label"])
    (tmp_path / "b/steps-label.labels.txt").write_text("up\ndown\nstill\n")
    (loss,) = episodio.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "out").losses
    assert "label: its class names differ" in loss
