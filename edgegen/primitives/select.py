"""The choice between two operands by a mask."""

from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Array, Format, Operation
from edgegen.primitives.base import Elementwise, Need, Primitive, Site


@dataclass(frozen=True)
class Select(Elementwise, Primitive):
    """y = a where the mask is not zero, and b elsewhere, for the operands (mask, a, b)."""

    name = "select"
    keeps_format = True

    def evaluate(self, *inputs: Array) -> Array:
        return np.where(inputs[0] != 0, inputs[1], inputs[2])

    def is_integer_valued(self, *inputs: bool) -> bool:
        return all(inputs[1:])

    def needs(self, site: Site) -> list[Need]:
        branch = replace(site.need, any_type=True, axes=frozenset())
        return [Need.anything(site.shapes[0]), branch, branch]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        # Fitted to what is chosen, since a branch may hold anything where it is not.
        low = min(f.real_range[0].min() for f in site.formats[1:])
        high = max(f.real_range[1].max() for f in site.formats[1:])
        site.formats[1] = site.formats[2] = result = site.fit((low, high))
        return self, result
