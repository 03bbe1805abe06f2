import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.browser import chromium, find_chromium
from support.pages import settle, viewer_of


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install chromium, or set EPISODIO_CHROMIUM")
    with chromium() as started:
        yield started


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a viewer, with the test's folder as the working one."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(viewer_of(*arguments))


@pytest.fixture
def visit(browser, serve):
    """Opens a report's file or a viewer's address. The test fails if it logs an error or asks anybody else."""
    contexts, faults = [], []

    def open_page(place, **settings):
        is_file = isinstance(place, Path)
        address = place.as_uri() if is_file else place
        contexts.append(browser.new_context(offline=is_file, **settings))
        page, own = contexts[-1].new_page(), address.partition("?")[0]
        page.set_default_timeout(30_000)
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(address)
        settle(page)
        assert not faults
        return page

    open_page.faults = faults
    yield open_page
    for context in contexts:
        context.close()
    assert not faults
