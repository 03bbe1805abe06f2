"""Reading and working the page of `report` and `view`."""

import base64
import io
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from episodio.api.viewing import viewing
from episodio.cli.main import build_parser

expect.set_options(timeout=30_000)


@contextmanager
def viewer_of(*arguments):
    """`episodio view` in this process."""
    options = vars(build_parser().parse_args(["view", "--engine=threads", "--quiet", *map(str, arguments)]))
    with viewing(**{name: value for name, value in options.items() if name not in ("run", "browser")}) as viewer:
        yield viewer


def settle(page):
    """Until the page is built, and the whole dataset has been read."""
    page.wait_for_selector("body[data-ready], #failure:not([hidden])")
    page.wait_for_selector("#progress:empty", state="attached")


def pixels(canvas):
    encoded = canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"))


def camera(page, key):
    return pixels(page.locator(f"figure:has([title*='{key}']) canvas"))


def readouts(page, key):
    return page.locator(f".signal output:is([title='{key}'], [title^='{key} '])").all_text_contents()


def listed(page):
    return [int(text) for text in page.locator("#episode-table tbody td:nth-child(2)").all_text_contents()]


def expect_episode(page, number):
    page.wait_for_selector(f"#player[data-episode='{number}'][aria-busy=false]")


def expect_step(page, step):
    expect(page.locator("#step")).to_contain_text(f"step {step} /")


def open_episode(page, number):
    page.fill("#episode", str(number))
    page.press("#episode", "Enter")
    expect_episode(page, number)
    page.focus("#player")


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)
