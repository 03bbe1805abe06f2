import json
import pickle

import av
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.episodes import coded, depths, frames
from support.frames import frame_numbers
from support.lab_files import mapping_file, opened, save_runs, save_takes, values
from support.layouts import encoded, save_files, save_hdf5, save_json
from support.videos import write_video

import episodio
from episodio import DataError, UsageError

TAKES = """
episodes = "{task}/take_{episode}.h5"
fps = 50
[fields]
"observation/wrist" = { key = "cams/wrist", order = "bgr" }
"observation/state" = { key = "robot/q" }
action = { key = "robot/q_cmd" }
"""
RUNS = """
episodes = "run_{episode}"
fps = 10
[fields]
"observation/front" = { files = "front/{time}.jpg", time_unit = "ms" }
"observation/state" = { table = "joints.csv", columns = ["j1", "j2"], time = "t" }
action = { table = "joints.csv", columns = ["cmd1", "cmd2"], time = "t" }
"""


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


def converted(source, text, to="npz", **options):
    output = source.with_name("out")
    return episodio.convert(source, output, to=to, map=mapping_file(source, text), verify=True, workers=1, **options)


def test_hdf5_files_in_numeric_order_with_their_parts(raw):
    dataset = pickle.loads(pickle.dumps(opened(save_takes(raw), TAKES)))
    assert [(e.attributes["task"], e.attributes["episode"]) for e in dataset] == [
        ("fold", 2),
        ("fold", 10),
        ("wipe", 1),
    ]
    assert frame_numbers(dataset[1]["observation/wrist"]) == [64, 65, 66, 67, 68]
    assert values(dataset, "action")[2] == coded(3, 2, range(6), 3).tolist()


@pytest.mark.parametrize(("part", "episodes"), [("fold", [2, 10]), ("wipe/take_1.h5", [1])])
def test_a_part_of_the_source_takes_the_same_mapping(raw, part, episodes):
    dataset = episodio.open(save_takes(raw) / part, map=mapping_file(raw, TAKES))
    assert [(e.attributes["task"], e.attributes["episode"]) for e in dataset] == [(part[:4], n) for n in episodes]


def test_every_command_and_a_recipe_take_a_mapping(raw, cli, tmp_path):
    flags = save_takes(raw), "--map", mapping_file(raw, TAKES)
    assert json.loads(cli("info", *flags, "--json").out)["steps"] == 15
    assert "wipe" in cli("index", *flags, "--where", "length > 5").out
    for command in ("check", "stats"):
        cli(command, *flags)
    cli("preview", *flags, "-o", tmp_path / "a.png")
    cli("report", *flags, "-o", tmp_path / "a.html")
    (tmp_path / "recipe.toml").write_text('sources = "raw"\nmap = "mapping.toml"\noutput = "out"\nto = "lerobot"')
    cli("convert", "--recipe", tmp_path / "recipe.toml", "--verify", "--video-codec", "h264")
    cli("diff", raw, tmp_path / "out", *flags[1:])
    assert [row["task"] for row in episodio.index(tmp_path / "out")] == ["fold", "fold", "wipe"]


def test_a_folder_goes_on_one_clock_and_its_jpegs_are_copied(raw):
    dataset = opened(save_runs(raw), RUNS)
    assert values(dataset, "observation/state")[1] == [[20 + 100 * tick, 1.5] for tick in range(7)]
    assert frame_numbers(dataset[1]["observation/front"]) == list(range(64, 71))
    converted(raw, RUNS, "rlds", lossless=True)
    stored = b"".join(file.read_bytes() for file in raw.with_name("out").rglob("*.tfrecord*"))
    assert all(file.read_bytes() in stored for file in raw.rglob("*.jpg"))


def test_the_plan_gives_each_streams_timing_and_what_is_not_mapped(raw, cli):
    mapping = mapping_file(save_runs(raw), RUNS.replace(', "cmd2"', ""))
    run = cli("convert", raw, "--map", mapping, "-o", raw.with_name("out"), "--to", "npz", "--dry-run")
    assert "50 Hz, worst age 10 ms, 0 repeated, 44 skipped" in run.out + run.err
    assert "not mapped: joints.csv:cmd2" in run.out + run.err


