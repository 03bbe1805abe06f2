"""Convert, merge, reshard, index and check episodic datasets.

The names in `__all__` are the public API. Every submodule is internal, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from episodio.model.errors import DataError, EpisodioError, UsageError
from episodio.model.version import __version__

if TYPE_CHECKING:
    from episodio.api.convert import convert, merge
    from episodio.api.dataset import Dataset, open
    from episodio.api.demo import demo
    from episodio.api.episode import Episode
    from episodio.api.inspect import check, diff, index, info, list_formats, preview, report, stats
    from episodio.api.repair import repair
    from episodio.api.write import write
    from episodio.engine.result import Conversion

# Loaded on first use, so that the command starts without NumPy.
_HOMES = {
    **{name: f"api.{name}" for name in ("convert", "demo", "repair", "write")},
    **dict.fromkeys(("check", "diff", "index", "info", "list_formats", "preview", "report", "stats"), "api.inspect"),
    **{"Conversion": "engine.result", "Dataset": "api.dataset", "Episode": "api.episode"},
    **{"merge": "api.convert", "open": "api.dataset"},
}

__all__ = [
    "Conversion",
    "DataError",
    "Dataset",
    "Episode",
    "EpisodioError",
    "UsageError",
    "__version__",
    "check",
    "convert",
    "demo",
    "diff",
    "index",
    "info",
    "list_formats",
    "merge",
    "open",
    "preview",
    "repair",
    "report",
    "stats",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'episodio' has no attribute {name!r}")
    return getattr(import_module(f"episodio.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
