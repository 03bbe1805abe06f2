"""`repair`, on files that PyArrow and PyAV leave as a killed recorder does."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import lerobot_files as files
from support.frames import frame_numbers, numbered_frames
from support.lerobot_files import (
    CAMERA,
    DATA,
    EPISODES,
    FROM,
    TASKS,
    TO,
    edit_info,
    edit_table,
    numbers_of,
    save_v2,
    save_v3,
    v3_video,
)
from support.videos import write_video

import episodio
from episodio import DataError, UsageError

LENGTHS = (4, 4, 4)


def without_footer(path, tables, **options):
    """Gives the size of the file after each table."""
    sizes = []
    with pq.ParquetWriter(written := io.BytesIO(), tables[0].schema, **options) as writer:
        for table in tables:
            writer.write_table(table)
            sizes.append(written.tell())
        path.write_bytes(written.getvalue())
    return sizes


def cut_footer(path, **options):
    table = pq.read_table(path)
    owners = table["episode_index"].to_numpy()
    return without_footer(path, [table.filter(owners == number) for number in np.unique(owners)], **options)


def killed(root, lengths=LENGTHS, **options):
    save_v3(root, lengths, **options)
    shutil.rmtree(root / "meta/episodes")
    cut_footer(max(root.glob("data/*/*")))
    return root


def count(root, lengths):
    edit_info(root, lambda info: info.update(total_episodes=len(lengths), total_frames=sum(lengths)))


def film(path, numbers):
    write_video(path, numbered_frames(numbers), files.FPS, g=2, sc_threshold=0)


def pictures(root, episode, numbers, name="episode-{:06d}/frame-{:06d}.png"):
    for step, frame in enumerate(numbered_frames(numbers)):
        (path := root / "images" / CAMERA / name.format(episode, step)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(path)


@pytest.fixture
def repair(tmp_path):
    """Checks that each saved episode has its own rows, frames and task, and that each other one is named."""

    def run(source, saved, lengths=LENGTHS, lost=None, has_tasks=True, **options):
        before = {file: file.read_bytes() for file in source.rglob("*") if file.is_file()}
        output = tmp_path / "repaired"
        result = episodio.repair(source, output, to="lerobot", progress=False, overwrite=True, **options)
        assert before == {file: file.read_bytes() for file in source.rglob("*") if file.is_file()}
        assert result.saved == saved
        assert sorted(result.lost) == (sorted({*range(len(lengths))} - {*saved}) if lost is None else lost)
        expected = [numbers_of(lengths)[number] for number in saved]
        assert files.state_numbers(output) == expected
        assert "drop" in options or files.shown_numbers(output) == expected
        assert not has_tasks or [episode["task"][0] for episode in episodio.open(output)] == [
            *map(files.task_of, saved)
        ]
        assert {file.name for file in output.iterdir()} <= {"data", "meta", "videos", "episodio.json"}
        return result

    return run


@pytest.mark.parametrize("layout", [{}, {"data_files": [0, 1, 1], "video_files": {CAMERA: [0, 0, 1]}}])
def test_a_killed_recording_comes_back(tmp_path, repair, layout):
    result = repair(killed(tmp_path / "a", **layout), [0, 1, 2], lossless=True, verify=True)
    assert not result.losses and episodio.check(result.output)["ok"]


def test_workers_in_other_processes_read_it_too(tmp_path, repair):
    repair(killed(tmp_path / "a"), [0, 1, 2], engine="processes", workers=2)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_data_file_cut_anywhere_gives_its_whole_episodes(tmp_path, repair, version):
    root = save_v3(tmp_path / "a", LENGTHS)
    shutil.rmtree(root / "meta/episodes")
    sizes = cut_footer(root / DATA, data_page_version=version)
    content = (root / DATA).read_bytes()
    for size in (sizes[0], sizes[0] + 1, sizes[1] - 1, sizes[1] + 200, sizes[2] - 1):
        (root / DATA).write_bytes(content[:size])
        result = repair(root, [number for number in range(3) if sizes[number] <= size])
        assert any("no whole episode" in loss for loss in result.losses) == (size not in sizes)
    (root / DATA).write_bytes(content[:-5] + bytes(4096))  # As after a power cut.
    repair(root, [0, 1])


def test_every_kind_of_column_is_found_again(tmp_path):
    said = dict.fromkeys(("role", "content", "style", "camera"), pa.string()) | {"tool_calls": pa.list_(pa.json_())}
    plain = pa.list_(pa.struct(said | {"tool_calls": pa.list_(pa.string())}))
    root, rows = save_v3(tmp_path / "a", LENGTHS), np.arange(12)
    columns = {
        "first": ("bool", [1], rows % 2 == 0),
        "grid": ("int16", [2, 1], pa.array([[[n], [-n]] for n in range(12)], pa.list_(pa.list_(pa.int16())))),
        "flags": ("bool", [2], [[n < 3, n > 7] for n in range(12)]),
        "language_events": ("language", [1], pa.array([[{"role": "user"}] * (n % 3) for n in range(12)], plain)),
        "note": ("string", [1], [f"é{n}" for n in rows]),
    }
    table = pq.read_table(root / DATA)
    pq.write_table(
        pa.table({k: c[2] for k, c in columns.items()} | {k: table[k] for k in table.column_names}), root / DATA
    )
    declared = {key: {"dtype": dtype, "shape": shape} for key, (dtype, shape, _) in columns.items()}
    edit_info(root, lambda info: info.update(features=declared | info["features"]))
    expected = pq.read_table(root / DATA).to_pylist()
    cut_footer(root / DATA, write_batch_size=2, data_page_size=1, dictionary_pagesize_limit=1)  # Many pages.
    episodio.repair(root, tmp_path / "b", progress=False)
    assert pq.read_table(tmp_path / "b" / DATA).to_pylist() == expected


def test_columns_in_another_order_than_the_declared_are_not_guessed(tmp_path):
    edit_info(root := killed(tmp_path / "a"), lambda info: info.update(features=dict(sorted(info["features"].items()))))
    with pytest.raises(DataError, match="no episode can be saved"):
        episodio.repair(root, tmp_path / "b")


@pytest.mark.parametrize("kept", ["clip", "streamed clip", "pictures", "some pictures", "nothing"])
def test_an_episode_whose_video_was_not_yet_added(tmp_path, repair, kept):
    film(v3_video(root := killed(tmp_path / "a")), range(8))
    count(root, LENGTHS[:2])
    if "clip" in kept:
        film(root / f"tmpab_c/{CAMERA}_{'002' if kept == 'clip' else 'streaming'}.mp4", range(8, 12))
    elif "pictures" in kept:
        pictures(root, 2, range(8, 12 if kept == "pictures" else 11))
    result = repair(root, [0, 1] if kept in ("some pictures", "nothing") else [0, 1, 2])
    if kept == "pictures":
        assert "encoded as h264, since it has pictures in place of a video" in result.losses[0]


def test_an_episode_that_was_still_being_recorded_is_named(tmp_path, repair):
    pictures(root := killed(tmp_path / "a"), 3, range(2))
    assert "2 frames" in repair(root, [0, 1, 2], lost=[3]).lost[3]


def test_videos_are_made_where_there_are_only_pictures(tmp_path, repair):
    shutil.rmtree((root := killed(tmp_path / "a")) / "videos")
    for episode, numbers in enumerate(numbers_of(LENGTHS)):
        pictures(root, episode, numbers)
    repair(root, [0, 1, 2])


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2", "rlds", "npz"])
def test_pictures_win_over_a_clip_of_an_earlier_attempt(tmp_path, to):
    film(v3_video(root := killed(tmp_path / "a")), range(8))
    film(root / f"tmp1/{CAMERA}_002.mp4", range(50, 54))
    pictures(root, 2, range(8, 12))
    output = episodio.repair(root, tmp_path / "b/1.0.0", to=to, verify=True, progress=False).output
    (camera,) = (key for key in episodio.open(output)[0] if key.endswith("top"))
    assert [frame_numbers(np.asarray(own[camera]))[:4] for own in episodio.open(output)] == numbers_of(LENGTHS)


def test_a_recording_in_a_bucket(tmp_path, s3_server, bucket):
    episodio.repair(s3_server.upload(killed(tmp_path / "a"), f"{bucket}/a"), tmp_path / "b", progress=False)
    assert files.state_numbers(tmp_path / "b") == files.shown_numbers(tmp_path / "b") == numbers_of(LENGTHS)


def test_a_video_that_is_cut_short_costs_only_its_own_episodes(tmp_path, repair):
    root = killed(tmp_path / "a", video_files={CAMERA: [0, 1, 1]})
    v3_video(root, 1).write_bytes(b"")
    assert "temporary folder" in repair(root, [0]).lost[1]
    film(root / f"tmp1/{CAMERA}_002.mp4", range(8, 12))
    v3_video(root, 0).write_bytes(b"")
    repair(root, [2])
    repair(root, [0, 1, 2], drop=CAMERA)


UNCOUNTABLE = {
    "a frame dropped": ({0: [0, 1, 2, 3], 1: [4, 5, *range(7, 12)]}, [0]),
    "as many dropped as an episode has": ({0: [0, 1, 4, 5, *range(8, 12)]}, []),
    "the frames of a removed episode": ({0: [99] * 4 + [0, 1, 2, 3], 1: range(4, 12)}, []),
    "the first file missing": ({1: range(4, 12)}, []),
    "a middle file missing": ({0: range(4), 2: range(8, 12)}, [0]),
}


@pytest.mark.parametrize("fault", UNCOUNTABLE)
def test_frames_are_never_given_to_other_rows(tmp_path, repair, fault):
    videos, saved = UNCOUNTABLE[fault]
    v3_video(root := killed(tmp_path / "a")).unlink()
    for file, numbers in videos.items():
        film(v3_video(root, file), numbers)
    if saved:
        repair(root, saved)
    else:
        with pytest.raises(DataError, match="no episode can be saved"):
            repair(root, saved)


def test_a_list_without_a_footer_still_places_its_episodes(tmp_path, repair):
    root = save_v3(tmp_path / "a", lengths := (4,) * 7)
    film(v3_video(root), [n for n in range(28) if n != 21])
    bounds = np.array([0, 4, 8, 12, 16, 20, 23, 27]) / 30
    edit_table(root / EPISODES, **{FROM: bounds[:-1], TO: bounds[1:], "stats/a": [[1.0]] * 7, "stats/b": [[True]] * 7})
    without_footer(root / EPISODES, [pq.read_table(root / EPISODES).slice(first, 2) for first in (0, 2, 4)])
    cut_footer(root / DATA)
    (root / TASKS).write_bytes(b"")
    assert "3 frames for 4 rows" in repair(root, [0, 1, 2, 3, 4, 6], lengths).lost[5]


def test_a_lost_data_file_shifts_no_frames(tmp_path, repair):
    (killed(root := tmp_path / "a", data_files=[0, 1, 2]) / "data/chunk-000/file-001.parquet").unlink()
    repair(root, [0, 2])


@pytest.mark.parametrize("has_frames", [False, True])
@pytest.mark.parametrize("is_listed", [False, True])
def test_rows_of_an_interrupted_save_give_way_to_the_episode_of_their_number(tmp_path, repair, has_frames, is_listed):
    root = save_v3(tmp_path / "a", LENGTHS, data_files=[0, 1, 1], video_files={CAMERA: [0, 1, 1]})
    pq.write_table(pa.concat_tables([files._rows(0, range(4), 0), files._rows(1, range(94, 98), 90)]), root / DATA)
    film(v3_video(root), [0, 1, 2, 3] + [94, 95, 96, 97] * has_frames)
    if not is_listed:
        shutil.rmtree(root / "meta/episodes")
    assert "a later episode took their number" in repair(root, [0, 1, 2]).losses[0]


def test_a_resumed_session_keeps_the_values_of_earlier_episodes(tmp_path, repair):
    root = save_v3(tmp_path / "a", LENGTHS, data_files=[0, 0, 1], video_files={CAMERA: [0, 0, 1]})
    pq.write_table(pq.read_table(root / EPISODES).slice(0, 2).append_column("score", [[0.5, 1]]), root / EPISODES)
    cut_footer(root / "data/chunk-000/file-001.parquet")
    output = repair(root, [0, 1, 2]).output
    assert [row["score"] for row in files.episode_list(tmp_path / output)] == [0.5, 1, None]


def changed(file, **columns):
    return lambda root: edit_table(root / file, **columns)


def removed(*names):
    return lambda root: [(root / name).unlink() for name in names]


def shortened(name, size):
    return lambda root: (root / name).write_bytes((root / name).read_bytes()[:size])


CURED = {
    "killed": (killed, lambda root: None),
    "no footer on the data": (save_v3, lambda root: cut_footer(root / DATA)),
    "no footer on the list": (save_v3, shortened(EPISODES, -8)),
    "no footer on the tasks": (save_v3, shortened(TASKS, -8)),
    "no tasks": (save_v3, removed(TASKS)),
    "a task unlisted": (save_v3, lambda root: files.save_texts(root / TASKS, "task_index", {0: files.task_of(0)})),
    "episodes unlisted": (save_v3, lambda root: pq.write_table(pq.read_table(root / EPISODES)[:2], root / EPISODES)),
    "a column of the list missing": (save_v3, changed(EPISODES, length=None)),
    "a number repeated": (save_v3, changed(EPISODES, episode_index=[0, 1, 1])),
    "length": (save_v3, changed(EPISODES, length=[4, 3, 4])),
    "offset a frame late": (save_v3, changed(EPISODES, **{FROM: np.array([0, 5, 8]) / 30})),
    "offsets all 0": (save_v3, changed(EPISODES, **{FROM: [0.0] * 3, TO: [4 / 30] * 3})),
    "offsets not reset": (save_v3, changed(EPISODES, **{FROM: np.r_[4, 8, 12] / 30, TO: np.r_[8, 12, 16] / 30})),
    "no offsets": (save_v3, changed(EPISODES, **{FROM: None})),
    "total_frames": (save_v3, lambda root: edit_info(root, lambda info: info.update(total_frames=1))),
    "info.json empty": (save_v3, shortened("meta/info.json", 0)),
    "v2 no list": (save_v2, removed("meta/episodes.jsonl")),
    "v2 list cut": (save_v2, shortened("meta/episodes.jsonl", -9)),
    "v2 no tasks": (save_v2, removed("meta/tasks.jsonl")),
    "v2 tasks cut": (save_v2, shortened("meta/tasks.jsonl", -9)),
    "v2 info.json cut": (save_v2, shortened("meta/info.json", 40)),
}


@pytest.mark.parametrize("fault", CURED)
def test_each_fault_that_it_cures_says_so(tmp_path, cli, repair, fault):
    save, plant = CURED[fault]
    plant(root := save(tmp_path / "a", LENGTHS))
    said = cli("check", root, status=1)
    assert "`episodio repair" in said.out + said.err
    if fault != "total_frames":
        assert "`episodio repair" in cli("convert", root, "-o", tmp_path / "b", status=1).err.splitlines()[-1]
    assert episodio.check(repair(root, [0, 1, 2]).output)["ok"]


@pytest.mark.parametrize("command", ["info", "index", "stats"])
def test_other_commands_say_so_too(tmp_path, cli, command):
    assert "`episodio repair" in cli(command, killed(tmp_path), status=1).err


@pytest.mark.parametrize("save", [save_v2, save_v3])
def test_all_metadata_is_rebuilt_from_the_files(tmp_path, cli, repair, save):
    shutil.rmtree((root := save(tmp_path / "a", LENGTHS)) / "meta")
    assert "`episodio repair" in cli("stats", root, status=1).err
    result = repair(root, [0, 1, 2], has_tasks=False)
    assert [episode["task"][0] for episode in episodio.open(result.output)][:2] == ["unknown task 0", "unknown task 1"]
    assert files.read_info(tmp_path / result.output)["fps"] == 30 and len(result.losses) == 2


@pytest.mark.parametrize("save", [save_v2, save_v3])
def test_stale_statistics_are_made_anew(tmp_path, cli, save):
    ((root := save(tmp_path / "a", LENGTHS)) / "meta/stats.json").write_text('{"action": {"min": [-3]}}')
    assert "`episodio repair" in cli("check", root).out
    result = episodio.repair(root, tmp_path / "b", lossless=True, progress=False)
    assert result.format == episodio.info(root)["format"]
    assert json.loads((tmp_path / "b/meta/stats.json").read_text())["action"]["min"] == [-11]


def test_an_empty_info_json_needs_a_like_dataset(tmp_path, repair):
    like, root = save_v3(tmp_path / "like", [2]), killed(tmp_path / "a")
    (root / "meta/info.json").write_text("")
    with pytest.raises(DataError, match="--like"):
        repair(root, [])
    repair(root, [0, 1, 2], like=like)
    (root / "meta/stats.json").write_text('{"action": {"min": [0], "max": [11], "count": [12]}}')
    edit_info(like, lambda info: info.update(fps=10))
    with pytest.raises(DataError, match="the frame rate, action would not fit"):
        repair(root, [], like=like)


def test_v2_episodes_that_are_half_written(tmp_path, repair):
    root = save_v2(tmp_path / "a", lengths := (4, 4, 4, 4))
    files.v2_video(root, 1).unlink()
    shortened(files.v2_video(root, 2), 100)(root)
    pictures(root, 2, range(8, 12), "episode_{:06d}/frame_{:06d}.png")
    shortened(files.v2_data(root, 3), 300)(root)
    repair(root, [0, 2], lengths)


def test_rows_out_of_order_and_damage_within_a_video_are_left_out(tmp_path, repair):
    root = save_v3(tmp_path / "a", LENGTHS, video_files={CAMERA: [0, 0, 1]})
    pq.write_table(pq.read_table(root / DATA).take([0, 2, 1, *range(3, 12)]), root / DATA)
    start = (content := v3_video(root, 1).read_bytes()).index(b"mdat") + 4
    stop = start + int.from_bytes(content[start - 8 : start - 4], "big") - 8
    v3_video(root, 1).write_bytes(content[: stop - 30] + bytes(30) + content[stop:])
    repair(root, [1], skip_bad=True)


@pytest.mark.parametrize("name", [CAMERA, "top", "observation.images"])
def test_a_lost_camera_is_dropped_by_any_of_its_names(tmp_path, repair, name):
    shutil.rmtree((root := killed(tmp_path / "a")) / "videos")
    repair(root, [0, 1, 2], drop=name, skip_bad=True)


def test_the_command(tmp_path, cli):
    pictures(root := killed(tmp_path / "day/one"), 3, range(2))
    output = tmp_path / "b"
    assert "To save: 0-2. Not saved: 3." in cli("repair", root, "-o", output, "--dry-run").out and not output.exists()
    assert "--lossless cannot be met" in cli("repair", root, "-o", output, "--lossless", status=1).err
    assert json.loads(cli("repair", root.parent, "-o", output, "--json").out)["saved"] == [0, 1, 2]
    assert "already holds a dataset" in cli("repair", root, "-o", output, status=2).err
    assert [skip["episode"] for skip in json.loads((output / "episodio.json").read_text())["skipped"]] == [3]
    assert "Saved: 0-2. No other episode left a trace." in cli("repair", output, "-o", tmp_path / "c").out


def test_what_it_refuses(tmp_path):
    root = killed(tmp_path / "a")
    for output in (root, root / "repaired"):
        with pytest.raises(UsageError, match="never changes its source"):
            episodio.repair(root, output, overwrite=True)
    episodio.write([{"action": np.zeros((2, 1))}], tmp_path / "other", format="npz", progress=False)
    with pytest.raises(UsageError, match="is for LeRobot"):
        episodio.repair(tmp_path / "other", tmp_path / "b")
    v3_video(root).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(DataError, match="git lfs pull"):
        episodio.repair(root, tmp_path / "b")


LONG = (4, 120, 4)
WHOLE = {
    "v2": lambda root: save_v2(root, LONG),
    "v3": lambda root: save_v3(root, LONG, data_files=[0, 1, 2], video_files={CAMERA: [0, 1, 2]}),
    "killed": lambda root: killed(root, LONG),
}


@pytest.mark.parametrize("limit", [("steps", 20), ("array", 2000)], ids=str)
@pytest.mark.parametrize("kind", WHOLE)
def test_an_episode_over_a_limit_is_not_given_up(tmp_path, monkeypatch, kind, limit):
    source = WHOLE[kind](tmp_path / "source")
    monkeypatch.setenv(f"EPISODIO_MAX_{limit[0].upper()}", str(limit[1]))
    with pytest.raises(DataError, match=f"raise the limit with --limit {limit[0]}=") as raised:
        episodio.repair(source, tmp_path / "repaired", progress=False)
    assert raised.value.file and not raised.value.is_damage
