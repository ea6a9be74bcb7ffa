"""The last steps of a signal, kept in the state: in order, or in a ring whose steps stay where they are written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Access, Array, Format, Operation, Shape, Tensor
from edgegen.graph.arrays import resized
from edgegen.primitives.base import AxisPrimitive, Need, Site


@dataclass(frozen=True, eq=False)
class Shift(AxisPrimitive):
    """The operands are a delay line, oldest step first, and new steps, which push out as many old ones."""

    name = "shift"
    keeps_format = True

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        line, new = inputs
        _, kept = np.split(line, [new.shape[self.axis + 1]], self.axis + 1)
        return np.concatenate([kept, new], self.axis + 1)

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(in_place=(0,))

    def is_integer_valued(self, *inputs: bool) -> bool:
        return all(inputs)

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        of_kept, of_new = np.split(gradient, [-exact[1].shape[self.axis + 1]], self.axis + 1)
        return [np.concatenate([np.zeros_like(of_new), of_kept], self.axis + 1), of_new]

    def needs(self, site: Site) -> list[Need]:
        return [site.need.without(self.axis), Need.anything(site.shapes[1], site.need.bits)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        """The new steps take the line's format, so that the old ones are never converted."""
        site.formats[1] = site.formats[0]
        return self, site.formats[0]


@dataclass(frozen=True, eq=False)
class AdvanceHeads(Operation):
    """Moves the heads of the rings on. A ring's head is the slot of its oldest step."""

    name = "advance"
    hops: tuple[int, ...]
    lengths: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray((inputs[0] + self.hops) % self.lengths)

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(in_place=(0,))

    def details(self) -> str:
        return "the rings"


@dataclass(frozen=True, eq=False)
class RingOperation(Operation):
    """Its first two operands are a ring along `axis` and the heads of all rings, of which `head` is its own."""

    axis: int
    head: int

    def slots(self, ring: Array, heads: Array, steps: Array) -> Array:
        """Where the ring holds `steps`, counted from the oldest, as indices for `take_along_axis`."""
        slots = (heads[:, self.head, None] + steps) % ring.shape[self.axis + 1]
        return slots.reshape(len(slots), *resized((1,) * (ring.ndim - 1), self.axis, -1))

    def details(self) -> str:
        return f"axis {self.axis}"


@dataclass(frozen=True, eq=False)
class RingWrite(RingOperation):
    """Stores its third operand as the ring's newest steps."""

    name = "ring_write"

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        (ring, heads, new), written = inputs, inputs[0].copy()
        np.put_along_axis(written, self.slots(ring, heads, np.arange(-new.shape[self.axis + 1], 0)), new, self.axis + 1)
        return written

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(in_place=(0,))


@dataclass(frozen=True, eq=False)
class RingRead(RingOperation):
    """Copies `steps`, counted from the oldest, out of the ring."""

    name = "ring_read"
    steps: Array

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, len(self.steps))

    def evaluate(self, *inputs: Array) -> Array:
        return np.take_along_axis(inputs[0], self.slots(inputs[0], inputs[1], self.steps), self.axis + 1)
