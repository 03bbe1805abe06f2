"""Each draft must convert as it stands, and line its fields up rightly."""

import json
import tomllib

import numpy as np
import pytest
from support.episodes import coded, frames
from support.frames import frame_numbers
from support.lab_files import save_runs, save_takes, values
from support.layouts import encoded, save_files, save_hdf5, save_json
from support.videos import write_video

import episodio

LENGTHS = (5, 7, 6)
EPISODES = [(number, np.arange(length)) for number, length in enumerate(LENGTHS)]


def table(number, steps, **more):
    columns = {"q1": coded(1, number, steps), "q2": 0 * steps, "cmd_x": coded(3, number, steps), "cmd_y": 0 * steps}
    columns |= more
    return (
        ",".join(columns)
        + "\n"
        + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns.values(), strict=True))
    )


def arrays(number, steps, extra=0):
    rows = np.arange(len(steps) + extra)
    return {"q": coded(1, number, rows, 2), "cmd": coded(3, number, steps, 2), "cam": frames(0, number, rows)}


def jpegs(number, steps, name):
    return dict(zip(map(name.format, steps), encoded(frames(0, number, steps)[..., ::-1]), strict=True))


def named_files(raw):
    for number, steps in EPISODES:
        more = {"calibration": np.eye(3), f"only_{number}": steps, 'odd {*} "key\n': steps > 1}
        save_hdf5(raw / f"{'abc'[number]}.hdf5", arrays(number, steps) | more, {"fps": 20, "task": "wave"})


def groups(raw):
    for number, steps in EPISODES:
        save_hdf5(raw / "all.h5", {f"runs/ep_{number}/{k}": v for k, v in arrays(number, steps, extra=1).items()})


def flat(raw):
    parts = [arrays(number, steps) for number, steps in EPISODES]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    save_hdf5(raw / "all.h5", joined | {"ep_len": np.array(LENGTHS), "ep_offset": np.array([0, 5, 12])})


def companions(raw):
    for number, steps in EPISODES:
        save_files(raw, {f"logs/ep_{number}.csv": table(number, steps), "notes.txt": "hello"})
        write_video(raw / f"videos/cam_1/ep_{number}.mp4", frames(0, number, range(len(steps) + number % 2)))


def numbered_images(raw):
    for number, steps in EPISODES:
        files = jpegs(number, steps, "rgb/{}_cam0.jpg") | jpegs(number, steps, "rgb/{}_cam1.jpg")
        save_files(raw / f"train/demo{number + 8}", files | {"state.csv": table(number, steps), "task.txt": "wave"})


def json_steps(raw):
    for number, steps in EPISODES:
        save_files(raw / f"2024-05-0{number}", files := jpegs(number, steps, "img/{:04d}.jpg"))
        q, cmd = coded(1, number, steps, 2), coded(3, number, steps, 2)
        records = [{"q": q[at], "action": cmd[at], "image": name, "note": None} for at, name in enumerate(files)]
        save_json(raw / f"2024-05-0{number}/log.json", {"instruction": "wave", "steps": records})


def npy_files(raw):
    for number, steps in EPISODES:
        (raw / f"run{number}").mkdir(parents=True)
        for key, array in arrays(number, steps).items():
            np.save(raw / f"run{number}/{key}.npy", array)


def file_for_each_step(raw):
    for number, steps in EPISODES:
        (raw / f"run{number}").mkdir(parents=True)
        for step in steps:
            np.savez(raw / f"run{number}/{step}.npz", **{k: v[step] for k, v in arrays(number, steps).items()})


def one_table(raw):
    texts = [table(number, steps, episode=0 * steps + number) for number, steps in EPISODES]
    save_files(raw, {"all.csv": texts[0] + "".join(text.partition("\n")[2] for text in texts[1:])})


def two_rates(raw):
    for number, steps in EPISODES:
        fast = np.arange(4 * len(steps))
        own = {"cam/rgb": frames(0, number, steps), "cam/t": steps / 10, "arm/stamp": fast * 25_000_000}
        own |= {"arm/q": coded(1, number, fast / 4, 2), "arm/cmd": coded(3, number, fast / 4, 2)}
        save_hdf5(raw / f"{number}/data.h5", own)


def video_at_another_rate(raw):
    for number, steps in EPISODES:
        fast = np.arange(4 * len(steps))
        save_files(raw / f"take {number}", {"log.csv": table(number, fast / 4, time=50 + fast / 40)})
        write_video(raw / f"take {number}/front.mp4", frames(0, number, steps))


def named_tables(raw):
    save_files(raw, {f"{'abc'[number]}.csv": table(number, steps) for number, steps in EPISODES})


