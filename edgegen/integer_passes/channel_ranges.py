"""Bounds each channel of each integer tensor, whatever the input."""

import numpy as np

from edgegen.graph import Array, Graph, Node, Tensor
from edgegen.primitives import AveragePool, Extreme, IntAveragePool, IntConv, IntTotal, MaxPool, Rearrange, Total
from edgegen.primitives.sum import Linear

Bounds = tuple[Array, Array]  # the lowest and the highest integer of each channel


def keeps_channels(node: Node) -> bool:
    """Whether each channel of the result is a monotonic function of the same channel of the one operand."""
    op, shape = node.op, node.inputs[0].shape if node.inputs else ()
    if isinstance(op, Rearrange):
        return op.is_reshape and len(shape) > 0 and op.target[-1:] == shape[-1:]
    if isinstance(op, Linear):
        is_by_channel = all(constant.ndim <= 1 for constant in op.constants().values())
        return is_by_channel and len(shape) > 0 and [x.shape for x in node.inputs] == [node.output.shape]
    if isinstance(op, Total | IntTotal | Extreme):
        return op.axis < len(shape) - 1 and (isinstance(op, Extreme) or not op.squares)
    return isinstance(op, MaxPool | AveragePool | IntAveragePool)


class ChannelRanges(dict[Tensor, Bounds]):
    def __init__(self, graph: Graph) -> None:
        for node in graph.nodes:
            if isinstance(node.op, IntConv) and not node.inputs[0].format.is_wide:
                ends = self._of_conv(node, node.op)
            elif keeps_channels(node):
                ends = self._at_both_ends(node)
            else:
                continue
            format = node.output.format
            self[node.output] = np.clip(ends[0], format.low, format.high), np.clip(ends[1], format.low, format.high)

    def __missing__(self, tensor: Tensor) -> Bounds:
        return np.full(tensor.shape[-1], tensor.format.low), np.full(tensor.shape[-1], tensor.format.high)

    def _of_conv(self, node: Node, op: IntConv) -> Bounds:
        low, high = self[node.inputs[0]]
        if op.window.is_padded(node.inputs[0].shape):
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        up, down = (
            side(op.weights, 0).sum(axis=(1, 2), keepdims=True, dtype=np.int64) for side in (np.maximum, np.minimum)
        )
        least, most = (
            (up * op.at_weights(a) + down * op.at_weights(b)).sum(axis=(1, 2, 3)) + op.bias
            for a, b in ((low, high), (high, low))
        )
        if op.residual_gain is not None:
            ends = op.residual_gain * np.stack(self[node.inputs[1]])
            least, most = least + ends.min(axis=0), most + ends.max(axis=0)
        return least >> op.shift, most >> op.shift

    def _at_both_ends(self, node: Node) -> Bounds:
        (x,) = node.inputs
        assert isinstance(node.op, MaxPool | IntAveragePool | IntTotal | Extreme | Rearrange | Linear)
        results = node.op.evaluate(np.stack([np.broadcast_to(end, x.shape) for end in self[x]])).reshape(
            -1, x.shape[-1]
        )
        return results.min(axis=0), results.max(axis=0)
