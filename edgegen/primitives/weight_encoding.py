"""How a layer's weights are stored. The quantizer picks one encoding for each layer, and every kernel follows it.

Weights are either stored in the type that kernels multiply, or they are *coded*. Then each filter has a *step*, and
each of its weights is a small integer, its *level*, times that step:

    weights 1200 -600 0 900    =    step 300  x  levels 4 -2 0 3

Flash holds the step, and each level in as few bits as the encoding says. The arithmetic is that of the int16 weights.
"""

from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array

CODED_WIDTHS = range(2, 16)


@dataclass(frozen=True)
class WeightEncoding:
    bits: int  # that a weight takes in flash
    dtype: str = "int16"  # in which the kernels multiply it
    is_lossless: bool = False  # the model's own weights are levels times steps, as a quantized file's are
    step_frac_bits: int = 0  # a weight is level * step / 2**step_frac_bits, rounded

    @property
    def is_coded(self) -> bool:
        return self.bits < 8 * self.item_bytes

    @property
    def is_narrow(self) -> bool:
        return self.bits < 16

    @property
    def shifts_by_filter(self) -> bool:
        """Each filter has its own shift if its weights are bytes, or must be exact multiples of its levels."""
        return self.item_bytes == 1 or (self.is_lossless and not self.step_frac_bits)

    @property
    def largest(self) -> int:
        """The largest magnitude of a weight before it is rounded. Rounding to a coarse step may double it."""
        return (1 << 8 * self.item_bytes - (2 if self.is_coded and not self.is_lossless else 1)) - 1

    @property
    def levels(self) -> tuple[int, int]:
        """The lowest and the highest that rounding may choose."""
        highest = (1 << self.bits - 1) - 1
        return -highest - self.is_coded, highest

    @property
    def item_bytes(self) -> int:
        """Of a weight as a kernel reads it."""
        return np.dtype(self.dtype).itemsize

    def stored_bytes(self, weights: int) -> int:
        return -(-weights * self.bits // 8)

    def weights_of(self, levels: Array, steps: Array) -> Array:
        """`levels` has a row for each filter."""
        products = levels.astype(np.int64) * steps.astype(np.int64)[:, None]
        return (products + (1 << self.step_frac_bits >> 1)) >> self.step_frac_bits

    def levels_of(self, weights: Array, steps: Array) -> Array:
        """The inverse of `weights_of`. Where several levels give one weight, it is the level nearest to zero."""
        unit, sizes = 1 << self.step_frac_bits, np.abs(weights.astype(np.int64))
        least_product = np.maximum(sizes * unit - (unit >> 1) + ((weights < 0) & (unit > 1)), 0)
        return np.sign(weights) * np.sign(steps)[:, None] * -(-least_product // np.abs(steps)[:, None])


INT8, INT16, INT32 = WeightEncoding(8, "int8"), WeightEncoding(16), WeightEncoding(32, "int32")
