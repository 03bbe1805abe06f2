import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bags import CONTAINERS, ROBOT, array, at, camera, joints, mapping_file, one_field, opened, robot, write_bag
from support.frames import frame_numbers

import episodio


def spans(dataset):
    return [tuple(frame_numbers(episode["observation/front", [0, -1]])) for episode in dataset]


def convert(cli, source, text, *flags, status=0):
    command = ["--map", mapping_file(source.parent, text), "-o", source.parent / "out", "--to", "npz"]
    return cli("convert", source, *command, *flags, status=status).err


@given(
    seed=st.integers(0, 10**6),
    container=st.sampled_from(CONTAINERS),
    sync=st.sampled_from(["hold", "nearest", "linear"]),
    by_header=st.booleans(),
    is_clocked=st.booleans(),
    is_marked=st.booleans(),
)
def test_streams_whose_values_are_their_own_times(
    tmp_path_factory, seed, container, sync, by_header, is_clocked, is_marked
):
    random = np.random.default_rng(seed)
    times = {name: np.cumsum(random.integers(p, 2 * p, 900 // p)) for name, p in zip("cab", (60, 9, 25), strict=True)}
    delays = dict(zip("cab", random.integers(50, size=3) * by_header, strict=True))
    messages = [camera(int(ms + delays["c"]), stamped=int(ms)) for ms in times["c"]]
    for name in "ab":  # Two publishers on one topic.
        messages += [joints(int(ms + delays[name]), stamped=int(ms), **{name: ms}) for ms in times[name]]
    marks = [int(random.integers(300)), int(random.integers(500, 650))] if is_marked else [0]
    messages += [at(ms, "/task", "std_msgs/String", data=str(ms)) for ms in marks]
    text = f"""
        time = "{"header" if by_header else "log"}"
        {'clock = "image"' if is_clocked else ""}
        fps = 25
        {'episodes = { topic = "/task" }' if is_marked else ""}
        [fields]
        image = {{ topic = "/front/image/compressed" }}
        state = {{ topic = "/joint_states", names = ["b", "a"], sync = "{sync}" }}
    """
    dataset = opened(write_bag(tmp_path_factory.mktemp("bag") / "take", messages, container), text)

    def expected(own, tick, rule):
        if rule == "linear":
            return tick
        return max(ms for ms in own if ms <= tick) if rule == "hold" else min(own, key=lambda ms: abs(ms - tick))

    for episode, start, stop in zip(dataset, marks, [*marks[1:], 9999], strict=True):
        first, last = (
            max(start, *(own[0] for own in times.values())),
            min(stop - 1, *(own[-1] for own in times.values())),
        )
        ticks = [ms for ms in times["c"] if first <= ms <= last] if is_clocked else range(first, last + 1, 40)
        assert frame_numbers(episode["image"]) == [expected(times["c"], t, "hold") + delays["c"] for t in ticks]
        np.testing.assert_allclose(episode["state"], [[expected(times[n], t, sync) for n in "ba"] for t in ticks])


def test_each_bag_is_an_episode_with_its_own_task(tmp_path):
    for number in (10, 2):
        prompt = {"lerobot.operator_prompt": f"task {number}"}
        write_bag(tmp_path / f"raw/take{number}", robot(number * 100, 1500), "mcap", custom_data=prompt)
    dataset = opened(tmp_path / "raw", ROBOT)
    assert (spans(dataset), [e.task for e in dataset]) == ([(207, 1407), (1007, 1407)], ["task 2", "task 10"])
    assert [e.task for e in opened(tmp_path / "raw", 'task = "mine"\nbags = ["*10"]' + ROBOT)] == ["mine"]


def test_under_each_message_of_a_task_topic(tmp_path):
    texts = {200: "fold", 500: "fold", 807: "", 1100: "wipe"}
    bag = write_bag(
        tmp_path / "take", robot(0, 1500) + [at(ms, "/t", "std_msgs/String", data=t) for ms, t in texts.items()]
    )
    dataset = opened(bag, 'episodes = { topic = "/t" }' + ROBOT)
    assert spans(dataset) == [(207, 407), (507, 707), (1107, 1407)]
    assert [episode.task for episode in dataset] == ["fold", "fold", "wipe"]
    assert spans(opened(bag, 'episodes = { topic = "/t", changes = true }' + ROBOT)) == [(207, 707), (1107, 1407)]


def test_between_presses(tmp_path):
    down = {200: 0, 250: 0, 600: 1, 700: 0, 900: 2, 1000: 1, 1100: 0, 1400: 1}
    joy = [
        at(ms, "/joy", "sensor_msgs/Joy", buttons=[down.get(ms) == n for n in range(3)]) for ms in range(0, 1500, 50)
    ]
    bag = write_bag(tmp_path / "take", robot(0, 1500) + joy)
    rule = 'episodes = { topic = "/joy", start = "buttons[0]", stop = "buttons[1]", discard = "buttons[2]" }'
    assert spans(opened(bag, rule + ROBOT)) == [(207, 507), (1107, 1307)]
    assert spans(opened(bag, 'episodes = { topic = "/joy", start = "buttons[0]" }' + ROBOT)) == [
        (207, 607),
        (1107, 1407),
    ]


def test_while_a_flag_is_up_with_streams_that_pause_between(tmp_path, cli):
    flags = [at(ms, "/on", "std_msgs/Bool", data=up) for ms, up in ((0, 1), (50, 1), (700, 0), (1950, 1))]
    bag = write_bag(tmp_path / "take", robot(0, 500) + robot(2000, 2500) + flags)
    text = 'episodes = { topic = "/on", flag = "data" }' + ROBOT
    assert spans(opened(bag, text)) == [(7, 407), (2007, 2407)]
    assert "may be unfinished" in convert(cli, bag, text)


@pytest.mark.parametrize(
    "table",
    [
        "bag,start,end,task,success\nb,0.2,0.5,fold,true\na.mcap,0.6,0.9,wipe,false",
        "\ufeffMonday\r\n\r\nFile;Start;Stop;Task;success\r\nb;0,2;0,5;fold;TRUE\r\na;0,6;0,9;wipe;FALSE\r\n;;;;",
        "start,end,task,success\n2023-11-14 22:13:22.2,1700000002.5,fold,true\n1700000000.6,1700000000.9,wipe,false",
    ],
)
def test_rows_of_a_table(table, tmp_path):
    write_bag(tmp_path / "raw/a", robot())
    write_bag(tmp_path / "raw/b", robot(2000, 3000))
    (tmp_path / "raw/ranges.csv").write_text(table, newline="")
    dataset = opened(tmp_path / "raw", 'episodes = { table = "ranges.csv" }' + ROBOT)
    assert spans(dataset) == [(607, 807), (2207, 2407)]
    assert [(e.task, e.attributes["success"]) for e in dataset] == [("wipe", False), ("fold", True)]


@pytest.mark.parametrize(
    ("name", "table", "said"),
    [
        ("r.csv", "start,end\n0,1\n200,500", "line 3.*lies outside the recording"),
        ("r.csv", "start,end\n0.5,0.2", "line 2.*not after the start"),
        ("r.csv", "bag,start,end\nother,0,1", "does not name one bag. There are: a.mcap"),
        ("r.csv", "t0,t1\n0,1", "no column 'start'.*t0, t1"),
        ("../r.csv", "start,end\n0,1", "outside the source"),
    ],
)
def test_mistakes_in_a_table(name, table, said, tmp_path):
    write_bag(tmp_path / "raw/a", robot())
    (tmp_path / "raw" / name).write_text(table)
    with pytest.raises(episodio.EpisodioError, match=said):
        opened(tmp_path / "raw", f'episodes = {{ table = "{name}" }}' + ROBOT)


@pytest.mark.parametrize(
    ("stamp", "said"),
    [
        (lambda ms: ms + 864e6, "864,000.0 s ahead"),
        (lambda ms: -1.7e12, "the stamp zero"),
        (lambda ms: ms - 50 * (ms == 500), "goes back by 40 ms"),
        (lambda ms: 5, "same stamp"),
    ],
)
def test_header_time_is_checked(stamp, said, tmp_path):
    bag = write_bag(
        tmp_path / "take", [m for ms in range(0, 1000, 10) for m in (joints(ms, stamped=stamp(ms), a=ms), array(ms))]
    )
    text = 'fps = 10\n[fields]\naction = { topic = "/arm/command" }\nstate = { topic = "/joint_states", time = "%s" }'
    assert opened(bag, text % "log")[0].length == 10
    with pytest.raises(episodio.DataError, match=f'{said}.*time = "log"'):
        opened(bag, text % "header")[0]


def test_marks_follow_a_header_clock_that_is_days_ahead(tmp_path):
    messages = [joints(ms, stamped=ms + 864e6, a=ms) for ms in range(0, 1000, 10)]
    bag = write_bag(tmp_path / "take", [*messages, at(700, "/t", "std_msgs/String", data="fold")])
    top = 'fps = 10\ntime = "header"\nepisodes = { topic = "/t" }'
    assert one_field(bag, top, topic="/joint_states").tolist() == [[700], [800], [900]]


def test_the_report(tmp_path, cli):
    said = convert(cli, write_bag(tmp_path / "take", [*robot(), array(0, "/other")]), ROBOT)
    assert "100 Hz, worst age 7 ms, 0 repeated, 81 skipped" in said
    assert "not mapped: /other" in said


def test_a_gap_is_an_error_unless_the_topic_is_latched(tmp_path):
    messages = (
        robot(0, 3000) + [array(ms, "/grip") for ms in (0, 300)] + [array(ms, "/fast") for ms in (0, 10, 20, 2990)]
    )
    bag = write_bag(tmp_path / "take", messages, latched=["/grip", "/fast"])
    assert opened(bag, ROBOT + 'x = { topic = "/grip" }')[0]["x"][:, 0].tolist() == [0] * 3 + [300] * 27
    with pytest.raises(episodio.DataError, match="x has a gap"):
        opened(bag, ROBOT + 'x = { topic = "/fast" }')[0]
    assert opened(bag, ROBOT + 'x = { topic = "/fast", latched = true }')[0].length == 30


def test_a_camera_that_dies_is_reported(tmp_path, cli):
    messages = robot() + [message for message in robot(1000, 3000) if "front" not in message[1]]
    assert "observation/front: ends over a second early" in convert(cli, write_bag(tmp_path / "take", messages), ROBOT)


def test_bags_that_lack_a_topic_or_have_another_rate_are_errors(tmp_path, cli):
    for name in "ab":
        write_bag(tmp_path / "raw" / name, robot())
    write_bag(tmp_path / "raw/c", [message for message in robot() if "arm" not in message[1]])
    write_bag(tmp_path / "raw/d", robot() + [camera(ms) for ms in range(57, 1000, 100)])
    assert "no message on /arm/command" in convert(cli, tmp_path / "raw", ROBOT, "--workers", 1, status=1)
    assert "runs at 20 Hz here, but at 10" in convert(cli, tmp_path / "raw", ROBOT, "--skip-bad")
    assert len(episodio.open(tmp_path / "out")) == 2


def test_the_draft_converts_as_it_stands(tmp_path, cli):
    for number in range(2):
        extra = [at(0, "/task", "std_msgs/String", data="fold"), array(990, "/late"), array(995, "/late")]
        extra += [array(ms, "/gripper/command") for ms in (0, 10, 20, 900)]
        extra += [array(ms, "/sometimes") for ms in range(0, 1000 * number, 50)]
        extra += [at(0, '/odd"\n[x]', "lab/Hand", width=1)]
        write_bag(tmp_path / f"raw/take{number}", robot() + extra, "db3-humble")
    cli("map", tmp_path / "raw", "-o", mapping := tmp_path / "mapping.toml")
    assert "no definition of lab/msg/Hand" in mapping.read_text()
    flags = ["--to", "rlds", "--verify", "--engine", "processes", "--workers", 1]
    cli("convert", tmp_path / "raw", "--map", mapping, "-o", tmp_path / "out", *flags)
    dataset = episodio.open(tmp_path / "out")
    assert spans(dataset) == [(7, 907)] * 2
    assert dataset[1].task == "fold"
    assert dataset[1]["observation/state"][1].tolist() == [100, -100]
    assert dataset[1]["action/gripper_command"][:, 0].tolist() == [0] + [20] * 8 + [900]


def test_the_draft_says_how_long_a_latched_command_would_stand(tmp_path, cli):
    commands = [array(ms, "/gripper/command") for ms in (0, 10, 20, 30, 290)]
    write_bag(tmp_path / "raw/take", robot() + commands)
    assert "It is silent for 0.7 s" in cli("map", tmp_path / "raw").out


def test_bags_on_an_object_store(tmp_path, bucket, s3_server):
    for container in ("bag", "db3", "mcap-zstd"):
        write_bag(tmp_path / "raw" / container, robot(), container)
    s3_server.upload(tmp_path / "raw", f"{bucket}/raw")
    assert spans(episodio.open(f"{bucket}/raw", map=mapping_file(tmp_path, ROBOT))) == [(7, 907)] * 3


@pytest.mark.conformance
def test_the_official_loaders_read_the_results(tmp_path, oracle):
    for number in range(2):
        write_bag(tmp_path / f"raw/take{number}", robot(number * 1000, number * 1000 + 500))
    dataset, ticks = opened(tmp_path / "raw", 'task = "fold"' + ROBOT), [*range(7, 500, 100), *range(1007, 1500, 100)]
    for format in ("lerobot", "rlds"):
        episodio.convert(dataset, tmp_path / format, to=format, verify=True)
    rows, _ = oracle("lerobot")("with_lerobot.read", tmp_path / "lerobot")
    assert frame_numbers(row["observation.images.front"].transpose(1, 2, 0) * 255 for row in rows) == ticks
    assert [(*row["observation.state"], row["action"][0], row["task"]) for row in rows] == [
        (tick - 7, 7 - tick, tick - 4, "fold") for tick in ticks
    ]
    episodes = oracle("tfds")("with_tfds.read", tmp_path / "rlds")["train"]
    assert [number for e in episodes for number in frame_numbers(e["steps/observation/front"])] == ticks
    assert [row[0] for e in episodes for row in e["steps/observation/state"]] == [tick - 7 for tick in ticks]
