"""Writing a CSV whose text a spreadsheet leaves as text, and getting that text back."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# With the apostrophes before them, so that a text's own is never taken for ours.
_FORMULA = re.compile(r"'* *[=+\-@\t\r]")
_VALUE = re.compile(r"(?i)'*\s*([$€£(]?\.?\d[\d\s.,:/%)e+-]*([ap]m)?|true|false|#.*)\s*")


def guarded(text: str, is_read_back: bool = True) -> str:
    """A spreadsheet would run a formula, and would respell 007 or 1/2."""
    return f"'{text}" if _FORMULA.match(text) or (is_read_back and _VALUE.fullmatch(text)) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and (_FORMULA.match(cell) or _VALUE.fullmatch(cell)) else cell


def valid_text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def write_csv(path: Path, rows: Iterable[Iterable[Any]], encoding: str = "utf-8") -> None:
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows(rows)
