"""How many bits each part of a model gets."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from edgegen.graph import Tensor


@dataclass(frozen=True)
class Precision:
    """The keys are tensors of the float graph. A layer goes by the tensor that it computes."""

    tensor_bits: Mapping[Tensor, int]  # of magnitude: up to 15 in an int16, and more in an int32
    byte_weights: frozenset[Tensor] = frozenset()  # the layers whose weights are int8 rather than int16

    def with_byte_weights(self, layers: Collection[Tensor]) -> Precision:
        return replace(self, byte_weights=frozenset(layers))
