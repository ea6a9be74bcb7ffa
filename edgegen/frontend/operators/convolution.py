"""Convolutions."""

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.operators.images import slides_of, windowed
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.primitives import Conv, Window


@operator("Conv", limits="1-D and 2-D; constant weights")
def conv(b: Builder, node: OnnxNode) -> Value:
    x, weights, bias = node[0], node.constant(1, "weights").astype(np.float64), node.optional_constant(2, "bias")
    filters, group_channels, *kernel = weights.shape
    groups, slides = node.attribute("group", 1), slides_of(node, x.shape[2:], kernel)
    if x.shape[1] != groups * group_channels or filters % groups:
        raise Unsupported(f"its weights are for {groups * group_channels} channels, but its input has {x.shape[1]}")
    bias = np.zeros(filters) if bias is None else bias.astype(np.float64).reshape(filters)

    def apply(image: Value, window: Window) -> Value:
        taps = weights.reshape(filters, group_channels, window.rows.kernel, window.cols.kernel)
        return b.apply(Conv(np.ascontiguousarray(taps.transpose(0, 2, 3, 1)), bias, window, groups), image)

    return windowed(b, x, slides, apply)
