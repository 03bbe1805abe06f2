"""Changing a dataset that is there."""

from dataclasses import dataclass

from episodio.model.errors import UsageError
from episodio.options.base import OptionGroup, switch


@dataclass(frozen=True)
class Changes(OptionGroup):
    title = "changing a dataset"
    append: bool = switch("add the episodes to the dataset at DST, in its format")
    in_place: bool = switch("edit a LeRobot dataset itself, writing only the files that change")
    again: bool = switch("append episodes that DST has already, or repeat the edit that was made last")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.append and self.in_place:
            raise UsageError("--append and --in-place are two commands. Run one after the other.")
        if self.again and not (self.append or self.in_place):
            raise UsageError("--again goes with --append or --in-place. Leave it out.")
