"""Convolutions."""

from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.images import window_axes_of, windowed
from edgegen.frontend.operators.matrices import matrix_product, swapped
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array, Tensor, Window, WindowAxis
from edgegen.graph.arrays import resized
from edgegen.primitives import Conv, Correlation


@operator("Conv", limits="1-D to 3-D")
def conv(b: Builder, node: OnnxNode) -> Value:
    x, weights = node[0], node[1]
    filters, group_channels, *kernel = weights.shape
    groups, window_axes = node.attribute("group", 1), window_axes_of(node, x.shape[2:], kernel)
    if x.shape[1] != groups * group_channels or filters % groups:
        raise Unsupported(f"its weights are for {groups * group_channels} channels, but its input has {x.shape[1]}")
    bias = _bias(b, node, filters)
    if len(window_axes) != 3:
        return _convolved(b, x, weights, bias, window_axes, groups)
    # The depths under a window become channels, and the window's positions in depth a batch.
    (batch, channels, depth, *plane), deep = x.shape, window_axes[0]
    zeros = [np.broadcast_to(0.0, (batch, channels, count, *plane)) for count in (deep.before, deep.after)]
    layers = np.add.outer(np.arange(deep.length(depth)) * deep.stride, np.arange(deep.kernel) * deep.dilation)
    stacks = b.move_axis(b.gather(b.concat([zeros[0], x, zeros[1]], 2), 2, layers), 2, 1)
    planes = b.reshape(stacks, (batch * len(layers), channels * deep.kernel, *plane))
    weights = b.reshape(weights, (filters, group_channels * deep.kernel, *kernel[1:]))
    result = _convolved(b, planes, weights, bias, window_axes[1:], groups)
    return b.move_axis(b.reshape(result, (batch, len(layers), *result.shape[1:])), 1, 2)


def _bias(b: Builder, node: OnnxNode, filters: int) -> Value:
    return np.zeros(filters) if (given := node.optional(2)) is None else b.reshape(given, (filters,))


def _convolved(b: Builder, x: Value, weights: Value, bias: Value, window_axes: list[WindowAxis], groups: int) -> Value:
    def apply(image: Value, window: Window) -> Value:
        taps = b.reshape(weights, (*weights.shape[:2], window.rows.kernel, window.cols.kernel))
        return _filtered(b, image, b.transpose(taps, (0, 2, 3, 1)), bias, window, groups)

    return windowed(b, x, window_axes, apply)


def _filtered(b: Builder, image: Value, filters: Value, bias: Value, window: Window, groups: int) -> Value:
    """Both the image and the filters have their channels last."""
    if isinstance(filters, Tensor):
        return b.add(_correlated(b, image, filters, window, groups), bias)
    if isinstance(bias, Tensor):
        return b.add(_filtered(b, image, filters, np.zeros(bias.shape), window, groups), bias)
    return b.apply(Conv(np.ascontiguousarray(filters, np.float64), bias.astype(np.float64), window, groups), image)


def _correlated(b: Builder, image: Value, filters: Tensor, window: Window, groups: int) -> Value:
    if window.is_pointwise and groups == 1:
        return matrix_product(b, image, swapped(b, b.reshape(filters, (filters.shape[0], filters.shape[3]))))
    for axis, each in ((1, window.rows), (2, window.cols)):
        before, after = (np.broadcast_to(0.0, resized(image.shape, axis, n)) for n in (each.before, each.after))
        image = b.concat([before, image, after], axis)
    unpadded = Window(*(replace(each, before=0, after=0) for each in (window.rows, window.cols)))
    return b.apply(Correlation(unpadded, groups), image, filters)


