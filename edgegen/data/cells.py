"""The cells of a CSV file, and the numbers in them, in whatever dialect a spreadsheet or a logger wrote."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from edgegen.data.reading import decoding
from edgegen.errors import EdgegenError, quoted

MAX_BYTES = 64 << 20
LINES_SNIFFED = 50
LONGEST_CELL_SHOWN = 40
# A comma comes after those that set it free to be the decimal mark.
_DELIMITERS = "\t;|, "
_TRUTHS = {"true": "1", "false": "0"}


def _number_pattern(decimal: str, groups: str) -> re.Pattern[str]:
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groups} '\u2019\xa0\u202f]\d{{3}})+)"
    return re.compile(rf"[-+]?(?:{integer_part}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark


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
        text = _decoded(path.read_bytes()).rstrip("\x1a")  # DOS ended files so
        if "\0" in text:
            raise ValueError("it holds binary data")
        delimiter = _delimiter(text)
        return list(_rows(text, delimiter)), delimiter


def _decoded(content: bytes) -> str:
    """The text, in the first encoding that all of the bytes are valid in."""
    from charset_normalizer import from_bytes  # here, so that a build without a CSV file does not wait for it

    # The library's guess by language is switched off with chunk_size=0: it takes a short table of numbers for Chinese
    # in UTF-16. So it is offered one kind of Unicode only, the one that the first bytes show. Windows-1256 has a
    # character for every byte, and so lets the numbers be read under headings in any other code page.
    encodings = [json.detect_encoding(content).removesuffix("-sig"), "cp1252", "cp1256"]
    return str(from_bytes(content, cp_isolation=encodings, steps=1, chunk_size=0, preemptive_behaviour=False).best())


def _delimiter(text: str) -> str:
    """The first that most of the last lines have, between their values and outside quotes."""
    lines = [re.sub(r'"[^"]*"', "0", line) for line in text.splitlines()[-LINES_SNIFFED:]]
    lines = [line.strip() for line in lines if re.search(r"\d", line)]
    # A title or a header, which may hold anything, has no say if there are lines without words.
    lines = [line for line in lines if not re.search(r"[^\W\d_]{2}", line)] or lines
    lines = [re.sub(r"(?<=[;,|])\t+", "", line) for line in lines]  # such tabs only line the columns up
    return next((each for each in _DELIMITERS if 2 * sum(each in line for line in lines) > len(lines)), ",")


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        stripped = [cell.strip().strip("\ufeff\u200b") for cell in cells]
        if any(stripped):
            yield Row(reader.line_num, stripped)


def readings(cell: str) -> dict[str, float]:
    """The number in `cell` by each decimal mark with which it is one."""
    text = _TRUTHS.get(cell.lower(), cell.lower().replace("\u2212", "-"))
    return {
        mark: float(re.sub(rf"[^-+e\d{mark}]", "", text).replace(",", "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def decimal_mark(numbers: Mapping[str, dict[str, float]], delimiter: str) -> tuple[str | None, list[str]]:
    """The mark of a file with these cells and their readings; or else None, and the cells that leave it in doubt."""
    proofs = {next(iter(values)): cell for cell, values in reversed(list(numbers.items())) if len(values) == 1}
    if proofs:
        return (next(iter(proofs)), []) if len(proofs) == 1 else (None, list(proofs.values()))
    usual = "," if delimiter == ";" else "."
    unusual = [cell for cell in numbers if re.search("[.,]", cell.replace(usual, ""))]
    return (None, unusual[:1]) if unusual else (usual, [])
