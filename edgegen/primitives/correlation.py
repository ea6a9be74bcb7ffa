"""A convolution whose filters are activations too, as in a tracker that looks for a template in an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from edgegen.graph import Array, Format, Operation, Shape, Window
from edgegen.primitives.base import Site, rounding_shift
from edgegen.primitives.matmul import SumsOfProducts


@dataclass(frozen=True)
class WindowProducts(Operation):
    """The operands are channels-last images, and filters of [filters, rows, columns, channels of a group].

    The window has no padding.
    """

    name = "correlation"
    window: Window
    groups: int

    def shape(self, *inputs: Shape) -> Shape:
        return self.window.shape(inputs[0], inputs[1][0])

    def macs(self, *inputs: Shape) -> int:
        return prod(self.shape(*inputs)) * prod(inputs[1][1:])

    def details(self) -> str:
        return f"{self.window}{f' groups {self.groups}' if self.groups > 1 else ''}"

    def evaluate(self, *inputs: Array) -> Array:
        images, filters = inputs
        patches, taps = self.window.patches(images), np.ndindex(filters.shape[2:4])
        sums = sum(
            self._pixels(patches[..., row, col, :]) @ self._tap(filters, row, col).swapaxes(2, 3) for row, col in taps
        )
        return _as_images(np.asarray(sums), patches.shape[:4])

    def _pixels(self, images: Array) -> Array:
        """As [samples, groups, pixels, channels of a group]."""
        return images.reshape(len(images), -1, self.groups, images.shape[-1] // self.groups).swapaxes(1, 2)

    def _tap(self, filters: Array, row: int, col: int) -> Array:
        """As [samples, groups, filters of a group, channels of a group]."""
        return filters[:, :, row, col].reshape(len(filters), self.groups, -1, filters.shape[-1])


def _as_images(pixels: Array, leading: Shape) -> Array:
    return pixels.swapaxes(1, 2).reshape(*leading, -1)


@dataclass(frozen=True)
class Correlation(WindowProducts, SumsOfProducts):
    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        images, filters = ((a + b) / 2 for a, b in zip(exact, ours, strict=True))
        patches, of_pixels, of_filters = self.window.patches(images), self._pixels(gradient), np.empty(filters.shape)
        for row, col in np.ndindex(filters.shape[2:4]):
            of_tap = of_pixels.swapaxes(2, 3) @ self._pixels(patches[..., row, col, :])
            of_filters[:, :, row, col] = of_tap.reshape(*filters.shape[:2], -1)
        of_images = self.window.scatter(
            images.shape, lambda row, col: _as_images(of_pixels @ self._tap(filters, row, col), gradient.shape[:4])
        )
        return [of_images, of_filters]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        shift, part, result = self._arithmetic(site, prod(site.shapes[1][1:]))
        return IntCorrelation(self.window, self.groups, shift, part), result


@dataclass(frozen=True)
class IntCorrelation(WindowProducts):
    """The exact sum with a rounding shift. `part` is as in a convolution."""

    shift: int
    part: int | None

    def evaluate(self, *inputs: Array) -> Array:
        return rounding_shift(super().evaluate(*inputs), self.shift)
