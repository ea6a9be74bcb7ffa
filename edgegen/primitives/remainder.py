"""The remainder of an integer by a constant, such as a position in a ring buffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import WIDE_BITS, Array, Format, Operation, compact
from edgegen.primitives.base import Elementwise, Need, Primitive, Site


@dataclass(frozen=True, eq=False)
class Remainder(Elementwise, Primitive):
    """It is exact for any operand, and owes nothing to calibration. So it is its own integer operation.

    The result has the divisor's sign, as in Python. If it `truncates`, it has the operand's, as in C.
    """

    name = "remainder"
    divisor: Array
    truncates: bool = False

    @staticmethod
    def by(divisor: Array, *, truncates: bool = False) -> Remainder:
        """A divisor of zero leaves no remainder, as in numpy."""
        divisor = np.where(divisor == 0, 1, divisor.astype(np.float64).clip(-(1 << WIDE_BITS), 1 << WIDE_BITS))
        return Remainder(compact(divisor.astype(np.int64)), truncates)

    def evaluate(self, *inputs: Array) -> Array:
        return (np.fmod if self.truncates else np.mod)(inputs[0], self.divisor)

    def constants(self) -> dict[str, Array]:
        return {"divisor": self.divisor}

    def with_constants(self, change: Callable[[Array], Array]) -> Remainder:
        return replace(self, divisor=compact(change(self.divisor)))

    def is_integer_valued(self, *inputs: bool) -> bool:
        return inputs[0]

    def needs(self, site: Site) -> list[Need]:
        return [Need(WIDE_BITS, any_type=True)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        if site.formats[0].frac_bits != 0:
            site.formats[0] = Format.of(0, WIDE_BITS)
        ends = self.divisor - np.sign(self.divisor)
        ends = np.stack([ends, -ends if self.truncates else 0 * ends])
        return self, Format.integers(int(ends.min()), int(ends.max()))
