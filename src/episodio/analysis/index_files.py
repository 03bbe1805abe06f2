"""Saving the index as parquet or CSV."""

import csv
from pathlib import Path
from typing import Any

from episodio.engine.side_files import side_file
from episodio.model.errors import UsageError
from episodio.model.view import View
from episodio.storage.files import has_suffix

INDEX_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def require_index_path(path: Path) -> None:
    if not has_suffix(path, ".parquet", ".csv"):
        raise UsageError(f"The index is saved as .parquet or .csv, and {path} is neither.")


def save_index(index: dict[str, list[Any]], path: Path, view: View, overwrite: bool) -> None:
    index = {name: [_valid_text(v) if isinstance(v, str) else v for v in column] for name, column in index.items()}
    with side_file(path, view, overwrite) as pending:
        (_write_csv if has_suffix(path, ".csv") else _write_parquet)(index, pending)


def _valid_text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _write_csv(index: dict[str, list[Any]], path: Path) -> None:
    def cell(value: Any) -> Any:
        # A spreadsheet would run such text as a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(index)
        writer.writerows(map(cell, row) for row in zip(*index.values(), strict=True))


def _write_parquet(index: dict[str, list[Any]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {"episode": pa.int64(), "length": pa.int64(), "return": pa.float64()}
    fields = [(name, types.get(name, pa.string())) for name in index]
    pq.write_table(pa.table(index, pa.schema(fields, {"episodio_index_version": str(INDEX_VERSION)})), path)
