"""Convert, merge, reshard, index and check episodic datasets.

The names in `__all__` are the public API. Every submodule is internal, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from episodio.model.errors import DataError, EpisodioError, UsageError
from episodio.model.version import __version__

if TYPE_CHECKING:
    from episodio.api.checking import check, stats
    from episodio.api.comparing import diff
    from episodio.api.converting import convert, merge
    from episodio.api.dataset import Dataset, open
    from episodio.api.demonstration import demo
    from episodio.api.describing import index, info, list_formats
    from episodio.api.episode import Episode
    from episodio.api.viewing import preview, report
    from episodio.api.writing import write
    from episodio.engine.outcome import Conversion

# Loaded on first use, so that the command starts without NumPy.
_HOMES = {
    "Conversion": "engine.outcome",
    "Dataset": "api.dataset",
    "Episode": "api.episode",
    "check": "api.checking",
    "convert": "api.converting",
    "demo": "api.demonstration",
    "diff": "api.comparing",
    "index": "api.describing",
    "info": "api.describing",
    "list_formats": "api.describing",
    "merge": "api.converting",
    "open": "api.dataset",
    "preview": "api.viewing",
    "report": "api.viewing",
    "stats": "api.checking",
    "write": "api.writing",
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
