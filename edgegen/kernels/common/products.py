"""Two ways to a product of more than 32 bits that need no 64-bit shift."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgegen.graph import Array
from edgegen.kernels.common.kernel import Layer
from edgegen.kernels.common.saturation import unsaturated_range
from edgegen.primitives import IntProduct
from edgegen.primitives.accumulator import INT32_MAX

HALF_BITS = 16


class Raising(NamedTuple):
    """For an instruction that gives a product's rounded upper word: how far each factor must move left for that."""

    smaller: int  # the operand that has more bits to spare
    of_smaller: Array
    of_larger: int

    @staticmethod
    def of(layer: Layer, op: IntProduct) -> Raising | None:
        room = [31 - max(x.format.high, ~x.format.low).bit_length() for x in layer.operands]
        smaller, needed = room.index(max(room)), 32 - op.shift
        of_larger = max(int(needed.max()) - room[smaller], 0)
        fits = of_larger <= min(room[1 - smaller], needed.min())
        return Raising(smaller, np.asarray(needed - of_larger), of_larger) if fits else None


def wide_factor(layer: Layer, op: IntProduct) -> int | None:
    """Which operand is an int32 to be cut into halves, if their products with an int16 can be joined in 32 bits.

    The product is upper * 2**16 + lower. A shift of more than HALF_BITS first moves `lower` down to `upper`.
    A smaller one moves `upper` up instead.
    """
    wide = [index for index, x in enumerate(layer.operands) if x.format.is_wide]
    if len(wide) != 1 or op.shift.max() > HALF_BITS + 30:
        return None
    if op.shift.min() > HALF_BITS:
        return wide[0]
    low, high = unsaturated_range(layer)
    return wide[0] if not op.shift.ndim and max(-low, high) + (1 << 31 >> int(op.shift)) <= INT32_MAX else None