def times_in_names_alone(raw):
    for number, steps in EPISODES:
        images = jpegs(number, steps, "front/170000000{}.5.jpg")
        save_files(raw / f"{number}", images | {"log.csv": table(number, steps)})


def drafted(cli, raw, to="lerobot"):
    mapping, output = raw.with_name("mapping.toml"), raw.with_name("out")
    cli("map", raw, "-o", mapping)
    print(mapping.read_text())
    cli("convert", raw, "--map", mapping, "-o", output, "--to", to, "--verify", "--video-codec", "h264", "--workers", 1)
    return episodio.open(output)


SAVERS = [named_files, groups, flat, companions, numbered_images, json_steps, npy_files, file_for_each_step]


@pytest.mark.parametrize(
    "save", [*SAVERS, one_table, named_tables, times_in_names_alone, two_rates, video_at_another_rate]
)
def test_a_draft_converts_as_it_stands(cli, tmp_path, save):
    save(tmp_path / "raw")
    dataset = drafted(cli, tmp_path / "raw")
    assert len(dataset) == len(LENGTHS)
    for (number, steps), episode in zip(EPISODES, dataset, strict=True):
        assert episode["observation.state"][:, 0].tolist() == coded(1, number, steps).tolist()
        assert episode["action"][:, 0].tolist() == coded(3, number, steps).tolist()
        cameras = [key for key in episode if key.startswith("observation.images.")]
        assert len(cameras) == {one_table: 0, named_tables: 0, numbered_images: 2}.get(save, 1)
        assert all(frame_numbers(episode[key]) == (64 * number + steps).tolist() for key in cameras)
        assert save not in (named_files, numbered_images, json_steps) or episode["task"][0] == "wave"


def test_a_calibration_does_not_trim_a_short_episode(cli, tmp_path):
    save_hdf5(tmp_path / "raw/a.h5", arrays(0, np.arange(5)) | {"K": np.eye(3)})
    (episode,) = drafted(cli, tmp_path / "raw")
    assert (episode.length, episode.attributes["K"].tolist()) == (5, np.eye(3).tolist())


def test_images_named_by_time_are_the_clock(cli, tmp_path):
    dataset = drafted(cli, save_runs(tmp_path / "raw"))
    assert values(dataset, "action")[1] == [[-20 - 100 * tick, 0] for tick in range(7)]
    assert episodio.info(tmp_path / "out")["fps"] == 10


def test_info_lists_the_keys_and_gives_the_next_command(cli, tmp_path):
    raw = save_runs(tmp_path / "raw data")
    shown = cli("info", raw).out
    assert f"episodio map '{raw}' -o mapping.toml" in shown
    assert "50 Hz" in shown
    info = json.loads(cli("info", raw, "--json").out)
    assert (info["format"], info["episodes"]) == (None, 2)
    assert {"name": "front/{time}.jpg", "type": "uint8[48,64,3] jpeg", "count": 6, "rate": 10} in info["contents"]
    assert "episodio map" in cli("convert", raw, "-o", tmp_path / "out", "--to", "npz", status=1).err


def test_doubts_are_questions_and_no_file_is_replaced_unasked(cli, tmp_path):
    raw = save_takes(tmp_path / "raw")
    text = cli("map", raw).out
    assert tomllib.loads(text)["episodes"] == "{task}/take_{episode}.h5"
    assert "# How many steps are there in a second?" in text
    assert "# Are red and blue exchanged" in text
    assert "3 questions" in cli("map", raw, "-o", tmp_path / "a.toml").out
    assert "--overwrite" in cli("map", raw, "-o", tmp_path / "a.toml", status=2).err
    assert ".toml" in cli("map", raw, "-o", raw / "fold/take_2.h5", "--overwrite", status=2).err


def test_a_damaged_first_episode_does_not_spoil_the_draft(cli, tmp_path):
    (save_takes(tmp_path / "raw") / "fold/take_2.h5").write_bytes(b"nothing")
    cli("map", tmp_path / "raw", "-o", tmp_path / "a.toml")
    assert (
        episodio.convert(tmp_path / "raw", tmp_path / "out", to="npz", map=tmp_path / "a.toml", skip_bad=True).episodes
        == 2
    )


