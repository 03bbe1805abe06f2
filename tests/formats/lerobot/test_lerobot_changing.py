"""Appending to LeRobot datasets that another program wrote, and editing them in place."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import lerobot_files as files
from support.changing import all_rows, assert_holds, row_tasks, save, stamps
from support.lerobot_files import CAMERA, numbers_of
from support.outputs import snapshot
from support.videos import packets

import episodio
from episodio.formats.lerobot import existing, statistics

both_versions = pytest.mark.parametrize("version", ["v2", "v3"])
OLD, NEW = numbers_of((4, 6, 3)), numbers_of((2, 4), 100)
STATE = "observation.state"


def changed(root, before):
    after = stamps(root)
    return {name for name in before if before[name] != after.get(name)}


def stats_of(root):
    return json.loads((root / "meta/stats.json").read_text())


@both_versions
@pytest.mark.parametrize("source_version", ["v2", "v3"])
def test_append_leaves_the_old_data_and_videos(cli, tmp_path, version, source_version):
    big, today = save(tmp_path / "big", version), save(tmp_path / "today", source_version, (2, 4), 100)
    before, features = stamps(big), files.read_info(big)["features"]
    cli("convert", today, "-o", big, "--append", "--verify")
    assert_holds(big, OLD + NEW)
    assert all(name.startswith("meta/") for name in changed(big, before))
    assert files.read_info(big)["features"] == features
    assert row_tasks(big)[12:16] == [files.task_of(2), *[files.task_of(0, 100)] * 2, files.task_of(1, 100)]
    assert len({pq.read_schema(file) for file in big.glob("data/*/*")}) == 1
    assert len(list(big.glob("meta/episodes/*/*"))) == (version == "v3")


def test_append_encodes_another_codec_as_the_destinations(cli, tmp_path):
    big, today = save(tmp_path / "big", "v3"), tmp_path / "today"
    cli("convert", save(tmp_path / "raw", "v3", (2, 4), 100), "-o", today, "--video-codec", "av1")
    assert "encoded as h264" in cli("convert", today, "-o", big, "--append").err
    assert_holds(big, OLD + NEW)
    assert b"avc1" in files.v3_video(big, 1).read_bytes()


def test_a_long_list_of_episodes_gains_a_file(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("episodio.formats.lerobot.episode_list._WORTH_JOINING", 3)
    cli("convert", save(tmp_path / "raw", "v3"), "-o", big := tmp_path / "big")
    cli("convert", save(tmp_path / "today", "v3", (2, 4), 100), "-o", big, "--append")
    assert_holds(big, OLD + NEW)
    assert [row["meta/episodes/file_index"] for row in files.episode_list(big)] == [0, 0, 0, 1, 1]


@both_versions
def test_meaning_follows_an_append(cli, tmp_path, version):
    big, today = save(tmp_path / "big", version), save(tmp_path / "today", version, (2, 4), 100)
    parts = {"state": {"count": {"start": 0, "end": 1}}}
    (today / "meta/modality.json").write_text(json.dumps(parts))
    files.edit_info(today, lambda info: info["features"]["action"].update(names=["minus"]))
    for root, texts in ((big, ["reach", "lift"]), (today, ["pour", "reach"])):
        files.save_texts(root / "meta/subtasks.parquet", "subtask_index", dict(enumerate(texts)))
        for file in root.glob("data/*/*"):
            files.edit_table(file, subtask_index=pq.read_table(file)["frame_index"].to_numpy() % 2)
        files.edit_info(root, lambda i: i["features"].update(subtask_index={"dtype": "int64", "shape": [1]}))
        (root / "scores").mkdir()
        scores = {"index": [3], "episode_index": [0 if root == big else 1], "frame_index": [3 if root == big else 1]}
        pq.write_table(pa.table(scores | {"value": [len(root.name) / 10]}), root / "scores/progress.parquet")
    cli("convert", today, "-o", big, "--append")
    texts = pq.read_table(big / "meta/subtasks.parquet")["__index_level_0__"].to_pylist()
    assert [texts[row["subtask_index"]] for row in all_rows(big)[11:15]] == ["lift", "reach", "pour", "reach"]
    found = pq.read_table(big / "scores/progress.parquet").to_pydict()
    assert found == {"index": [3, 16], "episode_index": [0, 4], "frame_index": [3, 1], "value": [0.3, 0.5]}
    assert json.loads((big / "meta/modality.json").read_text()) == parts
    assert files.read_info(big)["features"]["action"]["names"] == ["minus"]
    assert "is ignored" not in cli("info", big).err

    cli("convert", big, "--in-place", "--episodes", "1:", "--verify")
    assert pq.read_table(big / "scores/progress.parquet").to_pydict()["index"] == [12]
    assert json.loads((big / "meta/modality.json").read_text()) == parts
    assert (big / "meta/subtasks.parquet").exists()


def test_elements_in_another_order_are_refused(cli, tmp_path):
    big, today = save(tmp_path / "big", "v3"), save(tmp_path / "today", "v3", (2, 4), 100)
    files.edit_info(today, lambda info: info["features"][STATE].update(names=["half", "number"]))
    assert "elements named" in cli("convert", today, "-o", big, "--append", status=1).err


def declaring(root, key, **entries):
    files.edit_info(root, lambda info: info["features"][key].update(entries))
    return root


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        ("action", {"unit": "rad"}, {"unit": "deg"}),
        (STATE, {"info": {"units": ["m", "rad"]}}, {"info": {"units": ["m", "deg"]}}),
        (CAMERA, {"info": {"depth_unit": "m"}}, {"info": {"depth_unit": "mm"}}),
    ],
)
def test_values_in_another_unit_are_refused(cli, tmp_path, key, ours, theirs):
    big = declaring(save(tmp_path / "big", "v3"), key, **ours)
    alike = declaring(save(tmp_path / "alike", "v2", (2,), 100), key, **ours)
    other, before = declaring(save(tmp_path / "other", "v2", (2,), 200), key, **theirs), snapshot(big)
    for command in (["convert", other], ["merge", alike, other]):
        assert f"field {key} has the" in cli(*command, "-o", big, "--append", status=1).err
    assert snapshot(big) == before
    cli("convert", alike, "-o", big, "--append", "--lossless")


def test_declarations_that_an_append_does_not_keep_are_losses(cli, tmp_path):
    big = declaring(save(tmp_path / "big", "v3"), "action", unit="rad", frame="base", fps=30)
    today = declaring(save(tmp_path / "today", "v3", (2,), 100), "action", unit="deg", frame="tool", maker="us")
    command = ["convert", today, "-o", big, "--append", "--set", "action = action / 57.3"]
    said = cli(*command, "--lossless", status=1).err
    assert "'frame' ('tool')" in said and "'maker' ('us')" in said and "unit" not in said
    cli(*command)
    assert files.read_info(big)["features"]["action"].items() >= {"unit": "rad", "frame": "base"}.items()


@both_versions
def test_values_of_episodes_may_be_on_one_side_only(cli, tmp_path, version):
    big = save(tmp_path / "big", version)
    (labels := tmp_path / "labels.csv").write_text("episode,grade\n0,7\n1,8\n2,9\n")
    cli("convert", big, "--in-place", "--labels", labels)
    labels.write_text("episode,who\n0,left\n1,right\n")
    cli("convert", save(tmp_path / "b", version, (2, 4), 100), "-o", big, "--append", "--labels", labels, "--verify")
    labels.write_text("episode,grade\n0,5\n")
    cli("convert", save(tmp_path / "c", version, (3,), 200), "-o", big, "--append", "--labels", labels, "--verify")
    values = [(episode.attributes["grade"], episode.attributes["who"]) for episode in episodio.open(big)]
    assert values == [(7, None), (8, None), (9, None), (None, "left"), (None, "right"), (5, None)]


def test_splits_stay_true_or_are_refused(cli, tmp_path):
    big = save(tmp_path / "big", "v3")
    files.edit_info(big, lambda info: info.update(splits={"train": "0:2", "val": "2:3"}))
    assert "lie in none" in cli("convert", save(tmp_path / "b", "v3", (2, 4), 100), "-o", big, "--append").err
    assert [episode.split for episode in episodio.open(big)] == ["train", "train", "val", "train", "train"]
    later = save(tmp_path / "c", "v3", (2,), 200)
    assert "one range" in cli("convert", later, "-o", big, "--append", "--split", "val=1", status=2).err


@pytest.mark.parametrize("where", ["file", "rows"])
def test_rows_that_no_episode_lists_are_never_buried_or_deleted(cli, tmp_path, where):
    big = save(tmp_path / "big", "v3", data_files=[0, 0, int(where == "file")])
    listed = big / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(listed).slice(0, 2), listed)
    files.edit_info(big, lambda info: info.update(total_episodes=2, total_frames=10))
    today, before = save(tmp_path / "today", "v3", (2, 4), 100), snapshot(big)
    assert "repair" in cli("convert", today, "-o", big, "--append", status=1).err
    assert "repair" in cli("convert", big, "--in-place", "--drop", CAMERA, status=1).err
    assert snapshot(big) == before


def long_recording(path, seed, episodes=3):
    random = np.random.default_rng(seed)
    actions = random.exponential(1 + seed, (episodes, 12_000, 2)).astype(np.float32)
    episodio.write(({"action": a} for a in actions), path, format="lerobot", fps=100, task="go", progress=False)
    return actions.reshape(-1, 2)


@pytest.mark.parametrize("sketch", ["stored", "newer", "outdated", "restat"])
def test_quantiles_come_from_the_sketch_only_while_it_holds(cli, tmp_path, monkeypatch, sketch):
    big, passes = tmp_path / "big", []
    values = [long_recording(big, 0), long_recording(tmp_path / "today", 1, 1)]
    if sketch == "newer":
        monkeypatch.setattr("episodio.formats.lerobot.recorded.SKETCH_VERSION", 0)
    if sketch == "outdated":
        values[0] = values[0] * 2
        files.edit_table(next(big.glob("data/*/*")), action=pa.array(values[0].tolist(), pa.list_(pa.float32(), 2)))
    to_numpy = existing.to_numpy
    monkeypatch.setattr(existing, "to_numpy", lambda array: passes.append(1) or to_numpy(array))
    cli("convert", tmp_path / "today", "-o", big, "--append", *["--restat"] * (sketch == "restat"))
    assert bool(passes) == (sketch != "stored")
    found, values = stats_of(big)["action"], np.concatenate(values).astype(np.float64)
    assert (found["mean"], found["std"]) == (pytest.approx(values.mean(0)), pytest.approx(values.std(0)))
    for name in ("q01", "q50", "q99"):
        assert (values < found[name]).mean(axis=0) == pytest.approx(int(name[1:]) / 100, abs=1e-3)


@both_versions
def test_recorded_camera_statistics_are_carried_until_an_edit_voids_them(cli, convert, tmp_path, monkeypatch, version):
    first, looks = convert(save(tmp_path / "raw", version), "lerobot" if version == "v3" else "lerobot-v2")[0], []
    see = statistics.PixelSample.see
    monkeypatch.setattr(statistics.PixelSample, "see", lambda *arguments: looks.append(1) or see(*arguments))
    carried, measured = (stats_of(convert([first, first], restat=restat)[0])[CAMERA] for restat in (False, True))
    assert len(looks) == 6
    for name in ("min", "max", "mean", "std"):
        assert np.ravel(carried[name]) == pytest.approx(np.ravel(measured[name]), abs=0.005)
    assert np.ravel(carried["q99"]) == pytest.approx(np.ravel(measured["q99"]), abs=0.05)
    for edit in ({"trim": "2:"}, {"swap_channels": CAMERA}):
        looks.clear()
        convert(first, **edit)
        assert len(looks) == 3


def test_pooled_quantiles_are_near_those_of_all_pixels():
    random = np.random.default_rng(0)
    parts = [
        random.normal(centre, 12, (rows, 1, 1, 3)).clip(0, 255).astype(np.uint8)
        for centre, rows in ((60, 4000), (90, 1000), (200, 2000))
    ]
    samples = [statistics.PixelSample(3) for _ in range(4)]
    for sample, frames in zip(samples, [*parts, np.concatenate(parts)], strict=True):
        sample.see(frames)
    *tables, whole = (statistics.camera_table(sample.summary, sample.frames, "uint8") for sample in samples)
    pooled = statistics.pooled(np.array(tables), np.array(list(map(len, parts))))
    assert pooled[:4] == pytest.approx(whole[:4])
    assert pooled[4:] == pytest.approx(whole[4:], abs=0.03)


def test_a_merge_copies_whole_video_files(convert, tmp_path):
    sources = [save(tmp_path / "a", "v3"), save(tmp_path / "b", "v3", (2, 4), 100)]
    merged, _ = convert(sources)
    assert_holds(merged, OLD + NEW)
    for number, source in enumerate(sources):
        copy, original = files.v3_video(merged, number), files.v3_video(source)
        assert copy.read_bytes() == original.read_bytes()
        assert not copy.samefile(original)


@both_versions
@pytest.mark.parametrize("how", ["replace", "labels"])
def test_correcting_a_task_touches_no_video(cli, tmp_path, version, how):
    # With one keyframe in all, no episode could even be cut out of the file.
    big = save(tmp_path / "big", version, g=100)
    (big / "README.md").write_text("ours")
    (labels := tmp_path / "labels.csv").write_text("episode,task\n2,stack\n")
    before, old = stamps(big), [files.task_of(episode) for episode, own in enumerate(OLD) for _ in own]
    flags = ["--labels", labels] if how == "labels" else ["--replace-task", f"{old[0]}=stack"]
    said = cli("convert", big, "--in-place", *flags, "--verify")
    assert "loss" not in said.err
    assert_holds(big, OLD)
    assert row_tasks(big) == (old[:4] if how == "labels" else ["stack"] * 4) + old[4:10] + ["stack"] * 3
    touched = [name for name in changed(big, before) if not name.startswith("meta/")]
    assert [name[:5] for name in touched] == ["data/"] * (how == "labels")


def annotated(root, others, first=0):
    """It has more tasks than its episodes use, and a column that may hold their numbers."""
    save(root, "v2", (2, 2), first)
    for episode in range(2):
        files.edit_table(files.v2_data(root, episode), **{"annotation.human.validity": [0, 3]})
    with (root / "meta/tasks.jsonl").open("a") as file:
        file.writelines(json.dumps({"task_index": number, "task": task}) + "\n" for number, task in others.items())
    files.edit_info(root, lambda info: info.update(total_tasks=2 + len(others)))
    return root


def listed_tasks(root):
    return [json.loads(line)["task"] for line in (root / "meta/tasks.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("edit", ["none", "select", "replace", "task", "labels"])
def test_numbers_that_may_be_tasks_keep_their_meaning(cli, tmp_path, edit, in_place):
    big, (a, b) = (
        annotated(tmp_path / "big", {2: files.task_of(0), 3: "valid", 4: "invalid"}),
        map(files.task_of, (0, 1)),
    )
    (labels := tmp_path / "labels.csv").write_text(f"episode,task\n0,{b}\n1,new\n")
    flags, expected = {
        "none": (["--lossless"], [a, b]),
        "select": (["--episodes", 1], [b]),
        "replace": (["--replace-task", f"{a}=new"], ["new", b]),
        "task": (["--drop", "task", "--task", "new"], ["new", "new"]),
        "labels": (["--labels", labels], [b, "new"]),
    }[edit]
    output = big if in_place else tmp_path / "copy"
    said = cli("convert", big, *(["--in-place"] if in_place else ["-o", output]), *flags, "--verify")
    assert listed_tasks(output)[:5] == [a, b, a, "valid", "invalid"]
    assert row_tasks(output)[::2] == expected
    assert "modality.json" not in said.err


def test_numbers_that_may_be_tasks_are_named_if_the_list_is_numbered_again(cli, tmp_path):
    gapped = annotated(tmp_path / "gapped", {3: "valid", 4: "invalid"})
    big = annotated(tmp_path / "big", {2: "unsure", 3: "valid", 4: "invalid"})
    other = annotated(tmp_path / "other", {2: "unsure", 3: "valid"}, 100)
    assert "modality.json" not in cli("convert", gapped, "-o", big, "--append", "--again").err
    assert "modality.json" in cli("convert", other, "-o", big, "--append").err
    assert "modality.json" in cli("merge", big, other, "-o", tmp_path / "merged").err
    assert "modality.json" in cli("convert", gapped, "-o", tmp_path / "copy").err
    assert "modality.json" in cli("convert", gapped, "--in-place", "--episodes", 0).err


def test_removing_an_episode_rewrites_only_the_files_that_it_changes(cli, tmp_path):
    numbers = numbers_of(lengths := (4, 2, 4, 2, 6))
    big = save(tmp_path / "big", "v3", lengths, data_files=[0, 1, 1, 2, 2], video_files={CAMERA: [0, 1, 1, 2, 3]})
    before, kept = stamps(big), packets(files.v3_video(big, 1))[2:]
    said = cli("convert", big, "--in-place", "--episodes", "0,2,4")
    assert "removes 2 of 5 episodes for good: 1, 3" in said.err
    assert f"removed 1 file: videos/{CAMERA}/chunk-000/file-002.mp4" in said.err
    assert_holds(big, numbers[::2])
    touched = {name[:4] + name.rpartition("-")[2][:3] for name in changed(big, before) if name[:4] != "meta"}
    assert touched == {"data001", "data002", "vide001", "vide002"}
    assert packets(files.v3_video(big, 1)) == kept


EDITS = {
    "trim": (["--trim", "1:-1"], [own[1:-1] for own in OLD]),
    "stride": (["--stride", 2], [own[::2] for own in OLD]),
    "where": (["--where", "length < 6"], OLD[::2]),
    "cut": (["--max-steps", 4], [OLD[0], OLD[1][:4], OLD[1][4:], OLD[2]]),
    "codec": (["--video-codec", "av1"], OLD),
    "cast": (["--cast", f"{STATE}=float64"], OLD),
    "drop": (["--drop", "action"], OLD),
}


@both_versions
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_place_gives_what_a_copy_would_and_is_made_once(cli, tmp_path, version, edit):
    big, (flags, expected) = save(tmp_path / "big", version), EDITS[edit]
    cli("convert", big, "-o", tmp_path / "copy", *flags)
    cli("convert", big, "--in-place", *flags, "--verify")
    assert_holds(big, expected)
    assert all_rows(big) == all_rows(tmp_path / "copy")
    assert files.read_info(big)["features"] == files.read_info(tmp_path / "copy")["features"]
    before = stamps(big)
    assert "not made a second time" in cli("convert", big, "--in-place", *flags, "--quiet").err
    assert stamps(big) == before


def test_again_repeats_an_edit(cli, tmp_path):
    big = save(tmp_path / "big", "v2")
    videos = set(stamps(big, "*.mp4").values())
    for flags in ([], ["--again"]):
        cli("convert", big, "--in-place", "--episodes", "1:", *flags)
    assert_holds(big, OLD[2:])
    assert set(stamps(big, "*.mp4").values()) < videos


def test_the_last_episode_is_always_in_the_last_video(cli, tmp_path):
    """Or LeRobot would record over the file after it."""
    big = save(tmp_path / "big", "v3", (4, 6, 4), video_files={CAMERA: [0, 1, 2]})
    (labels := tmp_path / "labels.csv").write_text("episode,split\n1,val\n")
    cli("convert", big, "--in-place", "--labels", labels)
    assert_holds(big, [OLD[0], [10, 11, 12, 13], OLD[1]])
    assert [row[f"videos/{CAMERA}/file_index"] for row in files.episode_list(big)] == [0, 2, 3]


@both_versions
def test_a_camera_is_renamed_and_dropped_without_being_written(cli, tmp_path, version):
    big = save(tmp_path / "big", version)
    videos = set(stamps(big, "*.mp4").values())
    cli("convert", big, "--in-place", "--rename", f"{CAMERA}=observation.images.side", "--verify")
    assert set(stamps(big, "*.mp4").values()) == videos
    assert all("side" in name for name in stamps(big, "*.mp4"))
    assert "for good: observation.images.side" in cli("convert", big, "--in-place", "--drop", "*.side").err
    assert not (big / "videos").exists()


def test_what_cannot_be_edited_in_place(cli, tmp_path):
    big = save(tmp_path / "big", "v3")
    cli("convert", big, "-o", tmp_path / "npz", "--to", "npz")
    before = snapshot(tmp_path)
    for arguments in ([tmp_path / "npz"], [big, "-o", tmp_path / "other"], [big, big], [big, "--to", "lerobot-v2"]):
        cli("convert", *arguments, "--in-place", status=2)
    assert "for good: 1 to 2" in cli("convert", big, "--in-place", "--episodes", 0, "--dry-run").out
    assert snapshot(tmp_path) == before


def test_gr00ts_own_timestamps_stay(cli, tmp_path):
    big, today = save(tmp_path / "big", "v2"), save(tmp_path / "today", "v2", (2, 4), 100)
    for file in (*big.glob("data/*/*"), *today.glob("data/*/*")):
        frames = pq.read_table(file)["frame_index"].to_numpy()
        files.edit_table(file, timestamp=(frames + 1) / files.FPS)
    cli("convert", today, "-o", big, "--append", "--verify")
    before = stamps(big / "data")
    cli("convert", big, "--in-place", "--replace-task", f"{files.task_of(0)}=stack", "--verify")
    assert stamps(big / "data") == before
    assert [row["timestamp"] for row in all_rows(big)] == [(row["frame_index"] + 1) / 30 for row in all_rows(big)]


def with_times(root, dtype, column="timestamp", start=0.5):
    for file in root.glob("data/*/*"):
        times = start + pq.read_table(file)["frame_index"].to_numpy() / 4
        files.edit_table(file, **{column: times.astype(dtype)})
    files.edit_info(root, lambda info: info["features"].update({column: {"dtype": dtype, "shape": [1]}}))
    return root


def test_appended_timestamps_are_never_narrowed(cli, tmp_path):
    big = with_times(save(tmp_path / "big", "v2"), "float32")
    today = with_times(save(tmp_path / "today", "v2", (2,), 100), "float64", start=1.7e9)
    before = snapshot(big)
    assert "timestamp: float32[] against float64[]" in cli("convert", today, "-o", big, "--append", status=1).err
    assert snapshot(big) == before
    cli("convert", big, "-o", today, "--append", "--lossless")
    assert [row["timestamp"] for row in all_rows(today)[:4]] == [1.7e9, 1.7e9 + 0.25, 0.5, 0.75]


def test_other_times_are_not_taken_for_timestamps(cli, tmp_path):
    big = with_times(save(tmp_path / "big", "v2"), "float32")
    today = with_times(save(tmp_path / "today", "v3", (2,), 100), "float64", "source.timestamp", 1.7e9)
    assert "source.timestamp: dropped" in cli("convert", today, "-o", big, "--append", "--lossless", status=1).err
    cli("convert", today, "-o", big, "--append")
    assert [row["timestamp"] for row in all_rows(big)[-2:]] == pytest.approx([0, 1 / files.FPS])


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_both_work_in_a_bucket(cli, bucket, tmp_path, version):
    for source in (save(tmp_path / "a", version), save(tmp_path / "b", version, (2, 4), 100)):
        cli("convert", source, "-o", f"{bucket}/big", "--append")
    for _ in range(2):
        cli("convert", f"{bucket}/big", "--in-place", "--episodes", "1:")
    assert "is ignored" not in cli("convert", f"{bucket}/big", "-o", tmp_path / "back").err
    assert_holds(tmp_path / "back", OLD[1:] + NEW)


def test_both_work_in_other_processes(cli, tmp_path):
    big, flags = save(tmp_path / "big", "v3"), ["--engine", "processes", "--workers", 1]
    cli("convert", save(tmp_path / "today", "v3", (2, 4), 100), "-o", big, "--append", *flags)
    cli("convert", big, "--in-place", "--episodes", "1:", *flags)
    assert_holds(big, OLD[1:] + NEW)


def test_python_appends_what_it_records(tmp_path):
    for value in (1, 2, 2):
        episodes = [{"action": np.full((3, 2), value, np.float32), "task": "go"}]
        episodio.write(episodes, tmp_path / "big", format="lerobot", fps=10, append=True, progress=False)
    assert [episode["action"][0, 0] for episode in episodio.open(tmp_path / "big")] == [1, 2]


@pytest.mark.parametrize("sampled", [1, 16])
def test_a_recorded_spread_of_zero_is_not_believed(cli, convert, tmp_path, monkeypatch, sampled):
    monkeypatch.setattr(existing, "_MOST_SAMPLED", sampled)
    big, _ = convert(save(tmp_path / "raw", "v3"))
    listed = next(big.glob("meta/episodes/*/*"))
    files.edit_table(listed, **{f"stats/{CAMERA}/std": pa.array([[[[0.0]]] * 3] * 3)})
    cli("convert", save(tmp_path / "today", "v3", (2,), 100), "-o", big, "--append")
    true = np.ravel(stats_of(convert(big, restat=True)[0])[CAMERA]["std"])
    for found in (big, convert(big)[0]):
        assert np.ravel(stats_of(found)[CAMERA]["std"]) == pytest.approx(true, abs=0.05)


def test_the_same_files_are_known_after_an_edit(cli, tmp_path):
    big = save(tmp_path / "big", "v3")
    command = ["convert", save(tmp_path / "today", "v3", (2, 4), 100), "-o", big, "--append"]
    cli(*command)
    cli("convert", big, "--in-place", "--trim", "1:")
    assert "already" in cli(*command).err
    assert_holds(big, [own[1:] for own in OLD + NEW])


def test_an_edit_of_nothing_puts_the_numbering_right(cli, tmp_path):
    big = save(tmp_path / "big", "v3")
    files.edit_table(next(big.glob("meta/episodes/*/*")), dataset_to_index=[3, 9, 12])
    command = ["convert", save(tmp_path / "today", "v3", (2, 4), 100), "-o", big, "--append"]
    assert "--in-place" in cli(*command, status=1).err
    cli("convert", big, "--in-place")
    cli(*command)
    assert_holds(big, OLD + NEW)
