"""Runs every sh and python block in the docs: a page's blocks in order, in a fresh folder of small datasets."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest
from support.doc_datasets import make_doc_datasets
from support.oracle import OFFLINE

import episodio

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/**/*.md"))]
SET_UP = ("make ", "git clone", "pip install")  # The install tests and CI itself run these.
WATCHING = shlex.quote(str(ROOT / "tests/support/watching.py"))
FENCE = re.compile(r"^ *(`{3,})(\w*)[^\n]*\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return page.read_text(encoding="utf-8")


def as_program(text):
    """One Python program, so that blocks share their variables. Its line numbers are the page's."""
    lines = [""] * (text.count("\n") + 1)
    for fence in FENCE.finditer(text):
        start, language, code = text.count("\n", 0, fence.start(3)), fence[2], textwrap.dedent(fence[3])
        if language == "python":
            lines[start : start + code.count("\n")] = code.split("\n")[:-1]
        elif language == "sh" and not code.startswith(SET_UP):
            code = code.replace("episodio view ", f"python -P {WATCHING} ")
            lines[start] = f"__import__('subprocess').run({['bash', '-euxo', 'pipefail', '-c', code]!r}, check=True)"
    return "\n".join(lines)


def run_page(text, folder):
    program = folder.with_name("page.py")
    program.write_text(as_program(text), encoding="utf-8")
    path = os.pathsep.join([sysconfig.get_path("scripts"), str(Path(sys.executable).parent), os.environ["PATH"]])
    home = str(folder.with_name("home"))  # An example may write under ~.
    environment = {**os.environ, **OFFLINE, "PATH": path, "HOME": home, "XDG_CACHE_HOME": home}
    return subprocess.run(
        [sys.executable, "-u", program],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    return make_doc_datasets(tmp_path_factory.mktemp("datasets"))


@pytest.mark.parametrize("page", [page for page in PAGES if as_program(read(page)).strip()], ids=name_of)
def test_the_examples_run(page, datasets, tmp_path):
    result = run_page(read(page), shutil.copytree(datasets, tmp_path / "work"))
    assert result.returncode == 0, result.stdout[-4000:]


@pytest.mark.parametrize("block", ["```sh\nfalse | cat\ntrue\n```", "- item\n\n  ```python\n  assert not x\n  ```"])
def test_a_broken_example_is_caught(block, tmp_path):
    (folder := tmp_path / "work").mkdir()
    valid = "```python\nx = 1\n```\n\n```text\nnot code\n```\n\n```sh\nmake nothing\n```\n"
    assert run_page(valid, folder).returncode == 0
    assert run_page(valid + block, folder).returncode != 0


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_example_hides_under_another_name(page):
    assert not {fence[2] for fence in FENCE.finditer(read(page))} & {"", "bash", "shell", "console", "py", "python3"}


def anchors(page):
    headings = re.findall(r"^#+ +(.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    def resolves(link):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))

    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    links = re.findall(r'(?:\]\(|(?:src|href)=")([^)"\s]+)', prose)
    assert [link for link in links if not re.match(r"[a-z]+:", link) and not resolves(link)] == []


@pytest.mark.parametrize("format", [format["name"] for format in episodio.list_formats()])
def test_every_format_has_a_page(format):
    """Its own, or one that it shares with its kin and that gives its name as code."""
    assert any(page.stem == format or f"`{format}`" in read(page)[:1000] for page in ROOT.glob("docs/formats/*.md"))