@operator("ConvTranspose", limits="1-D and 2-D")
def conv_transpose(b: Builder, node: OnnxNode) -> Value:
    """An ordinary convolution gives every phase of the stride as channels, which are then interleaved."""
    x, weights, groups = node[0], node[1], node.attribute("group")
    (batch, channels, *sizes), (_, group_filters, *kernel) = x.shape, weights.shape
    if len(sizes) not in (1, 2) or weights.shape[0] != channels or channels % groups:
        raise Unsupported(f"it must be 1-D or 2-D, with weights for its input's {channels} channels")
    axes = _spreads(node, sizes, kernel)
    check_size(b.result_name, (batch, groups * group_filters, *(axis.length for axis in axes)))
    rows, cols = [*axes, _Spread(WindowAxis(), 1, 0, 1)][:2]
    dense_shape = (channels, group_filters, rows.taps * rows.window_axis.stride, cols.taps * cols.window_axis.stride)
    check_size(b.result_name, dense_shape)
    # The number of the weight at each tap, from 1, where 0 stands for a zero
    spaced = np.zeros(dense_shape, np.int64)
    numbers = np.arange(1, weights.size + 1).reshape(channels, group_filters, kernel[0], -1)
    spaced[..., rows.tap_positions[:, None], cols.tap_positions] = numbers
    split = spaced.reshape(groups, channels // groups, group_filters, rows.taps, rows.window_axis.stride, cols.taps, -1)
    taps = np.flip(split, (3, 5)).transpose(0, 4, 6, 2, 3, 5, 1)  # group, phases, filter, taps, channel
    numbered = b.concat([np.zeros(1), b.reshape(weights, (weights.size,))], 0)
    filters = b.gather(numbered, 0, taps.reshape(-1, *taps.shape[4:]))
    bias = b.expand(b.reshape(_bias(b, node, groups * group_filters), (groups, 1, 1, group_filters)), taps.shape[:4])
    image = b.transpose(b.reshape(x, (batch, channels, rows.size, cols.size)), (0, 2, 3, 1))
    phases = _filtered(b, image, filters, b.reshape(bias, (bias.size,)), Window(rows.phases, cols.phases), groups)
    _, height, width, _ = phases.shape
    image = b.transpose(b.reshape(phases, (batch, height, width, *taps.shape[:4])), (0, 1, 4, 2, 5, 3, 6))
    image = b.reshape(
        image, (batch, height * rows.window_axis.stride, width * cols.window_axis.stride, groups * group_filters)
    )
    image = b.transpose(b.slice(b.slice(image, 1, rows.kept), 2, cols.kept), (0, 3, 1, 2))
    return b.reshape(image, image.shape[: len(x.shape)])


@dataclass(frozen=True)
class _Spread:
    """One axis of a transposed convolution, whose result is `length` elements of the full one from `start`."""

    window_axis: WindowAxis
    size: int
    start: int
    length: int

    @property
    def taps(self) -> int:
        """How many inputs reach one element of the result."""
        return (self.window_axis.extent - 1) // self.window_axis.stride // self.spacing + 1

    @property
    def spacing(self) -> int:
        """How far apart those inputs lie. Only zeros would meet the ones between."""
        axis = self.window_axis
        return gcd(*(tap * axis.dilation // axis.stride for tap in range(axis.kernel))) or 1

    @property
    def tap_positions(self) -> Array:
        inputs, phases = np.divmod(
            np.arange(self.window_axis.kernel) * self.window_axis.dilation, self.window_axis.stride
        )
        return np.asarray(inputs // self.spacing * self.window_axis.stride + phases)

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.spacing

    @property
    def phases(self) -> WindowAxis:
        """The window of the ordinary convolution."""
        first, last = (position // self.window_axis.stride for position in (self.start, self.start + self.length - 1))
        return WindowAxis(self.taps, 1, self.spacing, max(0, self.reach - first), max(0, last + 1 - self.size))

    @property
    def kept(self) -> range:
        first = self.start - (self.reach - self.phases.before) * self.window_axis.stride
        return range(first, first + self.length)


def _spreads(node: OnnxNode, sizes: list[int], kernel: list[int]) -> list[_Spread]:
    mode, count, spreads = node.attribute("auto_pad"), len(sizes), []
    extra, wanted = node.attribute("output_padding") or [0] * count, (node.attribute("output_shape") or [])[-count:]
    for axis, (window_axis, size) in enumerate(zip(window_axes_of(node, tuple(sizes), kernel), sizes, strict=True)):
        full = (size - 1) * window_axis.stride + window_axis.extent + extra[axis]
        start, length = window_axis.before, full - window_axis.before - window_axis.after
        if wanted or mode.startswith("SAME"):
            length = wanted[axis] if wanted else size * window_axis.stride
            start = (max(0, full - length) + (0 if mode == "SAME_UPPER" else 1)) // 2
        spreads.append(_Spread(window_axis, size, start, length))
    return spreads
