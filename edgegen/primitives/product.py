"""The elementwise product of two activations."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from edgegen.graph import Array, Format, Operation, compact
from edgegen.primitives.base import Elementwise, Need, Primitive, Site, rounding_shift


@dataclass(frozen=True)
class Product(Elementwise, Primitive):
    name = "product"
    saturates = True

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0] * inputs[1]

    def keeps_whole(self, *inputs: bool) -> bool:
        return all(inputs)

    def needs(self, site: Site) -> list[Need]:
        return [Need.anything(shape) for shape in site.shapes]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        a, b = site.formats
        corners = [x * y for x in a.real_range for y in b.real_range]
        is_square = site.node.inputs[0] is site.node.inputs[1]
        certain = 0.0 if is_square else reduce(np.minimum, corners), reduce(np.maximum, corners)
        result = site.destined(site.fit(certain, by_channel=True))
        exact = a.frac_bits + b.frac_bits
        if (exact < result.frac_bits).any():
            result = site.coarsened(result, exact.min(tuple(range(exact.ndim - 1))))
        return IntProduct(compact(np.minimum(exact - result.frac_bits, 62))), result


@dataclass(frozen=True, eq=False)
class IntProduct(Elementwise):
    name = "product"
    shift: Array

    def evaluate(self, *inputs: Array) -> Array:
        return rounding_shift(inputs[0] * inputs[1], self.shift)

    def constants(self) -> dict[str, Array]:
        return {"shift": self.shift}
