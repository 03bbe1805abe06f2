"""Tables as people and spreadsheets save them: any usual separator, decimal commas, and a title above the header."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from itertools import compress, islice
from pathlib import Path

import numpy as np

from episodio.model.columns import objects
from episodio.model.errors import DataError, Location, listing, parsing
from episodio.model.limits import require_within
from episodio.storage.files import file_state, open_file

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SEPARATORS = "\t;,|"  # In a tie the earlier wins, since commas may be decimal ones.
_SAMPLED_ROWS = 200
_NUMBER = re.compile(r"(?i)[-+\u2212]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_DURATION = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d*)?)")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(\.\d+)?\s*(Z|[-+][\d:]+)?")
_CELL_ERROR = re.compile(r"#(N/?[ADV]|[^\sa-z]+[!?])")  # What a spreadsheet writes for a formula that fails.
_FLAGS = {"true": True, "false": False}

Row = tuple[int, list[str]]  # With its line in the file.


class Table:
    """`names` is the header, or "0", "1" and so on if there is none. `lines` has each row's line in the file."""

    def __init__(self, path: Path, names: Sequence[str], rows: Sequence[Row], separator: str) -> None:
        self.path, self.names, self.lines = path, list(names), [line for line, _ in rows]
        self._columns = list(zip(*(cells for _, cells in rows), strict=True)) or [()] * len(names)
        self._separator = separator
        self.empty_lines: list[int] = []  # Of the rows between those, all of whose cells are empty.
        self.may_start_with_header = False  # Its first row is 0, 1, 2, as pandas names an array's columns.

    def __len__(self) -> int:
        return len(self.lines)

    def with_any_of(self, names: Sequence[str]) -> "Table":
        """Without the rows that are empty in all these columns."""
        is_kept = [*map(any, zip(*map(self._cells, names), strict=True))]
        if all(is_kept):
            return self
        rows = zip(self.lines, map(list, zip(*self._columns, strict=True)), strict=True)
        return Table(self.path, self.names, list(compress(rows, is_kept)), self._separator)

    def find(self, name: str) -> str | None:
        """The header's spelling of the name. Case matters only between columns that differ in nothing else."""
        alike = [known for known in self.names if _folded(known) == _folded(name)]
        return name if name in self.names else alike[0] if len(alike) == 1 else None

    def error(self, row: int, name: str, problem: str) -> DataError:
        """`problem` goes on from the cell's text."""
        where = Location(self.path, part=f"line {self.lines[row]}")
        return DataError(f"{self._cells(name)[row][:80]!r} in the column {name!r} {problem}", where)

    @cached_property
    def may_hold_comments(self) -> bool:
        """Whether some of its rows start with #, and others do not."""
        return len({cell.startswith("#") and not _CELL_ERROR.fullmatch(cell) for cell in self._columns[0]}) > 1

    def require_every_row(self, name: str) -> None:
        """For a column whose rows count, so that none can be passed over."""
        if self.empty_lines:
            where = Location(self.path, part=f"line {self.empty_lines[0]}")
            raise DataError(f"'' in the column {name!r} is empty. Fill it in.", where)

    def _cells(self, name: str) -> Sequence[str]:
        if (known := self.find(name)) is None:
            raise DataError(f"it has no column {name!r}. It has: {listing(self.names, 30)}.", self.path)
        if self.names.count(known) > 1:
            raise DataError(f"it has several columns named {known!r}. Give each its own name.", self.path)
        return self._columns[self.names.index(known)]

    def text(self, name: str) -> list[str]:
        """Without the spaces round each cell."""
        for row, cell in enumerate(cells := self._cells(name)):
            if not cell.isascii() and re.search("[\udc80-\udcff]", cell):
                raise self.error(row, name, "is not UTF-8 text. Save the table as CSV UTF-8.")
        return list(cells)

    def is_numeric(self, name: str) -> bool:
        """Whether most of its cells that hold anything are numbers. `numbers` names the others."""
        filled = [cell for cell in self._cells(name)[:_SAMPLED_ROWS] if cell]
        return 2 * sum(map(_is_number, filled)) > len(filled)

    def is_flag(self, name: str) -> bool:
        return bool(len(self)) and all(cell.lower() in _FLAGS for cell in self._cells(name))

    def values(self, name: str) -> np.ndarray:
        """Flags, numbers or text, as the cells are."""
        if self.is_flag(name):
            return np.array([_FLAGS[cell.lower()] for cell in self._cells(name)])
        return self.numbers(name) if self.is_numeric(name) else objects(self.text(name))

    def numbers(self, name: str, blank: float | None = None) -> np.ndarray:
        """int64 if all are written as whole numbers, else float64. An empty cell is `blank`, or else an error."""
        cells = self._plain(name)
        if blank is not None:
            cells = [cell or repr(blank) for cell in cells]
        for convert, dtype in ((int, np.int64), (float, np.float64)):
            try:
                return np.array([*map(convert, cells)], dtype)
            except (ValueError, OverflowError):
                pass
        row = next(row for row, cell in enumerate(cells) if not _is_float(cell))
        raise self.error(row, name, "is not a number. Correct it." if cells[row] else "is empty. Fill it in.")

    def nanoseconds(self, name: str, unit: str = "s") -> np.ndarray:
        """Exact, from numbers in `unit`, from [h:]mm:ss.f, or from ISO dates, which are UTC unless they say."""
        times = np.empty(len(self), np.int64)
        for row, cell in enumerate(self._plain(name)):
            try:
                times[row] = parse_time(cell, unit)
            except (ValueError, ArithmeticError):
                problem = f"is not a time. Give a number of {unit}, or write it as 1:05.25 or 2024-05-31 14:00:05.25."
                raise self.error(row, name, problem) from None
        return times

    def _plain(self, name: str) -> Sequence[str]:
        """The cells, with a decimal point and no marks between thousands."""
        cells = self._cells(name)
        joined = "".join(cells)
        if not re.search("[,\u2212_]", joined) and (self._separator != ";" or "." not in joined):
            return cells
        decimal, plain = self._decimal_mark, []
        for row, cell in enumerate(cells):
            cell = cell.replace("\u2212", "-").replace("_", "?")  # Python would read 1_0 as 10.
            if decimal is None and _GROUPED[","].fullmatch(cell):
                raise self.error(row, name, "may have a decimal comma or thousands. Write it with a point, or neither.")
            if decimal == "," and _GROUPED["."].fullmatch(cell):
                raise self.error(row, name, "has a point, among decimal commas. Write it with a comma, or neither.")
            mark = decimal or "."
            whole, point, fraction = cell.partition(mark)
            if _GROUPED[other := ".,"[mark == "."]].fullmatch(whole):
                whole = whole.replace(other, "")
            plain.append((whole + point + fraction).replace(",", "."))
        return plain

    @cached_property
    def _decimal_mark(self) -> str | None:
        """Going by the numbers that can be read in one way only. Semicolons come with decimal commas."""
        numbers = [cell for column in self._columns for cell in column[:_SAMPLED_ROWS] if _is_number(cell)]
        for mark, other in (",.", ".,"):
            if any(cell.rfind(mark) > cell.rfind(other) and not _GROUPED[mark].fullmatch(cell) for cell in numbers):
                return mark
        return "," if self._separator == ";" and any("," in cell for cell in numbers) else None


