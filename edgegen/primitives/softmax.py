"""Softmax along an axis, in 32-bit arithmetic with one division for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import e, log2

import numpy as np

from edgegen.graph import NARROW_BITS, Access, Array, Format, Operation, Shape, Tensor
from edgegen.primitives.base import AxisPrimitive, Need, Site, multiplier_and_shift, rounding_shift
from edgegen.primitives.choices import Choice

EXPONENT_FRAC_BITS = 14
SEGMENT_BITS = 6
# 2**-t for t in [0, 1], with 16 fraction bits and one short of overflowing them.
POWERS = np.minimum(np.rint(65536 * 2 ** -np.linspace(0, 1, (1 << SEGMENT_BITS) + 1)), 65535).astype(np.int64)
HALVINGS = 17  # after which a term is zero
LONGEST_ROW = 1 << 17


@dataclass(frozen=True, eq=False)
class Softmax(AxisPrimitive):
    name = "softmax"

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        terms = np.exp(inputs[0] - inputs[0].max(self.axis + 1, keepdims=True))
        return terms / terms.sum(self.axis + 1, keepdims=True)

    @property
    def choices(self) -> Choice:
        return Choice.NONE

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        shares = (self.evaluate(*exact) + self.evaluate(*ours)) / 2
        return [shares * (gradient - (gradient * shares).sum(self.axis + 1, keepdims=True))]

    def needs(self, site: Site) -> list[Need]:
        return [Need(any_type=True)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        halvings_per_step = min(float(site.formats[0].scale) * log2(e), HALVINGS)
        farthest = int(min(np.ceil(HALVINGS / halvings_per_step), site.formats[0].high - site.formats[0].low))
        dropped = max(0, farthest.bit_length() - 16)
        multiplier, shift = multiplier_and_shift(halvings_per_step * 2.0 ** (EXPONENT_FRAC_BITS + dropped), 15)
        if shift > 31:
            multiplier, shift = multiplier >> (shift - 31), 31
        bits = min(site.need.bits, NARROW_BITS)
        op = IntSoftmax(self.axis, farthest, dropped, multiplier, shift, bits)
        return op, replace(Format.of(bits, bits, signed=False), known=True)


@dataclass(frozen=True)
class IntSoftmax(Operation):
    """Each term is 2**-t, where t = (min(distance below the largest, farthest) >> dropped) * multiplier >> shift."""

    name = "softmax"
    axis: int
    farthest: int
    dropped: int
    multiplier: int
    shift: int
    frac_bits: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(mixes=(self.axis,), in_place=(0,))

    def evaluate(self, *inputs: Array) -> Array:
        distance = np.minimum(inputs[0].max(self.axis + 1, keepdims=True) - inputs[0], self.farthest)
        terms = _power_of_half((distance >> self.dropped) * self.multiplier >> self.shift)
        total = terms.sum(self.axis + 1, keepdims=True)
        excess = np.maximum(np.frexp(total)[1] - 16, 0)
        reciprocal = (1 << 31) // (total >> excess)
        shares = rounding_shift(terms * reciprocal >> excess, 31 - self.frac_bits)
        return np.minimum(shares, (1 << self.frac_bits) - 1)

    def details(self) -> str:
        return f"axis {self.axis}"


def _power_of_half(t: Array) -> Array:
    """2**-t with 15 fraction bits."""
    rest_bits = EXPONENT_FRAC_BITS - SEGMENT_BITS
    segment, rest = (t >> rest_bits) % (1 << SEGMENT_BITS), t % (1 << rest_bits)
    power = POWERS[segment] - ((POWERS[segment] - POWERS[segment + 1]) * rest >> rest_bits)
    return np.minimum(rounding_shift(power, np.minimum(t >> EXPONENT_FRAC_BITS, HALVINGS) + 1), 32767)
