"""Draws viewer.png, the viewer on generated data: a two-link arm that reaches for a ball. Run it from anywhere."""

import io
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import episodio
from episodio.api.viewing import viewing

BALLS = {"red": (225, 75, 65), "green": (50, 165, 105), "yellow": (240, 190, 50)}
SHOULDER, LINK = np.array([220, 380]), 155
OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def joints(angles):
    turns = np.cumsum(angles)
    return SHOULDER + np.cumsum([[0, 0], *(LINK * np.stack([np.cos(turns), -np.sin(turns)], 1))], axis=0)


def draw(angles, ball, colour):
    frame = np.full((450, 480, 3), (226, 232, 240), np.uint8)
    frame[400:] = (176, 186, 200)
    points = joints(angles).round().astype(int)
    cv2.rectangle(frame, (184, 380), (256, 404), (70, 80, 98), -1)
    cv2.circle(frame, ball.round().astype(int), 19, colour, -1, cv2.LINE_AA)
    cv2.polylines(frame, [points], False, (47, 99, 216), 20, cv2.LINE_AA)
    for point in points:
        cv2.circle(frame, point, 14, (36, 44, 60), -1, cv2.LINE_AA)
    return frame


def reach(random):
    name = random.choice(list(BALLS))
    angles, goal = random.uniform((2.2, -0.6), (2.8, 0.2)), random.uniform((0.9, -1.5), (1.5, -0.9))
    ball, speed, gain, steps = joints(goal)[-1], np.zeros(2), random.normal(0.012, 0.003), []
    while len(steps) < 80 and (distance := np.linalg.norm(joints(angles)[-1] - ball)) > 12:
        speed = 0.8 * speed + gain * (goal - angles) + random.normal(0, 0.003, 2)
        steps.append((draw(angles, ball, BALLS[name]), angles, angles + 3 * speed, np.exp(-distance / 150)))
        angles = angles + speed
    frames, states, actions, rewards = map(np.array, zip(*steps, strict=True))
    last = np.arange(len(steps)) == len(steps) - 1
    return {
        "observation/front": frames,
        "observation/state": states.astype(np.float32),
        "action": actions.astype(np.float32),
        "reward": rewards,
        "language_instruction": np.full(len(steps), f"reach the {name} ball"),
        "terminated": last & (len(steps) < 80),
        "truncated": last & (len(steps) == 80),
    }


def recordings():
    """With a glitch in two, and one that was cut short."""
    random = np.random.default_rng(1)
    for number in range(40):
        episode = reach(random)
        if number in (4, 11):
            episode["observation/state"][21, 0] += 1.6
        yield {key: values[:9] for key, values in episode.items()} if number == 7 else episode


def main():
    image = Path(__file__).resolve().with_name("viewer.png")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), sync_playwright() as playwright:
        names = dict.fromkeys(("action", "observation/state"), ("shoulder", "elbow"))
        episodio.write(recordings(), "reach", format="lerobot", fps=20, video_codec="h264", crf=12, names=names)
        Path("reach.labels.csv").write_text("episode,keep,start,success\n0,yes,,yes\n1,yes,3,yes\n2,no,,\n3,yes,,yes\n")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split())
        with viewing("reach") as viewer:
            page = browser.new_page(viewport={"width": 1280, "height": 700})
            page.goto(f"{viewer.addresses.page}#episode=4")
            page.wait_for_selector("#verdict.hint", timeout=600_000)
            page.wait_for_selector("#progress:empty", state="attached", timeout=600_000)
            for key in [*["ArrowRight"] * 4, "[", "Shift+ArrowRight", "s"]:
                page.keyboard.press(key)
            page.wait_for_selector("#success[aria-pressed=true]")
            page.get_by_text("5 episodes labelled").wait_for()
            image.write_bytes(optimised(page.screenshot()))
            browser.close()


def optimised(png):
    Image.open(io.BytesIO(png)).save(file := io.BytesIO(), "PNG", optimize=True)
    return file.getvalue()


if __name__ == "__main__":
    main()