@given(st.data())
def test_streams_whose_values_are_their_own_times_never_slip(tmp_path_factory, data):
    raw, rule = tmp_path_factory.mktemp("timed") / "raw", data.draw(st.sampled_from(["hold", "nearest", "linear"]))
    gaps = st.lists(st.integers(1, 40), min_size=12, max_size=30)
    a, b = (np.cumsum([0, *data.draw(gaps)]) + data.draw(st.integers(0, 5)) for _ in "ab")
    save_hdf5(raw / "a.h5", {"t": np.float32(a / 1000), "v": a})
    save_files(raw, {"b.csv": "ms,v\n" + "".join(f"{t},{t}\n" for t in b)})
    text = f"""clock = "a"\nmax_age = inf\n[fields]\na = {{ file = "a.h5", key = "v", time = "t" }}
    b = {{ table = "b.csv", columns = "v", time = "ms", time_unit = "ms", sync = "{rule}" }}"""
    ticks = [t for t in a if b[0] <= t <= b[-1]]
    expected = {
        "hold": lambda t: max(b[b <= t]),
        "nearest": lambda t: min(b, key=lambda own: abs(own - t)),
        "linear": lambda t: t,
    }[rule]
    if ticks:
        (episode,) = opened(raw, text)
        assert episode["a"].tolist() == ticks
        assert episode["b"].tolist() == pytest.approx([expected(t) for t in ticks])


def test_a_sparse_log_and_rows_that_share_a_time(raw):
    save_files(raw, {"log.csv": "t,q,u,said\n0,1,5,go\n0.1,2,,\n0.1,3,6,\n0.2,4,7,\n"})
    entries = "".join(f'{n} = {{ columns = "{n}", time = "t" }}\n' for n in ("q", "u", "said"))
    (episode,) = opened(raw, f'clock = "q"\n[fields]\n{entries}again = {{ columns = "q", time = "t" }}')
    assert [episode[key].tolist() for key in ("again", "u", "said")] == [[1, 2, 3, 4], [5, 6, 6, 7], ["go"] * 4]


def test_a_gap_is_an_error_for_its_episode_alone(raw):
    lines = (table := save_runs(raw) / "run_1/joints.csv").read_bytes().split(b"\n")
    table.write_bytes(b"\n".join(lines[:8] + lines[25:]))
    with pytest.raises(DataError, match=r"run_1.*observation/state has a gap"):
        converted(raw, RUNS)
    assert converted(raw, RUNS, skip_bad=True).episodes == 1


PICTURES = frames(0, 0, range(3))
STORED = {
    "fixed-width strings": (np.array(encoded(PICTURES)), 'order = "bgr"'),
    "varying bytes": (encoded(PICTURES[..., ::-1], ".png"), 'order = "rgb"'),
    "padded bytes": (np.array([[*f.ljust(4000, b"\0")] for f in encoded(PICTURES)], np.uint8), 'order = "bgr"'),
    "raw bytes": ([frame.tobytes() for frame in PICTURES], "shape = [48, 64, 3]"),
    "raw strings": (np.array([f.tobytes() for f in PICTURES[..., ::-1]]), 'shape = [48, 64, 3], order = "bgr"'),
    "flat rows": (PICTURES.reshape(3, -1), "shape = [[2, 2], [48, 64, 3]]"),
    "channels first": (PICTURES[..., ::-1].transpose(0, 3, 1, 2), 'axes = "chw", order = "bgr"'),
}


@pytest.mark.parametrize("way", STORED)
def test_pictures_in_hdf5(raw, way):
    save_hdf5(raw / "a.h5", {"cam": STORED[way][0]})
    found = opened(raw, f'[fields]\n"observation/x" = {{ key = "cam", {STORED[way][1]} }}')[0]["observation/x"]
    assert frame_numbers(np.moveaxis(found, 1, -1) if way == "channels first" else found) == [0, 1, 2]


