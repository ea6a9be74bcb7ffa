"""Shares the accumulator's 31 bits between a convolution's inputs and its weights, by estimating the noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgegen.graph import NARROW_BITS, Array, Format
from edgegen.primitives.accumulator import Extremes

WEIGHT_MAX = (1 << 15) - 1
PARTS = (2048, 512, 128, 32, 8)  # the lengths that a sum may be cut into
# However still an input was in the samples, it is taken to move by this share of its range.
LEAST_SPREAD = 1 / 128
# A power-of-two scale wastes half a bit on average.
POWER_OF_TWO_LOSS = 2**0.5


@dataclass(frozen=True)
class NoiseModel:
    """A layer whose inputs are scaled to span [-1, 1], or [0, 1] unless `signed`. Arrays go by filter."""

    weights: Array  # [filters, terms]
    spread: Array  # the summed variance of the inputs of a sum
    result_bound: Array  # the range of the result, against which each filter's noise counts
    signed: bool
    is_cut: bool

    def best_bits(self) -> int:
        """The magnitude bits of the input that give the least noise."""
        return min(range(NARROW_BITS, 7, -1), key=lambda bits: self._noise(bits, self._parts[-1]))

    def longest_part(self, bits: int) -> int | None:
        """How many terms of a cut sum to add in 32 bits. Shorter parts take longer, so they must halve the noise."""
        if not self.is_cut:
            return None
        least = self._noise(bits, self._parts[-1])
        return next(part for part in self._parts if self._noise(bits, part) <= 2 * least)

    def best_shift(self, accumulator_frac_bits: Array, result: Format) -> int:
        """The layer's one shift, where each filter gives up bits of either its result or its weights to meet it."""
        input_steps = self.spread * 4.0**NARROW_BITS

        def noise(shift: int) -> float:
            step = np.ldexp(1.0, -np.minimum(result.frac_bits.reshape(-1), accumulator_frac_bits - shift))
            return float(((step / self.result_bound) ** 2 * (1 + input_steps * 4.0**-shift)).sum())

        return min(range(31), key=noise)

    def narrow_noise(self, weight_bits: int, input_bits: int) -> float:
        """If each filter's largest weight fills `weight_bits`."""
        return self._noise_of_steps(input_bits, np.abs(self.weights).max(axis=1) * 2.0 ** (1 - weight_bits))

    @cached_property
    def _parts(self) -> list[int]:
        terms = self.weights.shape[1]
        return [terms, *([part for part in PARTS if 2 * part <= terms] or [2])] if self.is_cut else [terms]

    @cached_property
    def _largest_sums(self) -> dict[int, Array]:
        return {}

    @cached_property
    def _gain(self) -> Array:
        return np.einsum("ft,ft->f", self.weights, self.weights)

    @cached_property
    def _finest_weight_step(self) -> Array:
        return np.abs(self.weights).max(axis=1) / WEIGHT_MAX

    def _noise(self, bits: int, part: int) -> float:
        if part not in self._largest_sums:
            self._largest_sums[part] = Extremes.of(self.weights, -1.0 if self.signed else 0.0, 1.0).part(part)
        weight_step = POWER_OF_TWO_LOSS * np.maximum(
            self._largest_sums[part] * 2.0 ** (bits - 31), self._finest_weight_step
        )
        return self._noise_of_steps(bits, weight_step)

    def _noise_of_steps(self, bits: int, weight_step: Array) -> float:
        return float(((self._gain * 4.0**-bits + self.spread * weight_step**2) / self.result_bound**2).sum() / 12)
