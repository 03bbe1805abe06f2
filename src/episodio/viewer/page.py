"""The one page of `report` and `view`, put together from the files in assets/."""

import hashlib
from importlib.resources import files
from string import Template

from episodio.model.version import __version__
from episodio.viewer.packing import as_base64

_SCRIPTS = ("common.js", "conditions.js", "charts.js", "plots.js", "overview.js", "player.js", "table.js")


def report_page(data_blocks: str) -> bytes:
    """It holds its data, and can fetch nothing at all."""
    return _page(["held.js"], "'none'", data_blocks)


def served_page() -> bytes:
    """It asks its server for the data, and can reach no other."""
    return _page(["served.js", "curation.js"], "'self'", "")


def _page(own_scripts: list[str], reachable: str, data_blocks: str) -> bytes:
    """Its policy lets nothing run but its own script."""
    library = f"/*\n{_asset('uplot/LICENSE')}\n*/\n{_asset('uplot/uPlot.iife.min.js')}"
    script = "\n".join(['"use strict";', library, *map(_asset, (*_SCRIPTS, *own_scripts, "main.js"))])
    style = "\n".join(map(_asset, ("uplot/uPlot.min.css", "page.css")))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"connect-src {reachable}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    parts = {"policy": policy, "style": style, "script": script, "data": data_blocks, "version": __version__}
    return Template(_asset("page.html")).substitute(parts).encode()


def _asset(name: str) -> str:
    return (files("episodio.viewer") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{as_base64(hashlib.sha256(text.encode()).digest())}'"
