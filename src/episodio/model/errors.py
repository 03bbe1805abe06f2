"""The errors that users see. Anything else that escapes is a bug."""

import errno
import os
import re
from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby
from traceback import walk_tb
from types import TracebackType
from typing import NamedTuple

_SYSTEM_ERRORS = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.EBUSY, errno.EACCES)
_NO_MEMORY = re.compile(r"(?i)insufficient memory|memory allocation failed|cannot allocate memory|start new thread")
_NEVER_THE_DATA = (MemoryError, ImportError, NameError, AssertionError)
_MISTAKES = (TypeError, AttributeError, ZeroDivisionError)
_PARSERS = ("PIL", "av", "h5py", "numcodecs", "numpy", "pickle", "pyarrow", "zipfile")


class Code(StrEnum):
    """What kind of trouble a DataError is."""

    DAMAGE = "damage"  # A parser rejected the bytes, or the values contradict each other.
    MISSING = "missing-file"
    UNFIT = "unfit"  # The data may be valid, but cannot be used as asked.
    TRANSIENT = "transient"  # The machine or a store failed, which says nothing about the data.


class Location(NamedTuple):
    file: object = ""
    episode: int | None = None
    field: str = ""
    part: str = ""  # Of the file: a record, a line or a group.

    def within(self, outer: "Location") -> "Location":
        episode = outer.episode if self.episode is None else self.episode
        return Location(self.file or outer.file, episode, self.field or outer.field, self.part or outer.part)

    def __str__(self) -> str:
        episode = "" if self.episode is None else f"episode {self.episode}"
        place = f"{episode} ({self.part})" if episode and self.part else episode or self.part
        return ", ".join(filter(None, (str(self.file), place, self.field and f"field {self.field}")))


class EpisodioError(Exception):
    """Base of every error that Episodio raises on purpose."""


class UsageError(EpisodioError):
    """The request cannot be carried out as asked."""


class DataError(EpisodioError):
    """The data is damaged, incomplete or unfit for the target. `file`, `episode` and `field` are None if unknown."""

    def __init__(self, problem: str, where: object = "", code: Code = Code.DAMAGE, has_cure: bool = False) -> None:
        self.has_cure = has_cure  # Its advice is known to be right, so no caller puts its own in that place.
        location = where if isinstance(where, Location) else Location(where)
        self.problem, self.code, self.location = problem, code, location._replace(file=str(location.file))
        self.file, self.episode, self.field = str(location.file) or None, location.episode, location.field or None
        self.where = str(location._replace(field="") if problem.startswith(f"field {self.field} ") else location)
        super().__init__(problem, self.where)

    def __reduce__(self) -> tuple:
        return DataError, (self.problem, self.location, self.code, self.has_cure)

    def within(self, outer: Location) -> "DataError":
        """A copy, with what it does not yet say of where it arose."""
        return DataError(self.problem, self.location.within(outer), self.code, self.has_cure)

    @property
    def is_damage(self) -> bool:
        """Whether --skip-bad may leave out an episode for it."""
        return self.code in (Code.DAMAGE, Code.MISSING)

    @property
    def is_transient(self) -> bool:
        return self.code is Code.TRANSIENT

    may_pass = is_transient  # Its name in 0.1.

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}" if self.where else self.problem


def field_error(key: str, problem: str, code: Code = Code.DAMAGE) -> DataError:
    """`problem` goes on from the field's name."""
    return DataError(f"field {key} {problem}", Location(field=key), code)


class error_context:
    """Adds what a DataError does not yet say of where it arose."""

    def __init__(self, where: object = "", episode: int | None = None, field: str = "", part: str = "") -> None:
        self.where = where if isinstance(where, Location) else Location(where, episode, field, part)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, DataError):
            raise error.within(self.where) from error.__cause__


class parsing(error_context):
    """For the call of a parser, whose complaints are damage. Memory, libraries and our own bugs keep their names."""

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception) or isinstance(error, EpisodioError):
            return super().__exit__(kind, error, trace)
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        if getattr(error, "errno", None) in _SYSTEM_ERRORS or isinstance(error, ConnectionError | TimeoutError):
            problem = f"the system cannot read it ({reason}). Put that right, then run the same command again."
            raise DataError(problem, self.where, Code.TRANSIENT) from error
        if _NO_MEMORY.search(reason):
            raise MemoryError(reason) from error
        if not (isinstance(error, _NEVER_THE_DATA) or lack_of_space(error) or self._is_bug(error, trace)):
            raise DataError(f"cannot be read ({reason}). Restore the file from a good copy.", self.where) from error

    def _is_bug(self, error: Exception, trace: TracebackType | None) -> bool:
        *_, (innermost, _) = walk_tb(trace)
        return isinstance(error, _MISTAKES) and innermost.f_globals.get("__name__", "").split(".")[0] not in _PARSERS


class parsing_metadata(parsing):
    """For code that walks a document such as JSON, where a value of the wrong type is the file's fault."""

    def _is_bug(self, error: Exception, trace: TracebackType | None) -> bool:
        return False


class catch_data_error:
    """Holds a DataError in `error` and goes on. A transient one says nothing about the data, and is raised."""

    error: DataError | None = None

    def __enter__(self) -> "catch_data_error":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, DataError) and not error.is_transient:
            self.error = error
        return error is not None and error is self.error


class catch_damage(catch_data_error):
    """For code that goes on without the data. What is only over a limit, or unfit, may be whole, and is raised."""

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        return isinstance(error, DataError) and error.is_damage and super().__exit__(kind, error, trace)


def lack_of_space(error: BaseException | None) -> int | None:
    """The error number, if a full disk or a quota lies behind the error. HDF5 and Arrow say so only in words."""
    while error is not None:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if getattr(error, "errno", None) == number or os.strerror(number) in str(error):
                return number
        error = error.__context__
    return None


def listing(items: Iterable[object], most: int = 6) -> str:
    """Items for a message, cut short when there are many."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def as_ranges(numbers: Iterable[int]) -> str:
    """Such as 0-4, 6."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    from difflib import get_close_matches

    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"There is no {kind} {name!r}.{guess} Choose from: {listing(choices, 30)}.")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
