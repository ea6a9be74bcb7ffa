"""Finds where one recording ends and the next starts within a log: at a repeated header, or at a gap in the times."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timezone
from functools import reduce

import numpy as np

from edgegen.data.numbers import readings
from edgegen.data.reading import Request
from edgegen.data.tables import CsvTable, numbers_in
from edgegen.errors import EdgegenError, some_of
from edgegen.graph import Array

LONGEST_STEP = 10  # times the usual one. A longer step is a gap.
TIMER_PERIODS = 1 << 8, 1 << 16, 1 << 24, 1 << 32, 24 * 60 * 60  # after which a timer or a clock is at zero again
_UNIT = re.compile(r" ?[^\W\d]+$")
_TIME_OF_DAY = re.compile(r"(\d+(?::\d\d)+)(?:[.,](\d+))?")


def recording_starts(table: CsvTable, time_columns: list[int], channels: list[int], request: Request) -> Array:
    """For each row, whether a recording starts with it."""
    lines = np.array([row.line for row in table.rows])
    starts = np.diff(np.searchsorted(table.repeated_headers, lines), prepend=-1) > 0
    if (repeats := np.flatnonzero(starts)[1:]).size:
        request.note(table.where, f"a new recording starts after each repeated header, on line {_some(lines[repeats])}")
    for column in time_columns:
        if gaps := [row for row in _rows_after_gaps(table, column, _times(table, column, channels)) if not starts[row]]:
            starts[gaps] = True
            request.note(
                table.where,
                f"a new recording starts at each gap in {table.name(column)}, on line {_some(lines[gaps])}",
            )
    return starts


def _some(lines: Array) -> str:
    return some_of(lines.tolist(), str)


def _rows_after_gaps(table: CsvTable, column: int, times: Array) -> list[int]:
    """Those at which the time leaps ahead or back. A column that does not mostly rise holds no times, and has none."""
    rows = np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[rows])
    rises, falls = steps[steps > 0], steps[steps < 0]
    if len(falls) > LONGEST_STEP * max(len(rises), 1):
        raise EdgegenError(f"The times in {table.name(column)} of {table.where} fall. Put the oldest row first.")
    if len(rises) <= 2 * len(falls):
        return []
    usual = np.quantile(rises, 0.5, method="lower")  # of the rises alone, since a coarse clock mostly stands still
    wraps = np.isclose(np.add.outer(steps, TIMER_PERIODS), usual, rtol=0.25, atol=0).any(axis=1)
    return rows[1:][(np.abs(steps) > LONGEST_STEP * usual) & ~wraps].tolist()


def _times(table: CsvTable, column: int, channels: list[int]) -> Array:
    """In the column's own unit, or in seconds if it holds dates. NaN where a cell holds no time."""
    if column in table.numeric:
        with suppress(EdgegenError):  # with the channels, since they show whether 1.000 is one or a thousand
            return numbers_in(table, [column, *channels], allows_missing=True)[:, 0]
    cells = [row.at(column) for row in table.rows]
    seconds = {cell: _seconds(cell) for cell in set(cells)}
    return np.array([seconds[cell] for cell in cells])


def _seconds(cell: str) -> float:
    """Of a date that is not ISO 8601, only the time of day counts, since 01/02/2024 could be in either month."""
    if values := readings(_UNIT.sub("", cell)):
        return values.get(".", min(values.values()))
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(cell.removesuffix("Z"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    if not (found := _TIME_OF_DAY.search(cell)):
        return np.nan
    return reduce(lambda total, part: 60 * total + float(part), found[1].split(":"), 0.0) + float(f"0.{found[2] or 0}")
