"""Cuts a log, which has a row a step and a column a channel, into the windows or hops that a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from edgegen.data.reading import LABELS, STARTS, Arrays, Request, TooShort
from edgegen.errors import EdgegenError, listed, quoted
from edgegen.graph import Array, Port
from edgegen.graph.arrays import resized, shape_text


def steps_in_a_sample(ports: Sequence[Port], channels: int) -> int | None:
    """How many rows of so many values fill the inputs, if each input has an axis for those rows."""
    if not channels:
        return None
    steps, rest = divmod(sum(prod(port.shape) for port in ports), channels)
    return steps if not rest and all(time_axes(port, steps) or _is_flattened(port, steps) for port in ports) else None


def time_axes(port: Port, steps: int) -> list[int]:
    """Those of the input that so many steps could lie along."""
    if port.time:
        return [port.time.axis] if port.shape[port.time.axis] == steps else []
    return [axis for axis, size in enumerate(port.shape) if size == steps > 1]


def _is_flattened(port: Port, steps: int) -> bool:
    """Whether it is a vector that holds so many steps one after another, as scikit-learn's models take a window."""
    if len(port.sample_shape) != 1 or (port.time and port.time.axis != len(port.shape) - 1):
        return False
    channels, rest = divmod(port.shape[-1], steps)
    return not rest and (port.time.length % channels == 0 if port.time else steps > 1)


def cut_into_samples(values: Array, labels: Array | None, starts: Array, request: Request, where: str) -> Arrays:
    """`values` is [steps, channels], and each recording in it is cut by itself. The inputs share the channels out."""
    (rows, channels), ports = values.shape, request.inputs
    steps = steps_in_a_sample(ports, channels)
    assert steps
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=rows)
    if (longest := lengths.max(initial=0)) < steps:
        pauses = " without a pause" if len(firsts) > 1 else ""
        raise TooShort(
            f"{where} has {longest:,} rows of {channels:,} values{pauses}, but a sample of "
            f"{listed(request.input_names)} has {steps * channels:,}. "
            f"Give one whole sample a row, or a log of at least {steps:,} steps."
            + (" If no readings are missing at the pauses, remove the column of times." if pauses else "")
        )
    _check_channels(channels, request, where)
    if (lengths % steps).any():
        request.note(where, f"cut into consecutive samples of {steps:,} steps, and the shorter rest was left out")
    ends = np.concatenate([first + np.arange(steps, n + 1, steps) for first, n in zip(firsts, lengths, strict=True)])
    windows = values[np.add.outer(ends, np.arange(-steps, 0))]
    parts = np.split(windows, np.cumsum([prod(port.shape) // steps for port in ports])[:-1], axis=2)
    arrays = {port.name: _laid_out(part, port, where) for port, part in zip(ports, parts, strict=True)}
    arrays[STARTS] = starts[ends - steps]
    if labels is None:
        return arrays
    # A hop stands for the window that ends with it.
    time = ports[0].time
    span = steps * time.length // ports[0].shape[time.axis] if time else steps
    return {LABELS: _steady_labels(labels, ends, span)} | arrays


def _check_channels(channels: int, request: Request, where: str) -> None:
    count, first = request.precedents.channels.setdefault(request.input_names, (channels, where))
    if count != channels:
        raise EdgegenError(
            f"The logs differ in their number of channels: {first} has {count:,} and {where} has {channels:,}. "
            "Give all of them the same columns."
        )


def _laid_out(windows: Array, port: Port, where: str) -> Array:
    """From [samples, steps, channels] to [samples, *the input's shape]."""
    count, steps, _ = windows.shape
    axis, *others = time_axes(port, steps) or [0]
    if others:
        raise EdgegenError(
            f"{where} has one step a row, but the time of input {quoted(port.name)} {shape_text(port.shape)} could be "
            f"on axis {axis} or on axis {others[0]}. Give one whole sample a row, or name the axis with "
            f"--slide AXIS:{steps}."
        )
    if port.shape[axis] == steps:
        by_step = windows.reshape(count, steps, *resized(port.shape, axis, 1))
        windows = by_step.swapaxes(1, axis + 2)
    return windows.reshape(count, *port.shape)


def _steady_labels(labels: Array, ends: Array, span: int) -> Array:
    """The label of the `span` steps before each of `ends`, or none where it changes among them."""
    changes = np.concatenate([[0], np.cumsum(labels[1:] != labels[:-1])])
    is_steady = changes[np.maximum(ends - span, 0)] == changes[ends - 1]
    return np.where(is_steady, labels[ends - 1], "" if labels.dtype == object else np.nan)
