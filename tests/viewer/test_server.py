"""`episodio view` over HTTP, and as a command."""

import base64
import http.client
import io
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import h5py
import numpy as np
import psutil
import pytest
from PIL import Image
from support.episodes import make_episode, save_episodes
from support.frames import frame_number

import episodio
from episodio.engine.labels import read_labels


class Client:
    def __init__(self, address):
        self.port, self.query = urlsplit(address).port, urlsplit(address).query

    def send(self, target, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", target, body, headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def __call__(self, path, posted=None, status=200):
        response = self.send(f"{path}?{self.query}", None if posted is None else json.dumps(posted))
        assert response.status == status, response.body
        return json.loads(response.body) if status == 200 else response.body.decode()

    def surveyed(self):
        while (state := self("/state"))["progress"]:
            assert "stopped" not in state["progress"]
            time.sleep(0.05)
        return self("/overview")

    def frames(self, episode):
        run = self(f"/episodes/{episode}/steps/0")
        return [frame and np.asarray(Image.open(io.BytesIO(base64.b64decode(frame)))) for frame in run["frames"][0]]


@pytest.fixture
def client(serve):
    return lambda *arguments: Client(serve(*arguments).addresses.page)


@pytest.fixture
def source(tmp_path):
    keys = ("observation/image", "observation/joints/position", "action/arm", "reward", "terminated")
    episodes = [{key: make_episode(number, 4, "terminated")[key] for key in keys} for number in range(3)]
    return save_episodes(tmp_path / "demos", episodes)


def test_only_the_token_from_its_own_page_gets_in(client, source):
    ask, other = client(source), client(source)
    change = json.dumps([[0, {"keep": False}]])
    for path, body in (
        ("/", None),
        ("/overview", None),
        ("/episodes/0", None),
        ("/nothing", None),
        ("/labels", change),
    ):
        for query in ("", "token=", other.query, ask.query[:-1], "token=%C3%A9", "ticket="):
            assert ask.send(f"{path}?{query}", body).status == 403
        for host in ("elsewhere.invalid", f"127.0.0.1.elsewhere.invalid:{ask.port}", "localhost@elsewhere.invalid", ""):
            assert ask.send(f"{path}?{ask.query}", body, Host=host).status == 403
        for origin in ("null", "http://elsewhere.invalid", f"http://127.0.0.1:{other.port}"):
            assert ask.send(f"{path}?{ask.query}", body, Origin=origin).status == 403
    assert list(Path().iterdir()) == [Path("demos")]
    tunnelled = ask.send(f"/?{ask.query}", Host="localhost:9", Origin="http://localhost:9")
    assert (tunnelled.status, tunnelled.getheader("Referrer-Policy")) == (200, "no-referrer")
    listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.laddr.port == ask.port and not c.raddr]
    assert listening == ["127.0.0.1"]


def test_the_address_that_the_browser_is_given_works_once(serve, source):
    addresses = serve(source).addresses
    launch, ask = Client(addresses.launch), Client(addresses.page)
    assert ask.query.partition("=")[2] not in addresses.launch
    first, second = (launch.send(f"/?{launch.query}") for _ in range(2))
    assert (first.getheader("Location"), second.status) == (f"/?{ask.query}", 403)


