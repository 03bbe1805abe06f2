import base64
import gzip
import json
import re

import numpy as np
import pytest
from support.episodes import LENGTHS, make_episode, save_episodes

import episodio


@pytest.fixture
def source(tmp_path):
    return save_episodes(tmp_path / "episodes")


def blocks(path):
    found = re.findall(r'id="data-([\w-]+)">([^<]*)<', path.read_text(encoding="utf-8"))
    return {name: json.loads(gzip.decompress(base64.b64decode(text))) for name, text in found}


def playable(path):
    return [int(name.removeprefix("clip-")) for name in blocks(path) if name != "overview"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--no-check"], [0, 1, 2, 3, 4, 5]),
        (["--episodes", "4,0:2"], [4, 0, 1]),
        (["--where", "length > 4", "--no-check"], [0, 2, 4]),
        (["--top", "2"], [4, 2]),
        (["--top", "2", "--by", "length", "--lowest"], [1, 5]),
    ],
)
def test_the_selection_is_played_and_every_episode_is_listed(cli, source, tmp_path, flags, expected):
    assert "page.html" in cli("report", source, "-o", tmp_path / "page.html", *flags).out
    assert playable(tmp_path / "page.html") == expected
    assert blocks(tmp_path / "page.html")["overview"]["episodes"]["length"] == list(LENGTHS)


@pytest.mark.parametrize("with_camera", [True, False])
@pytest.mark.parametrize("size", [190_000, 450_000])
def test_the_page_keeps_to_its_size(cli, tmp_path, size, with_camera):
    random = np.random.default_rng(0)
    episodes = [{"action": random.normal(size=(40 if with_camera else 4000, 8))} for _ in range(4)]
    for episode in episodes if with_camera else ():
        episode["image"] = random.integers(0, 256, (40, 64, 64, 3), np.uint8)
    page = tmp_path / "page.html"
    said = cli("report", save_episodes(tmp_path / "noise", episodes), "-o", page, "--max-size", size).err
    assert 0.7 * size < page.stat().st_size <= size
    assert playable(page)
    assert ("do not fit" in said) == (len(playable(page)) < 4)


def test_the_worst_are_left_out_when_the_page_is_full(cli, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)
    episodes = [{"image": noise, "reward": np.full(30, earned, "f4")} for earned in (1, 2, 6, 3, 4, 5)]
    page = tmp_path / "page.html"
    said = cli("report", save_episodes(tmp_path / "in", episodes), "-o", page, "--top=5", "--max-size=400kB").err
    assert "do not fit" in said
    assert playable(page) in ([2], [2, 5], [2, 5, 4])


def test_without_the_check_no_verdict_is_given_and_other_images_are_not_read(cli, tmp_path):
    source, page = tmp_path / "lerobot", tmp_path / "page.html"
    cli("convert", save_episodes(tmp_path / "in"), "-o", source, "--to=lerobot-v2", "--fps=10", "--video-codec=h264")
    (source / "episodio.json").unlink()
    next(source.rglob("episode_000003.mp4")).write_bytes(b"broken")
    assert "has errors" in cli("report", source, "-o", page, "--episodes=0").err
    assert "has errors" not in cli("report", source, "-o", page, "--episodes=0", "--no-check", "--overwrite").err
    overview = blocks(page)["overview"]
    assert (overview["checked"], overview["findings"], playable(page)) == (False, [], [0])
    assert overview["episodes"]["length"] == list(LENGTHS)


def test_missing_files_are_said_without_the_check_too(cli, source, tmp_path):
    cli("convert", source, "-o", tmp_path / "rlds", "--to=rlds")
    (tmp_path / "rlds/dataset_info.json").unlink()
    for shard in (tmp_path / "rlds").glob("*.tfrecord-*"):
        shard.unlink()
    assert "has errors" in cli("report", tmp_path / "rlds", "-o", tmp_path / "page.html", "--no-check").err


def test_a_size_too_small_for_the_overview_is_said(cli, source, tmp_path):
    assert "over --max-size" in cli("report", source, "-o", tmp_path / "page.html", "--max-size", "1kB").err
    assert list(blocks(tmp_path / "page.html")) == ["overview"]


def test_damage_does_not_stop_a_selection(cli, source, tmp_path):
    (source / "val" / "episode_4.npz").write_bytes(b"PK\3\4")
    assert "has errors" in cli("report", source, "-o", tmp_path / "top.html", "--top", "1").err
    assert playable(tmp_path / "top.html") == [2]
    assert "episode 4 is damaged" in cli("report", source, "-o", tmp_path / "two.html", "--episodes", "3:5").err
    assert playable(tmp_path / "two.html") == [3]


def test_values_that_json_lacks(tmp_path):
    episodes = [{**make_episode(0, 2), "reward": np.full(2, value)} for value in (np.nan, np.inf, 1e300)]
    page = episodio.report(save_episodes(tmp_path / "odd", episodes), tmp_path / "page.html")
    assert blocks(page)["overview"]["episodes"]["return"] == ["NaN", "Infinity", 2e300]
    assert sorted(playable(page)) == [0, 1, 2]


def test_the_bytes_do_not_depend_on_the_workers(source, tmp_path):
    one, three = (episodio.report(source, tmp_path / f"{n}.html", workers=n).read_bytes() for n in (1, 3))
    assert one == three
    assert b"Permission is hereby granted" in one  # uPlot's licence asks for it.


def test_wrong_usage_writes_nothing(cli, source, tmp_path):
    page = tmp_path / "page.html"
    assert ".html" in cli("report", source, "-o", tmp_path / "page.pdf", status=2).err
    assert "--max-size" in cli("report", source, "-o", page, "--max-size", "big", status=2).err
    assert "--episodes" in cli("report", source, "-o", page, "--episodes", "6", status=2).err
    assert list(tmp_path.iterdir()) == [source]
    page.write_text("mine")
    assert "--overwrite" in cli("report", source, "-o", page, status=2).err
    assert page.read_text() == "mine"
    cli("report", source, "-o", page, "--overwrite")
    assert playable(page)


@pytest.mark.parametrize("format", [format["name"] for format in episodio.list_formats() if format["write"]])
def test_every_format_can_be_seen(cli, tmp_path, format):
    keys = ("observation/image", "observation/joints/position", "action/arm", "reward", "terminated")
    episodes = [{key: make_episode(number, 4, "terminated")[key] for key in keys} for number in range(2)]
    suffix = {"d4rl": ".hdf5", "robomimic": ".hdf5", "diffusion-policy": ".zarr"}.get(format, "")
    converted = tmp_path / f"converted{suffix}"
    cli("convert", save_episodes(tmp_path / "given", episodes), "-o", converted, "--to", format, "--fps", "10")
    clip = blocks(episodio.report(converted, tmp_path / "page.html"))["clip-1"]
    assert len(clip["cameras"]) == 1 and len(clip["cameras"][0]["frames"]) == len(clip["rows"]) >= 4
    assert len(base64.b64decode(next(iter(clip["signals"].values())))) == 3 * 4 * len(clip["rows"])
    assert episodio.preview(converted, tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
