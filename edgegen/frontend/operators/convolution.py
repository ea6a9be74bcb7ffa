"""Convolutions."""

from dataclasses import dataclass
from math import gcd

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.images import window_axes_of, windowed
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array, Window, WindowAxis
from edgegen.primitives import Conv


@operator("Conv", limits="1-D to 3-D; constant weights")
def conv(b: Builder, node: OnnxNode) -> Value:
    x, weights, bias = node[0], node.constant(1, "weights").astype(np.float64), node.optional_constant(2, "bias")
    filters, group_channels, *kernel = weights.shape
    groups, window_axes = node.attribute("group", 1), window_axes_of(node, x.shape[2:], kernel)
    if x.shape[1] != groups * group_channels or filters % groups:
        raise Unsupported(f"its weights are for {groups * group_channels} channels, but its input has {x.shape[1]}")
    bias = np.zeros(filters) if bias is None else bias.astype(np.float64).reshape(filters)
    if len(window_axes) != 3:
        return _convolved(b, x, weights, bias, window_axes, groups)
    # The depths under a window become channels, and the window's positions in depth a batch.
    (batch, channels, depth, *plane), deep = x.shape, window_axes[0]
    zeros = [np.broadcast_to(0.0, (batch, channels, count, *plane)) for count in (deep.before, deep.after)]
    layers = np.add.outer(np.arange(deep.length(depth)) * deep.stride, np.arange(deep.kernel) * deep.dilation)
    stacks = b.move_axis(b.gather(b.concat([zeros[0], x, zeros[1]], 2), 2, layers), 2, 1)
    planes = b.reshape(stacks, (batch * len(layers), channels * deep.kernel, *plane))
    result = _convolved(b, planes, weights.reshape(filters, -1, *kernel[1:]), bias, window_axes[1:], groups)
    return b.move_axis(b.reshape(result, (batch, len(layers), *result.shape[1:])), 1, 2)


def _convolved(b: Builder, x: Value, weights: Array, bias: Array, window_axes: list[WindowAxis], groups: int) -> Value:
    def apply(image: Value, window: Window) -> Value:
        taps = weights.reshape(*weights.shape[:2], window.rows.kernel, window.cols.kernel)
        return b.apply(Conv(np.ascontiguousarray(taps.transpose(0, 2, 3, 1)), bias, window, groups), image)

    return windowed(b, x, window_axes, apply)


@operator("ConvTranspose", limits="1-D and 2-D; constant weights")
def conv_transpose(b: Builder, node: OnnxNode) -> Value:
    """An ordinary convolution gives every phase of the stride as channels, which are then interleaved."""
    x, weights, groups = node[0], node.constant(1, "weights").astype(np.float64), node.attribute("group")
    (batch, channels, *sizes), (_, group_filters, *kernel) = x.shape, weights.shape
    if len(sizes) not in (1, 2) or len(weights) != channels or channels % groups:
        raise Unsupported(f"it must be 1-D or 2-D, with weights for its input's {channels} channels")
    axes = _spreads(node, sizes, kernel)
    check_size(b.result_name, (batch, groups * group_filters, *(axis.length for axis in axes)))
    rows, cols = [*axes, _Spread(WindowAxis(), 1, 0, 1)][:2]
    dense_shape = (channels, group_filters, rows.taps * rows.window_axis.stride, cols.taps * cols.window_axis.stride)
    check_size(b.result_name, dense_shape)
    spaced = np.zeros(dense_shape)
    spaced[..., rows.tap_positions[:, None], cols.tap_positions] = weights.reshape(
        channels, group_filters, kernel[0], -1
    )
    split = spaced.reshape(groups, channels // groups, group_filters, rows.taps, rows.window_axis.stride, cols.taps, -1)
    taps = np.flip(split, (3, 5)).transpose(0, 4, 6, 2, 3, 5, 1)  # group, phases, filter, taps, channel
    given = node.optional_constant(2, "bias")
    bias = np.zeros(taps.shape[:4]) + (0 if given is None else given.reshape(groups, 1, 1, group_filters))
    op = Conv(taps.reshape(-1, *taps.shape[4:]), bias.reshape(-1), Window(rows.phases, cols.phases), groups)
    phases = b.apply(op, b.transpose(b.reshape(x, (batch, channels, rows.size, cols.size)), (0, 2, 3, 1)))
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
