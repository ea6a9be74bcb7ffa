"""What an integer model costs the search. It always goes by a Cortex-M4, so that `--target` changes no bit."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from operator import sub

from edgegen.graph import Graph, Loop, Node
from edgegen.primitives import IntConv, IntCorrelation, IntMatMul, IntTrees
from edgegen.search import tuning
from edgegen.targets import estimated_cycles
from edgegen.targets.costs import DSP


@dataclass(frozen=True)
class Price:
    cycles: float
    bytes: int  # of constants and of tensors
    wide_macs: float  # the products of int32 operands
    peak_bytes: int  # that one layer works in, as a measure of the arena

    @staticmethod
    def of(graph: Graph) -> Price:
        layers = (_working_bytes(node) for node in graph.walk() if not node.is_view)
        return Price(
            estimated_cycles(graph, DSP), sum(map(_bytes, graph.walk())), _wide_macs(graph), max(layers, default=0)
        )

    def __sub__(self, other: Price) -> Price:
        return Price(*map(sub, astuple(self), astuple(other)))

    @property
    def worst_cycles(self) -> float:
        """With int32 products as costly as on a processor with vectors, which has no fast kernel for them."""
        return self.cycles + tuning.WIDE_MAC_PENALTY * self.wide_macs

    @property
    def total(self) -> float:
        return self.cycles + tuning.CYCLES_A_BYTE * self.bytes


def _working_bytes(node: Node) -> int:
    """A layer that goes through many rows can write over those of its operand."""
    sizes = [x.bytes for x in [*node.inputs, *node.outputs] if x.value is None]
    has_rows = node.access.by_rows and node.output.shape[1] > 1
    return max(sizes) if has_rows else sum(sizes)


def _wide_macs(graph: Graph) -> float:
    total = 0.0
    for node in graph.nodes:
        if isinstance(op := node.op, Loop):
            total += op.trips * _wide_macs(op.body)
        elif isinstance(op, IntConv | IntMatMul | IntCorrelation) and node.inputs[0].format.is_wide:
            total += node.macs * (op.banded_share if isinstance(op, IntConv) else 1)
    return total


def _bytes(node: Node) -> int:
    """Of the node's results and its constants."""
    results = 0 if node.is_view else sum(tensor.bytes for tensor in node.outputs)
    if isinstance(op := node.op, Loop):
        return results
    if isinstance(op, IntConv):
        return results + op.encoding.stored_bytes(op.weights.size) + op.filters * (4 if op.part is None else 8)
    if isinstance(op, IntTrees):  # a split is two words of the operand's type, and a leaf is one
        return results + (2 * len(op.features) + len(op.leaves)) * node.inputs[0].format.item_bytes + 2 * op.leaves.size
    return results + sum(array.size for array in op.constants().values()) * node.output.format.item_bytes