def test_no_address_names_a_file(client, source, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    ask = client(source, "--episodes=0:2")
    for path in ("/private.txt", "/../private.txt", "/episodes/..%2Fprivate.txt", "/episode_0.npz", "/episodes/-1"):
        assert ask(path, status=404) == "Not Found"
    assert "no episode 2" in ask("/episodes/2", status=400)
    assert "no step 4" in ask("/episodes/0/steps/4", status=400)


@pytest.mark.parametrize("format", [format["name"] for format in episodio.list_formats() if format["write"]])
def test_every_format_plays_and_its_command_runs(client, cli, source, format):
    name = "converted" + {"d4rl": ".hdf5", "robomimic": ".hdf5", "diffusion-policy": ".zarr"}.get(format, "")
    cli("convert", source, "-o", name, "--to", format, "--fps", "10")
    ask = client(name)
    assert [frame_number(frame) for frame in ask.frames(2)[:4]] == [128, 129, 130, 131]
    ask("/labels", [[0, {"keep": False}], [2, {"start": 1}]])
    _, *arguments = shlex.split(ask("/overview")["curation"]["command"])
    cli(*arguments)
    result = client(arguments[3])
    assert [frame_number(result.frames(episode)[0]) for episode in result("/overview")["episodes"]["episode"]] == [
        64,
        129,
    ]


def test_edits_are_shown_and_are_in_the_command(client, source):
    flags = ["--crop", "32x24+0+0", "--swap-channels", "--slice", "action/arm[0:2]", "--task=-a 'b'", "--trim=-3:"]
    ask = client("demos", *flags, "--where", "episode > 0")
    assert ask.frames(1)[0].shape == (24, 32, 3)
    overview, clip = ask.surveyed(), ask("/episodes/1")
    assert (overview["episodes"]["episode"], overview["episodes"]["length"], clip["task"]) == ([1, 2], [3, 3], "-a 'b'")
    assert np.frombuffer(base64.b64decode(clip["signals"]["action/arm"]), "<f4")[::3].tolist() == [301010.5, 301011.5]
    start = ["episodio", "convert", "demos", "-o", "demos-curated", "--labels", "demos.labels.csv"]
    assert shlex.split(overview["curation"]["command"]) == [*start, flags[-1], *flags[:-1]]


def test_segments_play_but_take_no_labels(client, source):
    ask = client(source, "--max-steps=2")
    assert [frame_number(frame) for frame in ask.frames(3)] == [66, 67]
    assert ask("/overview")["curation"] is None
    assert "no labels" in ask("/labels", [[0, {"keep": False}]], 400)


def test_a_bucket_is_read_whole_only_when_asked(client, source, bucket):
    episodio.convert(source, f"{bucket}/demos", to="rlds", progress=False)
    ask = client(f"{bucket}/demos")
    assert frame_number(ask.frames(1)[2]) == 66
    assert ask("/state")["waits"] and not ask("/overview")["indexed"]
    ask("/survey", {})
    assert ask.surveyed()["checked"]


def test_frames_beside_a_damaged_one_are_shown(client, tmp_path):
    files = []
    for frame in make_episode(0, 4)["observation/image"]:
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=95)
        files.append(np.frombuffer(file.getvalue().ljust(4000, b"\0"), np.uint8).copy())
    files[2][:20] = 0
    (tmp_path / "aloha").mkdir()
    with h5py.File(tmp_path / "aloha/episode_0.hdf5", "w") as file:
        file.attrs.update(sim=False, compress=True)
        file.update({"observations/images/top": files, "observations/qpos": np.eye(4), "action": np.eye(4)})
    ask = client("aloha")
    assert [frame is not None for frame in ask.frames(0)] == [True, True, False, True]
    assert "episode_0.hdf5" in ask("/episodes/0/steps/0")["problems"][0]


def test_a_spreadsheets_labels_are_kept_as_others_are_added(client, source):
    text = "Episode;Keep;Start;Stop;Success;Quality\r\n0;;0;2;;1,5\r\n0;;2;4;;2\r\n1;TRUE;;;yes;2,5e-05\r\n"
    (path := Path("mine.csv")).write_bytes(text.encode())
    ask = client(source, "--labels", path)
    assert ask("/labels")["labels"] == [
        [0, {"ranges": [[0, 2], [2, 4]]}],
        [1, {"keep": True, "success": "yes", "succeeded": True}],
    ]
    assert "several rows" in ask("/labels", [[2, {"keep": False}], [0, {"keep": False}]], 400)
    assert path.read_bytes() == text.encode()
    ask("/labels", [[1, {"success": "no", "task": " 007 "}]])
    rows = [(row.episode, row.keep, row.start, row.task, row.numbers["Quality"]) for row in read_labels(path).rows]
    assert rows == [(0, None, 0, None, 1.5), (0, None, 2, None, 2), (1, True, None, "007", 2.5e-05)]
    assert read_labels(path).rows[2].values["Success"] == "no"
    path.write_text("episode,keep\n2,perhaps\n")  # An editor, meanwhile.
    assert "line 2" in ask("/labels", [[1, {"keep": False}]], 500)
    assert path.read_text() == "episode,keep\n2,perhaps\n"


def test_an_index_stays_one_so_that_its_untouched_cells_change_nothing(client, cli, tmp_path):
    tasks = np.array(["reach", "grasp"])
    episodes = [{"action": np.full((2, 1), n / 2), "task": tasks, "score": np.array(1e-7 / 3)} for n in range(3)]
    cli("index", save_episodes(tmp_path / "in", episodes), "--measures", "-o", "index.csv")
    client("in", "--labels=index.csv")("/labels", [[0, {"keep": False}], [2, {"task": "wave"}]])
    cli("convert", "in", "-o", "out", "--labels=index.csv")
    assert [episode["task"].tolist() for episode in episodio.open("out")] == [["reach", "grasp"], ["wave", "wave"]]
    assert np.load(next(Path("out").rglob("*.npz")))["score"] == 1e-7 / 3


