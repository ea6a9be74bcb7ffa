"""Softmax along an axis, in 32-bit arithmetic with one division for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import e, log2

import numpy as np

from edgegen.graph import NARROW_BITS, Access, Array, Format, Operation, Shape, Tensor
from edgegen.primitives.base import AxisPrimitive, Need, Site, multiplier_and_shift, rounding_shift
from edgegen.primitives.choices import Choice

# 32767 * 2**-t is a cubic in t / 2, within 0.02% for t in [0, 1). Its coefficients start with the highest power's.
CUBIC = (-10424, 30303, -45317, 32767)
FRACTION_BITS = 15  # of t. Each step of the cubic shifts by 16, which takes one instruction on most cores.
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
        halvings = halvings_per_step * 2.0**dropped
        point = int(np.clip(multiplier_and_shift(halvings, 15)[1], FRACTION_BITS + 1, 31))
        bits = min(site.need.bits, NARROW_BITS)
        op = IntSoftmax(self.axis, farthest, dropped, round(halvings * 2.0**point), point, bits)
        return op, replace(Format.of(bits, bits, signed=False), known=True)


@dataclass(frozen=True)
class IntSoftmax(Operation):
    """Each term is 2**-t, where t = (min(distance below the largest, farthest) >> dropped) * multiplier / 2**point.

    The terms are then multiplied by a reciprocal of their total, which has 16 more fraction bits than the result.
    """

    name = "softmax"
    axis: int
    farthest: int
    dropped: int
    multiplier: int
    point: int
    frac_bits: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(mixes=(self.axis,), in_place=(0,))

    def evaluate(self, *inputs: Array) -> Array:
        distance = np.minimum(inputs[0].max(self.axis + 1, keepdims=True) - inputs[0], self.farthest)
        terms = _power_of_half((distance >> self.dropped) * self.multiplier, self.point)
        total = terms.sum(self.axis + 1, keepdims=True)
        reciprocal = np.minimum((self.dividend + (total >> 1)) // total, self.largest_reciprocal)
        return rounding_shift(terms * reciprocal, 16)

    @property
    def dividend(self) -> int:
        return 1 << self.frac_bits + 16

    @property
    def largest_reciprocal(self) -> int:
        """With it, a term that is the whole total gives the result's highest value."""
        return (2 << self.frac_bits) - 1

    def details(self) -> str:
        return f"axis {self.axis}"


def _power_of_half(t: Array, point: int) -> Array:
    """32767 * 2**-t, where t has `point` fraction bits."""
    fraction, power = (t >> point - FRACTION_BITS) % (1 << FRACTION_BITS), np.array(0)
    for coefficient in CUBIC:
        power = coefficient + (power * fraction >> 16)
    return rounding_shift(power, np.minimum(t >> point, HALVINGS))