def test_depth_stays_exact_and_keeps_its_unit(raw):
    depth = depths(0, range(2))[..., 0]
    save_files(raw, {f"d/{step}.png": file for step, file in enumerate(encoded(depth, ".png"))})
    save_hdf5(raw / "a.h5", {"d": [frame.tobytes() for frame in depth]})
    text = """[fields]\n"observation/a" = { files = "d/{step}.png", unit = "mm" }
    "observation/b" = { file = "a.h5", key = "d", shape = [48, 64], dtype = "uint16", axes = "hw", unit = "mm" }"""
    (episode,) = opened(raw, text)
    assert episode["observation/a"].tolist() == episode["observation/b"].tolist() == depth.tolist()


def save_video(path, count):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mjpeg" if path.suffix == ".avi" else "libx264", 20)
        stream.height, stream.width, stream.pix_fmt = 48, 64, "yuvj420p"
        for frame in frames(0, 0, range(count)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode(None))


@pytest.mark.parametrize("suffix", ["mp4", "mov", "avi", "mkv"])
def test_a_video_beside_a_table(raw, suffix):
    save_video(raw / f"cam.{suffix}", 9)
    save_files(raw, {"log.csv": "t,q\n" + "".join(f"{7 + step / 10},{step}\n" for step in range(8))})
    text = f'[fields]\n"observation/cam" = {{ video = "cam.{suffix}" }}\nq = {{ table = "log.csv", columns = "q" }}'
    with pytest.raises(DataError, match=r"9 rows in observation/cam; 8 rows in q.*trim"):
        opened(raw, text)[0]["q"]
    assert frame_numbers(opened(raw, "trim = 1\n" + text)[0]["observation/cam"]) == list(range(8))
    assert any("trim" in line for line in converted(raw, "trim = 1\n" + text).losses)
    timed = text.replace(f'{suffix}"', f'{suffix}", rate = 20').replace('"q" }', '"q", time = "t" }')
    assert frame_numbers(opened(raw, "fps = 10\n" + timed)[0]["observation/cam"]) == [0, 2, 4, 6, 8]


def test_a_video_takes_its_times_from_a_table(raw):
    write_video(raw / "cam.mp4", frames(0, 0, range(4)))
    save_files(raw, {"times.txt": "0.0\n0.1\n0.25\n0.3\n"})
    text = 'fps = 10\n[fields]\n"observation/cam" = { video = "cam.mp4", time = { table = "times.txt" } }'
    assert frame_numbers(opened(raw, text)[0]["observation/cam"]) == [0, 1, 1, 3]


def test_a_missing_frame_does_not_shift_the_others(raw):
    save_files(raw, {f"im_{step}.jpg": encoded(PICTURES[..., ::-1])[at] for at, step in enumerate((8, 9, 11))})
    with pytest.raises(DataError, match="lacks the file of step 10"):
        opened(raw, '[fields]\ncam = { files = "im_{step}.jpg" }')[0]["cam"]
    assert frame_numbers(opened(raw, '[fields]\ncam = { files = "im_{number}.jpg" }')[0]["cam"]) == [0, 1, 2]


def save_steps(raw, *episodes):
    """A log of five rows, beside files that hold their own numbers."""
    for number, steps in enumerate(episodes):
        save_files(raw, {f"e{number}/log.csv": "t,u\n" + "".join(f"{row / 10},{row}\n" for row in range(5))})
        for step in steps:
            np.save(raw / f"e{number}/{step}.npy", float(step))


STEPPED = 'episodes = "e{{n}}"\nfps = 10\ntrim = 1\n[fields]\nu = {{ table = "log.csv", columns = "u"{} }}\n'
STEPPED += 'x = {{ files = "{{step}}.npy"{} }}'
LINED_UP = {
    "by row": STEPPED.format("", ""),
    "by rate": STEPPED.format(', time = "t"', ", rate = 10"),
    "by a list of times": STEPPED.format(', time = "t"', ', time = { table = "log.csv", columns = "t" }'),
}


@pytest.mark.parametrize("way", LINED_UP)
@pytest.mark.parametrize(
    ("steps", "message"), [((0, 1, 3, 4), "lacks the file of step 2"), ((1, 2, 3, 4), "starts at step 1, and at 0")]
)
def test_neither_a_rate_nor_a_trim_hides_a_missing_file(raw, way, steps, message):
    save_steps(raw, steps, range(5), range(4))
    dataset = opened(raw, LINED_UP[way])
    assert [dataset[number]["x"].tolist() for number in (1, 2)] == [[0, 1, 2, 3, 4], [0, 1, 2, 3]]
    with pytest.raises(DataError, match=f"e0.*field x {message}"):
        dataset[0]["x"]


