"""`episodio view` on many episodes, in a browser that is already open. It needs chromium, as the tests do."""

import os
import shutil
import subprocess
import time
from functools import cache
from typing import NamedTuple

import numpy as np
import psutil

import episodio
from benchmark import inputs
from benchmark.bags import Bound
from benchmark.inputs import FPS, cached
from benchmark.running import SCRATCH
from benchmark.timing import EPISODIO, Failure, watching_memory

EPISODES = int(os.environ.get("EPISODIO_VIEWED_EPISODES", 50_000))
_DISTINCT, _TURNS = 50, 20
_OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
_TIME_TO_OPEN = """episode => new Promise(done => {
    const [start, player] = [performance.now(), document.getElementById("player")];
    const isShown = () => player.dataset.episode == episode;
    const poll = () => isShown() ? done(performance.now() - start) : requestAnimationFrame(poll);
    location.hash = `episode=${episode}`;
    poll();
})"""


class Figures(NamedTuple):
    first_screen: float
    turns: list[float]
    megabytes: float
    all_read: float


def short_clips(folder, episodes):
    """LeRobot v3.0, with about 12 steps an episode and one 96x96 AV1 camera."""
    episodio.write(inputs.robot_episodes(episodes, 12, 96, 96), folder, format="lerobot", progress=False, fps=FPS)


@cache
def _watched():
    from playwright.sync_api import Error, sync_playwright

    source = cached(inputs.repeated, cached(short_clips, _DISTINCT), EPISODES // _DISTINCT, "lerobot")
    if not (chromium := os.environ.get("EPISODIO_CHROMIUM") or shutil.which("chromium")):
        raise Failure("install chromium, or set EPISODIO_CHROMIUM")
    command = [*EPISODIO, "view", source, "--no-browser", "--labels", SCRATCH / "labels.csv"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE.split())
        page, start = browser.new_page(viewport={"width": 1366, "height": 768}), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                with watching_memory(psutil.Process(server.pid)) as samples:
                    first_screen, turns = _use(page, server.stdout.readline(), start)
            except Error as error:
                raise Failure(f"the page failed: {error}") from None
            finally:
                server.terminate()
        return Figures(first_screen, turns, max(samples) / 1e6, time.perf_counter() - start)


def _use(page, address, start):
    """Episodes are taken from all over, so that none is loaded ahead, while the dataset is being read."""
    page.goto(address)
    page.wait_for_function("() => document.getElementById('step').value", timeout=120_000)
    first_screen = time.perf_counter() - start
    page.wait_for_selector("body[data-ready]")
    far_apart = np.linspace(EPISODES - 1, 10, _TURNS).astype(int).tolist()
    turns = [page.evaluate(_TIME_TO_OPEN, episode) / 1000 for episode in far_apart]
    page.wait_for_function("() => !document.getElementById('progress').textContent", polling=500, timeout=3_600_000)
    if page.text_content("#clip-problems") or page.text_content("#verdict").startswith("Not checked"):
        raise Failure("the page does not show the dataset")
    return first_screen, turns


def first_screen():
    seconds = _watched().first_screen
    return Bound(f"view, {EPISODES:,} episodes: from the command to a frame", f"{seconds:.2f} s", seconds, 2, " s")


def next_episode():
    turns = _watched().turns
    cost = f"median {np.median(turns):.2f} s"
    return Bound(f"view, {EPISODES:,} episodes: the slowest of {_TURNS} other episodes", cost, max(turns), 0.5, " s")


def memory():
    figures = _watched()
    cost = f"all checked after {figures.all_read:.0f} s"
    return Bound(f"view, {EPISODES:,} episodes: the server and its workers", cost, figures.megabytes, 600, " MB")


ROWS = {"view-first-screen": first_screen, "view-next-episode": next_episode, "view-memory": memory}
