"""Marks the axes of time that `--slide` and `--stream` name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgegen.errors import EdgegenError, quoted
from edgegen.graph import Array, Port
from edgegen.graph.arrays import shape_text
from edgegen.graph.timing import LONGER_CLIP, TimeAxis
from edgegen.options import Options, flag


def with_time_axes(inputs: Sequence[Port], options: Options) -> list[Port]:
    if options.slide and options.stream:
        raise EdgegenError("Choose one of --slide and --stream.")
    option = "stream" if options.stream else "slide"
    given, ranges = options.by_input(option, [port.name for port in inputs]), options.ranges(inputs)
    ports, counted = [], options.by_input("input_type", [port.name for port in inputs])
    for port in inputs:
        if port.name in given:
            (axis, hop), rank = given[port.name], len(port.shape)
            where = f"{quoted(port.name)} {shape_text(port.shape)}"
            if not -rank <= axis < rank:
                raise EdgegenError(f"{flag(option)} names axis {axis}, but {where} has none. They count from 0.")
            axis %= rank
            if port.shape[axis] < max(hop, 2):
                remedy = "a shorter hop" if port.shape[axis] > 1 else "the axis of time"
                raise EdgegenError(
                    f"Axis {axis} of {where} is too short for {flag(option)} with a hop of {hop}. "
                    f"Give {remedy}, or {LONGER_CLIP}."
                )
            # All steps are stored alike. So only counts can differ in what they stand for, and then alike in each hop.
            if not all(_repeats(end, axis, hop if port.name in counted else 1) for end in ranges.get(port.name, ())):
                raise EdgegenError(
                    f"--input-range differs along the time of {where}. Give one range for all steps. With "
                    "--input-type, a flat window may have one for each channel, if the hop is a multiple of them."
                )
            port = replace(port, time=TimeAxis(axis, hop, port.shape[axis]))
        ports.append(port)
    return ports


def _repeats(array: Array, axis: int, period: int) -> bool:
    return not array.ndim or np.array_equal(array, np.roll(array, period, axis))