@pytest.mark.parametrize("way", LINED_UP)
@pytest.mark.parametrize("starts", [(1, 1), (0, 4), (7, 9, 8)])
def test_steps_may_start_at_any_number(raw, way, starts):
    save_steps(raw, *(range(start, start + 4) for start in starts))
    assert values(opened(raw, LINED_UP[way]), "x") == [[*range(start, start + 4)] for start in starts]


@pytest.mark.parametrize(
    "cut",
    [
        'ends = "done"',
        'starts = "first"',
        'changes = "id"',
        'lengths = "len"',
        'lengths = "len", offsets = "at"',
        'stops = "end"',
        'ranges = { file = "ranges.npy" }, inclusive = true',
    ],
)
def test_rows_are_cut_into_episodes(raw, cut):
    rows, marks = np.arange(6), {"len": [2, 1, 3], "at": [0, 2, 3], "end": [2, 3, 6], "id": [7, 7, 4, 7, 7, 7]}
    np.savez(
        raw / "all.npz", x=rows, done=np.isin(rows, [1, 2]), first=np.isin(rows, [0, 2, 3]), said=[*"abc"], **marks
    )
    np.save(raw / "ranges.npy", [[0, 1], [2, 2], [3, 5]])
    dataset = opened(raw, f'cut = {{ {cut} }}\n[attributes]\ntask = {{ key = "said" }}\n[fields]\nx = {{ key = "x" }}')
    assert values(dataset, "x") == [[0, 1], [2], [3, 4, 5]]
    assert [episode.attributes["task"] for episode in dataset] == ["a", "b", "c"]


def test_lengths_that_do_not_add_up_lose_no_rows_silently(raw):
    np.savez(raw / "all.npz", x=np.arange(6), n=[2, 3])
    with pytest.raises(DataError, match="cut does not fit the 6 rows"):
        values(opened(raw, 'cut = { lengths = "n" }\n[fields]\nx = { key = "x" }'), "x")


def test_a_file_for_each_step_is_cut_by_its_numbers(raw):
    for step in (8, 9, 10, 20, 21):
        np.savez(raw / f"episode_{step:07d}.npz", robot_obs=[step, 0.5])
    np.save(raw / "ids.npy", [[20, 21], [8, 10]])
    text = """cut = { ranges = { file = "ids.npy" }, inclusive = true }
    [fields]\nx = { files = "episode_{step}.npz", key = "robot_obs" }"""
    assert [episode["x"][:, 0].tolist() for episode in opened(raw, text)] == [[20, 21], [8, 9, 10]]


def test_sidecar_records_ranges_of_text_an_index_and_a_mask(raw):
    for number in (7, 8):
        arrays = {
            "q": np.arange(6),
            "u/value": np.array([10, 40]),
            "u/index": np.array([1, 4]),
            "ok": np.arange(6) != 3,
        }
        save_hdf5(raw / f"stats/{number:03d}/a.h5", arrays | {"empty": np.zeros(0)})
    parts = [{"text": "reach", "from": 0, "to": 2}, {"text": "grasp", "from": 4, "to": 6}]
    save_json(raw / "info.json", [{"id": n, "name": f"job {n}", "parts": parts[: n - 6]} for n in (8, 7)])
    save_files(raw, {"labels.csv": "take;score\n8;0,5\n7;1\n9;\n"})
    record = 'file = "../../info.json", match = { id = "{episode}" }'
    dataset = opened(
        raw,
        f"""episodes = "stats/{{episode}}/a.h5"\nmask = "ok"\ntask = "do {{job}}"
        [attributes]
        job = {{ {record}, key = "name" }}
        score = {{ table = "../../labels.csv", columns = "score", match = {{ take = "{{episode}}" }} }}
        robot = "arm"
        [fields]
        q = {{ key = "q" }}
        action = {{ key = "u/value", index = "u/index" }}
        absent = {{ key = "empty", optional = true }}
        subtask = {{ {record}, key = "parts/text", starts = "parts/from", stops = "parts/to" }}""",
    )
    assert values(dataset, "q") == [[1, 2, 4, 5]] * 2
    assert values(dataset, "action") == [[10, 10, 40, 40]] * 2
    assert values(dataset, "subtask") == [["reach", "", "", ""], ["reach", "", "grasp", "grasp"]]
    assert [episode["task"][0] for episode in dataset] == ["do job 7", "do job 8"]
    assert [(e.attributes["score"], e.attributes["robot"]) for e in dataset] == [(1, "arm"), (0.5, "arm")]


