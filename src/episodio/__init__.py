"""Convert, merge, reshard, index and check episodic datasets.

The names in `__all__` are the public API. Every submodule is internal, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from episodio.model.errors import DataError, EpisodioError, UsageError
from episodio.model.version import __version__

if TYPE_CHECKING:
    from episodio.api.converting import convert, merge
    from episodio.api.demonstration import demo
    from episodio.api.describing import index, info, list_formats
    from episodio.engine.run import Conversion

# Loaded on first use, so that the command starts without NumPy.
_HOMES = {
    "Dataset": "api.dataset",
    "open": "api.dataset",
    "write": "api.writing",
    "diff": "api.comparing",
    "check": "api.checking",
    "stats": "api.checking",
    "report": "api.viewing",
    "preview": "api.viewing",
    "Conversion": "engine.run",
    "convert": "api.converting",
    "demo": "api.demonstration",
    "index": "api.describing",
    "info": "api.describing",
    "list_formats": "api.describing",
    "merge": "api.converting",
}

__all__ = [
    "Conversion",
    "DataError",
    "EpisodioError",
    "UsageError",
    "__version__",
    "convert",
    "demo",
    "index",
    "info",
    "list_formats",
    "merge",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'episodio' has no attribute {name!r}")
    return getattr(import_module(f"episodio.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
