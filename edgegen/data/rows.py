"""Reads a CSV file, in which a row is either a whole sample or, as a logger writes it, one step of a signal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from edgegen.data.columns import Roles, values_and_labels
from edgegen.data.headings import Headings
from edgegen.data.numbers import readings
from edgegen.data.reading import LABELS, STARTS, Arrays, Request, check_count
from edgegen.data.recordings import recording_starts
from edgegen.data.tables import CsvTable, read_table
from edgegen.data.windows import cut_into_samples, steps_in_a_sample, time_axes
from edgegen.errors import EdgegenError, listed, some_of
from edgegen.graph.arrays import shape_text


def read_csv(path: Path, request: Request) -> Arrays:
    table, ports = read_table(path, request), request.inputs
    sizes = [prod(port.shape) for port in ports]
    roles = Roles.of(table, request.input_names)
    by_heading = _columns_by_heading(table, request)
    columns = by_heading or _columns_by_position(table, roles, request)
    label = _label_column(table, roles, columns, request)
    check_count(len(table.rows) * len(columns), table.where)
    if is_log := len(columns) < sum(sizes):
        if not by_heading:
            _note_doubts_about_a_log(table, roles, columns, request)
        table = _without_cut_off_rows(table, columns, request)
    values, labels = values_and_labels(table, columns, label, allows_missing=request.allows_missing)
    starts = np.zeros(len(values), bool)
    if is_log or request.are_samples_steps:
        times = _without(roles.clocks + roles.counters + roles.index + table.text, columns + label)
        starts = recording_starts(table, times, columns, request)
    if is_log:
        return cut_into_samples(values, labels, starts, request, table.where)
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    arrays = {port.name: part.reshape(-1, *port.shape) for port, part in zip(ports, parts, strict=True)}
    return arrays | {STARTS: starts} | ({} if labels is None else {LABELS: labels})


def _columns_by_heading(table: CsvTable, request: Request) -> list[int] | None:
    """Those of the model's values, if they are headed by the inputs' names or as an earlier file's were."""
    names, sizes = request.input_names, [prod(port.shape) for port in request.inputs]
    known = request.precedents.headings.get(names, [])
    if len(names) > 1 and len(set(sizes)) == 1:  # each input may be one column
        known = [Headings("the model", names, range(len(names))), *known]
    for headings in known:
        columns = headings.found_in(table.header.cells)
        if columns and (len(columns) == sum(sizes) or steps_in_a_sample(request.inputs, len(columns))):
            return columns
    return None


def _columns_by_position(table: CsvTable, roles: Roles, request: Request) -> list[int]:
    """The file's own order is then the model's, and its headings hold for the files after it."""
    known = request.precedents.headings.setdefault(request.input_names, [])
    cells = [table.header.at(column) for column in range(max(table.filled) + 1)]
    for earlier in known:
        if any(cells) and 0 < len(earlier.missing_from(cells)) < len(earlier.columns):
            raise earlier.refusal(table.where, cells)
    columns = _chosen_columns(table, roles, request)
    if any(cells[column] for column in columns):
        # Only a file of another form may have other headings, as a log does beside a table of whole windows.
        for earlier in known:
            if len(earlier.columns) == len(columns):
                raise earlier.refusal(table.where, cells)
        known.append(Headings(table.where, cells, columns))
    if len(request.inputs) > 1:
        request.note(table.where, f"the columns were dealt to the inputs in the order {listed(request.input_names)}")
    return columns


def _chosen_columns(table: CsvTable, roles: Roles, request: Request) -> list[int]:
    """Those of the model's values: as many as a sample has, or else the channels of a log."""
    by_count = _with_count(table, roles, _expected_count(table, roles, request))
    channels = next((c for c in _channels(table, roles) if steps_in_a_sample(request.inputs, len(c))), None)
    if channels is None:
        if by_count is None:
            raise EdgegenError(_misfit(table, roles, request))
        return by_count
    # A log's dates and labels may bring it to a sample's number of columns by chance.
    if by_count is None or set(by_count) & set(table.text) & {*roles.label, *roles.clocks, *roles.words}:
        return channels
    if extra := _without(by_count, channels):
        remedy = f"If it is, remove {some_of(extra, table.name)}"
        request.note(table.where, f"each row was read as a sample, but could be one step of a log. {remedy}")
    return by_count


