"""The position of the largest or smallest element along an axis."""

from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array, Format, Operation, Shape
from edgegen.graph.arrays import resized
from edgegen.primitives.base import AxisPrimitive, Need, Site


@dataclass(frozen=True, eq=False)
class ArgMax(AxisPrimitive):
    """Of equal elements the first counts, or the `last`."""

    name = "argmax"
    largest: bool = True
    last: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, 1)

    def evaluate(self, *inputs: Array) -> Array:
        x, axis = inputs[0] if self.largest else -inputs[0], self.axis + 1
        if self.last:
            return (x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=True)).astype(x.dtype)
        return x.argmax(axis, keepdims=True).astype(x.dtype)

    def is_integer_valued(self, *inputs: bool) -> bool:
        return True

    def details(self) -> str:
        return f"axis {self.axis}{'' if self.largest else ' smallest'}{' last' if self.last else ''}"

    def needs(self, site: Site) -> list[Need]:
        return [Need.anything(site.shapes[0]).without(self.axis)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        return self, Format.integers(0, site.shapes[0][self.axis] - 1)
