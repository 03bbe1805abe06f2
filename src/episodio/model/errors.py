"""The errors that users see. Anything else that escapes is a bug."""

import errno
import os
from collections.abc import Iterable
from types import TracebackType

_PASSING = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EBUSY)


class EpisodioError(Exception):
    """Base of every error that Episodio raises on purpose."""


class UsageError(EpisodioError):
    """The request cannot be carried out as asked."""


class DataError(EpisodioError):
    """The data is damaged, incomplete or unfit for the target."""

    def __init__(self, problem: str, where: object = "") -> None:
        super().__init__(problem, str(where))
        self.problem, self.where = problem, str(where)

    def __reduce__(self) -> tuple:
        # A cause does not survive pickling, so the one fact that it holds travels apart.
        return DataError, self.args, {"_may_pass": self.may_pass}

    @property
    def may_pass(self) -> bool:
        """Whether the disk or the network failed, and the data itself may be sound."""
        cause = self.__cause__
        is_fault = isinstance(cause, ConnectionError | TimeoutError) or getattr(cause, "errno", None) in _PASSING
        return is_fault or vars(self).get("_may_pass", False)

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}" if self.where else self.problem


class blame:
    """Turns whatever a parser raises on bad input into a DataError that says where."""

    def __init__(self, where: object) -> None:
        self.where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, DataError) and not error.where:
            raise DataError(error.problem, self.where) from error.__cause__
        if isinstance(error, Exception) and not isinstance(error, EpisodioError) and not lack_of_space(error):
            reason = " ".join(str(error).split())[:300] or type(error).__name__
            raise DataError(f"cannot be read ({reason}). Restore the file from a good copy.", self.where) from error


class catch_damage:
    """Holds a DataError in `error` and goes on. A fault that may pass says nothing about the data, and is raised."""

    error: DataError | None = None

    def __enter__(self) -> "catch_damage":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, DataError) and not error.may_pass:
            self.error = error
        return error is not None and error is self.error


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


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    from difflib import get_close_matches

    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"There is no {kind} {name!r}.{guess} Choose from: {listing(choices, 30)}.")
