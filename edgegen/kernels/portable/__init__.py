"""Plain C99 kernels for every integer operation. Each fast kernel equals its twin here in every bit."""

from collections.abc import Callable
from typing import Any

from edgegen import primitives
from edgegen.kernels.common.kernel import InstructionSet, Kernel, Layer
from edgegen.kernels.portable import (
    along_axis,
    bands,
    copies,
    delay_lines,
    elementwise,
    fourier,
    fused,
    tables,
    windowed,
)

_KERNELS: dict[type, Callable[[Layer, Any], Kernel]] = {
    primitives.Advance: delay_lines.advance,
    primitives.ArgMax: along_axis.argmax,
    primitives.Concat: copies.concat,
    primitives.Extreme: along_axis.extreme,
    primitives.Feed: copies.feed,
    primitives.Fused: fused.fused,
    primitives.Gather: along_axis.gather,
    primitives.IntAveragePool: windowed.average_pool,
    primitives.IntConv: lambda layer, op: bands.banded_conv(layer) or windowed.conv(layer, op),
    primitives.IntFourier: fourier.fourier,
    primitives.IntMagnitude: bands.magnitude,
    primitives.IntMatMul: along_axis.matmul,
    primitives.IntProduct: elementwise.product,
    primitives.IntResample: along_axis.resample,
    primitives.IntSoftmax: along_axis.softmax,
    primitives.IntStepFunction: elementwise.step,
    primitives.IntSum: elementwise.weighted_sum,
    primitives.IntTotal: along_axis.total,
    primitives.MaxPool: windowed.max_pool,
    primitives.Rearrange: copies.rearrange,
    primitives.RingRead: delay_lines.ring_read,
    primitives.RingWrite: delay_lines.ring_write,
    primitives.RunningPool: windowed.running_pool,
    primitives.Select: elementwise.select,
    primitives.Shift: delay_lines.shift,
    primitives.Slice: copies.slice_,
    primitives.Table: tables.table,
}


def portable_kernel(layer: Layer) -> Kernel:
    return _KERNELS[type(layer.node.op)](layer, layer.node.op)


PORTABLE = InstructionSet("PORTABLE", "1", (portable_kernel,))
