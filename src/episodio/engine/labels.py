"""The labels file: a table in which the user says things of episodes.

It has no version, since people type it. It grows by one rule: a column that gains a meaning in a later release has a
name that starts with `episodio_`. So no user's own column ever changes its meaning, and we refuse one that we lack.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from episodio.containers.spreadsheet import guarded, unguarded, valid_text, write_csv
from episodio.containers.table import Table, read_table
from episodio.engine.measures import MEASURES
from episodio.model.episode import Ending
from episodio.model.errors import DataError, UsageError, listing, parsing
from episodio.storage.files import has_suffix, open_file

OWN_COLUMNS = ("episode", "task", "keep", "start", "stop", "split", "ending")
COMPUTED = ("length", "return", "source", "name", *MEASURES)
_RESERVED = "episodio_"
_SPELLINGS = {
    "episode": "episodes ep episode_index episode_idx episode_number episode_no episode_nr episode_num",
    "task": "tasks instruction language_instruction",
    "keep": "kept",
    "start": "start_step start_frame",
    "stop": "end stop_step stop_frame end_step end_frame",
}
_OTHER_NAMES = {other: name for name, others in _SPELLINGS.items() for other in others.split()}
_YES = "yes y true t 1 x keep on ✓ ✔ ☑ ✅ ja wahr oui vrai sí si verdadero vero sim verdadeiro waar 是"
_NO = "no n false f 0 drop off ✗ ✘ ☐ ❌ nein falsch non faux falso não nee onwaar 否"
ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_NUMBER = re.compile(r"(?i)[-+\u2212]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf)")


@dataclass(frozen=True)
class Label:
    """One row. None is an empty cell."""

    episode: int
    task: str | None = None
    keep: bool | None = None
    start: int | None = None
    stop: int | None = None
    split: str | None = None
    ending: Ending | None = None
    values: Mapping[str, str] = field(default_factory=dict)  # The other cells that hold anything, by header.
    numbers: Mapping[str, float] = field(default_factory=dict, compare=False)  # Those in columns of numbers.
    line: int = field(default=0, compare=False)

    @property
    def has_range(self) -> bool:
        return self.start is not None or self.stop is not None


@dataclass(frozen=True)
class Labels:
    path: Path
    rows: Sequence[Label]
    computed: Sequence[str] = ()  # The headers that were ignored.

    @property
    def is_index(self) -> bool:
        """Whether it began as `index -o`, so that its cells may be there because nobody touched them."""
        return any(column_name(header) != "name" for header in self.computed)


def column_name(header: str) -> str:
    """`Episode #` is episode, and `Grasp quality` is grasp_quality."""
    return re.sub(r"[\W_]+", "_", unguarded(header).casefold()).strip("_")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def parse_answer(cell: str) -> bool | None:
    return ANSWERS.get(re.sub(r"[.,]0+$|\ufe0f", "", cell.casefold()))


def read_labels(path: Path) -> Labels:
    table = _parquet_table(path) if has_suffix(path, ".parquet") else read_table(path, ["episode"])
    headers = _headers(table)
    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("episode", "start", "stop"), _whole),
        **{"task": str, "keep": _keep, "split": _split, "ending": _ending},
    }
    own = {name: _parsed(table, headers[name], parse) for name, parse in parsers.items() if name in headers}
    others = [header for name, header in headers.items() if name not in (*OWN_COLUMNS, *COMPUTED)]
    cells = {header: table.text(header) for header in others}
    numbers = {
        header: table.numbers(header, math.nan).tolist()
        for header in others
        if all(is_number(cell) for cell in cells[header] if cell)
    }
    rows = []
    for row, line in enumerate(table.lines):
        if own["episode"][row] is None or own["episode"][row] < 0:
            raise table.error(row, headers["episode"], "is no episode. Give its number, as `episodio index` does.")
        filled = [header for header in others if cells[header][row]]
        rows.append(
            Label(
                **{name: column[row] for name, column in own.items()},
                values={unguarded(header): unguarded(cells[header][row]) for header in filled},
                numbers={unguarded(header): numbers[header][row] for header in filled if header in numbers},
                line=line,
            )
        )
    return Labels(path, rows, [header for name, header in headers.items() if name in COMPUTED])


def _headers(table: Table) -> dict[str, str]:
    """By the name that each stands for. A column with no header, such as pandas' row numbers, is left out."""
    named = [(column_name(header), header) for at, header in enumerate(table.names) if header != str(at)]
    plain, headers = {name for name, _ in named}, dict[str, str]()
    if "episode" not in plain | {_OTHER_NAMES.get(name) for name in plain}:
        named = [("episode" if name == "episode_id" else name, header) for name, header in named]
    for name, header in named:
        name = _OTHER_NAMES[name] if _OTHER_NAMES.get(name, name) not in plain else name or header
        if name.startswith(_RESERVED):
            raise UsageError(
                f"{table.path}: the column {header!r} is for a newer Episodio. Upgrade it, or rename that."
            )
        if headers.setdefault(name, header) != header:
            raise DataError(f"the columns {headers[name]!r} and {header!r} are both {name}. Rename one.", table.path)
    if "episode" not in headers:
        problem = f"it has no column 'episode', for the episodes' numbers. Its header is: {listing(table.names, 30)}."
        raise DataError(problem, table.path)
    return headers


