"""A pooling and the scale that follows it, such as a BatchNorm and a ReLU, as one integer operation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Access, Array, Node, Tensor
from edgegen.primitives.pool import IntAveragePool, MaxPool, Pooling
from edgegen.primitives.sum import IntSum


@dataclass(frozen=True, eq=False)
class ScaledPool(Pooling):
    """Each row is pooled into the result and scaled there, while it is still in the cache."""

    name = "scaled_pool"
    pool: MaxPool | IntAveragePool
    pooled: Tensor
    scale: IntSum

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return replace(super().access(operands, result), strided_result=False)

    def evaluate(self, *inputs: Array) -> Array:
        pooled = np.clip(self.pool.evaluate(*inputs), self.pooled.format.low, self.pooled.format.high)
        return self.scale.evaluate(pooled)

    def constants(self) -> dict[str, Array]:
        return self.scale.constants()

    def details(self) -> str:
        return f"{self.pool.name} {self.window}"

    def halves(self, node: Node) -> tuple[Node, Node]:
        """The pooling and the scale of `node`, each as a node of its own."""
        pooled = replace(self.pooled, shape=node.output.shape)
        return replace(node, op=self.pool, outputs=[pooled]), replace(node, op=self.scale, inputs=[pooled])
