"""A program written against a release keeps working.

Each X.Y.Z.json here lists what that release offered. Never change one: add a file for the next release.
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.episodes import save_episodes

import episodio
from episodio.cli.main import build_parser

RELEASES = sorted(Path(__file__).parent.glob("*.json"))

pytestmark = pytest.mark.parametrize(
    "release", [json.loads(file.read_text()) for file in RELEASES], ids=lambda r: r["version"]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    save_episodes(folder / "source")
    return folder


def test_commands_flags_and_their_abbreviations(release):
    parser = build_parser()
    for command, offered in release["commands"].items():
        start, flags = [command, *offered["required"]], offered["flags"]
        for flag, choices in flags.items():
            for values in choices:
                meaning = parser.parse_args([*start, flag, *values])
            prefixes = (flag[:size] for size in range(3, len(flag)))
            for prefix in (p for p in prefixes if sum(other.startswith(p) for other in (*flags, "--help")) == 1):
                assert parser.parse_args([*start, prefix, *values]) == meaning, (command, prefix)


def test_python_names_and_parameters(release):
    assert set(release["names"]) <= set(episodio.__all__)
    for name, released in release["parameters"].items():
        found = episodio
        for part in name.split("."):
            found = getattr(found, part)
        if released is not None:
            now = {p.name: [p.kind.name, p.default is p.empty] for p in inspect.signature(found).parameters.values()}
            positional = [key for key, (kind, _) in released.items() if kind == "POSITIONAL_OR_KEYWORD"]
            assert list(now)[: len(positional)] == positional, name
            assert all(key in released for key, (kind, needed) in now.items() if needed and "VAR" not in kind), name
            assert all(key in now and now[key][1] <= needed for key, (_, needed) in released.items()), name


def test_keywords(release, tmp_path):
    """With each keyword, a call gets as far as looking for its data."""
    absent, outputs = tmp_path / "absent", {"report": "a.html", "preview": "a.png", "convert": "a", "merge": "a"}
    for name, keywords in release["keywords"].items():
        arguments = (
            [absent, absent] if name == "diff" else [absent, tmp_path / outputs[name]] if name in outputs else [absent]
        )
        given = dict.fromkeys(keywords)
        if name == "check":
            assert "no such file" in episodio.check(absent, **given)["findings"][0]["message"]
        elif name == "write":
            with pytest.raises(episodio.DataError, match="no episodes"):
                episodio.write([], absent, format="npz", **given)
        else:
            with pytest.raises(episodio.DataError, match="no such file"):
                getattr(episodio, name)(*arguments, **given)


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in (prefix + key, *key_paths(item, f"{prefix}{key}."))}


def test_json_keys_and_exit_codes(release, folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    for run in release["runs"]:
        out = cli(*run["command"].split(), status=run["status"]).out
        if "keys" in run:
            printed = json.loads(Path(run["file"]).read_text() if "file" in run else out)
            assert set(run["keys"]) <= key_paths(printed), run["command"]


def test_errors_are_made_and_read_as_before(release):
    error = episodio.DataError("it is cut short.", "a.npz")
    assert (error.problem, error.where, error.may_pass) == ("it is cut short.", "a.npz", False)
    assert str(error) == "a.npz: it is cut short."
    assert isinstance(error, episodio.EpisodioError) and issubclass(episodio.UsageError, episodio.EpisodioError)


def test_the_module_runs_as_the_command(release):
    printed = subprocess.check_output([sys.executable, "-m", "episodio", "--version"], text=True)
    assert printed == f"episodio {episodio.__version__}\n"