def _parsed(table: Table, header: str, parse: Callable[[str], Any]) -> list[Any]:
    parsed = []
    for row, cell in enumerate(table.text(header)):
        try:
            parsed.append(parse(unguarded(cell)) if cell else None)
        except ValueError as problem:
            raise table.error(row, header, str(problem)) from None
    return parsed


def _whole(cell: str) -> int:
    """1,000 may be one or a thousand."""
    if not (match := re.fullmatch(r"([-+]?\d{1,18})([.,]00?)?", cell.replace("\u2212", "-"))):
        raise ValueError("is not a whole number. Write it in digits alone.")
    return int(match[1])


def _keep(cell: str) -> bool:
    if (answer := parse_answer(cell)) is None:
        raise ValueError("is neither yes nor no. Correct it.")
    return answer


def _split(cell: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", cell := unicodedata.normalize("NFKC", cell)):
        raise ValueError("cannot name a split. Use letters, digits, _ and -.")
    return cell


def _ending(cell: str) -> Ending:
    if cell.lower() not in list(Ending):
        raise ValueError(f"is not an ending. Choose from: {listing(Ending)}.")
    return Ending(cell.lower())


def _parquet_table(path: Path) -> Table:
    import pyarrow.parquet as pq

    with parsing(path), open_file(path) as file:
        columns = pq.read_table(file).to_pydict()
    cells = ([_as_cell(value) for value in row] for row in zip(*columns.values(), strict=True))
    return Table(path, list(columns), list(enumerate(cells, 1)), ",")


def _as_cell(value: Any) -> str:
    return guarded(value.strip()) if isinstance(value, str) else "" if value is None else str(value)


def write_labels(path: Path, rows: Iterable[Label]) -> None:
    """As a CSV with the columns that are in use. The caller sees to it that the file appears whole."""
    rows = list(rows)
    own = [name for name in OWN_COLUMNS if name == "episode" or any(getattr(row, name) is not None for row in rows)]
    others = list(dict.fromkeys(header for row in rows for header in row.values))

    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return guarded(valid_text(value)) if isinstance(value, str) else value

    def value_cell(text: str) -> str:
        return text if re.fullmatch(r"-?(0|[1-9]\d*)([.,]\d+)?|true|false", text, re.IGNORECASE) else str(cell(text))

    body = (
        [*(cell(getattr(row, name)) for name in own), *(value_cell(row.values.get(header, "")) for header in others)]
        for row in rows
    )
    # Without the byte order mark, Excel takes the file for its system's own encoding.
    write_csv(path, [[*own, *map(cell, others)], *body], "utf-8-sig")
