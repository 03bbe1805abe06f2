"""What every format that can be appended to needs."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from episodio.model.errors import Code, DataError
from episodio.model.view import View
from episodio.storage.files import natural_key
from episodio.transforms.merge import differences


def require_fit(view: View, existing: View) -> None:
    """The new episodes, as the writer has adapted them, against the destination's."""
    ours, theirs, path = view.schema, existing.schema, existing.sources[0].reader.path
    if ours.fps and theirs.fps and abs(ours.fps - theirs.fps) > 1e-6 * theirs.fps:
        advice = f"Use --resample {theirs.fps:g}." if ours.fps > theirs.fps else "Keep the two apart."
        problem = f"it has {theirs.fps:g} steps a second, and the source {ours.fps:g}. {advice}"
        raise DataError(problem, path, Code.UNFIT)
    if lines := "".join(f"\n  {problem}" for problem in differences(theirs, ours)):
        advice = "Fit the source with --keep, --drop, --rename, --cast, --slice or --resize, or use `episodio merge`."
        problem = f"the destination (first) and the source (second) differ:{lines}\n{advice}"
        raise DataError(problem, path, Code.UNFIT)


def require_files_as_stored(existing: View) -> None:
    """New files would not read as the others do."""
    if not existing.is_as_stored:
        problem = (
            "its observations have one row more than its actions, unlike what Episodio writes. Use `episodio merge`."
        )
        raise DataError(problem, existing.sources[0].reader.path, Code.UNFIT)


class Series(NamedTuple):
    """Names that count up."""

    prefix: str
    width: int
    first: int = 0

    def name(self, number: int) -> str:
        return f"{self.prefix}{self.first + number:0{self.width}d}"

    def after(self, files: Iterable[str]) -> "Series":
        """One that goes on from the last of these files, so that readers find the new ones last."""
        last = max((PurePosixPath(file).stem for file in files), key=natural_key)
        if counted := re.fullmatch(r"(.*?)([0-9]+)", last):
            return Series(counted[1], len(counted[2]), int(counted[2]) + 1)
        return self if natural_key(self.name(0)) > natural_key(last) else Series(f"{last}_", self.width)
