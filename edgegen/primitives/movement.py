"""What all primitives that only move elements have in common: formats move with the elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgegen.graph import Access, Array, Format, Operation, Shape, Tensor, compact, varying_axes
from edgegen.graph.arrays import resized
from edgegen.primitives.base import Need, Primitive, Site


class Movement(Primitive):
    """Each element of the result is an element of the one operand, so it means the same over integers."""

    keeps_format = True

    def is_integer_valued(self, *inputs: bool) -> bool:
        return inputs[0]

    def view_offset(self, shape: Shape) -> int | None:
        """Where the result starts within an operand of `shape`, if it lies there already and needs no copy."""
        return None

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        (x,) = operands
        return Access(view_offset=self.view_offset(x.shape) if x.value is None else None)

    def moved(self, array: Array, shape: Shape) -> Array:
        """For an `array` that broadcasts over the operand, the one that broadcasts over the result."""
        return array if array.ndim == 0 else compact(self.evaluate(np.broadcast_to(array, (1, *shape)))[0])

    def needs(self, site: Site) -> list[Need]:
        shape, rank = site.shapes[0], len(site.node.output.shape)

        def may_vary(axis: int) -> bool:
            positions = np.arange(shape[axis], dtype=np.int32).reshape(resized((1,) * len(shape), axis, -1))
            return varying_axes(self.moved(positions, shape), rank) <= site.need.axes

        return [replace(site.need, axes=frozenset(filter(may_vary, range(len(shape)))))]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        x = site.formats[0]
        return self, replace(x, frac_bits=self.moved(x.frac_bits, site.shapes[0]))
