"""Requests to object stores, through fsspec. Only "not found" means absent: any other failure stops the run."""

import errno
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from episodio.model.errors import Code, DataError, EpisodioError, UsageError

T = TypeVar("T")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_PAUSES = (0.1, 0.5, 2, 8)  # Seconds, on top of the retries that the stores' own clients make.
_CLIENTS = ("aiobotocore", "aiohttp", "botocore", "fsspec", "gcsfs", "google", "httpx", "huggingface_hub", "s3fs")
_ANSWERS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_SIGN_IN = {
    "s3": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gcs": "Run `gcloud auth application-default login`",
    "hf": "Run `hf auth login`, or set HF_TOKEN",
}
_REFUSALS: dict[int | str, str] = {
    "GatedRepoError": "the repository is gated. Accept its terms on its page at the Hub. {sign_in}",
    "RepositoryNotFoundError": "the repository is private, or does not exist. Check its name. {sign_in}",
    "RevisionNotFoundError": "the repository has no such revision. Correct what follows the @",
    401: "the store wants valid credentials (401). {sign_in}",
    403: "the store denies access (403). Use credentials that may list and read there, or write for an output. "
    "{sign_in}",
}
_TOO_MANY = "the store is limiting requests (429). Wait some minutes, or use fewer --workers"

_anonymous: dict[Any, Any] = {}  # Stand-ins for the S3 clients that found no credentials.


def is_url(text: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", text) is not None


def is_remote(path: Path) -> bool:
    return hasattr(path, "storage_options")


def kind_of(path: Path) -> str | None:
    """For the stores that we know: "s3", "gcs" or "hf"."""
    return _EXTRAS.get(cast(Any, path).protocol)


def remote_path(url: Any) -> Path:
    """A StorePath, which has all of Path that we use, for a URL or a UPath."""
    import logging

    import fsspec

    from episodio.storage.store_path import StorePath

    protocol = str(url).partition("://")[0]
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        advice = f"Install episodio[{_EXTRAS[protocol]}]." if protocol in _EXTRAS else f"{error}."
        raise UsageError(f"{url} needs a package that is missing. {advice}") from None
    except ValueError:
        raise UsageError(f"{url} has an unknown protocol. Use a path, s3://, gs:// or hf://datasets/.") from None
    if not logging.getLogger("gcsfs").handlers:  # It logs a traceback for each error that it also raises.
        logging.getLogger("gcsfs").addHandler(logging.NullHandler())
    return cast(Path, StorePath.located(url))


def address(path: Path) -> tuple[Any, str]:
    """The fsspec file system, and the path within it."""
    remote: Any = path
    return _anonymous.get(remote.fs, remote.fs), remote.path.rstrip("/")


def forget_listings(path: Path) -> None:
    """For when other processes may have written there. The next question about the path is put to the store."""
    if is_remote(path):
        from episodio.storage.listing import forget

        forget(path)


def exists(path: Path) -> bool:
    """For a first contact, which takes the store as it is now."""
    if is_remote(path):
        from episodio.storage.listing import watch

        watch(path)
    return path.exists()


def is_client_error(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0].rstrip("0123456789") in _CLIENTS


def ask(path: Path, method: str, *arguments: Any, **keywords: Any) -> Any:
    """Calls a method of the path's file system on it."""
    return retrying(path, lambda system, key: getattr(system, method)(key, *arguments, **keywords))


def retrying(path: Path, request: Callable[[Any, str], T]) -> T:
    """Repeats a request, which is given the path's address, while it fails for a reason that may pass."""
    pauses = list(_PAUSES)
    while True:
        try:
            return request(*address(path))
        except (EpisodioError, MemoryError, ImportError):
            raise
        except Exception as error:
            signs = list(_signs(error))
            if "NoCredentialsError" in signs and (system := cast(Any, path).fs) not in _anonymous:
                _anonymous[system] = type(system)(**{**system.storage_options, "anon": True})
                continue
            refusal = next((text for sign, text in _REFUSALS.items() if sign in signs), None)
            if isinstance(error, _ANSWERS) and not refusal:
                raise
            may_pass = 429 in signs or (isinstance(error, OSError) or is_client_error(error))
            if refusal or not (pauses and may_pass) or getattr(error, "errno", None) == errno.ENOSPC:
                reason = " ".join(str(error).split())[:300] or type(error).__name__
                problem = f"the store gave an error ({reason}). Check the connection and the address"
                if refusal:
                    problem = refusal.format(sign_in=_SIGN_IN.get(kind_of(path) or "", "Check your credentials"))
                elif 429 in signs:
                    problem = _TOO_MANY
                raise DataError(f"{problem}, then run the same command again.", path, Code.TRANSIENT) from error
        time.sleep(pauses.pop(0))


def _signs(error: Any) -> Iterator[object]:
    """The class names and HTTP statuses of an error and its causes. Each client keeps the status in its own way."""
    while error is not None:
        name, response = type(error).__name__, getattr(error, "response", None)
        yield from (name, getattr(response, "status_code", None), getattr(error, "code", None))
        if isinstance(response, dict):
            yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if (code := response.get("Error", {}).get("Code")) == "SlowDown":
                yield 429
            elif code in ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"):
                yield 401
        if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
            yield 403
        elif "Credentials" in name or name == "RefreshError":
            yield 401
        error = error.__cause__
