"""The table in a CSV file, without the titles and comments around it, and the numbers in its columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from edgegen.data.cells import Row, read_rows
from edgegen.data.numbers import decimal_mark, readings
from edgegen.data.reading import Request
from edgegen.errors import EdgegenError, quoted
from edgegen.graph import Array

ROWS_SNIFFED = 20
_FAILED_NUMBER = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|null|none|#[a-z/0]+[!?]?", re.IGNORECASE)
_MISSING = re.compile(r"|[-+]?nan|#?n/?a|null|none", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?totals?|sum", re.IGNORECASE)
_AVERAGE = re.compile(r"average|mean", re.IGNORECASE)


@dataclass
class CsvTable:
    where: str  # the file, as messages name it
    delimiter: str
    header: Row  # with no cells if the file has no header
    rows: list[Row]  # the samples, or the steps
    filled: list[int]  # the columns that hold anything
    numeric: set[int]  # the columns that mostly hold numbers
    repeated_headers: list[int]  # their lines

    @property
    def text(self) -> list[int]:
        return [column for column in self.filled if column not in self.numeric]

    def name(self, column: int) -> str:
        heading = self.header.at(column)
        return f"column {column + 1} ({quoted(heading)})" if heading else f"column {column + 1}"


def read_table(path: Path, request: Request) -> CsvTable:
    """Tells the samples from the titles, headers and comments around them."""
    where = quoted(path)
    rows, delimiter = read_rows(path)
    is_number = cache(lambda cell: bool(readings(cell) or _FAILED_NUMBER.fullmatch(cell)))
    # A few rows, spread evenly from the last one upwards, show which columns hold numbers.
    stride = max(1, len(rows) // ROWS_SNIFFED)
    with_numbers = [row for row in rows[::-stride] if any(map(is_number, row.cells)) and not _is_comment(row)]
    if not with_numbers:
        found = f", only text such as {rows[-1].describe(0)}" if rows else ""
        raise EdgegenError(f"{where} holds no numbers{found}. Give one sample a row, as plain numbers.")
    numeric = {c for c, count in _counts(with_numbers, is_number).items() if 2 * count >= len(with_numbers)}

    def is_heading(row: Row) -> bool:
        has_words = any(cell and not is_number(cell) for cell in row.cells)
        numbers = sum(is_number(cell) for column, cell in enumerate(row.cells) if column in numeric)
        return _is_comment(row) or (has_words and numbers < len(numeric) / 2)

    def is_no_sample(row: Row) -> bool:
        has_text = any(cell and c in numeric and not is_number(cell) for c, cell in enumerate(row.cells))
        return is_heading(row) or has_text or len(row.cells) < len(numeric)

    # A logger's settings, such as "Offsets,3,-1,2", are mostly numbers. Only a header under them shows what they are.
    headings = [i for i, row in enumerate(takewhile(is_no_sample, rows)) if is_heading(row) and not _is_comment(row)]
    start = max(headings, default=0)
    above = rows[:start] + list(takewhile(is_heading, rows[start:]))
    body = rows[len(above) :]
    header = _header(list(filter(is_heading, above)), numeric, max(len(row.cells) for row in with_numbers))
    if not above and _numbers_its_columns(body, where, request):
        header, *body = body
    elif not header.cells and body and 0 in numeric and body[0].at(0)[:1].isalpha() and not is_number(body[0].at(0)):
        header, *body = body  # one such as "time,1,2,3", which numbers the channels
        above.append(header)
    for row in above:
        if any(map(is_number, row.cells)):
            request.note(where, f"line {row.line} was taken for a heading, and not for a sample")
    # Files that were joined repeat their header, and so does a logger that starts again.
    tops = {tuple(row.cells) for row in [header, *above]}
    repeats = [row.line for row in body if tuple(row.cells) in tops]
    body = [row for row in body if tuple(row.cells) not in tops and not _is_comment(row)]
    if not body:
        raise EdgegenError(f"{where} has no row of numbers under its headings. Give one sample a row.")
    _check_last_row(body, where)
    if request.allows_missing:  # a column of numbers may then be mostly empty
        words = _counts(body, lambda cell: bool(cell) and not is_number(cell))
        numeric |= _counts([header, *body], bool).keys() - words.keys()
    table = CsvTable(where, delimiter, header, body, sorted(_counts([header, *body], bool)), numeric, repeats)
    _check_row_lengths(table)
    return table


def _counts(rows: list[Row], test: Callable[[str], bool]) -> Counter[int]:
    """How many cells of each column pass `test`."""
    return Counter(column for row in rows for column, cell in enumerate(row.cells) if test(cell))


def _header(above: list[Row], numeric: set[int], width: int) -> Row:
    """Of the rows above the samples, the first that reaches furthest to the right. A title names too few columns.

    A header may have blank cells, as for the index of pandas, and still wins over a row of units under it.
    """
    # numpy.savetxt starts its header with "# ", which is a cell too many if spaces are the delimiter.
    rows = [
        Row(row.line, row.cells[1:]) if row.at(0) == "#" and len(row.cells) > max(numeric, default=0) + 1 else row
        for row in above
    ]
    headers = [row for row in rows if len(_counts([row], bool).keys() & numeric) > len(numeric) / 2]
    return max(headers, key=lambda row: max(filter(row.at, range(width))), default=Row(0, []))


def _is_comment(row: Row) -> bool:
    return row.at(0).startswith("#") and not _FAILED_NUMBER.fullmatch(row.at(0))


def _numbers_its_columns(rows: list[Row], where: str, request: Request) -> bool:
    """Whether the first row is the header 0, 1, 2... that pandas gives to columns without names."""
    cells = [cell for cell in rows[0].cells if cell]
    if len(rows) < 2 or len(cells) < 2 or cells != list(map(str, range(len(cells)))):
        return False
    has_index = bool(rows[1].at(0)) and not rows[0].at(0)
    has_fractions = any("." in cell or "," in cell for cell in rows[1].cells)
    is_header = has_index or has_fractions
    taken_for = "a header" if is_header else "a sample. Remove it if it is a header"
    request.note(where, f"line {rows[0].line} counts 0, 1, 2... and was taken for {taken_for}")
    return is_header


def _check_last_row(body: list[Row], where: str) -> None:
    """A spreadsheet may end with a summary. But "average" is a class if other rows have it too."""
    *others, last = body
    for column, cell in enumerate(last.cells):
        word = cell.rstrip(":")
        if _TOTAL.fullmatch(word) or (_AVERAGE.fullmatch(word) and all(row.at(column) != cell for row in others)):
            raise EdgegenError(f"{where} ends with a summary: {last.describe(column)}. Remove that row.")


def _check_row_lengths(table: CsvTable) -> None:
    """A column that has no heading and is mostly empty holds the excess of rows that are too long."""
    cells = _counts(table.rows, bool)
    for column in table.text:
        if not table.header.at(column) and cells[column] <= len(table.rows) / 2:
            row = next(row for row in table.rows if row.at(column))
            raise EdgegenError(
                f"{table.where} has {row.describe(column)}, where most rows have nothing. Mend that row."
            )


def numbers_in(table: CsvTable, columns: list[int], *, allows_missing: bool = False) -> Array:
    """The values in `columns`, as [rows, columns]. A missing value is refused, or else becomes NaN."""

    def first_with(cell: str) -> tuple[Row, int]:
        return next((row, c) for row in table.rows for c in columns if row.at(c) == cell)

    cells = [row.at(c) for row in table.rows for c in columns]
    if table.delimiter != ";" and not re.search(r"[^-+.0-9eE]", "".join(cells)):
        with suppress(ValueError):  # most large files are this plain, and numpy reads them many times faster
            return np.array(cells, np.float64).reshape(-1, len(columns))
    numbers: dict[str, dict[str, float]] = {}
    for cell in dict.fromkeys(cells):
        is_missing = allows_missing and _MISSING.fullmatch(cell)
        numbers[cell] = dict.fromkeys(".,", np.nan) if is_missing else readings(cell)
        if not numbers[cell]:
            raise EdgegenError(f"{table.where} has {_fault(*first_with(cell))}.")
    width = max(columns) + 1
    if short := next((row for row in table.rows if len(row.cells) < width), None):
        raise EdgegenError(f"Line {short.line} of {table.where} is cut short. Mend that row or remove it.")
    mark, doubts = decimal_mark(numbers, table.delimiter)
    if mark is None:
        places = [row.describe(column) for row, column in map(first_with, doubts)]
        raise EdgegenError(
            f"{table.where} leaves open whether its decimal mark is a point or a comma: "
            f"it has {' and '.join(places)}. "
            "Save it with commas between the columns, decimal points and no thousands separators."
        )
    return np.array([numbers[cell][mark] for cell in cells]).reshape(-1, len(columns))


def _fault(row: Row, column: int) -> str:
    """What is wrong with a cell that should hold a number, and the remedy."""
    if row.at(column):
        return f"{row.describe(column)}, which is not a plain number. Mend the cell or remove its row"
    if not any(map(readings, row.cells)):  # a note among the samples, or a footer
        first_filled = next(c for c, cell in enumerate(row.cells) if cell)
        return f"{row.describe(first_filled)}, in a row with no numbers. Remove that row, or start it with #"
    return f"{row.describe(column)}, which is a missing value. Mend the cell or remove its row"
