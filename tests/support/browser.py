"""Headless Chromium, for pages on disk."""

import os
import shutil
from contextlib import contextmanager

_OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def find_chromium():
    return os.environ.get("EPISODIO_CHROMIUM") or shutil.which("chromium")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=[*_OFFLINE.split(), "--disable-sync"]
        )
        yield browser
        browser.close()
