"""The cells of a CSV file, in whatever dialect a spreadsheet or a logger wrote."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, starmap
from pathlib import Path

import chardet

from edgegen.data.numbers import readings
from edgegen.data.reading import decoding
from edgegen.errors import EdgegenError, quoted

MAX_BYTES = 64 << 20
LINES_SNIFFED = 50
LONGEST_CELL_SHOWN = 40
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
# In order of preference. Where a file has both semicolons and commas, the commas are decimal marks.
_DELIMITERS = "\t;|, "
_TWO_LETTERS = re.compile(r"[^\W\d_]{2}")
# What a serial monitor puts before a line: Arduino's `10:00:00.250 -> `, PlatformIO's with `>`, Tera Term's in brackets
_MONITOR_TIME = re.compile(r"^(\d\d:\d\d:\d\d\.\d{3} -?>|\[[-\d ]*\d\d:\d\d:\d\d\.\d{3}\]) ", re.MULTILINE)
_PRINTED_LIST = re.compile(r"^[(\[](?=.*, )([^\r\n()\[\]]*)[)\]](?=\r*$)", re.MULTILINE)  # as Python prints one
_FINAL_SEMICOLON = re.compile(r";(?=[\r\n]|$)")  # with which some loggers end a row
_NAMED_VALUE = re.compile(r"([^\W\d][^:=]*)[:=](.*)")  # such as `ax:0.12`, for Arduino's serial plotter
_PADDING = "\x1a\0"  # DOS's end-of-file mark, and the room that a logger reserved on its card but did not fill
_INVISIBLE = "\ufeff\u200b"  # a byte-order mark, as where files were joined, and a zero-width space


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def describe(self, column: int) -> str:
        return f"{quoted(self.at(column)[:LONGEST_CELL_SHOWN])} on line {self.line}, column {column + 1}"


def read_rows(path: Path) -> tuple[list[Row], str]:
    """The rows that hold anything, and the delimiter."""
    with decoding(path, "a CSV file"):
        if path.stat().st_size > MAX_BYTES:
            raise EdgegenError(f"{quoted(path)} is over {MAX_BYTES >> 20} MiB. Give fewer rows: hundreds are enough.")
        content = path.read_bytes()
        encoding = chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)["encoding"]
        text = content.decode(encoding or "utf-8", "replace").rstrip(_PADDING)
        if "\0" in text:
            raise ValueError("it holds binary data")
        text = unicodedata.normalize("NFC", text)  # so that an accent is one character, whichever system wrote it
        text = _PRINTED_LIST.sub(r"\1", _MONITOR_TIME.sub("", text))
        if (delimiter := _delimiter(text)) != ";":
            text = _FINAL_SEMICOLON.sub("", text)
        return _with_names_as_header(list(_rows(text, delimiter))), delimiter


def _delimiter(text: str) -> str:
    """Of those in most of the file's last lines, outside quotes: the first that sets a number apart, or the first."""
    unquoted = [re.sub(r'"[^"]*"', "0", line) for line in text.splitlines()[-LINES_SNIFFED:]]
    with_digits = [line.strip() for line in unquoted if re.search(r"\d", line)]
    # A title or a header may hold any punctuation, so lines with no word in them are the better guide.
    without_words = [line for line in with_digits if not _TWO_LETTERS.search(line)]
    # A tab that follows another delimiter only lines the columns up.
    lines = [re.sub(r"(?<=[;,|])\t+", "", line) for line in without_words or with_digits]
    lines = [line.replace(",", ".") if _has_spaces_and_decimal_commas(line) else line for line in lines]
    common = [each for each in _DELIMITERS if sum(each in line for line in lines) > len(lines) / 2]
    apart = (each for each in common if any(readings(cell.strip()) for line in lines for cell in line.split(each)))
    return next(chain(apart, common), ",")


def _has_spaces_and_decimal_commas(line: str) -> bool:
    """As `0,5 1,25` has. But `7,1 250,3` is three numbers, of which one has a space for its thousands."""
    return bool(re.search(r"\d,\d+ +[-+]?\d+,\d+( |$)", line)) and not all(map(readings, re.split(", *", line)))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        stripped = [cell.strip().strip(_INVISIBLE) for cell in cells]
        if any(stripped):
            yield Row(reader.line_num, stripped)


def _with_names_as_header(rows: list[Row]) -> list[Row]:
    """Turns rows such as `ax:1,ay:2` into a header and plain values. A cell with the wrong name stays as it is."""
    if len(rows) < 2 or any(map(readings, rows[-1].cells)):
        return rows
    whole = rows[-2]  # since the last row may be cut short
    header = Row(0, [named[1].strip() for cell in whole.cells if (named := _NAMED_VALUE.fullmatch(cell))])
    if len(header.cells) < sum(map(bool, whole.cells)):
        return rows

    def value(column: int, cell: str) -> str:
        named = _NAMED_VALUE.fullmatch(cell)
        return named[2].strip() if named and named[1].strip() == header.at(column) else cell

    return [header, *(Row(row.line, list(starmap(value, enumerate(row.cells)))) for row in rows)]
