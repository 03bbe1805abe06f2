"""Results, on stdout."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from episodio.engine.progress import printable
from episodio.model.errors import counted

if TYPE_CHECKING:
    from episodio.engine.result import Conversion


def show(text: str) -> None:
    print(printable(text))


def show_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2))


def show_json_rows(head: dict[str, Any], key: str, rows: Iterable[Any]) -> None:
    """One object, whose long list is printed a row at a time."""
    print(json.dumps({**head, key: []}).removesuffix("]}"), end="")
    for number, row in enumerate(rows):
        print("," if number else "", json.dumps(_finite(row)), sep="\n  ", end="")
    print("\n]}")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return printable(text.replace("\n", " "))


def show_conversion(conversion: "Conversion") -> None:
    # Not "steps": Minari and Dreamer do not count the row of the final observation as one.
    rows = "" if conversion.steps is None else f" ({counted(conversion.steps, 'row')})"
    show(f"Wrote {counted(conversion.episodes, 'episode')}{rows} to {conversion.output} as {conversion.format}.")
