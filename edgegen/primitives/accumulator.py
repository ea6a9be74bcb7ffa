"""The proof that a weighted sum cannot overflow, whatever its inputs hold."""

from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array

INT32_MAX = (1 << 31) - 1
MAX_SHIFT, MAX_LONG_SHIFT = 30, 56  # of a sum of products: with int16 factors, and with int32 ones


def factor_bits(terms: int) -> int:
    """How many magnitude bits both factors may have, for a sum of `terms` products to fit 64 bits."""
    return (62 - terms.bit_length()) // 2


@dataclass(frozen=True)
class Extremes:
    """The most that each term of each sum can add (`up`) and take away (`down`), as [sums, terms].

    Zero is always among a term's values, since a tap on padding is left out. So these also bound every
    partial sum, in every order.
    """

    up: Array
    down: Array

    @staticmethod
    def of(weights: Array, low: float, high: float) -> "Extremes":
        """For inputs in [low, high]."""
        at_low, at_high = weights * min(low, 0), weights * max(high, 0)
        return Extremes(np.maximum(at_low, at_high), -np.minimum(at_low, at_high))

    def total(self) -> Array:
        """The largest magnitude of each sum."""
        return np.maximum(self.up.sum(axis=1), self.down.sum(axis=1))

    def part(self, length: int) -> Array:
        """The largest magnitude of any `length` consecutive terms, so that a kernel may cut where it likes."""
        if length >= self.up.shape[1]:
            return self.total()
        running = [np.pad(side, ((0, 0), (1, 0))).cumsum(axis=1) for side in (self.up, self.down)]
        return np.maximum(*((total[:, length:] - total[:, :-length]).max(axis=1) for total in running))
