"""Object stores, through fsspec."""

import errno
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from episodio.model.errors import DataError, UsageError

T = TypeVar("T")

_URL = re.compile(r"[a-z][a-z0-9+]+://")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_PAUSES = (0.1, 0.5, 2, 8)  # Seconds, on top of the retries that the stores' own clients make.
_CLIENTS = ("aiobotocore", "aiohttp", "botocore", "fsspec", "gcsfs", "google", "httpx", "huggingface_hub", "s3fs")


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
    path = cast(Path, UPath(url.rstrip("/")))
    forget_listings(path)
    return path


def address(path: Path) -> tuple[Any, str]:
    """The fsspec file system, and the path within it."""
    remote: Any = path
    return remote.fs, remote.path


def forget_listings(path: Path) -> None:
    """fsspec remembers listings, and other processes write."""
    if is_remote(path):
        address(path)[0].invalidate_cache()


def is_client_error(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0].rstrip("0123456789") in _CLIENTS


def retrying(path: Path, request: Callable[[], T]) -> T:
    """Repeats a request that fails for a reason that may pass."""
    pauses = list(_PAUSES)
    while True:
        try:
            return request()
        except (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError):
            raise
        except Exception as error:
            if not (isinstance(error, OSError) or is_client_error(error)):
                raise
            is_refusal = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
            if is_refusal or not pauses or getattr(error, "errno", None) == errno.ENOSPC:
                advice = "Check your credentials" if is_refusal else "Check the connection"
                problem = f"the store gave an error ({error}). {advice}, then run the same command again."
                raise DataError(problem, path) from ConnectionError(str(error))
        time.sleep(pauses.pop(0))


def exists(path: Path) -> bool:
    """For a first contact, where a wrong address or key shows."""
    return retrying(path, path.exists) if is_remote(path) else path.exists()