def test_what_is_no_change_is_refused(client, source):
    ask = client(source)
    for cells in ({"keep": "no"}, {"start": 1.5}, {"start": True}, {"split": "val"}, {"task": "x" * 10_001}, []):
        ask("/labels", [[0, cells]], 400)
    for changes in ({}, [0], [[3, {}]], [[-1, {}]], [["0", {}]]):
        ask("/labels", changes, 400)
    assert ask.send(f"/labels?{ask.query}", "[").status == 400
    assert list(Path().iterdir()) == [Path("demos")]


def test_two_viewers_lose_none_of_each_others_choices(client, tmp_path):
    save_episodes(tmp_path / "many", [{"action": np.zeros((2, 1))}] * 24)
    viewers = [client("many") for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: viewers[number % 2]("/labels", [[number, {"keep": False}]]), range(24)))
    assert [row.episode for row in read_labels(Path("many.labels.csv")).rows] == list(range(24))


def test_a_save_that_fails_leaves_the_file_as_it_was(client, source, monkeypatch):
    def fill_disk(path, rows):
        path.write_text("episode,ke")
        raise OSError(28, "No space left on device")

    ask = client(source)
    ask("/labels", [[0, {"keep": False}]])
    before = Path("demos.labels.csv").read_bytes()
    monkeypatch.setattr("episodio.viewer.live.choices.write_labels", fill_disk)
    assert "No space" in ask("/labels", [[1, {"keep": False}]], 500)
    assert (Path("demos.labels.csv").read_bytes(), ask("/labels")["labels"]) == (before, [[0, {"keep": False}]])
    assert sorted(os.listdir()) == ["demos", "demos.labels.csv"]


def test_the_default_labels_file_is_the_datasets_own_and_outside_it(serve, source, tmp_path, monkeypatch):
    namesake = save_episodes(tmp_path / "monday/demos")
    assert serve(source).labels != serve(namesake).labels
    monkeypatch.chdir(source)
    assert serve(".").labels == Path("../demos.labels.csv")


def test_wrong_usage(cli, client, source):
    Path("other.csv").write_text("episode,keep\n7,no\n")
    for flags, said in {
        "--labels=demos/labels.csv": "inside the dataset",
        "--labels=labels.xlsx": ".csv",
        "--labels=other.csv": "names episode 7",
        "--port=http": "--port",
        "--port=70000": "--port",
        f"--port={client(source).port}": "Choose another with --port",
        "--crop=wrist=8x8": "no camera",
    }.items():
        assert said in cli("view", source, flags, status=2).err


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("waits", [True, False], ids=["once read", "while reading"])
def test_the_command_opens_a_browser_and_stops_cleanly(source, tmp_path, waits):
    (opener := tmp_path / "browser").write_text('#!/bin/sh\necho "$1" > pending && mv pending opened\n')
    opener.chmod(0o755)
    command, pipes = [sys.executable, "-m", "episodio", "view", "demos", "--workers=1"], subprocess.PIPE
    environment = {**os.environ, "BROWSER": str(opener)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=pipes, stderr=pipes, text=True) as process:
        try:
            ask = Client(process.stdout.readline())
            assert ask.surveyed()["checked"] if waits else ask("/state")["progress"]
            while not (tmp_path / "opened").exists():
                time.sleep(0.05)
            assert Client((tmp_path / "opened").read_text()).port == ask.port
        finally:
            process.send_signal(signal.SIGTERM)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")


def test_a_mapped_bag_plays_and_its_command_runs(client, cli, samples):
    cli("map", bag := samples / "bags/interbotix", "-o", "arm.toml")
    ask = client(bag, "--map", "arm.toml")
    clip = ask("/episodes/0")
    assert clip["length"] > 900 and clip["signals"] and not clip["problems"]
    ask("/labels", [[0, {"start": 100, "stop": 150}]])
    _, *arguments = shlex.split(ask.surveyed()["curation"]["command"])
    cli(*arguments)
    assert [row["length"] for row in episodio.index(arguments[3])] == [50]


def test_a_missing_camera_leaves_the_other_to_watch(client, samples):
    clip = client(samples / "lerobot/gr00t_picknplace_v2.0")("/episodes/3")
    assert [camera["key"] for camera in clip["cameras"]] == ["observation.images.ego_view"]
    assert "episode_000003.mp4" in clip["problems"][0]
