import contextlib
import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.episodes import ENDINGS, LENGTHS, SPLITS, coded, make_episodes, save_episodes, task

import episodio
from episodio.cli.main import build_parser

COMMANDS = list(next(action.choices for action in build_parser()._actions if isinstance(action.choices, dict)))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("source"))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "episodio", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "episodio.cli.main" in imported
    assert not imported & {"numpy", "cv2", "h5py", "pyarrow", "av", "PIL", "fsspec", "tqdm"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_shows_examples_that_parse(cli, command):
    examples = re.findall(r"^  episodio (.*?)(?: > .*)?$", cli(command, "--help").out, re.MULTILINE)
    assert examples
    for example in examples:
        assert callable(build_parser().parse_args(shlex.split(example)).run)


def test_version(cli):
    assert cli("--version").out == f"episodio {episodio.__version__}\n"


@pytest.mark.parametrize(
    ("flags", "guess"),
    [
        (["--to", "lerobto"], "lerobot"),
        (["--drop", "rewad"], "reward"),
        (["--strid3", "2"], "--stride"),
        (["--boundaries", "timeout"], "timeouts"),
    ],
)
def test_a_slip_gets_a_suggestion(cli, source, tmp_path, flags, guess):
    error = cli("convert", source, "-o", tmp_path / "out", *flags, status=2).err
    assert re.search(f"Did you mean '?{guess}", error)


@pytest.mark.parametrize(
    "flags",
    [
        "--stride 0",
        "--resize 64",
        "--shard-size 2XB",
        "--workers 0",
        "--rename reward",
        "--name 1x --to rlds",
        "--crf 3",
        "--limit size=1",
    ],
)
def test_wrong_usage_exits_2_and_writes_nothing(cli, source, tmp_path, flags):
    cli("convert", source, "-o", tmp_path / "out", *flags.split(), status=2)
    assert not list(tmp_path.iterdir())


def on_a_terminal(*arguments, **variables):
    pty = pytest.importorskip("pty")
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {
        "TERM": "xterm",
        **variables,
    }
    command = [sys.executable, "-m", "episodio", *map(str, arguments)]
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while block := os.read(ours, 4096):
                shown += block
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_a_bar_and_colour_unless_no_color_is_set(source, tmp_path):
    command = ["convert", source, "--to", "rlds", "-o"]
    shown = on_a_terminal(*command, tmp_path / "a")
    assert re.search(r"100%\|.*6/6 \[\d\d:\d\d<\d\d:\d\d, .*episodes", shown)
    assert "\033[33mloss:" in shown
    assert "\033[3" not in on_a_terminal(*command, tmp_path / "b", NO_COLOR="1")


def test_a_log_gets_plain_lines_and_quiet_keeps_the_losses(cli, source, tmp_path):
    logged = cli("convert", source, "-o", tmp_path / "a", "--to", "rlds").err
    assert re.search(r"converting: 6/6 episodes, [\d.]+/s, 0:00:00 left\n", logged)
    assert not re.search("[\r\033]", logged)
    quiet = cli("convert", source, "-o", tmp_path / "b", "--to", "rlds", "--quiet").err.splitlines()
    assert [line.split(": ")[:2] for line in quiet] == [["loss", "observation/joints/velocity"]]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("words", "expected"), [("conv", "convert"), ("convert --resi", "--resize"), ("convert --to min", "minari")]
)
def test_bash_completes(cli, words, expected):
    script = cli("completion", "bash").out
    script += (
        f"\nCOMP_WORDS=(episodio {words}); COMP_CWORD={len(words.split())}; _shtab_episodio; echo ${{COMPREPLY[@]}}"
    )
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == [expected]


def test_info_and_index(cli, source):
    info = json.loads(cli("info", source, "--json").out)
    assert (info["format"], info["episodes"], info["steps"]) == ("npz", 6, sum(LENGTHS))
    assert info["splits"] == {"train": 4, "val": 2}
    assert info["features"]["observation/image"]["shape"] == [48, 64, 3]
    rows = json.loads(cli("index", source, "--json").out)["episodes"]
    assert [(row["length"], row["split"], row["ending"]) for row in rows] == list(
        zip(LENGTHS, SPLITS, ENDINGS, strict=True)
    )
    assert (rows[2]["task"], rows[2]["source"]) == (task(2), str(source / "train" / "episode_2.npz"))
    assert rows[2]["return"] == coded(5, 2, np.arange(9), dtype="float64").sum()
    assert "observation/wrist" in cli("info", source).out


def test_a_saved_index_keeps_text_as_text(cli, tmp_path):
    texts = ["=1+1", " @SUM(A1)", 'a,"b"\nc', "-2", "倒水", "\033[2Jplain"]
    episodes = [
        {**e, "language_instruction": np.full(len(e["reward"]), t), "reward": -e["reward"]}
        for e, t in zip(make_episodes(), texts, strict=True)
    ]
    source = save_episodes(tmp_path / "source", episodes)
    for name in ("index.csv", "index.parquet"):
        cli("index", source, "-o", tmp_path / name)
    with (tmp_path / "index.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["task"] for row in rows] == ["'=1+1", "' @SUM(A1)", texts[2], "'-2", *texts[4:]]
    assert float(rows[1]["return"]) == -501_000.5
    table = pq.read_table(tmp_path / "index.parquet")
    assert (table["task"].to_pylist(), table.schema.metadata[b"episodio_index_version"]) == (texts, b"1")
    assert "\033" not in cli("index", source).out
    assert "--overwrite" in cli("index", source, "-o", tmp_path / "index.csv", status=2).err


def test_formats_and_demo(cli, tmp_path):
    formats = {format["name"]: format["write"] for format in json.loads(cli("formats", "--json").out)["formats"]}
    assert (formats["rlds"], formats["bair"]) == (True, False)
    cli("demo", "-o", tmp_path / "demo")
    cli("diff", tmp_path / "demo" / "dreamer", tmp_path / "demo" / "rlds")


def test_every_public_name_loads():
    assert all(getattr(episodio, name) for name in episodio.__all__)
