"""A few tiny layers as one operation, whose values pass from one to the next in registers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Access, Array, Graph, Node, Operation, Shape, Tensor
from edgegen.graph.interpreter import run_graph


@dataclass(frozen=True, eq=False)
class Fused(Operation):
    """`body` has the operands as its inputs, and one output. All operands are read before the result is written."""

    name = "fused"
    body: Graph

    def shape(self, *inputs: Shape) -> Shape:
        return self.body.outputs[0].shape

    def evaluate(self, *inputs: Array) -> Array:
        def saturate(tensor: Tensor, value: Array, node: Node | None) -> Array:
            is_result = tensor is self.body.outputs[0]  # which the caller saturates, and may count
            return value if is_result else np.clip(value, tensor.format.low, tensor.format.high)

        return run_graph(self.body, inputs, saturate)[0]

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(in_place=tuple(range(len(operands))))

    def macs(self, *inputs: Shape) -> int:
        return sum(node.macs for node in self.body.nodes)

    def details(self) -> str:
        return ", ".join(dict.fromkeys(node.op.name for node in self.body.nodes if not node.is_view))
