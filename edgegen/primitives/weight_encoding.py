"""How a layer's weights are stored. The quantizer picks one encoding for each layer, and every kernel follows it."""

from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array


@dataclass(frozen=True)
class WeightEncoding:
    bits: int  # that a weight takes in flash
    dtype: str  # in which the kernels multiply it

    @property
    def largest(self) -> int:
        """The largest magnitude of a weight."""
        return (1 << self.bits - 1) - 1

    @property
    def is_narrow(self) -> bool:
        """Narrow weights have too few bits to share one shift, so each filter gets its own."""
        return self.bits < 16

    @property
    def item_bytes(self) -> int:
        """Of a weight as a kernel reads it."""
        return np.dtype(self.dtype).itemsize

    def stored_bytes(self, weights: int) -> int:
        return -(-weights * self.bits // 8)

    def nearest(self, exact: Array) -> Array:
        """The closest weights that it can hold. `exact` counts in steps of the weights."""
        return np.clip(np.rint(exact), -self.largest, self.largest)


INT8, INT16, INT32 = WeightEncoding(8, "int8"), WeightEncoding(16, "int16"), WeightEncoding(32, "int32")
