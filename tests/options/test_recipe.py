import json

import pytest
from support.episodes import save_episodes

import episodio
from episodio.formats.registry import conversion_options
from episodio.options.base import declared

RECIPE = """\
# For the café.
sources = ["données"]
output = "out"
to = "npz"
episodes = [0, 2, "4:"]
keep = ["observation/image", "reward"]
resize = [16, 12]
stride = 2
skip-bad = true
task = "go to the café"

[join]
action = ["action/gripper", "action/arm"]

[rename]
"observation/image" = "camera.front"

[split]
train = 0.75
val = 0.25
"""


@pytest.fixture
def recipe(tmp_path):
    save_episodes(tmp_path / "données")
    return tmp_path / "job.toml"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_recipe_is_the_same_as_its_flags(recipe, tmp_path, cli, encoding, newline):
    recipe.write_text(RECIPE, encoding, newline=newline)
    cli("convert", "--recipe", recipe)
    flags = "--to npz --episodes 0,2,4: --keep observation/image reward --resize 16x12 --stride 2 --skip-bad"
    flags += (
        " --join action=action/gripper+action/arm --rename observation/image=camera.front --split train=.75,val=.25"
    )
    cli("convert", tmp_path / "données", "-o", tmp_path / "same", *flags.split(), "--task", "go to the café")
    ours, theirs = (json.loads((tmp_path / name / "episodio.json").read_text()) for name in ("out", "same"))
    assert (ours["options"], ours["data_digest"]) == (theirs["options"], theirs["data_digest"])
    assert episodio.open(tmp_path / "out")[0]["camera.front"].shape[1:] == (12, 16, 3)


def test_flags_and_arguments_override(recipe, tmp_path, cli):
    recipe.write_text(RECIPE, "utf-8")
    cli("convert", "--recipe", recipe, "-o", tmp_path / "a", "--episodes", "0:2", "--fps", "30", "--resample", "30")
    assert sorted(episode.length for episode in episodio.open(tmp_path / "a")) == [1, 5]
    assert episodio.convert(output=tmp_path / "b", recipe=recipe, stride=1).steps == 28
    assert not (tmp_path / "out").exists()


def test_dotted_names_need_no_quotes(tmp_path, cli):
    save_episodes(tmp_path / "in", [{"observation.state": [1.0]}])
    (tmp_path / "job.toml").write_text('source = "in"\noutput = "out"\ndry_run = true\nrename.observation.state = "q"')
    assert "observation.state -> q" in cli("convert", "--recipe", tmp_path / "job.toml").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"strde = 2", "Did you mean 'stride'"),
        (b"[editing]\nstride = 2", "no option 'editing'"),
        (b'overwrite = "false"', "overwrite takes true or false"),
        (b"stride = true", "takes a whole number"),
        (b"keep = [1]", "keep cannot hold 1"),
        (b'[rename]\na = "b"\nstride = 2', "rename cannot hold 2"),
        (b"skip-bad = true\nskip_bad = false", "given twice"),
        (b"\n\nto = rlds", "line 3"),
        (b'output = "D:\\data"', "single ones"),
        (b'output = "D:\\temp\\new"', "single quotes"),
        (b'task = "caf\xe9"', "not UTF-8"),
        (b"recipe_version = 2", "newer"),
        (None, "cannot be read"),
    ],
)
def test_a_faulty_recipe_is_named(recipe, cli, content, message):
    if content:
        recipe.write_bytes(content)
    error = cli("convert", "--recipe", recipe, status=2).err
    assert f"{recipe}: " in error and message in error


def test_every_option_can_be_in_a_recipe():
    assert [name for name, option in declared(*conversion_options()).items() if not option.value.in_recipe] == [
        "executor"
    ]
