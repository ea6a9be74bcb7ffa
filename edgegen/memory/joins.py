"""Finds the Concats that need no copy, because each piece can be written where it belongs."""

from dataclasses import dataclass
from itertools import accumulate

from edgegen.graph import Graph, Loop, Node, Tensor
from edgegen.graph.arrays import around
from edgegen.kernels import is_view
from edgegen.kernels.lowering import ALIGNMENT
from edgegen.primitives import Concat, IntAveragePool, IntConv, MaxPool


@dataclass(frozen=True)
class Join:
    """A piece starts `offset` bytes into the tensor `whole`, with its pixels `pitch` elements apart."""

    whole: Tensor
    offset: int
    pitch: int


def find_joins(graph: Graph) -> dict[Tensor, Join]:
    finder = _Finder(graph)
    for node in reversed(graph.nodes):
        if isinstance(node.op, Concat) and node.output not in finder.joins:
            finder.joins |= finder.pieces_of(node, node.output.shape[-1]) or {}
    return finder.joins


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.joins: dict[Tensor, Join] = {}
        consumers = graph.consumers()
        private = (pair for pair in graph.producers().items() if len(consumers[pair[0]]) == 1)
        self._producers = {tensor: node for tensor, node in private if tensor not in graph.outputs}

    def pieces_of(self, concat: Node, pitch: int) -> dict[Tensor, Join] | None:
        """For a result whose pixels lie `pitch` apart. Pieces that are Concats themselves are joined too."""
        assert isinstance(concat.op, Concat)
        whole, axis, item = concat.output, concat.op.axis, concat.output.format.item_bytes
        outer, _, inner = around(whole.shape, axis)
        contiguous = outer == 1 and pitch == whole.shape[-1]
        if not contiguous and (len(whole.shape) != 4 or whole.shape[0] > 1 or axis != 3 or pitch * item % ALIGNMENT):
            return None
        offsets = accumulate((piece.shape[axis] * inner * item for piece in concat.inputs), initial=0)
        joins = {}
        for piece, offset in zip(concat.inputs, offsets, strict=False):
            node = self._producers.get(piece)
            if not node or offset % ALIGNMENT or is_view(node) or isinstance(node.op, Loop):
                return None
            joins[piece] = Join(whole, offset, piece.shape[-1] if contiguous else pitch)
            inside = self.pieces_of(node, joins[piece].pitch) if isinstance(node.op, Concat) else None
            if not (contiguous or inside or isinstance(node.op, IntConv | MaxPool | IntAveragePool)):
                return None
            joins |= inside or {}
        return joins
