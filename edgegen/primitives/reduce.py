"""Reductions along an axis, which keep it with size one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Access, Array, Format, Operation, Shape, Tensor, compact
from edgegen.graph.arrays import resized
from edgegen.primitives.accumulator import factor_bits
from edgegen.primitives.base import AxisPrimitive, Need, Site, multiplier_and_shift, rounding_shift
from edgegen.primitives.choices import Choice


@dataclass(frozen=True, eq=False)
class Extreme(AxisPrimitive):
    """The largest element, or the smallest."""

    name = "extreme"
    keeps_format = True
    largest: bool = True

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, 1)

    def evaluate(self, *inputs: Array) -> Array:
        return (np.max if self.largest else np.min)(inputs[0], self.axis + 1, keepdims=True)

    def is_integer_valued(self, *inputs: bool) -> bool:
        return inputs[0]

    def details(self) -> str:
        return f"{'max' if self.largest else 'min'} axis {self.axis}"

    def needs(self, site: Site) -> list[Need]:
        return [site.need.without(self.axis)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        return self, site.formats[0]


@dataclass(frozen=True, eq=False)
class Total(AxisPrimitive):
    """gain * the sum of the elements, or of their squares."""

    name = "total"
    saturates = True
    gain: float = 1.0
    squares: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, 1)

    def evaluate(self, *inputs: Array) -> Array:
        return self.gain * (inputs[0] ** 2 if self.squares else inputs[0]).sum(self.axis + 1, keepdims=True)

    def is_integer_valued(self, *inputs: bool) -> bool:
        return inputs[0] and self.gain == 1

    def details(self) -> str:
        return f"{'of squares ' if self.squares else ''}axis {self.axis} times {self.gain:.6g}"

    @property
    def choices(self) -> Choice:
        return Choice.WIDE_RESULT | Choice.WIDE_OPERANDS if self.squares else Choice.WIDE_RESULT

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        slope = exact[0] + ours[0] if self.squares else np.ones(exact[0].shape)
        return [gradient * self.gain * slope]

    def needs(self, site: Site) -> list[Need]:
        if self.squares:
            return [Need(WIDE_BITS, any_type=True) if Choice.WIDE_OPERANDS in site.choices else Need()]
        channels = {len(site.shapes[0]) - 1} - {self.axis} if site.varies_by_channel else set()
        return [
            Need(
                max(site.need.bits, NARROW_BITS),
                True,
                frozenset(channels),
            )
        ]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        x, count = site.formats[0], site.shapes[0][self.axis]
        if self.squares:
            site.formats[0] = x = x.within(factor_bits(count))
            x = Format(compact(2 * x.frac_bits), 0, x.max_magnitude**2)
        exact = x.frac_bits if self.gain == 1 else None
        ends = [bound * count * self.gain for bound in x.real_range]
        result = site.fit((np.minimum(*ends), np.maximum(*ends)), by_channel=not x.is_uniform, exact_frac_bits=exact)
        # One multiplier serves all channels, so their formats keep the distances that they have in the operand.
        largest, ceiling = x.max_magnitude * count, None
        if self.squares and site.formats[0].is_wide and self.gain > 0:
            # Sums that saturate the result anyway are capped first, which leaves the small ones their low bits.
            ceiling = largest = min(largest, int((2 * result.real_range[1] / self.gain / x.scale).max()) + 1)
        dropped = max(0, largest.bit_length() - 40)
        gained = min(int((result.frac_bits - x.frac_bits).min()), int(20 - dropped - np.log2(abs(self.gain) or 1)))
        result = site.clipped(
            replace(site.coarsened(result, x.frac_bits + gained), frac_bits=compact(x.frac_bits + gained))
        )
        multiplier, shift = multiplier_and_shift(self.gain * 2.0 ** (gained + dropped), 21)
        return IntTotal(self.axis, self.squares, dropped, multiplier, shift, ceiling), result


@dataclass(frozen=True)
class IntTotal(Operation):
    """(the exact sum, at most `ceiling`, >> dropped) * multiplier, with a rounding shift."""

    name = "total"
    axis: int
    squares: bool
    dropped: int
    multiplier: int
    shift: int
    ceiling: int | None = None

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, 1)

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(mixes=(self.axis,))

    def evaluate(self, *inputs: Array) -> Array:
        total = (inputs[0] ** 2 if self.squares else inputs[0]).sum(self.axis + 1, keepdims=True)
        total = total if self.ceiling is None else np.minimum(total, self.ceiling)
        return rounding_shift((total >> self.dropped) * self.multiplier, self.shift)

    def details(self) -> str:
        return f"{'of squares ' if self.squares else ''}axis {self.axis}"
