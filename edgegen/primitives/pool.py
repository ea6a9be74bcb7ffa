"""The largest or the mean of each window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import NARROW_BITS, Access, Array, Format, Operation, Shape, Tensor, Window
from edgegen.primitives.base import Need, Primitive, Site, rounding_shift
from edgegen.primitives.choices import Choice

CHANNELS = frozenset({3})


@dataclass(frozen=True, eq=False)
class Pooling(Operation):
    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        return self.window.shape(inputs[0], inputs[0][3])

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access((self.window.rows,), mixes=(1, 2), window=self.window, strided_result=True, per_image=True)

    def details(self) -> str:
        return str(self.window)


@dataclass(frozen=True, eq=False)
class MaxPool(Pooling, Primitive):
    """Padding never wins. Every window has at least one tap inside the image."""

    name = "max_pool"
    keeps_format = True

    def evaluate(self, *inputs: Array) -> Array:
        lowest = -np.inf if inputs[0].dtype.kind == "f" else np.iinfo(np.int32).min
        return self.window.patches(inputs[0], lowest).max(axis=(-3, -2))

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        patches = self.window.patches((exact[0] + ours[0]) / 2, -np.inf)
        wins = patches == patches.max(axis=(-3, -2), keepdims=True)
        shared = gradient / np.maximum(wins.sum(axis=(-3, -2)), 1)
        return [self.window.scatter(exact[0].shape, lambda row, col: shared * wins[..., row, col, :])]

    def is_integer_valued(self, *inputs: bool) -> bool:
        return inputs[0]

    def needs(self, site: Site) -> list[Need]:
        return [replace(site.need, axes=site.need.axes & CHANNELS)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        return self, site.formats[0]


@dataclass(frozen=True, eq=False)
class AveragePool(Pooling, Primitive):
    """The sum of the window at (row, column), divided by row_counts[row] * col_counts[column]."""

    name = "average_pool"
    keeps_format = True
    row_counts: Array
    col_counts: Array

    def evaluate(self, *inputs: Array) -> Array:
        return self.window.patches(inputs[0]).sum(axis=(-3, -2)) / np.outer(self.row_counts, self.col_counts)[..., None]

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        shared = gradient / np.outer(self.row_counts, self.col_counts)[..., None]
        return [self.window.scatter(exact[0].shape, lambda row, col: shared)]

    def needs(self, site: Site) -> list[Need]:
        return [replace(site.need, axes=site.need.axes & CHANNELS)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        if Choice.WIDE_RESULT in site.choices:
            site.formats[0] = site.formats[0].widened()
        x = site.formats[0]
        # The mean is no larger than its terms, so it keeps their format.
        largest = int(self.row_counts.max() * self.col_counts.max())
        shift = NARROW_BITS + largest.bit_length() if x.is_wide or largest > 16 else NARROW_BITS
        reciprocals = np.rint(2.0**shift / np.maximum(np.arange(largest + 1), 1)).astype(np.int64)
        op = IntAveragePool(self.window, self.row_counts, self.col_counts, reciprocals, shift)
        return op, replace(x, low=min(x.low, 0), high=max(x.high, 0))


@dataclass(frozen=True, eq=False)
class IntAveragePool(Pooling):
    """The exact sum times reciprocals[its count], with a rounding shift."""

    name = "average_pool"
    row_counts: Array
    col_counts: Array
    reciprocals: Array
    shift: int

    def evaluate(self, *inputs: Array) -> Array:
        gains = self.reciprocals[np.outer(self.row_counts, self.col_counts)][..., None]
        return rounding_shift(self.window.patches(inputs[0]).sum(axis=(-3, -2)) * gains, self.shift)
