"""A wheel and a git URL each install outside the checkout, and work there."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from oracles.install import interpreter

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parent.parent
UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"


def run(*command, cwd):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--wheel", "--out-dir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installs_and_runs_the_demo(wheel, tmp_path, monkeypatch, python, origin):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "environment"
    run(UV, "venv", "--python", interpreter(python), environment, cwd=tmp_path)
    package = wheel if origin == "wheel" else f"episodio @ git+{ROOT.as_uri()}"
    run(UV, "pip", "install", "--python", environment, "--constraints", ROOT / "constraints.txt", package, cwd=tmp_path)
    files = [file for file in environment.rglob("*") if file.is_file() and not file.is_symlink()]
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(f"{origin} on {python}: {megabytes:.0f} MB")
    assert megabytes < 700
    assert any(file.match("episodio/py.typed") for file in files)
    episodio = environment / ("Scripts" if sys.platform == "win32" else "bin") / "episodio"
    assert "Wrote 12 episodes" in run(episodio, "demo", "-o", "demo", cwd=tmp_path)
    run(episodio, "convert", "demo/rlds", "-o", "video", "--to", "lerobot", "--fps", 10, "--verify", cwd=tmp_path)
    run(episodio, "report", "video", "-o", "page.html", cwd=tmp_path)