def test_next_never_jumps_across_masked_rows(raw):
    for name, mask in (("a", [0, 1, 1, 1, 0, 0]), ("b", [1, 1, 0, 0, 1, 1])):
        np.savez(raw / f"{name}.npz", s=np.arange(6), m=mask)
    dataset = opened(raw, 'mask = "m"\n[fields]\ns = { key = "s" }\naction = { next = "s" }')
    assert [dataset[0][key].tolist() for key in ("s", "action")] == [[1, 2], [2, 3]]
    with pytest.raises(DataError, match=r"b\.npz.*episode 1.*field action .*mask leaves out row 2"):
        dataset[1]["action"]


def test_an_episode_may_have_no_ranges_of_text(raw):
    save_json(raw / "parts.json", [{"id": 1, "parts": [{"text": "a", "at": [0, 1]}]}, {"id": 2, "parts": []}])
    save_files(raw, {"1.csv": "x\n1\n2\n", "2.csv": "x\n1\n2\n"})
    text = """episodes = "{n}.csv"\n[fields]\nx = { columns = "x" }
    part = { file = "parts.json", match = { id = "{n}" }, key = "parts/text", ranges = "parts/at" }"""
    assert values(opened(raw, text), "part") == [["a", ""], ["", ""]]


def test_whole_numbers_in_one_table_do_not_fix_the_type(raw):
    save_files(raw, {"1.csv": "x\n0\n0\n", "2.csv": "x\n0.5\n1\n"})
    assert values(opened(raw, '[fields]\nx = { columns = "x" }'), "x") == [[0, 0], [0.5, 1]]


@pytest.mark.parametrize("text", ["x,y\n1,2\n,\n3,4\n", "x\ty\n1\t2\n\t\n3\t4\n", 'x\n1\n""\n3\n'])
def test_an_empty_row_does_not_move_the_later_ones_up(raw, text):
    save_files(raw, {"a.csv": text})
    with pytest.raises(DataError, match=r"a\.csv.*line 3.*field u.*column 'x' is empty"):
        values(opened(raw, '[fields]\nu = { columns = "x" }'), "u")


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("Log,\n,\nt,x\n,\n0,1\n\n  \n0.1,3\n,\n", ""),
        ("t,x\n0,1\n,\n0.1,3\n", ', time = "t"'),
        ("t,x\n0,1\n,\n0.1,3\n", ' }\nlead = { columns = "x", time = "t"'),
        ("t,x\n0,1\n,\n0.1,3\n", ', time = { columns = "t" }'),
    ],
)
def test_empty_rows_that_move_nothing_are_passed_over(raw, text, time):
    save_files(raw, {"a.csv": text})
    assert values(opened(raw, f'fps = 10\n[fields]\nu = {{ columns = "x"{time} }}'), "u") == [[1, 3]]


@pytest.mark.parametrize(
    ("text", "steps", "is_doubted"),
    [
        ("0,1,2\n0.5,1.5,3\n2.5,3.5,4\n", [0.5, 2.5], False),
        ("0,1\n7,1.0\n8,2.0\n", [7, 8], False),
        ("0,1,2\n" + "5,6,7\n" * 300 + "5,6,7.5\n", [5] * 301, False),
        ("0,1,2\n3,4,5\n", [0, 3], True),
        ("0,1\n0.5,0.9\n1,1\n", [0, 0.5, 1], True),
        ("0\n0.5\n", [0, 0.5], True),
        ("0.0,1.0,2.0\n0.5,1.5,3\n", [0, 0.5], False),
        ("a,b\n0,1\n0.5,1.5\n", [0, 0.5], False),
    ],
    ids=range(8),
)
def test_the_header_that_pandas_gives_an_array_is_no_step(raw, capsys, text, steps, is_doubted):
    save_files(raw, {"a.csv": text})
    converted(raw, f'[fields]\naction = {{ columns = "{text[0]}" }}')
    assert values(episodio.open(raw.with_name("out")), "action") == [steps]
    assert ("may be a header" in capsys.readouterr().err) == is_doubted