def parse_time(text: str, unit: str = "s") -> int:
    """In nanoseconds. Raises ValueError or ArithmeticError."""
    if ":" not in text:
        if not abs(number := Decimal(text) * NANOSECONDS[unit]) < 2**63:
            raise OverflowError(text)
        return round(number)
    if match := _DURATION.fullmatch(text):
        return round((int(match[1] or 0) * 3600 + int(match[2]) * 60 + Decimal(match[3])) * 10**9)
    if not (match := _DATE.fullmatch(text)):
        raise ValueError(text)
    moment = datetime.fromisoformat(match[1] + (match[3] or ""))
    return round((int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) + Decimal(match[2] or 0)) * 10**9)


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """The header is the first row that has all the `expected` names, or else the one that looks like it."""
    with parsing(path), open_file(path) as file:
        require_within("record", file_state(path)[0])
        content = file.read()
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise DataError("this is a workbook, not a table of text. Save its sheet as CSV UTF-8.", path)
    with parsing(path):
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig", "surrogateescape").rstrip("\x1a")
        stated = re.match(r'"?sep=(.)"?[\r\n]', text)  # Excel's.
        separator = stated[1] if stated else _separator(text)
        empty: list[int] = []
        rows = list(islice(_rows(text, separator, strict=True, empty=empty), bool(stated), None))
    if not rows:
        raise DataError("the table is empty. Give it a header and rows.", path)
    start, header = _header(rows[:_SAMPLED_ROWS], expected)
    width = max(at + 1 for at, name in enumerate(header) if name or at == 0)
    body = _without_comments(rows[start:], separator)
    width = max([width, *(at + 1 for _, cells in body for at in range(width, len(header)) if any(cells[at:]))])
    for line, cells in body:
        if len(cells) != width:
            if any(cells[width:]):
                problem = (
                    f"it has {len(cells)} cells, and the header {width}. Put text that holds {separator!r} in quotes."
                )
                raise DataError(problem, Location(path, part=f"line {line}"))
            cells[:] = (cells + [""] * width)[:width]
    names = [name.encode(errors="surrogateescape").decode(errors="replace") for name in header[:width]]
    is_counting = bool(body) and body[0][1] == names == [*map(str, range(width))]
    is_header = is_counting and _are_written_otherwise(body[1:], width)
    body = body[is_header:]
    table = Table(path, [name or str(at) for at, name in enumerate(names)], body, separator)
    table.empty_lines = [line for line in empty if body and body[0][0] < line < body[-1][0]]
    table.may_start_with_header = is_counting and not is_header
    return table


