"""The probabilities of several classes, from those that each class beats each other one."""

from dataclasses import dataclass

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Array, Format, Operation, Shape
from edgegen.primitives.base import Need, Primitive, Site, rounding_shift
from edgegen.primitives.choices import Choice

MOST_CLASSES = 256
LIMIT = (1 << WIDE_BITS) - 1  # at which every entry of the matrix saturates
PROBABILITY = Format(np.array(NARROW_BITS), 0, (1 << NARROW_BITS) - 1, known=True)


@dataclass(frozen=True)
class Pairwise(Operation):
    """The operand is [rows, pairs]: r[i, j], the probability that class i beats j, for each i < j in order.

    The result is [rows, classes]: the p that adds up to one and minimises the sum of (r[j, i] p[i] - r[i, j] p[j])².
    That is the second method of Wu, Lin and Weng (2004), which libsvm uses. With that sum written as pQp, p is in
    proportion to the y for which (Q + 1) y = 1, where 1 is all ones.
    """

    name = "coupling"
    classes: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0][0], self.classes

    def _square(self, upper: Array, lower: Array) -> Array:
        """The matrices with these values at [i, j] and at [j, i], and zeros on the diagonal."""
        matrices, (i, j) = np.zeros((*upper.shape[:-1], self.classes, self.classes), upper.dtype), self.pairs
        matrices[..., i, j], matrices[..., j, i] = upper, lower
        return matrices

    @property
    def pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.classes, 1)


@dataclass(frozen=True)
class Coupling(Pairwise, Primitive):
    @property
    def choices(self) -> Choice:
        return Choice.NONE

    def evaluate(self, *inputs: Array) -> Array:
        r = self._square(inputs[0], 1 - inputs[0])
        q = np.square(r).sum(axis=-2, keepdims=True) * np.eye(self.classes) - r * r.swapaxes(-1, -2)
        y = np.linalg.solve(q + 1, np.ones((self.classes, 1)))[..., 0]
        return y / y.sum(axis=-1, keepdims=True)

    def needs(self, site: Site) -> list[Need]:
        return [Need()]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        site.formats[0] = PROBABILITY
        return IntCoupling(self.classes), PROBABILITY


@dataclass(frozen=True)
class IntCoupling(Pairwise):
    """By Gauss-Jordan elimination. The matrix is positive definite, and its pivots lie in [1 / classes, classes]."""

    @property
    def frac_bits(self) -> int:
        return WIDE_BITS - 1 - self.classes.bit_length()

    @property
    def least_divisor(self) -> int:
        """Half the least pivot. Its reciprocal still fits."""
        return (1 << self.frac_bits) // (2 * self.classes) + 1

    def evaluate(self, *inputs: Array) -> Array:
        one, wins = 1 << self.frac_bits, inputs[0] << self.frac_bits - NARROW_BITS
        r = self._square(wins, one - wins)
        diagonal = self._times(r, r).sum(axis=-2, keepdims=True) * np.eye(self.classes, dtype=np.int64)
        q = diagonal - self._times(r, r.swapaxes(-1, -2))
        rows = np.concatenate([q + one, np.full((*q.shape[:-1], 1), one)], axis=-1)
        for i in range(self.classes):
            pivot_row = self._times(rows[..., i, :], self._reciprocal(rows[..., i, i, None]))
            rows = (rows - self._times(rows[..., i, None], pivot_row[..., None, :])).clip(-LIMIT, LIMIT)
            rows[..., i, :] = pivot_row
        y = rows[..., -1].clip(0, one)
        shares = self._times(y, self._reciprocal(y.sum(axis=-1, keepdims=True)))
        return rounding_shift(shares, self.frac_bits - NARROW_BITS)

    def _times(self, a: Array, b: Array) -> Array:
        return (a * b >> self.frac_bits).clip(-LIMIT, LIMIT)

    def _reciprocal(self, divisor: Array) -> Array:
        return (1 << 2 * self.frac_bits) // np.maximum(divisor, self.least_divisor)
