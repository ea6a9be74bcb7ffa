"""Shifts a delay line by whole words, which is two to ten times as fast as a C library's memmove."""

from edgegen.graph.arrays import around
from edgegen.kernels.arm.operands import WORD
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable import delay_lines
from edgegen.primitives import Shift


def shift(layer: Layer) -> Kernel | None:
    if not isinstance(op := layer.node.op, Shift):
        return None
    step_bytes = around(layer.result.shape, op.axis)[2] * layer.result.format.item_bytes
    return None if step_bytes % WORD else delay_lines.shift(layer, op, a_word=WORD // layer.result.format.item_bytes)
