"""A global pooling that takes its operand a few rows at a time, so that the operand need never exist whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import SAME_ROW, Access, Array, Operation, Shape, Tensor


@dataclass(frozen=True)
class RunningPool(Operation):
    """The exact sum of each channel over all pixels, or the largest value.

    Its `first` and `last` count the rows of its operand, which must come in order. `y` holds the result so far.
    """

    name = "running_pool"
    largest: bool

    def shape(self, *inputs: Shape) -> Shape:
        return 1, 1, inputs[0][-1]

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access((SAME_ROW,), accumulates=True)

    def evaluate(self, *inputs: Array) -> Array:
        pixels = inputs[0].reshape(len(inputs[0]), 1, -1, inputs[0].shape[-1])
        return np.asarray(pixels.max(2, keepdims=True) if self.largest else pixels.sum(2, keepdims=True))

    def details(self) -> str:
        return "max" if self.largest else "sum"
