"""A pooling and the scale that follows it, such as a BatchNorm and a ReLU, as one layer."""

from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Array, Graph, Node, Tensor
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.primitives import IntAveragePool, IntSum, MaxPool
from edgegen.primitives.pool import Pooling


@dataclass(frozen=True, eq=False)
class ScaledPool(Pooling):
    """Each row is pooled into the result and scaled there, while it is still in the cache."""

    name = "scaled_pool"
    pool: MaxPool | IntAveragePool
    pooled: Tensor
    scale: IntSum

    def evaluate(self, *inputs: Array) -> Array:
        return self.scale.evaluate(
            np.clip(self.pool.evaluate(*inputs), self.pooled.format.low, self.pooled.format.high)
        )

    def constants(self) -> dict[str, Array]:
        return self.scale.constants()

    def details(self) -> str:
        return f"{self.pool.name} {self.window}"

    def halves(self, node: Node) -> tuple[Node, Node]:
        pooled = replace(self.pooled, shape=node.output.shape)
        return replace(node, op=self.pool, outputs=[pooled]), replace(node, op=self.scale, inputs=[pooled])


def fuse_scales_into_pools(graph: Graph) -> None:
    rewrite(graph, [_scale_into_pool])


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
