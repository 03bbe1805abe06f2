"""Episodio shares an environment with each trainer, and works with the lowest releases that it declares."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from oracles.install import interpreter

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parent.parent
UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
# Of openpi's lock file at 15a9616, what Episodio uses too. It allows a later filelock, which we need.
OPENPI = """av==17.0.0 cloudpickle==3.1.1 fsspec==2025.3.0 gcsfs==2025.3.0 h5py==3.13.0 huggingface-hub==0.32.3
numcodecs==0.16.1 numpy==1.26.4 opencv-python-headless==4.11.0.86 pillow==11.2.1 platformdirs==4.3.8 protobuf==4.25.8
psutil==7.0.0 pyarrow==20.0.0 tqdm==4.67.1"""
CONVERSIONS = ["tests/codecs", "tests/trainers/test_for.py::test_the_state_holds_only_what_the_robot_senses"]
STORES = [
    f"tests/storage/test_hub_and_gcs.py::test_{name}"
    for name in ("a_conversion_downloads_each_byte_once", "a_single_file_is_read")
]
# Where libraries other than those above do the work.
LOWEST = [
    "tests/containers/test_hdf5.py",
    "tests/containers/test_zarr_codecs.py",
    "tests/formats/bags/test_bag_containers.py",
]


def run(*command):
    result = subprocess.run([str(word) for word in command], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs Episodio, and gives the environment's interpreter and each package's release."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = tmp_path / "environment" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def install(version, *arguments):
        run(UV, "venv", "--python", interpreter(version), tmp_path / "environment")
        run(UV, "pip", "install", "--python", python, "--no-config", *arguments)
        releases = dict(
            line.split("==") for line in run(UV, "pip", "freeze", "--python", python).split() if "==" in line
        )
        run(UV, "pip", "install", "--python", python, "--no-config", "pytest", "hypothesis")
        run(UV, "pip", "install", "--python", python, "--no-config", "--no-deps", "--reinstall", ROOT)
        return python, releases

    return install


def convert_with(python, folder, *tests):
    run(python, "-m", "episodio", "demo", "-o", folder / "demo")
    for format in ("lerobot", "lerobot-v2", "minari", "robomimic", "diffusion-policy", "d4rl"):
        output = folder / (f"{format}.hdf5" if format in ("robomimic", "d4rl") else format)
        run(
            python,
            "-m",
            "episodio",
            "convert",
            folder / "demo/rlds",
            "-o",
            output,
            "--to",
            format,
            "--fps=10",
            "--verify",
        )
    run(
        python, "-m", "episodio", "convert", folder / "lerobot", "-o", folder / "back", "--to", "lerobot-v2", "--verify"
    )
    run(python, "-m", "pytest", "-x", "-p", "no:cacheprovider", f"--basetemp={folder / 'tests'}", *CONVERSIONS, *tests)


def test_beside_lerobot(installed, tmp_path):
    """The two are resolved together. Of the result only our part is installed: the ACT test has them both."""
    (tmp_path / "lerobot.in").write_text("lerobot[training]==0.7.1")
    wanted = "pyproject.toml", tmp_path / "lerobot.in", "--python", interpreter("3.12")
    run(UV, "pip", "compile", "--no-config", *wanted, "--output-file", tmp_path / "both.txt")
    python, releases = installed("3.12", "-r", "pyproject.toml", "--constraints", tmp_path / "both.txt")
    assert releases["av"].startswith("15.")
    convert_with(python, tmp_path)


def test_beside_openpi(installed, tmp_path):
    python, _ = installed("3.11", "-r", "pyproject.toml", *OPENPI.split())
    convert_with(python, tmp_path, *STORES)


def test_with_the_lowest_releases(installed, tmp_path):
    extras = [f"--extra={name}" for name in ("codecs", "gcs", "hdf5", "hf", "s3")]
    python, releases = installed(
        "3.11", "-r", "pyproject.toml", *extras, "--resolution=lowest-direct", "--only-binary=:all:"
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = dict(need.split(">=") for need in (*project["dependencies"], *project["optional-dependencies"]["gcs"]))
    assert {name: releases[name] for name, floor in floors.items() if not releases[name].startswith(floor)} == {}
    # NumPy 1.26.0 cannot unpickle the oracles' answers.
    convert_with(python, tmp_path, *STORES, *LOWEST, "-m", "not conformance")
