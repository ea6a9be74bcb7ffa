"""The matrix product of two activations, as in attention."""

from dataclasses import dataclass
from math import prod

import numpy as np

from edgegen.graph import NARROW_BITS, Array, Format, Operation, Shape
from edgegen.primitives.accumulator import INT32_MAX
from edgegen.primitives.base import Need, Primitive, Site, rounding_shift

# Neither operand is known in advance, so the proof takes both at full scale. These widths allow parts of 8 terms.
OPERAND_BITS = (14, 13)
MAX_SHIFT = 30


class RowProducts(Operation):
    """[batch, m, k] and [batch, n, k] give [batch, m, n]: each row of the one times each row of the other."""

    name = "matmul"

    def shape(self, *inputs: Shape) -> Shape:
        return (*inputs[0][:2], inputs[1][1])

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].astype(np.float64) @ inputs[1].swapaxes(-1, -2).astype(np.float64)

    def macs(self, *inputs: Shape) -> int:
        return prod(inputs[0]) * inputs[1][1]


@dataclass(frozen=True)
class MatMul(RowProducts, Primitive):
    saturates = True

    def needs(self, site: Site) -> list[Need]:
        return [Need(bits) for bits in OPERAND_BITS]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        if (
            site.formats[0].max_magnitude * site.formats[1].max_magnitude > INT32_MAX // 2
        ):  # kernels add two products at once
            site.formats[1] = site.formats[1].with_frac_bits(site.formats[1].frac_bits - 1)
        a, b = site.formats
        exact = int(a.frac_bits + b.frac_bits)
        result = site.coarsened(site.fit(bits=min(site.need.bits, NARROW_BITS)), np.array(exact))
        shift = exact - int(result.frac_bits)
        if shift > MAX_SHIFT:
            result, shift = site.clipped(Format.of(exact - MAX_SHIFT, NARROW_BITS)), MAX_SHIFT
        terms, largest = site.shapes[0][2], max(a.max_magnitude * b.max_magnitude, 1)
        fits = terms * largest + (1 << shift) <= INT32_MAX
        return IntMatMul(shift, None if fits else INT32_MAX // largest), result


@dataclass(frozen=True)
class IntMatMul(RowProducts):
    """The exact sum with a rounding shift. `part` is as in a convolution."""

    shift: int
    part: int | None

    def evaluate(self, *inputs: Array) -> Array:
        return rounding_shift(super().evaluate(*inputs).astype(np.int64), self.shift)

    def details(self) -> str:
        return "" if self.part is None else f"in parts of {self.part}"
