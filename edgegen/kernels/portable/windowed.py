"""Kernels that slide a window over an image."""

from math import prod
from typing import Any

from edgegen.graph import Window
from edgegen.kernels.common.geometry import geometry
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.loops import times, written_out
from edgegen.kernels.common.syntax import accumulator_type, affine, element_type, literal, rounded, saturated
from edgegen.primitives import ArgMaxPool, IntAveragePool, MaxPool, RunningPool
from edgegen.resources import render

MOST_LANES = 4  # the channels that share the loops over a window, each in a register


def max_pool(layer: Layer, op: MaxPool) -> Kernel:
    return Kernel(_windowed("max_pool", layer, op.window, MOST_LANES, lowest=literal(layer.result.format.low)))


def argmax_pool(layer: Layer, op: ArgMaxPool) -> Kernel:
    return Kernel(_windowed("argmax_pool", layer, op.window, 1))


def average_pool(layer: Layer, op: IntAveragePool) -> Kernel:
    counts = {"row": op.row_counts, "col": op.col_counts}
    tables = {axis: layer.constant(f"{axis}_counts", array) for axis, array in counts.items() if len(set(array)) > 1}
    varying = " * ".join(f"{table.name}[{axis}]" for axis, table in tables.items())
    count = affine([(varying, prod(int(array[0]) for axis, array in counts.items() if axis not in tables))])
    if tables:
        tables["reciprocals"] = layer.constant("reciprocals", op.reciprocals)
    gain = f"{tables['reciprocals'].name}[{count}]" if tables else literal(op.reciprocals[-1])
    accumulator = accumulator_type((layer.operands[0].format.max_magnitude + 1) * ((1 << op.shift) + op.window.taps))

    def value(total: str) -> str:
        return saturated(rounded(times(total, gain, accumulator), op.shift), layer.result.format, accumulator)

    body = _windowed("average_pool", layer, op.window, MOST_LANES, accumulator=accumulator, value=value)
    return Kernel(body, tuple(tables.values()))


def running_pool(layer: Layer, op: RunningPool) -> Kernel:
    shape, result = layer.operands[0].shape, layer.result.format
    body = render(
        "kernels/running_pool.c",
        largest=op.largest,
        start=literal(result.low if op.largest else 0),
        y_type=f"{result.dtype}_t",
        width=prod(shape[2:-1]),
        channels=shape[-1],
    )
    return Kernel(body)


def _windowed(template: str, layer: Layer, window: Window, most_lanes: int, **values: Any) -> str:
    return render(
        f"kernels/{template}.c",
        x_type=element_type(layer.operands[0].format),
        y_type=f"{layer.result.format.dtype}_t",
        y_channels=layer.result.shape[3],
        lanes=written_out(layer.result.shape[3], most_lanes),
        pitch=layer.pitch,
        **geometry(layer, window),
        **values,
    )
