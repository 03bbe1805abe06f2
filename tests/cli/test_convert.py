import ast
import json

import numpy as np
import pytest
from support.episodes import make_episode, save_dreamer_episodes, save_episodes

import episodio
from episodio.cli.convert import loading_lines
from episodio.cli.main import build_parser


def test_every_editing_flag_reaches_the_output(tmp_path, cli):
    flags = "--episodes 2 --crop 32x32 --resize wrist=8x8 --flip image=vertical --swap-channels --slice action/arm[1:]"
    flags += " --join action=action --cast action=float64 --fps 30 --resample 15 --split test --seed 3"
    cli("convert", save_episodes(tmp_path / "in"), "-o", tmp_path / "out", *flags.split(), "--verify")
    dataset, source = episodio.open(tmp_path / "out"), make_episode(2, 9)
    assert (dataset.fps, dataset.splits) == (15, {"test": 1})
    assert (dataset[0]["observation/image"] == source["observation/image"][::2, 39:7:-1, 16:48, ::-1]).all()
    assert dataset[0]["observation/wrist"].shape == (5, 8, 8, 3)
    expected = np.hstack([source["action/arm"][::2, 1:], source["action/gripper"][::2]], dtype=np.float64)
    np.testing.assert_array_equal(dataset[0]["action"], expected, strict=True)


@pytest.mark.parametrize(("arguments", "message"), [(["-o", "out"], "at least one source"), (["in"], "with -o")])
def test_sources_and_output_are_needed(cli, arguments, message):
    assert message in cli("convert", *arguments, status=2).err


@pytest.mark.parametrize(("name", "format"), [("out.zarr", "diffusion-policy"), ("OUT.H5", "robomimic")])
def test_a_name_that_suggests_another_format_needs_to(tmp_path, cli, name, format):
    arguments = "convert", save_episodes(tmp_path / "in"), "-o", tmp_path / name
    assert format in cli(*arguments, status=2).err
    assert not (tmp_path / name).exists()
    assert "as npz" in cli(*arguments, "--to", "npz").out


def test_a_guess_is_one_of_the_commands_own_flags(capsys):
    for arguments, guess in (
        ("convert a --format rlds", "Did you mean --to?"),
        ("info a --verfy", "--verfy. See"),
        ("check a --drop wrist", "wrist. `episodio convert --drop` writes a copy"),
    ):
        with pytest.raises(SystemExit):
            build_parser().parse_args(arguments.split())
        said = capsys.readouterr().err
        assert guess in said and f"`episodio {arguments.split()[0]} --help`" in said


def test_the_keyword_for_the_target_is_explained(tmp_path):
    with pytest.raises(episodio.UsageError, match="is to= in convert"):
        episodio.convert("in", tmp_path / "out", format="rlds")


def test_the_index_shows_what_a_selection_keeps(tmp_path):
    source = save_episodes(tmp_path)
    whole = episodio.index(source)
    assert episodio.index(source, where="length > 4") == [whole[0], whole[2], whole[4]]
    assert episodio.index(episodio.open(source)[2:4]) == whole[2:4]
    with pytest.raises(episodio.UsageError, match="path or a Dataset, not a list"):
        episodio.index([source])


def test_rows_and_actions_are_told_apart(tmp_path, cli):
    source = save_dreamer_episodes(tmp_path / "in")
    rows = episodio.open(source)[0].length
    assert f"Wrote 1 episode ({rows} rows)" in cli("convert", source, "-o", tmp_path / "out", "--episodes=0").out
    assert f"{rows} ({rows - 1} actions, and" in cli("info", tmp_path / "out").out


def test_the_printed_lines_load_the_result(tmp_path, cli):
    source = save_episodes(tmp_path / "in")
    lines, names = cli("convert", source, "-o", tmp_path / "it's {é}").out.splitlines()[-2:], {}
    exec("\n".join(map(str.strip, lines)), names)
    assert len(names["dataset"]) == 6
    assert "import" not in cli("convert", source, "-o", tmp_path / "b", "--quiet").out
    assert json.loads(cli("convert", source, "-o", tmp_path / "c", "--json").out)["episodes"] == 6


@pytest.mark.parametrize("format", [format["name"] for format in episodio.list_formats() if format["write"]])
def test_a_path_stays_one_string(tmp_path, format):
    path = str(tmp_path / "a'b\"c\\n\n{0}\udcff")
    lines = loading_lines(format, path)
    texts = [node.value for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Constant)]
    assert len(lines) == 2 and all(line.isprintable() for line in lines)
    assert any(text.startswith(path) for text in texts)


@pytest.mark.parametrize(
    ("format", "environment", "size"),
    [
        ("rlds", "tfds", 2),  # Splits.
        pytest.param("lerobot", "lerobot", 32, marks=pytest.mark.conformance),  # Steps.
        pytest.param("lerobot-v2", "lerobot_v2", 32, marks=pytest.mark.conformance),
        pytest.param("minari", "minari", 6, marks=pytest.mark.conformance),  # Episodes.
    ],
)
def test_the_printed_lines_work_in_the_official_library(tmp_path, cli, oracle, format, environment, size):
    flags = ("--to", format, "--fps", "10", "--keep", "action", "observation/joints", "reward", "language_instruction")
    printed = cli("convert", save_episodes(tmp_path / "in"), "-o", tmp_path / "my data" / "robot", *flags).out
    assert oracle(environment)("with_lines.size", [line.strip() for line in printed.splitlines()[-2:]]) == size
