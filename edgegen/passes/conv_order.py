"""Swaps two convolutions that have nothing between them, where the other order takes fewer products.

EEGNet filters each of its electrodes in time with 8 filters, and then mixes the electrodes into 16 signals. Mixing
first leaves 16 signals to filter, however many electrodes there are.
"""

from dataclasses import replace

import numpy as np

from edgegen.graph import NO_CLIP, Graph, Node, Window, WindowAxis
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.passes.weight_grids import has_grid
from edgegen.primitives import Conv, Rearrange

MOST_PRODUCTS = 0.5  # as a share of those before. The second layer becomes depthwise, whose products take longer.


def order_convolutions(graph: Graph) -> None:
    rewrite(graph, [_swapped])


def _swapped(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(second := node.op, Conv) or not (before := uses.private_producer(node.inputs[0])):
        return None
    if not isinstance(first := before.op, Conv) or before.clip != NO_CLIP or first.residual_gain is not None:
        return None
    # Padding is a real zero, which the first layer's bias would move.
    if not _commute(first, second) or (first.bias.any() and second.window.is_padded(before.output.shape)):
        return None
    source = np.arange(second.filters) * first.filters // second.filters  # the first's filter that each one reads
    early = Conv(second.weights, np.zeros(second.filters), second.window, first.groups)
    bias = second.bias + first.bias[source] * second.weights.sum(axis=(1, 2, 3))
    late = Conv(first.weights[source], bias, first.window, second.filters, second.residual_gain)
    opening = Node.applying(early, before.inputs, before.output.name, node.origins)
    closing = merged(before, node, op=late, inputs=[opening.output, *node.inputs[1:]])
    is_cheaper = opening.macs + closing.macs <= MOST_PRODUCTS * (before.macs + node.macs)
    return (
        [opening, *_along_rows(closing, late)] if is_cheaper and not has_grid(first) and not has_grid(second) else None
    )


def _along_rows(node: Node, conv: Conv) -> list[Node]:
    """An image of one row is a signal, and kernels and strips want a signal to run along the rows."""
    if node.inputs[0].shape[1] > 1 or conv.window.rows != WindowAxis():
        return [node]
    views = [Node.applying(Rearrange.transpose(x.shape, (0, 2, 1, 3)), [x], x.name, node.origins) for x in node.inputs]
    op = replace(conv, weights=conv.weights.swapaxes(1, 2), window=Window(conv.window.cols))
    inputs = [view.output for view in views]
    signal = replace(node.output, shape=op.shape(inputs[0].shape))
    back = Node(Rearrange.reshape(node.output.shape), [signal], node.outputs, node.origins)
    return [*views, replace(node, op=op, inputs=inputs, outputs=[signal]), back]


def _commute(a: Conv, b: Conv) -> bool:
    """Whether each filter reads one channel, and one layer slides down while the other slides across."""
    still = WindowAxis()
    are_crossed = a.window.rows == b.window.cols == still or a.window.cols == b.window.rows == still
    return are_crossed and a.weights.shape[3] == b.weights.shape[3] == 1
