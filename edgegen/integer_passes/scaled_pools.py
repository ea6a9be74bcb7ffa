"""Fuses a scale by channel, such as a BatchNorm and a ReLU, into the pooling before it."""

from edgegen.graph import Node
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.primitives import IntAveragePool, IntSum, MaxPool, ScaledPool
from edgegen.quantize import Quantized


def fuse_scales_into_pools(quantized: Quantized) -> None:
    rewrite(quantized.model.graph, [_scale_into_pool])


def _scale_into_pool(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(scale := node.op, IntSum) or len(node.inputs) > 1:
        return None
    (pooled,), result = node.inputs, node.output
    if not (before := uses.private_producer(pooled)) or not isinstance(pool := before.op, MaxPool | IntAveragePool):
        return None
    by_channel = all(array.size == array.shape[-1] for array in scale.constants().values() if array.ndim)
    in_place = (pooled.shape, pooled.format.dtype) == (result.shape, result.format.dtype)
    if not (by_channel and in_place and result.shape[1] > 1):
        return None
    return [merged(before, node, op=ScaledPool(pool.window, pool, pooled, scale), inputs=before.inputs)]
