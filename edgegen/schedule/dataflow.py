"""A graph as the planner's searches see it: the nodes that do something, and the storage that they touch."""

from collections import defaultdict
from collections.abc import Mapping

from edgegen.graph import Graph, Node, Tensor
from edgegen.schedule.concats import ConcatPiece


class Dataflow:
    """A tensor's `root` is the one that owns its storage: itself, unless it is a view or lies in a Concat's result."""

    def __init__(self, graph: Graph, pieces: Mapping[Tensor, ConcatPiece] = {}) -> None:
        self.graph = graph
        self._parents = {node.output: node.inputs[0] for node in graph.nodes if node.is_view}
        self._parents |= {tensor: piece.result for tensor, piece in pieces.items()}
        self.nodes = [node for node in graph.nodes if not node.is_view]
        self.producers = {self.root(tensor): node for node in self.nodes for tensor in node.outputs}
        self.outputs = {self.root(tensor) for tensor in graph.outputs}
        self.readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for root in self.operands(node):
                self.readers[root].append(node)

    def root(self, tensor: Tensor) -> Tensor:
        while tensor in self._parents:
            tensor = self._parents[tensor]
        return tensor

    def operands(self, node: Node) -> list[Tensor]:
        """The roots that `node` reads."""
        return list(dict.fromkeys(self.root(tensor) for tensor in node.inputs if tensor.value is None))

    def shares_rows(self, tensor: Tensor) -> bool:
        """Whether each row of `tensor` is the same row of its root."""
        root = self.root(tensor)
        return root.has_rows and root.shape[:2] == tensor.shape[:2] and root.size == tensor.size