def _without_comments(rows: Sequence[Row], separator: str) -> list[Row]:
    """Where the first column is text, a # may be part of it."""
    firsts = [*islice((cells[0] for _, cells in rows if cells[0][:1] not in ("", "#")), _SAMPLED_ROWS)]
    numbers = sum(any(form.fullmatch(cell) for form in (_NUMBER, _DURATION, _DATE)) for cell in firsts)

    def is_comment(first: str, *others: str) -> bool:
        if separator == " ":
            return True
        is_value = _CELL_ERROR.fullmatch(first) or (others and re.fullmatch("##+", first))  # Too wide for its cell.
        return not is_value and (not others or 2 * numbers > len(firsts))

    return [row for row in rows if not (row[1][0].startswith("#") and is_comment(*row[1]))]


def _are_written_otherwise(rows: Sequence[Row], width: int) -> bool:
    """Than as whole numbers. Real values may well start with 0, or with 0, 1, so narrow tables need more proof."""
    columns = zip(*(cells for _, cells in rows), strict=True)
    others = ([not cell.lstrip("-+\u2212").isdecimal() for cell in column if cell] for column in columns)
    return width > 1 and any(any(column) and (width > 2 or all(column)) for column in others)


def _rows(text: str, separator: str, strict: bool = False, empty: list[int] | None = None) -> Iterator[Row]:
    """Those that hold anything. `empty` gains the lines of those with only empty cells. A blank line is no row."""
    if separator == " ":
        for line, cells in enumerate(map(str.split, text.splitlines()), 1):
            if cells[:1] == ["#"]:  # It stays, as part of the first cell.
                cells = [f"#{cell}" for cell in cells[1:2]] + cells[2:]
            if cells:
                yield line, cells
        return
    lines = io.StringIO(text, newline="").readlines()
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            if strict and reader.line_num > line and text.count('"') % 2 and reader.line_num >= len(text.splitlines()):
                raise DataError("a quote is never closed. Close it.", Location(part=f"line {line}"))
            yield line, cells
        elif empty is not None and (len(cells) > 1 or lines[line - 1].strip()):
            empty.append(line)
        line = reader.line_num + 1


def _separator(text: str) -> str:
    """The one that gives most rows the same number of cells."""
    sample = text[:100_000]

    def agreeing(separator: str) -> int:
        widths = Counter(len(cells) for _, cells in islice(_rows(sample, separator), _SAMPLED_ROWS) if len(cells) > 1)
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreeing)
    lines = [line for line in sample.splitlines()[:_SAMPLED_ROWS] if line.strip()]
    if (
        best == ","
        and len(lines) > 1
        and "," not in lines[0]
        and all(re.fullmatch(r"-?\d+(,\d+)?", x) for x in lines[1:])
    ):
        return ";"  # One column, with decimal commas.
    if 2 * agreeing(best) >= len(lines):
        return best
    spaced = sum(len(cells := line.split()) > 1 and all(map(_is_float, cells)) for line in lines)
    return " " if 2 * spaced >= len(lines) else best if agreeing(best) > 1 else ";"


def _header(rows: Sequence[Row], expected: Collection[str]) -> tuple[int, list[str]]:
    """The number of rows before the values, and the names."""
    cells = [[row[0].removeprefix("#").strip(), *row[1:]] for _, row in rows]
    for at, row in enumerate(cells if expected else ()):
        if {*map(_folded, expected)} <= {*map(_folded, row)} and not all(map(_is_number, expected)):
            return at + 1, row
    filled = [sum(map(bool, row)) for row in cells]
    usual = Counter(filled[::-1]).most_common(1)[0][0]
    has_number = [any(map(_is_number, row)) for row in cells]
    first = len(cells)
    for at in (at for at in range(len(cells)) if has_number[at]):
        # A title may hold a number too, but it starts with a word, and a fuller row follows.
        is_title = cells[at][0] and not _is_number(cells[at][0]) and max(filled[: at + 1]) < usual
        if not is_title:
            first = at
            break
    if cells[first:] and cells[first] == ["", *map(str, range(len(cells[first]) - 1))]:
        return first + 1, ["index", *cells[first][1:]]  # As pandas saves an array.
    if not first or 2 * max(filled[:first]) < usual:
        if all(_is_number(cell) or not cell for cell in cells[first]) and not _starts_with_pairs(cells[first:]):
            return first, [str(at) for at in range(len(cells[first]))]
        return first + 1, cells[first]
    ties = [at for at in range(first) if filled[at] == max(filled[:first])]
    at = ties[-1] if first < len(cells) and len(cells[ties[0]]) <= 2 else ties[0]
    return at + 1, cells[at]


def _starts_with_pairs(rows: Sequence[Sequence[str]]) -> bool:
    """Names such as "0,1" are no decimal numbers above cells that all have points for that."""
    if not any("," in cell and not _GROUPED[","].fullmatch(cell) for cell in rows[0]):
        return False
    later = "".join(cell for row in rows[1:] for cell in row if _is_number(cell))
    return "." in later and "," not in later


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
