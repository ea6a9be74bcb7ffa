"""Tells the columns of a table that hold labels or the time from those that hold a model's values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgegen.data.numbers import readings
from edgegen.data.tables import CsvTable, numbers_in
from edgegen.graph import Array

ROWS_SNIFFED = 1000
FEWEST_RISES_FOR_A_FALL = 20  # a timer falls only when it wraps around
_LABEL_HEADING = re.compile(r"labels?|class|target", re.IGNORECASE)
_OTHER_LABEL_HEADING = re.compile(r"(label|class|activity|gesture|category)[ _]?(id|name|label)?", re.IGNORECASE)
_INDEX_HEADING = re.compile(r"|#|unnamed: 0|index|id|time|timestamp", re.IGNORECASE)
_CLOCK_WORD = r"(date|up)?time(stamp)?|date|epoch|elapsed|ticks|millis|micros|(milli|micro|nano)?seconds"
# One of those words, as in `Time (s)`, `uptime_ms` or `timeMs`; or else a whole heading such as `ms` or `t [s]`
_CLOCK_HEADING = re.compile(
    rf"(?<![A-Za-z])(?i:{_CLOCK_WORD})(?![a-z])|^(?i:ts|ms|secs?|sample|seq|t[\W_]+[mnuµ]?s\W*)$"
)
_CLASS_NAME = re.compile(r"[^\W\d][^:]*")  # which no date or time is


@dataclass(frozen=True)
class Roles:
    """Columns that may be no values of the model's, by the reason. Only the clocks and counters can be several."""

    label: list[int]
    other_label: list[int]  # headed as labels often are, such as `activity`, which could also be a channel
    words: list[int]  # the last column of words, which may well hold labels
    index: list[int]  # the first column, if it is headed as the rows' numbers are
    clocks: list[int]  # headed as times are
    counters: list[int]  # the first column of numbers and one headed `t`, if they keep rising

    @staticmethod
    def of(table: CsvTable, input_names: Sequence[str]) -> Roles:
        headings = {c: table.header.at(c) for c in table.filled if table.header.cells}
        headings = {c: heading for c, heading in headings.items() if heading not in input_names}

        def first_headed(pattern: re.Pattern[str]) -> list[int]:
            return [c for c, heading in headings.items() if pattern.fullmatch(heading)][:1]

        first, label = table.filled[0], first_headed(_LABEL_HEADING)
        # Beside a column that is headed `label`, only one of names can hold the labels in its place.
        others = [c for c in headings if c not in label and (not label or c in table.text)]
        index = [c for c in first_headed(_INDEX_HEADING) if c == first]
        clocks = [c for c, heading in headings.items() if _CLOCK_HEADING.search(heading)]
        first_numeric = min(table.numeric, default=first)
        counters = [c for c in table.filled if (c == first_numeric or headings.get(c) == "t") and _rises(table, c)]
        return Roles(
            label=label,
            other_label=[c for c in others if _OTHER_LABEL_HEADING.fullmatch(headings[c])][:1],
            words=[c for c in table.text if c not in index + clocks and _holds_words(table, c)][-1:],
            index=index,
            clocks=clocks,
            counters=[] if all(_rises(table, c) for c in table.numeric) else counters,  # which is then the signal
        )


def _rises(table: CsvTable, column: int) -> bool:
    """Whether it rises more often than not and hardly ever falls, over rows from all through the table."""
    rows = table.rows[:: 1 + len(table.rows) // ROWS_SNIFFED]
    steps = np.diff([min(readings(row.at(column)).values(), default=np.nan) for row in rows])
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(2 * rises > len(steps) and rises >= FEWEST_RISES_FOR_A_FALL * falls)


def _holds_words(table: CsvTable, column: int) -> bool:
    """In most rows, unlike a column of remarks."""
    cells = [cell for row in table.rows if (cell := row.at(column))]
    return 2 * len(cells) > len(table.rows) and all(map(_CLASS_NAME.fullmatch, set(cells)))


def values_and_labels(
    table: CsvTable, columns: list[int], label: list[int], *, allows_missing: bool
) -> tuple[Array, Array | None]:
    """As [rows, columns], and a number or a name for each row."""
    read = partial(numbers_in, table, allows_missing=allows_missing)
    if not label:
        return read(columns), None
    cells = [row.at(label[0]) for row in table.rows]
    if all(map(readings, set(cells))):
        numbers = read(columns + label)  # together, since they share a decimal mark
        return numbers[:, :-1], numbers[:, -1]
    return read(columns), np.array(cells, object)
