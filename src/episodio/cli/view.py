"""view."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from episodio.cli import flags
from episodio.cli.output import show
from episodio.formats.registry import read_options
from episodio.options.curation import Curation
from episodio.options.edits import Edits
from episodio.options.io import WorkerOptions
from episodio.options.selection import Selection


def add_commands(commands: Any) -> None:
    view = flags.add_command(
        commands,
        "view",
        _view,
        "watch every episode in a browser, and curate while watching",
        "bridge/",
        "bridge/ --crop 224x224 --labels choices.csv",
        "bridge/ --no-browser --port 8765",
    )
    view.description += " --episodes, --where and --top choose what is shown."
    flags.add_source(view)
    view.add_argument("--port", metavar="N", help="the port on 127.0.0.1 (default: any that is free)")
    view.add_argument("--no-browser", dest="browser", action="store_false", default=True, help="only print the address")
    view.add_argument("--labels", metavar="FILE.csv", help="where choices are saved (default: NAME.labels.csv)")
    view.add_argument("--no-check", dest="check", action="store_false", help="look for no defects")
    flags.add_options(view, Curation, only=["replace_task", "trim", "trim_idle", "drop_noops"])
    flags.add_options(view, Selection, *read_options(), Edits, WorkerOptions)


def _view(browser: bool, **options: Any) -> None:
    from episodio.api.viewing import viewing

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with viewing(**options) as viewer, suppress(KeyboardInterrupt):
        show(viewer.addresses.page)
        show((f"Choices are saved to {viewer.labels}. " if viewer.labels else "") + "Ctrl-C stops the viewer.")
        sys.stdout.flush()
        if browser and _has_screen():
            import webbrowser

            threading.Thread(target=webbrowser.open, args=[viewer.addresses.launch], daemon=True).start()
        while True:
            time.sleep(3600)


def _has_screen() -> bool:
    """Without one, Python would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