def test_a_field_of_the_same_length_shows_that_a_first_row_is_a_step(raw, capsys):
    save_files(raw, {"a.csv": "0\n1\n", "b.csv": "x\n5\n6\n"})
    converted(raw, '[fields]\naction = { table = "a.csv" }\nx = { table = "b.csv" }')
    assert "may be a header" not in capsys.readouterr().err


def test_a_row_that_may_be_commented_out_is_named(raw, capsys):
    save_files(raw, {"a.csv": "image,x\na.jpg,1\n#b.jpg,2\n"})
    converted(raw, '[fields]\naction = { columns = "x" }')
    assert "starts with # is read as a step" in capsys.readouterr().err


def test_a_whole_attribute_becomes_a_float_only_if_that_is_exact(raw):
    for number in range(17):  # The odd ones are not sampled.
        np.savez(raw / f"{number}.npz", x=[1, 2], seed={1: 3, 3: 2**53 + 1}.get(number, 0.5))
    dataset = opened(raw, '[attributes]\nseed = { key = "seed" }\n[fields]\nx = { key = "x" }')
    assert dataset[1].attributes["seed"] == 3
    with pytest.raises(DataError, match=r"3\.npz, episode 3: field seed is int64"):
        dataset[3].attributes["seed"]


def test_records_in_hdf5_and_lines_of_json(raw):
    save_hdf5(raw / "a.h5", {"log": np.array([(1, [2, 3]), (4, [5, 6])], [("t", "i4"), ("q", "f4", 2)])})
    save_files(raw, {"a.jsonl": '{"u": {"x": 1}}\n\n{"u": {"x": 2.5}}\n', "task.txt": "wave\n"})
    text = '[fields]\nq = { key = "log/q" }\nu = { file = "a.jsonl", key = "u.x" }\ntask = { file = "task.txt" }'
    (episode,) = opened(raw, text)
    assert [episode[key].tolist() for key in ("q", "u", "task")] == [[[2, 3], [5, 6]], [1, 2.5], ["wave"] * 2]


def test_what_only_a_later_episode_has_or_lacks_is_said(raw):
    with h5py.File(save_takes(raw) / "wipe/take_1.h5", "a") as file:
        file.move("cams/wrist", "cams/hand")
    with pytest.raises(DataError, match=r"take_1\.h5.*no key 'cams/wrist'.*cams/hand"):
        converted(raw, TAKES)
    assert any("cams/hand" in line for line in converted(raw, TAKES, drop="observation/wrist").losses)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"robot/q"', '"robot/qq"', "entry 'observation/state'.*Did you mean 'robot/q'.*cams/wrist, robot/q,"),
        ("take_{", "try_{", "entry 'episodes'.*has: fold/, wipe/"),
        ("take_{episode}", "take_{episode", "stray brace"),
        ('key = "robot/q"', 'file = "q.npy"', "entry 'observation/state'.*nothing matches 'q.npy'.*take_2.h5"),
        ('key = "robot/q"', 'key = "robot/q", order = "bgr"', "entry 'observation/state'.*for images"),
        ('key = "robot/q"', 'key = "robot/*"', "matches robot/q, robot/q_cmd"),
        ('key = "robot/q"', 'key = "robot/q", names = ["a"]', "1 names"),
        ('key = "robot/q"', 'key = "robot/q", dtype = "int8"', "--cast"),
        ('key = "robot/q"', 'key = "robot/q", sync = "linear"', "sync is for fields with times"),
        ("observation/state", "observation/{part}", "must also be in its key"),
        ("fps = 50", 'task = "{nothing}"', "no part or attribute. There are: task, episode"),
        ("fps = 50", 'groups = "demo_{n}"', "entry 'groups'.*It has: /cams, /robot"),
        ("fps = 50", 'cut = { ends = "done" }', "entry 'cut'.*no key 'done'"),
        ("fps = 50", 'mask = "ok"', "entry 'mask'.*no key 'ok'"),
        ("fps = 50", 'clock = "action"', "has no time"),
    ],
)
def test_a_mistake_names_the_entry_and_what_the_source_has(raw, old, new, message):
    with pytest.raises(UsageError, match=rf"mapping\.toml.*{message}"):
        opened(save_takes(raw), TAKES.replace(old, new))


