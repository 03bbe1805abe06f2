"""The options of `repair` alone."""

import os
from dataclasses import dataclass

from episodio.options.base import OptionGroup, Value, option


@dataclass(frozen=True)
class RepairOptions(OptionGroup):
    title = "reading"
    like: str | None = option(
        Value(lambda _, path: os.fspath(path)),
        "DATASET",
        "if meta/info.json is lost: a dataset recorded with the same robot and cameras",
    )
