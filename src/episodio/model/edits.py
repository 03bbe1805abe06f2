"""What the user asks to have changed on the way."""

from collections.abc import Mapping
from dataclasses import dataclass

from episodio.model.parsing import OptionGroup, parse_names, parse_pairs, parse_size, positive


@dataclass(frozen=True)
class Edits(OptionGroup):
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: Mapping[str, str] | None = None
    resize: tuple[int, int] | None = None
    stride: int = 1
    fps: float | None = None
    task: str | None = None

    def __post_init__(self) -> None:
        for name in ("keep", "drop"):
            self._parse(name, lambda _, names: parse_names(names))
        self._parse("rename", parse_pairs)
        self._parse("resize", parse_size)
        self._parse("stride", positive)