@pytest.mark.parametrize(
    "text",
    [
        '[fields]\nx = { file = "../secret/x.npy" }',
        '[fields]\nx = { file = "SECRET/x.npy" }',
        '[fields]\nx = { file = "link.npy" }',
        '[fields]\nx = { file = "folder/x.npy" }',
        '[fields]\nx = { file = "*/../../*/x.npy" }',
        '[fields]\nx = { files = "folder/{step}.png" }',
        '[fields]\nx = { table = "paths.csv", columns = "up", paths = true }',
        '[fields]\nx = { table = "paths.csv", columns = "linked", paths = true }',
        '[fields]\nx = { file = "links.h5", key = "x" }',
        'episodes = "../secret"\n[fields]\nx = { file = "x.npy" }',
        'episodes = "fold*"\n[fields]\nx = { file = "x.npy" }',
    ],
)
def test_no_path_outside_the_source_is_reached(raw, text):
    secret = save_files(raw.with_name("secret"), {"0.png": encoded(PICTURES, ".png")[0]})
    np.save(secret / "x.npy", [1, 2])
    save_hdf5(secret / "x.h5", {"x": np.arange(2)})
    save_hdf5(raw / "links.h5", {"x": h5py.ExternalLink("folder/x.h5", "x")})
    save_files(raw, {"paths.csv": "up,linked\n../secret/0.png,folder/0.png\n"})
    (raw / "link.npy").symlink_to(secret / "x.npy")
    (raw / "folder").symlink_to(secret)
    with pytest.raises(episodio.EpisodioError, match="outside the source"):
        values(opened(raw, text.replace("SECRET", secret.as_posix())), "x")


def test_a_step_that_lacks_a_number_is_named(raw):
    save_json(raw / "a.json", [{"q": [1, None]}, {"q": [1, 2]}])
    with pytest.raises(DataError, match=r"a\.json.*step 0 has \[1, null\]"):
        opened(raw, '[fields]\nq = { file = "a.json", key = "q" }')


def test_other_processes_read_what_this_one_does(raw):
    converted(save_runs(raw), RUNS, engine="processes")
    assert values(episodio.open(raw.with_name("out")), "action") == values(opened(raw, RUNS), "action")


def test_a_pickle_is_never_run(raw):
    np.save(raw / "x.npy", np.array([{"a": 1}]))
    with pytest.raises(UsageError, match="pickle"):
        opened(raw, '[fields]\nx = { file = "x.npy" }')


def test_a_log_that_cuts_the_others_short_is_named(cli, tmp_path):
    spans = {"whole": range(100), "late": range(20, 100), "early": range(60)}
    logs = {f"{name}.csv": "t,v\n" + "".join(f"{at / 10},{at}\n" for at in span) for name, span in spans.items()}
    save_files(raw := tmp_path / "raw", logs)
    entries = "".join(f'{name} = {{ table = "{name}.csv", columns = "v", time = "t" }}\n' for name in spans)
    mapping = mapping_file(raw, f"fps = 10\n[fields]\n{entries}")
    said = cli("convert", raw, "--map", mapping, "-o", tmp_path / "out", "--to", "npz").err
    assert "late: starts over a second late" in said
    assert "early: ends over a second early" in said
    assert said.count("over a second") == 2
    assert values(episodio.open(tmp_path / "out"), "whole") == [list(range(20, 60))]


@pytest.mark.parametrize("name", ["log.json", "log.catalog"])
def test_json_lines_are_known_by_their_contents(tmp_path, name):
    save_files(tmp_path / "raw", {name: '{"user/angle": 0.5}\n{"user/angle": -1}\n'})
    dataset = opened(tmp_path / "raw", f'[fields]\naction = {{ file = "{name}", key = "user/angle" }}')
    assert values(dataset, "action") == [[0.5, -1]]
