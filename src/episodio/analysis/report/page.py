"""Putting the page together from the files in assets/."""

import hashlib
from importlib.resources import files
from string import Template

from episodio.analysis.report.packing import as_base64
from episodio.model.version import __version__

_SCRIPTS = ("common.js", "charts.js", "overview.js", "player.js", "table.js", "main.js")


def render_page(data_blocks: str) -> bytes:
    """Its policy lets nothing run but its own script, and nothing be fetched at all."""
    library = f"/*\n{_asset('uplot/LICENSE')}\n*/\n{_asset('uplot/uPlot.iife.min.js')}"
    script = "\n".join(['"use strict";', library, *map(_asset, _SCRIPTS)])
    style = "\n".join(map(_asset, ("uplot/uPlot.min.css", "page.css")))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    parts = {"policy": policy, "style": style, "script": script, "data": data_blocks, "version": __version__}
    return Template(_asset("page.html")).substitute(parts).encode()


def _asset(name: str) -> str:
    return (files("episodio.analysis.report") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{as_base64(hashlib.sha256(text.encode()).digest())}'"
