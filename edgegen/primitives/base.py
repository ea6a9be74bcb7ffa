"""What a primitive is, and what it is told when it is quantized."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from edgegen.graph import (
    NARROW_BITS,
    SAME_ROW,
    WIDE_BITS,
    Access,
    Array,
    Format,
    Node,
    Operation,
    Shape,
    Tensor,
    WindowAxis,
    compact,
    varying_axes,
)
from edgegen.graph.formats import frac_bits_for

Interval = tuple[ArrayLike, ArrayLike]
UNBOUNDED = (-inf, inf)

# A channel is seen less often than its tensor, so one with a format of its own gets this much more headroom.
CHANNEL_HEADROOM = 8
WIDE_HEADROOM = 16
RELATIVE_HEADROOM = 2  # where the smallest values need the rest
# A range that follows from the mathematics is used whole, unless calibration fills less than this share of it.
KNOWN_RANGE_SHARE = 1 / 64
# The same for a sum of several tensors, where terms cancel and the range would double with each sum in a chain.
KNOWN_SUM_SHARE = 1 / 4


@dataclass(frozen=True)
class Need:
    """What the readers of a tensor ask of its format."""

    bits: int = NARROW_BITS  # a preference; WIDE_BITS asks for int32
    any_type: bool = False  # otherwise int16 only
    axes: frozenset[int] = frozenset()  # along which the fraction bits may differ
    even: bool = False  # and then only by even amounts
    relative_precision: bool = False  # the smallest values count as much as the largest, as on the way to a logarithm

    @staticmethod
    def anything(shape: Shape, bits: int = NARROW_BITS) -> Need:
        return Need(bits, any_type=True, axes=frozenset(range(len(shape))))

    @staticmethod
    def all_bits(shape: Shape) -> Need:
        return replace(Need.anything(shape, WIDE_BITS), relative_precision=True)

    @property
    def wide(self) -> bool:
        return self.bits > NARROW_BITS

    def __and__(self, other: Need) -> Need:
        if self.wide or other.wide:  # a reader that cannot take int32 gets a copy of its own
            return Need(
                WIDE_BITS,
                True,
                self.axes & other.axes,
                self.even or other.even,
                self.relative_precision or other.relative_precision,
            )
        return Need(min(self.bits, other.bits), self.any_type and other.any_type, self.axes & other.axes)

    def without(self, *axes: int) -> Need:
        return replace(self, axes=self.axes - set(axes))

    def admits(self, format: Format, shape: Shape) -> bool:
        right_type = self.any_type or format.dtype == "int16"
        right_steps = not (self.even and ((format.frac_bits - format.frac_bits.min()) % 2).any())
        return right_type and right_steps and varying_axes(format.frac_bits, len(shape)) <= self.axes


@dataclass(frozen=True)
class Observed:
    """What calibration saw of a tensor, in arrays that broadcast over it.

    `low` and `high` are taken before the node's clip, and the moments, by channel, after it.
    """

    low: Array
    high: Array
    mean: Array
    variance: Array
    headroom: float
    clip: tuple[float, float] = UNBOUNDED

    @property
    def peak(self) -> float:
        return float(np.abs(np.clip([self.low.min(), self.high.max()], *self.clip)).max())

    def magnitude_bound(self, axis: int | None = None, channel_headroom: float = CHANNEL_HEADROOM) -> Array:
        """The magnitude to leave room for: over the whole tensor, or for each position along `axis`."""
        unclipped = np.maximum(-self.low, self.high)
        overall = self.headroom * (self.peak or float(unclipped.max()) or 1.0)
        if axis is None:
            return np.array(overall)
        others = tuple(a for a in range(self.low.ndim) if a != axis)
        own = unclipped.max(others, keepdims=True) * self.headroom * channel_headroom
        # A channel that never moved tells nothing about where it might go.
        moved = self.high.max(others, keepdims=True) > self.low.min(others, keepdims=True)
        return np.where(moved, np.minimum(own, overall), overall)


@dataclass
class Site:
    """A node as its primitive sees it during quantization.

    `formats` are those of the operands, known only in `quantize`. A rule may replace one, and the quantizer
    then converts that operand.
    """

    node: Node
    operands: list[Observed]
    result: Observed
    need: Need
    formats: list[Format]
    destination: Format | None = None  # the format that the result ends up in, if it is carried to a next step

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.node.inputs]

    @property
    def varies_by_channel(self) -> bool:
        """Whether the result's fraction bits may differ along its last axis."""
        same_bounds = all(abs(certain_bound) in (0, inf) for certain_bound in self.node.clip)
        return same_bounds and len(self.node.output.shape) - 1 in self.need.axes

    def fit(
        self,
        certain: Interval = UNBOUNDED,
        *,
        bits: int | None = None,
        by_channel: bool = False,
        share: float = KNOWN_RANGE_SHARE,
    ) -> Format:
        """The finest format for the result, which cannot leave the real interval `certain` whatever the input."""
        low, high = (np.clip(certain_bound, *self.node.clip) for certain_bound in certain)
        certain_bound = np.maximum(-low, high)
        bits = bits or self.need.bits
        by_channel = by_channel and self.varies_by_channel
        magnitude = self.result.magnitude_bound(len(self.node.output.shape) - 1 if by_channel else None)
        magnitude = magnitude * (
            1 if bits <= NARROW_BITS else RELATIVE_HEADROOM if self.need.relative_precision else WIDE_HEADROOM
        )
        certain_bound = certain_bound.max(tuple(range(certain_bound.ndim - 1)) if by_channel else None)
        known = all(f.known for f in self.formats) and bool((magnitude >= share * certain_bound).all())
        magnitude = certain_bound if known else np.minimum(magnitude, certain_bound)
        if self.node.output.integer_valued:
            largest = certain_bound.max() if self.need.wide else magnitude.max()
            format = Format.of(0, WIDE_BITS if largest > 1 << NARROW_BITS else NARROW_BITS)
            if certain_bound.max() <= format.high:
                format = replace(format, low=int(np.floor(low.min())), high=int(np.ceil(high.max())))
        else:
            frac_bits = frac_bits_for(np.where(magnitude > 0, magnitude, magnitude.max() or 1.0), (1 << bits) - 1)
            if self.need.even:
                frac_bits = frac_bits - (frac_bits - frac_bits.min()) % 2
            format = Format.of(frac_bits, bits, signed=bool(low.min() < 0))
        return self.clipped(replace(format, known=known))

    def destined(self, fitted: Format) -> Format:
        """The destination's format, which saves a conversion, unless other readers would lose much by it."""
        goal = self.destination
        if goal is None or goal.dtype != fitted.dtype:
            return fitted
        if not goal.is_wide and goal.frac_bits < fitted.frac_bits.min() - 2:
            return fitted
        low, high = (goal.encode(end) for end in fitted.real_range)
        return replace(goal, low=int(low.min()), high=int(high.max()))

    def clipped(self, format: Format) -> Format:
        """`format` saturating at the node's clip, which costs nothing more."""
        low, high = (format.encode(np.array(certain_bound)) for certain_bound in self.node.clip)
        return replace(format, low=int(low.min()), high=int(high.max()))

    def coarsened(self, format: Format, frac_bits: Array) -> Format:
        """`format` with at most `frac_bits`, and as many magnitude bits as before."""
        if not self.varies_by_channel:
            frac_bits = frac_bits.min()
        frac_bits = compact(np.minimum(format.frac_bits, frac_bits))
        bits = max(format.high, -format.low - 1, 1).bit_length()
        roomy = Format.of(frac_bits, bits, signed=format.low < 0)
        return self.clipped(replace(roomy, dtype=format.dtype, known=format.known))