def stamps(milliseconds):
    return np.stack([1_700_000_000 + milliseconds // 1000, milliseconds % 1000 * 10**6], 1)


def test_seconds_and_nanoseconds_give_the_rate_and_stay_out_of_the_state(cli, tmp_path):
    steps = np.arange(30)
    save_hdf5(tmp_path / "raw/a.h5", {"q": coded(1, 0, steps, 2), "joint_time": stamps(900 + 8 * steps).astype(float)})
    assert values(drafted(cli, tmp_path / "raw"), "observation.state") == [coded(1, 0, steps, 2).tolist()]
    assert episodio.info(tmp_path / "out")["fps"] == 125
    assert "of joint_time give 125" in (tmp_path / "mapping.toml").read_text()


def test_tables_are_put_on_a_clock_by_seconds_and_nanoseconds(cli, tmp_path):
    for name, times in {"q": np.arange(0, 2000, 20), "cmd": np.arange(5, 2000, 100)}.items():
        rows = "".join(f"{sec},{rest},{ms}\n" for (sec, rest), ms in zip(stamps(times), times, strict=True))
        save_files(tmp_path / "raw", {f"{name}.csv": f"header.stamp.sec,header.stamp.nanosec,{name}\n{rows}"})
    (episode,) = drafted(cli, tmp_path / "raw")
    assert episode["action"].ravel().tolist() == list(range(5, 2000, 100))
    assert episode["observation.state"].ravel().tolist() == list(range(0, 2000, 100))


@pytest.mark.parametrize(
    ("spans", "lengths"),
    [
        ({"door": range(30), "knob": range(20)}, [30, 20]),
        ({"door": range(30), "knob": range(100, 130)}, [30, 30]),
        ({"position": range(30), "velocity": range(1, 30)}, [29]),
    ],
)
def test_tables_with_the_same_columns_are_takes_unless_they_ran_together(cli, tmp_path, spans, lengths):
    logs = {f"{name}.csv": "t,x,y\n" + "".join(f"{at / 10},{at},0\n" for at in span) for name, span in spans.items()}
    save_files(tmp_path / "raw", logs)
    assert [episode.length for episode in drafted(cli, tmp_path / "raw")] == lengths


def test_steps_along_the_last_axis_are_explained_and_give_no_empty_draft(cli, tmp_path):
    for number, steps in EPISODES:
        save_hdf5(tmp_path / f"raw/{number}.h5", {"q": coded(1, number, steps, 2).T})
    assert "save it transposed" in cli("map", tmp_path / "raw", "-o", tmp_path / "a.toml", status=1).err
    assert not (tmp_path / "a.toml").exists()


def test_a_draft_does_not_close_up_a_missing_frame(cli, tmp_path):
    raw, mapping = tmp_path / "raw", tmp_path / "mapping.toml"
    for number, steps in EPISODES:
        save_files(raw / f"{number}", jpegs(number, steps, "cam/{}.jpg") | {"log.csv": table(number, steps)})
        (raw / f"{number}/cam/2.jpg").unlink()
    cli("map", raw, "-o", mapping)
    result = cli("convert", raw, "--map", mapping, "-o", tmp_path / "out", "--to", "npz", status=1)
    assert "lacks the file of step 2" in result.err


def test_a_draft_asks_about_numbers_that_skip(cli, tmp_path):
    for number, steps in EPISODES:
        images = dict(zip((f"cam/{5 * step}.jpg" for step in steps), jpegs(number, steps, "{}").values(), strict=True))
        save_files(tmp_path / f"raw/{number}", images | {"log.csv": table(number, steps)})
    assert [episode.length for episode in drafted(cli, tmp_path / "raw")] == list(LENGTHS)
    assert "Is no file missing?" in (tmp_path / "mapping.toml").read_text()


def clock_names(form, period, start=58_421):
    times = (start + period * step for step in range(40))
    return [form.format(minute=16 + at // 60_000, second=at // 1000 % 60, all=at // 1000, ms=at % 1000) for at in times]


@pytest.mark.parametrize(
    "names",
    [
        clock_names("cam_2017_05_02_11_{minute}_{second:02}_{ms:03}.jpg", 337),
        clock_names("cam_2017_05_02_11_{minute}_{second:02}_{ms:03}.jpg", 100),
        clock_names("20170502_11{minute}{second:02}_{ms:03}.jpg", 100),
        clock_names("11-{minute}-{second:02}.{ms:03}.jpg", 100),
        clock_names("11-{minute}-{second:02}.jpg", 1000),
        clock_names("17000000{all}_{ms:03}000000.jpg", 337),
        clock_names("17000000{all}_{ms}.jpg", 37),
        [f"2017-05-02_11-16-21_{step:04}.jpg" for step in range(40)],
        [f"11-16-{21 + step // 10}_{step:04}.jpg" for step in range(40)],
        [f"xy_{step * 17 % 23}_{step}.jpg" for step in range(40)],
    ],
)
def test_frames_with_several_numbers_in_their_names_stay_in_order(cli, tmp_path, names):
    steps = np.arange(len(names))
    images = zip(names, jpegs(0, steps, "{}").values(), strict=True)
    save_files(tmp_path / "raw", {f"img/{name}": image for name, image in images} | {"log.csv": table(0, steps)})
    (episode,) = drafted(cli, tmp_path / "raw")
    (camera,) = (key for key in episode if key.startswith("observation.images."))
    assert frame_numbers(episode[camera]) == steps.tolist()


def test_numbers_that_give_different_orders_are_not_guessed_at(cli, tmp_path):
    steps = np.arange(40)
    images = jpegs(0, steps, "{}").values()
    files = {f"img/{step // 4}_{step * 337 % 1000}.jpg": image for step, image in zip(steps, images, strict=True)}
    save_files(tmp_path / "raw", files | {"log.csv": table(0, steps)})
    text = cli("map", tmp_path / "raw").out
    assert "give different orders" in " ".join(text.replace("#", "").split())
    assert not any("files" in entry for entry in tomllib.loads(text)["fields"].values())


def test_files_that_share_a_number_have_no_order(cli, tmp_path):
    save_files(tmp_path / "raw", jpegs(0, np.arange(2), "{}_7.jpg"))
    (mapping := tmp_path / "a.toml").write_text('fps = 10\n[fields]\ncam = { files = "*_{number}.jpg" }')
    assert "have the same number" in cli("info", tmp_path / "raw", "--map", mapping, status=1).err


@pytest.mark.parametrize(
    "missing", [{0: range(1, 30)}, {0: range(30), 1: range(1, 31)}, {0: range(30), 1: range(31, 61), 2: range(61, 93)}]
)
def test_a_draft_does_not_trim_where_the_first_frame_may_be_missing(cli, tmp_path, missing):
    raw, mapping = tmp_path / "raw", tmp_path / "mapping.toml"
    for number, present in missing.items():
        images = zip(present, jpegs(number, np.arange(len(present)), "{}").values(), strict=True)
        files = {f"cam/{step}.jpg": image for step, image in images}
        save_files(raw / f"run_{number}", files | {"log.csv": table(number, np.arange(30 + number))})
    cli("map", raw, "-o", mapping)
    assert all(words in mapping.read_text() for words in ("does not convert yet", "\n# trim = 1", "may be missing"))
    assert (
        "differ in length" in cli("convert", raw, "--map", mapping, "-o", raw / "../out", "--to", "npz", status=1).err
    )


def test_a_draft_trims_where_the_last_frame_is_missing(cli, tmp_path):
    steps = np.arange(30)
    save_files(tmp_path / "raw", jpegs(0, steps[:-1], "cam/{}.jpg") | {"log.csv": table(0, steps)})
    assert values(drafted(cli, tmp_path / "raw"), "action")[0][0][0] == coded(3, 0, steps)[0]
    assert "converts as it stands" in (tmp_path / "mapping.toml").read_text()


@pytest.mark.parametrize(("doubted", "other"), [("actions", "state"), ("state", "actions")])
def test_a_draft_does_not_make_room_for_a_row_that_may_be_a_header(cli, tmp_path, doubted, other):
    rows = "".join(f"{step}.5\n" for step in range(30))
    save_files(tmp_path / "raw", {f"{doubted}.csv": f"0\n{rows}", f"{other}.csv": f"{other}\n{rows}"})
    text = cli("map", tmp_path / "raw").out
    assert "does not convert yet" in text
    assert not tomllib.loads(text).keys() & {"trim", "alignment"}


@pytest.mark.parametrize("index", ["", "Unnamed: 0"])
def test_the_index_that_pandas_saves_stays_out_of_the_state(cli, tmp_path, index):
    save_files(tmp_path / "raw", {"a.csv": f"{index},x,y,action\n0,5,6,7\n1,8,9,10\n"})
    dataset = drafted(cli, tmp_path / "raw")
    assert values(dataset, "observation.state") == [[[5, 6], [8, 9]]]


def test_a_table_with_no_readable_column_is_named_with_its_line(cli, tmp_path):
    save_files(tmp_path, {"a.csv": "x,y\n1,2\n3,4\n5,6\nsum,\n"})
    assert "line 5" in cli("map", tmp_path / "a.csv", status=1).err


@pytest.mark.parametrize("odd", [0, 1])
def test_a_key_that_has_rows_in_only_some_episodes_is_left_out_with_its_reason(cli, tmp_path, odd):
    for number, steps in EPISODES:
        grip = np.float64(0.5) if number == odd else steps / 2
        save_hdf5(tmp_path / f"raw/{number}.h5", {"cmd": coded(1, number, steps, 2), "grip": grip})
    assert [episode.length for episode in drafted(cli, tmp_path / "raw")] == list(LENGTHS)
    text = (tmp_path / "mapping.toml").read_text()
    assert "a single value in some episodes" in " ".join(text.replace("#", "").split())
    assert "grip" not in str(tomllib.loads(text))
