"""The magnitudes of a spectrum, or the roots of its power in bands.

The powers of real audio span more than 32 bits and their roots do not, so no power is ever stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import WIDE_BITS, Access, Array, Format, Operation, Shape, Tensor
from edgegen.graph.formats import frac_bits_for
from edgegen.primitives.base import Need, Primitive, Site, rounding_shift, same_rows

WEIGHT_BITS = 16  # that a weighted power loses again
LARGEST_WEIGHT, LARGEST_WEIGHT_SUM = 1 << 15, 3 << 16  # of a band, so that its power fits 63 bits
LARGEST_POWER = (1 << 2 * WIDE_BITS) - 1
# The roots of 2**30 to 2**32 in steps of 2**24, less the first of them.
ROOTS = np.rint(np.sqrt(np.arange(64, 257) * 2.0**24)).astype(np.int64) - (1 << 15)


@dataclass(frozen=True, eq=False)
class BandNorms(Operation):
    """y[f] = sqrt(sum(bands[f] * |x|**2)), where the last axis of x has real and imaginary parts in turn.

    Without `bands`, y = |x|.
    """

    name = "magnitude"
    bands: Array | None = None

    def shape(self, *inputs: Shape) -> Shape:
        return *inputs[0][:-1], inputs[0][-1] // 2 if self.bands is None else len(self.bands)

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(same_rows(operands, result), mixes=(len(result.shape) - 1,))

    def details(self) -> str:
        return "" if self.bands is None else f"in {len(self.bands)} bands"


def _powers(x: Array) -> Array:
    return x[..., ::2] ** 2 + x[..., 1::2] ** 2


@dataclass(frozen=True, eq=False)
class Magnitude(BandNorms, Primitive):
    def evaluate(self, *inputs: Array) -> Array:
        powers = _powers(inputs[0])
        return np.sqrt(powers if self.bands is None else powers @ self.bands.T)

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        both = self.evaluate(*exact) + self.evaluate(*ours)
        of_powers = gradient / np.where(both > 0, both, np.inf)
        of_powers = of_powers if self.bands is None else of_powers @ self.bands
        return [np.repeat(of_powers, 2, axis=-1) * (exact[0] + ours[0])]

    def needs(self, site: Site) -> list[Need]:
        return [Need(WIDE_BITS, any_type=True)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        site.formats[0] = x = site.formats[0].widened()
        result = replace(Format.of(x.frac_bits, WIDE_BITS, signed=False), known=x.known)
        if self.bands is None:
            return IntMagnitude(), result
        # A weight of at most a half keeps a band of a Fourier transform within the range of one bin.
        bits = min(
            frac_bits_for(self.bands.max(), LARGEST_WEIGHT),
            frac_bits_for(self.bands.sum(axis=1).max(), LARGEST_WEIGHT_SUM),
        )
        gained = int(bits - WEIGHT_BITS) // 2
        bands = np.rint(np.ldexp(self.bands, WEIGHT_BITS + 2 * gained)).astype(np.int64)
        return IntMagnitude(bands), replace(result, frac_bits=np.asarray(x.frac_bits + gained))


@dataclass(frozen=True, eq=False)
class IntMagnitude(BandNorms):
    """The upper and the lower 32 bits of the powers are weighted apart, and so exactly."""

    def evaluate(self, *inputs: Array) -> Array:
        powers = _powers(inputs[0])
        if self.bands is not None:
            weights = self.bands.T.astype(np.float64)  # which holds these sums exactly
            upper, lower = ((part @ weights).astype(np.int64) for part in np.divmod(powers, 1 << 32))
            powers = (upper << 32 - WEIGHT_BITS) + (lower >> WEIGHT_BITS)
        return long_root(powers)


def long_root(powers: Array) -> Array:
    """To 16 significant bits, and below 2**30. `runtime_c/long_root.h` is its twin."""
    powers = np.minimum(powers, LARGEST_POWER)
    quarterings = np.searchsorted(1 << 2 * np.arange(WIDE_BITS), np.maximum(powers, 1), "right")
    upper = powers << 2 * (31 - quarterings) >> 30  # from 2**30 up to 2**32
    segment, along = np.maximum((upper >> 24) - 64, 0), upper >> 9 & 0x7FFF
    root = (ROOTS[segment] + (1 << 15) << 15) + np.diff(ROOTS)[segment] * along
    return np.where(powers > 0, rounding_shift(root, 31 - quarterings), 0)
