"""A global pooling that takes its operand a few rows at a time, so that the operand need never exist whole."""

from dataclasses import dataclass
from math import prod

import numpy as np

from edgegen.graph import Array, Operation, Shape
from edgegen.kernels.kernel import Kernel, Layer
from edgegen.kernels.syntax import literal
from edgegen.resources import render


@dataclass(frozen=True)
class RunningPool(Operation):
    """The exact sum of each channel over all pixels, or the largest value.

    Its `first` and `last` count the rows of its operand, which must come in order. `y` holds the result so far.
    """

    name = "running_pool"
    largest: bool

    def shape(self, *inputs: Shape) -> Shape:
        return 1, 1, inputs[0][-1]

    def evaluate(self, *inputs: Array) -> Array:
        pixels = inputs[0].reshape(len(inputs[0]), 1, -1, inputs[0].shape[-1])
        return np.asarray(pixels.max(2, keepdims=True) if self.largest else pixels.sum(2, keepdims=True))

    def details(self) -> str:
        return "max" if self.largest else "sum"


def running_pool_kernel(layer: Layer) -> Kernel | None:
    if not isinstance(op := layer.node.op, RunningPool):
        return None
    shape, result = layer.operands[0].shape, layer.result.format
    sizes = {"width": prod(shape[2:-1]), "channels": shape[-1]}
    start = literal(result.low * op.largest)
    return Kernel(
        render("kernels/running_pool.c", largest=op.largest, start=start, y_type=f"{result.dtype}_t", **sizes)
    )
