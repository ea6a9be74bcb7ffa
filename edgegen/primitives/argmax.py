"""The positions of the largest or smallest elements: along an axis, or in each window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Access, Array, Format, Operation, Shape, Tensor, Window
from edgegen.graph.arrays import resized
from edgegen.primitives.base import AxisPrimitive, Need, Primitive, Site


class Positions(AxisPrimitive):
    """Compares the elements along its axis, and gives positions on it."""

    def is_integer_valued(self, *inputs: bool) -> bool:
        return True

    def needs(self, site: Site) -> list[Need]:
        return [Need.anything(site.shapes[0]).without(self.axis)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        return self, Format.integers(0, site.shapes[0][self.axis] - 1)


@dataclass(frozen=True, eq=False)
class ArgMax(Positions):
    """Of equal elements the first counts, or the `last`."""

    name = "argmax"
    largest: bool = True
    last: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, 1)

    def evaluate(self, *inputs: Array) -> Array:
        x, axis = inputs[0] if self.largest else -inputs[0], self.axis + 1
        if self.last:
            return (x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=True)).astype(x.dtype)
        return x.argmax(axis, keepdims=True).astype(x.dtype)

    def details(self) -> str:
        return f"axis {self.axis}{'' if self.largest else ' smallest'}{' last' if self.last else ''}"


@dataclass(frozen=True, eq=False)
class TopK(Positions):
    """The positions of `count` elements, the best first. Of equal elements the earlier comes first."""

    name = "top_k"
    count: int
    largest: bool = True

    def shape(self, *inputs: Shape) -> Shape:
        return resized(inputs[0], self.axis, self.count)

    def evaluate(self, *inputs: Array) -> Array:
        order = np.argsort(-inputs[0] if self.largest else inputs[0], self.axis + 1, kind="stable")
        return order.take(range(self.count), self.axis + 1).astype(inputs[0].dtype)

    def details(self) -> str:
        return f"axis {self.axis}{'' if self.largest else ' smallest'}"


@dataclass(frozen=True, eq=False)
class ArgMaxPool(Primitive):
    """Where each window's first largest element lies in its channel, as row * width + column.

    That differs from window to window even for equal contents, so its `Access` declares no window that slides.
    """

    name = "argmax_pool"
    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        return self.window.shape(inputs[0], inputs[0][3])

    def evaluate(self, *inputs: Array) -> Array:
        *_, height, width, _ = inputs[0].shape
        # A real -inf must still beat the padding.
        values = np.maximum(inputs[0].astype(np.float64), np.finfo(np.float64).min)
        patches = self.window.patches(values, -np.inf)
        taps = patches.reshape(*patches.shape[:-3], self.window.taps, -1).argmax(axis=-2)
        places = self.window.patches(np.arange(height * width).reshape(height, width, 1))
        places = places.reshape(1, 1, *places.shape[:2], self.window.taps)
        return np.take_along_axis(places, taps, -1).astype(inputs[0].dtype)

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access((self.window.rows,), mixes=(1, 2), per_image=True)

    def is_integer_valued(self, *inputs: bool) -> bool:
        return True

    def details(self) -> str:
        return str(self.window)

    def needs(self, site: Site) -> list[Need]:
        return [Need.anything(site.shapes[0]).without(1, 2)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        _, height, width, _ = site.shapes[0]
        return self, Format.integers(0, height * width - 1)
