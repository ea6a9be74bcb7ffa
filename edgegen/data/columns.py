"""Tells the columns of a table that hold labels or the time from those that hold a model's values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.data.cells import readings
from edgegen.data.tables import Table, numbers_in
from edgegen.graph import Array

ROWS_SNIFFED = 1000
_LABEL_HEADING = re.compile(r"labels?|class|target", re.IGNORECASE)
_INDEX_HEADING = re.compile(r"|#|unnamed: 0|index|id|time|timestamp", re.IGNORECASE)
# As a word of its own in `Time (s)`, `uptime_ms` or `seconds_elapsed`, or at the start of `timeMs`
_CLOCK_HEADING = re.compile(
    r"(?<![A-Za-z])(?i:(date|up)?time(stamp)?|date|epoch|elapsed|ticks|millis|micros|(milli|micro|nano)?seconds)(?![a-z])"
)
_CLASS_NAME = re.compile(r"[^\W\d][^:]*")  # which no date or time is


@dataclass(frozen=True)
class Roles:
    """Columns that may be no values of the model's, by the reason. Each list but `clocks` has at most one."""

    label: list[int]
    index: list[int]  # the first column, if it is headed as the rows' numbers are
    clocks: list[int]  # headed as times are
    counter: list[int]  # the first column, if it keeps rising whatever its heading
    words: list[int]  # the last column of words, which may well hold labels

    @staticmethod
    def of(table: Table, input_names: Sequence[str]) -> Roles:
        headings = {c: table.header.at(c) for c in table.filled if table.header.cells}
        headings = {c: heading for c, heading in headings.items() if heading not in input_names}
        first, *others = table.filled
        # If all columns rise, that is the signal.
        counts = _rises(table, first) and not all(_rises(table, c) for c in others if c in table.numeric)
        index = [first] if first in headings and _INDEX_HEADING.fullmatch(headings[first]) else []
        clocks = [c for c, heading in headings.items() if _CLOCK_HEADING.search(heading)]
        return Roles(
            label=[c for c, heading in headings.items() if _LABEL_HEADING.fullmatch(heading)][:1],
            index=index,
            clocks=clocks,
            counter=[first] if counts else [],
            words=[c for c in table.text if c not in index + clocks and _holds_words(table, c)][-1:],
        )


def _rises(table: Table, column: int) -> bool:
    """Whether it never falls, and rises more often than not, over rows from all through the table."""
    rows = table.rows[:: 1 + len(table.rows) // ROWS_SNIFFED]
    steps = np.diff([min(readings(row.at(column)).values(), default=np.nan) for row in rows])
    return bool((steps >= 0).all() and 2 * (steps > 0).sum() > len(steps))


def _holds_words(table: Table, column: int) -> bool:
    cells = {row.at(column) for row in table.rows} - {""}
    return bool(cells) and all(map(_CLASS_NAME.fullmatch, cells))


def values_and_labels(table: Table, columns: list[int], label: list[int]) -> tuple[Array, Array | None]:
    """As [rows, columns], and a number or a name for each row."""
    if not label:
        return numbers_in(table, columns), None
    cells = [row.at(label[0]) for row in table.rows]
    if all(map(readings, set(cells))):
        numbers = numbers_in(table, columns + label)  # together, since they share a decimal mark
        return numbers[:, :-1], numbers[:, -1]
    return numbers_in(table, columns), np.array(cells, object)
