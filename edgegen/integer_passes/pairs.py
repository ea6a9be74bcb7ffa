"""Fuses a scale by channel into the pooling before it, and magnitudes into the FFT before them."""

from edgegen.graph import Node
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.primitives import IntAveragePool, IntFourier, IntMagnitude, IntSum, MaxPool, ScaledPool, Spectrogram
from edgegen.quantize import Quantized


def fuse_pairs(quantized: Quantized) -> None:
    rewrite(quantized.model.graph, [_pair])


def _pair(node: Node, uses: Uses) -> list[Node] | None:
    if len(node.inputs) != 1 or not (before := uses.private_producer(node.inputs[0])):
        return None
    pair: type[ScaledPool | Spectrogram]
    if (
        isinstance(before.op, MaxPool | IntAveragePool)
        and isinstance(node.op, IntSum)
        and _scales_in_place(node, node.op)
    ):
        pair = ScaledPool
    elif isinstance(before.op, IntFourier) and isinstance(node.op, IntMagnitude):
        pair = Spectrogram
    else:
        return None
    if node.output.shape[1] == 1:  # with one row, nothing is gained
        return None
    return [merged(before, node, op=pair(before.op, before.output, node.op), inputs=before.inputs)]


def _scales_in_place(node: Node, scale: IntSum) -> bool:
    (x,), y = node.inputs, node.output
    by_channel = all(array.size == array.shape[-1] for array in scale.constants().values() if array.ndim)
    return by_channel and (x.shape, x.format.dtype) == (y.shape, y.format.dtype)