class Primitive(Operation):
    """An operation over real numbers that can be quantized."""

    saturates: ClassVar[bool] = False  # ends by saturating, and so takes a clip for free

    @abstractmethod
    def needs(self, site: Site) -> list[Need]:
        """What it asks of each operand's format."""

    @abstractmethod
    def quantize(self, site: Site) -> tuple[Operation, Format]:
        """The integer operation and the format of its result."""


class Elementwise(Operation):
    """Each element of the result comes from the same element of the operands, which broadcast at equal rank."""

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs, *(array.shape for array in self.broadcast_constants()))

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        windows = same_rows(operands, result, self.broadcast_constants())
        return Access(windows, in_place=tuple(range(len(operands))), broadcasts=True)

    def broadcast_constants(self) -> list[Array]:
        """Those of its constants that have a value for each element of the result."""
        return list(self.constants().values())

    def with_constants(self, change: Callable[[Array], Array]) -> Elementwise:
        """The same operation with `change` applied to each of its constants."""
        return self


@dataclass(frozen=True, eq=False)
class AxisPrimitive(Primitive):
    """Works along one axis and keeps the rank, so it can run in any order of the axes."""

    axis: int

    def details(self) -> str:
        return f"axis {self.axis}"


def same_rows(
    operands: Sequence[Tensor], result: Tensor, constants: Sequence[Array] = ()
) -> tuple[WindowAxis | None, ...] | None:
    """The windows of an operation that keeps rows apart. It has none if a constant differs from row to row."""
    arrays = [*constants, *(x.value for x in operands if x.value is not None)]
    if not result.has_rows or result.shape[1] == 1 or any(1 in varying_axes(a, len(result.shape)) for a in arrays):
        return None
    return tuple(SAME_ROW if x.value is None and x.shape[1] > 1 else None for x in operands)


def rounding_shift(values: Array, shift: ArrayLike) -> Array:
    """values / 2**shift to the nearest integer, ties upwards."""
    return (values + half(shift)) >> np.asarray(shift)


def half(shift: ArrayLike) -> Array:
    return np.left_shift(1, np.asarray(shift, np.int64)) >> 1


def multiplier_and_shift(gain: float, bits: int) -> tuple[int, int]:
    """gain = multiplier / 2**shift, with a multiplier of at most `bits` bits unless the gain is larger."""
    shift = int(np.clip(frac_bits_for(abs(gain), (1 << bits) - 1), 0, 62))
    return round(gain * 2.0**shift), shift
