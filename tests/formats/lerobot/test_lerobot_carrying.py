"""A trip within the format changes nothing unasked, and one to another format names what it loses."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import lerobot_files as files
from support.lerobot_files import CAMERA, edit_info, edit_table, read_info, save_texts, save_v2, save_v3, v2_data
from support.videos import add_streams, read_sound, rotation_of

import episodio
from episodio import DataError

EPISODES, DATA = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"
SAID = {"role": "assistant", "content": "grasp", "timestamp": 0.0, "tool_calls": None}
CELLS = {
    "bytes": lambda n: pa.array([bytes([255, 216, k]) for k in n]),
    "records": lambda n: pa.array([[{"by": "me", "at": k}] * (k % 3) for k in n]),
    "lists": lambda n: pa.array([[1.5] * (k % 3) for k in n], pa.list_(pa.float32())),
    "texts": lambda n: pa.array([["a", str(k)] for k in n]),
    "late nulls": lambda n: pa.array([None if k > 10 else k for k in n], pa.int16()),
    "late texts": lambda n: pa.array([str(k) if k > 3 else None for k in n]),
    "nanoseconds": lambda n: pa.array([10**18 + k for k in n], pa.timestamp("ns", "UTC")),
    "decimals": lambda n: pa.array([Decimal(k) / 4 for k in n], pa.decimal128(6, 2)),
    "maps": lambda n: pa.array([[("k", k)] for k in n], pa.map_(pa.string(), pa.int8())),
}


def column(root, name):
    tables = [pq.read_table(file).select([name]) for file in sorted(root.glob("data/*/*.parquet"))]
    return pa.concat_tables(tables, promote_options="permissive")[name].combine_chunks()


def videos(root):
    return sorted(root.rglob("*.mp4"))


@pytest.mark.parametrize("kind", CELLS)
def test_a_column_that_no_array_holds_keeps_its_values_and_type(tmp_path, convert, kind):
    source = save_v2(tmp_path / "a")
    for episode, numbers in enumerate(files.numbers_of((4, 6, 3))):
        edit_table(v2_data(source, episode), extra=CELLS[kind](numbers))
    there, _ = convert(source, lossless=True)
    back, _ = convert(there, "lerobot-v2", lossless=True, verify=True)
    assert column(source, "extra") == column(there, "extra") == column(back, "extra")
    assert "extra: dropped" in convert(source, "npz", drop=[CAMERA])[1]


def test_language_tools_and_other_keys_follow_a_selection_and_a_cut(tmp_path, convert):
    source, keys = save_v3(tmp_path / "a"), {"tools": [{"type": "function"}], "urdf_path": "arm.urdf", "lab": None}
    edit_table(source / DATA, language_persistent=[[SAID]] * 13)
    feature = {"dtype": "language", "shape": [1], "names": None}
    edit_info(
        source,
        lambda info: info.update(keys, total_hours=1, features=info["features"] | {"language_persistent": feature}),
    )
    output, losses = convert(source, episodes="1:")
    assert column(output, "language_persistent").to_pylist() == [[SAID]] * 9
    assert read_info(output)["features"]["language_persistent"] == feature
    assert keys.items() <= read_info(output).items()
    assert "total_hours" in losses and "total_hours" not in read_info(output)
    assert read_info(convert(source)[0])["total_hours"] == 1
    cut = column(convert(source, episodes="0", max_steps=2)[0], "language_persistent").to_pylist()
    assert [rows[0]["timestamp"] for rows in cut] == pytest.approx([0, 0, -2 / 30, -2 / 30])
    assert "language_persistent: dropped" in convert(source, "lerobot-v2")[1]


def test_records_in_the_list_of_episodes(tmp_path, convert):
    source, steps = save_v3(tmp_path / "a"), [[{"a": 1}], [], None]
    edit_table(source / EPISODES, steps=steps, **{"meta/key": [b"\xff", b"", None]})
    listed = files.episode_list(convert(source, lossless=True)[0])
    assert [(row["steps"], row["meta/key"]) for row in listed] == list(zip(steps, [b"\xff", b"", None], strict=True))
    older, losses = convert(source, "lerobot-v2")
    assert [json.loads(line)["steps"] for line in (older / "meta/episodes.jsonl").read_text().splitlines()] == steps
    assert "meta/key: dropped" in losses


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2"])
def test_names_and_task_numbers_stay_as_declared(tmp_path, convert, read, to):
    source = save_v2(tmp_path / "a", (2,))
    edit_table(v2_data(source, 0), grip=np.ones(2, "f4"), task_index=[1, 1])
    names = {"grip": ["grip"], "observation.state": ["motors"], CAMERA: ["height", "width", "channel"]}
    features = read_info(source)["features"] | {"grip": {"dtype": "float32", "shape": [1]}}
    edit_info(source, lambda info: info.update(features={k: v | {"names": names.get(k)} for k, v in features.items()}))
    output, _ = convert(source, to)
    assert {key: read_info(output)["features"][key]["names"] for key in names} == names
    assert column(output, "task_index").to_pylist() == [1, 1]
    assert read(output).sources[0].reader.declarations() == read(source).sources[0].reader.declarations()
    assert read(source).sources[0].reader.declarations()["grip"]["names"] == ["grip"]


def scored(root, first=0):
    """Every other frame has its own number for a score."""
    (save_v3(root, first=first) / "scores").mkdir()
    keys = pq.read_table(root / DATA).select(["index", "episode_index", "frame_index"])
    table = keys.append_column("value", pa.array(np.arange(13.0) + first)).take(list(range(0, 13, 2)))
    pq.write_table(table, root / "scores/progress.parquet")
    return root


@pytest.mark.parametrize("edit", [{}, {"episodes": "1:"}, {"stride": 3}, {"max_steps": 3}], ids=str)
def test_scores_follow_their_frames(tmp_path, convert, edit):
    output, _ = convert([scored(tmp_path / "a"), scored(tmp_path / "b", 100)], drop=[CAMERA], shard_size=2, **edit)
    keys, rows = ("index", "episode_index", "frame_index"), [row for rows in files.stored_rows(output) for row in rows]
    expected = [{k: row[k] for k in keys} | {"value": row["observation.state"][0]} for row in rows]
    assert pq.read_table(output / "scores/progress.parquet").to_pylist() == [r for r in expected if r["value"] % 2 == 0]
    assert read_info(output)["features"].keys() == rows[0].keys()


def test_scores_are_never_left_stale(tmp_path, convert):
    source = scored(tmp_path / "a")
    assert "scores/progress: dropped" in convert(source, "npz", drop=[CAMERA])[1]
    output, _ = convert(source)
    episodio.convert(save_v3(tmp_path / "b"), output, overwrite=True, progress=False)
    assert not list(output.glob("scores/*"))
    edit_table(source / "scores/progress.parquet", episode_index=[1] * 7)
    output, losses = convert(source)
    assert "scores/progress.parquet: this score is not carried over" in losses and not list(output.glob("scores/*"))


def test_a_score_over_a_limit_is_not_taken_for_stale(tmp_path, convert, monkeypatch):
    source = scored(tmp_path / "a")
    pq.write_table(pa.table({"index": [0], "value": ["x" * 50_000]}), source / "scores/progress.parquet")
    monkeypatch.setenv("EPISODIO_MAX_ARRAY", "20000")
    with pytest.raises(DataError, match="--limit array="):
        convert(source)


def test_subtask_tables_are_copied_or_merged(tmp_path, convert):
    sources, table = [save_v3(tmp_path / name, (2,)) for name in "ab"], "meta/subtasks.parquet"
    for source, texts in zip(sources, (["reach", "grasp"], ["lift", "reach"]), strict=True):
        save_texts(source / table, "subtask_index", dict(enumerate(texts)))
        edit_table(source / DATA, subtask_index=[0, 1])
    assert (convert(sources[0], lossless=True)[0] / table).read_bytes() == (sources[0] / table).read_bytes()
    merged, _ = convert(sources, lossless=True)
    assert pq.read_table(merged / table).to_pydict() == {
        "subtask_index": [0, 1, 2],
        "__index_level_0__": ["reach", "grasp", "lift"],
    }
    assert column(merged, "subtask_index").to_pylist() == [0, 1, 2, 0]
    assert table in convert(sources[0], "npz")[1]


def with_subtasks(root, *records):
    edit_table(v2_data(save_v2(root, (2,)), 0), subtask_index=[0, len(records) - 1])
    (root / "meta/subtasks.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return root


def test_columns_of_subtask_tables_are_matched_by_name(tmp_path, convert):
    reach, close = {"subtask": "reach", "skill": "move"}, {"skill": "grasp", "subtask": "close"}
    first = with_subtasks(tmp_path / "a", reach)
    merged, _ = convert([first, with_subtasks(tmp_path / "b", close, dict(reversed(reach.items())))], lossless=True)
    found = [json.loads(line) for line in (merged / "meta/subtasks.jsonl").read_text().splitlines()]
    assert found == [reach | {"subtask_index": 0}, close | {"subtask_index": 1}]
    assert column(merged, "subtask_index").to_pylist() == [0, 0, 1, 0]
    with pytest.raises(DataError, match="different columns"):
        convert([first, with_subtasks(tmp_path / "c", {"subtask": "reach", "object": "move"})])


def test_subtask_texts_may_be_a_pandas_index_without_a_name(tmp_path, convert):
    edit_table((first := save_v3(tmp_path / "a", (2,))) / DATA, subtask_index=[0, 0])
    table = {"subtask_index": [0], "skill": ["move"], "__index_level_0__": ["reach"]}
    pq.write_table(pa.table(table), first / "meta/subtasks.parquet")
    merged, _ = convert([first, with_subtasks(tmp_path / "b", {"subtask": "close", "skill": "grasp"})])
    found = pq.read_table(merged / "meta/subtasks.parquet").to_pydict()
    assert (found["__index_level_0__"], found["skill"]) == (["reach", "close"], ["move", "grasp"])


@pytest.mark.parametrize(("episodes", "to"), [(":", "lerobot"), ("0,2", "lerobot"), (":", "lerobot-v2")])
def test_sound_stays_with_its_frames(tmp_path, convert, episodes, to):
    add_streams(video := files.v3_video(source := save_v3(tmp_path / "a", (12, 12, 12))), sound=True)
    output, _ = convert(source, to, episodes=episodes, lossless=True)
    assert read_info(output)["features"][CAMERA]["info"]["has_audio"]
    spans = [(0, 12), (24, 36)] if episodes != ":" else [(0, 36)] if to == "lerobot" else [(0, 12), (12, 24), (24, 36)]
    for path, (start, stop) in zip(videos(output), spans, strict=True):
        heard = read_sound(video)[start * 1600 : stop * 1600]
        assert read_sound(path)[: len(heard)] == pytest.approx(heard, abs=0.02)


@pytest.mark.parametrize("episode", [0, 2])
def test_sound_and_rotation_are_copied_or_named(tmp_path, convert, episode):
    add_streams(video := files.v2_video(source := save_v2(tmp_path / "a"), episode), sound=True, rotation=90)
    output, _ = convert(source, lossless=True)
    assert [rotation_of(path) for path in videos(output)] == ([0, 90] if episode else [90, 0])
    assert np.array_equal(read_sound(videos(output)[bool(episode)]), read_sound(video))
    for options in ({"to": "npz"}, {"crf": 20}):
        losses = convert(source, **options)[1]
        assert "audio track" in losses and "rotation" in losses


@pytest.mark.parametrize("episode", [0, 2])
def test_sound_and_rotation_are_copied_or_named_from_an_iterable(tmp_path, episode):
    add_streams(video := files.v2_video(source := save_v2(tmp_path / "a"), episode), sound=True, rotation=90)
    episodio.write(iter(episodio.open(source)), output := tmp_path / "b", format="lerobot", lossless=True)
    assert rotation_of(videos(output)[bool(episode)]) == 90
    assert np.array_equal(read_sound(videos(output)[bool(episode)]), read_sound(video))
    losses = str(episodio.write(iter(episodio.open(source)), tmp_path / "c", format="npz").losses)
    assert "audio track" in losses and "rotation" in losses


@pytest.mark.parametrize("seed", range(12))
def test_whatever_is_planted_is_carried_or_named(tmp_path, convert, read, seed):
    random = np.random.default_rng(seed)
    source, episode, name = (
        save_v2(tmp_path / "a", (2,) * 5),
        int(random.integers(1, 5)) * (seed % 2),
        f"x{random.integers(99)}",
    )
    value = [1, "text", [1, "a"], {"a": None}][random.integers(4)]
    if (kind := seed // 2 % 3) == 0:
        edit_table(v2_data(source, episode), **{name: random.choice(list(CELLS.values()))(range(2))})
    elif kind == 1:
        lines = [json.loads(line) for line in (source / "meta/episodes.jsonl").read_text().splitlines()]
        lines[episode][name] = value
        (source / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    else:
        add_streams(files.v2_video(source, episode), second_video=True)
        name = f"{CAMERA}/video-1"
    if kind == 1:
        assert read(convert(source, "lerobot-v2", lossless=True)[0]).read(episode).attributes[name] == value
    else:
        with pytest.raises(DataError, match=name):
            convert(source, "lerobot-v2", lossless=True)
        assert not convert(source, "lerobot-v2", lossless=True, drop=[name])[1]


PARTS = {
    "left": {"start": 0, "end": 2},
    "right": {"start": 2, "end": 4, "rotation_type": "x"},
    "tip": {"start": 3, "end": 4},
}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({}, {"left": ("action", 0, 2), "right": ("action", 2, 4), "tip": ("action", 3, 4)}),
        ({"slice": "action[2:4,0:2]"}, {"left": ("action", 2, 4), "right": ("action", 0, 2), "tip": ("action", 1, 2)}),
        ({"slice": "action[0,2,1]"}, {"right": ("action", 1, 2)}),
        ({"rename": {"action": "a"}}, {"left": ("a", 0, 2), "right": ("a", 2, 4), "tip": ("a", 3, 4)}),
        (
            {"join": {"all": ["observation.state", "action"]}},
            {"left": ("all", 2, 4), "right": ("all", 4, 6), "tip": ("all", 5, 6)},
        ),
        ({"drop": ["action"]}, {}),
    ],
    ids=str,
)
def test_modality_json_follows_the_elements(tmp_path, convert, edit, expected):
    sources = [save_v2(tmp_path / name, (2,)) for name in "ab"]
    for source in sources:
        edit_table(v2_data(source, 0), action=[[0.0, 1.0, 2.0, 3.0]] * 2)
        (source / "meta/modality.json").write_text(json.dumps({"state": {"left": PARTS["left"]}, "action": PARTS}))
    output, _ = convert(convert(sources, "lerobot-v2", **edit)[0], "lerobot-v2")
    written = json.loads((output / "meta/modality.json").read_text())
    found = {name: (e.get("original_key", "action"), e["start"], e["end"]) for name, e in written["action"].items()}
    assert found == expected
    assert (written["state"]["left"]["start"], written["state"]["left"]["end"]) == (0, 2)
    assert ("rotation_type" in written["action"].get("right", {})) == (len(expected) == 3)