def _expected_count(table: CsvTable, roles: Roles, request: Request) -> int:
    """The values of a sample or, if the options name an axis of time and the rows are shorter, those of a step."""
    whole = sum(prod(port.shape) for port in request.inputs)
    if len(table.numeric - {*roles.index, *roles.label}) >= whole:
        return whole
    step = sum(prod(port.shape) // (port.shape[port.time.axis] if port.time else 1) for port in request.inputs)
    return step if steps_in_a_sample(request.inputs, step) else whole


def _with_count(table: CsvTable, roles: Roles, count: int) -> list[int] | None:
    """Leaves out as little as gives that many columns."""
    columns = table.filled
    # Names of classes and dates go first, since a column that is headed `target` may be a value, as a thermostat's is.
    names_and_dates = [column for column in roles.other_label + roles.clocks if column in table.text]
    for spare in ([], names_and_dates, roles.label, table.text, roles.index, roles.other_label, roles.clocks):
        if len(columns := _without(columns, spare)) == count:
            return columns
    return None


def _channels(table: CsvTable, roles: Roles) -> Iterator[list[int]]:
    """The columns that may be a log's channels, the likeliest first.

    Several counts may fit a flattened window, so this leaves out as much as it can.
    """
    numeric = _without(table.filled, table.text + roles.label + roles.index)
    yield _without(numeric, roles.clocks + roles.counters + roles.other_label)
    yield _without(numeric, roles.clocks + roles.counters)
    yield _without(numeric, roles.clocks + roles.other_label)
    yield _without(numeric, roles.clocks)
    if roles.index or len(roles.clocks) > 1:  # a later one may be a channel, such as a time of flight
        yield _without(numeric, [] if roles.index else roles.clocks[:1])


def _without(columns: list[int], spare: list[int]) -> list[int]:
    return sorted(set(columns) - set(spare))


def _label_column(table: CsvTable, roles: Roles, columns: list[int], request: Request) -> list[int]:
    """That of the labels, if there is one. Also tells what becomes of each column that is in doubt."""
    headed = roles.label + roles.other_label
    label = [column for column in headed if column not in columns][:1]
    if not headed and not request.folder_class and (label := _without(roles.words, columns)):
        request.note(table.where, f"{table.name(label[0])} was left out of the values, and taken for the labels")
    for column in _without(table.filled, columns + label):
        request.note(table.where, f"{table.name(column)} was left out")
    for column in sorted({*roles.label, *roles.index} & set(columns)):
        request.note(table.where, f"{table.name(column)} was taken for one of the model's values")
    return label


def _note_doubts_about_a_log(table: CsvTable, roles: Roles, channels: list[int], request: Request) -> None:
    """A table of samples that lacks some columns looks like a log, unless both the model and the file show time."""
    steps = steps_in_a_sample(request.inputs, len(channels))
    assert steps
    is_flat = not all(time_axes(port, steps) for port in request.inputs) or any(
        len(port.sample_shape) == 1 and not port.time for port in request.inputs
    )
    has_time = roles.index or roles.clocks or roles.counters or any(port.time for port in request.inputs)
    if is_flat or not has_time:
        layout = ", with all of a step's channels before the next step's" if is_flat else ""
        request.note(
            table.where,
            f"the rows were read as steps of {some_of(channels, table.name)}, and each {steps:,} of them as a sample"
            f"{layout}. If a row is a whole sample, it needs {steps * len(channels):,} values",
        )
    for column in set(roles.counters) & set(channels):
        request.note(table.where, f"{table.name(column)} rises as a time does, but was taken for a channel")


def _without_cut_off_rows(table: CsvTable, channels: list[int], request: Request) -> CsvTable:
    """A serial monitor joins in the middle of a row, and a logger that is switched off stops in the middle of one."""
    rows, needed = table.rows, max(channels) + 1
    if len(rows[-1].cells) <= needed and not readings(rows[-1].at(needed - 1)):
        request.note(table.where, "the last row was left out, since it is cut short")
        rows = rows[:-1]
    if rows and len(rows[0].cells) < needed:
        request.note(table.where, "the first row was left out, since it is cut short")
        rows = rows[1:]
    return replace(table, rows=rows)


def _misfit(table: CsvTable, roles: Roles, request: Request) -> str:
    ports, found = request.inputs, len(table.filled)
    needed = sum(prod(port.shape) for port in ports)
    has_points = any("." in cell for row in table.rows for cell in row.cells)
    if found < needed or any(port.time for port in ports):
        channels, shapes = next(_channels(table, roles)), " and ".join(shape_text(port.shape) for port in ports)
        remedy = (
            f"Nor are the rows steps of {shapes}, since they have {len(channels):,} channels: "
            f"{some_of(channels, table.name)}. Give one whole sample a row, or one step a row with only the model's "
            "channels, a time and a column headed 'label'"
        )
        if any(port.time and len(port.sample_shape) == 1 for port in ports):
            remedy += ". The hop of a flat input counts values, so make it a multiple of the channels"
    elif table.delimiter == "," and found <= 2 * needed and not has_points:
        remedy = "If commas are decimal marks too, save it with semicolons; or else remove the other columns"
    else:
        remedy = "Remove the other columns, or head a column of classes 'label'"
    return (
        f"{table.where} has {found:,} columns, but a sample of {listed(port.name for port in ports)} has "
        f"{needed:,} values. {remedy}."
    )
