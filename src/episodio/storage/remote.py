"""Object stores, through fsspec."""

import re
from pathlib import Path
from typing import cast

from episodio.model.errors import UsageError

_URL = re.compile(r"([a-z][a-z0-9+]+)://")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def is_remote(path: Path) -> bool:
    return hasattr(path, "fs")


def remote_path(url: str) -> Path:
    """A UPath, which has all of Path that we use."""
    import fsspec
    from upath import UPath

    protocol = url.partition("://")[0]
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        advice = f"Install episodio[{_EXTRAS[protocol]}]." if protocol in _EXTRAS else f"{error}."
        raise UsageError(f"{url} needs a package that is missing. {advice}") from None
    except ValueError:
        raise UsageError(f"{url} has an unknown protocol. Use a path, s3://, gs:// or hf://datasets/.") from None
    return cast(Path, UPath(url.rstrip("/")))
