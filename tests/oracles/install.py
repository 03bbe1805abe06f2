"""Gives each official library that judges us an environment of its own: install.py [NAME...], by default all.

NAME.txt beside this file lists the packages. Its first line, "# python 3.12", names the interpreter, and may
go on with flags for the installer.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def environment(name):
    return Path(os.environ.get("EPISODIO_ORACLES") or HERE.parent.parent / ".oracles") / name


def is_installed(name):
    stamp = environment(name) / "installed.txt"
    return stamp.exists() and stamp.read_text() == (HERE / f"{name}.txt").read_text()


def interpreter(version):
    """uv finds or downloads most interpreters itself, but does not see those that pyenv has not activated."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return str(max(pyenv.glob(f"versions/{version}.*/bin/python"), default=version))


def install(name):
    requirements, folder = HERE / f"{name}.txt", environment(name)
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    print(f"Installing the {name} oracle", flush=True)
    _, _, version, *flags = requirements.read_text().splitlines()[0].split()
    subprocess.run([uv, "venv", "--quiet", "--clear", "--python", interpreter(version), folder], check=True)
    command = [uv, "pip", "install", "--quiet", *(flags or ["--compile-bytecode"]), "--no-config", "--python", folder]
    subprocess.run([*command, "-r", requirements], check=True)
    shutil.copyfile(requirements, folder / "installed.txt")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or sorted(file.stem for file in HERE.glob("*.txt")):
        if not is_installed(wanted):
            install(wanted)
