"""Draws report.png from generated data: a two-link arm that reaches for a ball. Run it from anywhere."""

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
        steps.append((draw(angles, ball, BALLS[name]), angles, 10 * speed, np.exp(-distance / 150)))
        angles = angles + speed
    frames, states, actions, rewards = map(np.array, zip(*steps, strict=True))
    last = np.arange(len(steps)) == len(steps) - 1
    return {
        "observation/front": frames,
        "observation/joints": states,
        "action": actions,
        "reward": rewards,
        "language_instruction": np.full(len(steps), f"reach the {name} ball"),
        "terminated": last & (len(steps) < 80),
        "truncated": last & (len(steps) == 80),
    }


def main():
    picture, random = Path(__file__).resolve().with_name("report.png"), np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), sync_playwright() as playwright:
        for number in range(60):
            (split := Path("data/reach", "train" if number < 52 else "val")).mkdir(parents=True, exist_ok=True)
            np.savez_compressed(split / f"{number}.npz", **reach(random))
        report = episodio.report("data/reach", "report.html", episodes=0)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split())
        page = browser.new_page(viewport={"width": 1180, "height": 900})
        page.goto(report.resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        page.fill("#scrubber", "16")
        page.locator("#scrubber").blur()
        page.get_by_text("step 16").wait_for()
        area = {"x": 0, "y": 0, "width": 1180, "height": page.locator("#ranges").bounding_box()["y"] - 1}
        picture.write_bytes(optimised(page.screenshot(full_page=True, clip=area)))
        browser.close()


def optimised(png):
    Image.open(io.BytesIO(png)).save(file := io.BytesIO(), "PNG", optimize=True)
    return file.getvalue()


if __name__ == "__main__":
    main()
