"""Orders a graph's branches for the lowest peak of memory, by a beam search."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from edgegen.graph import Graph, Node, Tensor
from edgegen.schedule.concats import ConcatPiece
from edgegen.schedule.dataflow import Dataflow

BEAM = 24
MOST_CHOICES = 6  # of the nodes that are ready, the earliest this many are tried


@dataclass(frozen=True)
class _Prefix:
    """Some nodes in an order. `done` has a bit for each."""

    done: int = 0
    ready: tuple[int, ...] = ()
    live: int = 0
    peak: int = 0
    last: tuple[int, _Prefix] | None = None


def order_for_low_peak(graph: Graph, pieces: Mapping[Tensor, ConcatPiece]) -> list[Node]:
    """The graph's nodes in their present order, unless another is better."""
    search = _Search(Dataflow(graph, pieces))
    present, beam = search.start, [search.start]
    for index in range(len(graph.nodes)):
        present = search.extended(present, index)
        longer = (search.extended(prefix, choice) for prefix in beam for choice in search.choices(prefix))
        ranked = sorted(longer, key=lambda prefix: (prefix.peak, prefix.live))
        best = {prefix.done: prefix for prefix in reversed(ranked)}
        beam = [prefix for prefix in ranked if best[prefix.done] is prefix][:BEAM]
    prefix, order = min(present, beam[0], key=lambda each: each.peak), []
    while prefix.last:
        index, prefix = prefix.last
        order.append(graph.nodes[index])
    return order[::-1]


class _Search:
    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._nodes = flow, flow.graph.nodes
        self._position = {node: index for index, node in enumerate(self._nodes)}
        producers, consumers = flow.graph.producers(), flow.graph.consumers()
        self._before = [self._mask(producers[x] for x in node.inputs if x in producers) for node in self._nodes]
        self._after = [{self._position[n] for x in node.outputs for n in consumers[x]} for node in self._nodes]
        self._readers = {root: self._mask(readers) for root, readers in flow.readers.items()}
        self._writers: dict[Tensor, int] = {}
        for node in flow.nodes:
            for root in map(flow.root, node.outputs):
                self._writers[root] = self._writers.get(root, 0) | self._mask([node])
        self._overlaps = [bool(node.access.in_place) or any(node.access.windows or ()) for node in self._nodes]
        ready = tuple(index for index, before in enumerate(self._before) if not before)
        self.start = _Prefix(ready=ready, live=sum(tensor.bytes for tensor in flow.graph.inputs))

    def _mask(self, nodes: Iterable[Node]) -> int:
        return sum(1 << index for index in {self._position[node] for node in nodes})

    def choices(self, prefix: _Prefix) -> tuple[int, ...]:
        views = tuple(index for index in prefix.ready if self._nodes[index].is_view)
        return views[:1] or prefix.ready[:MOST_CHOICES]

    def extended(self, prefix: _Prefix, index: int) -> _Prefix:
        flow, node, done = self._flow, self._nodes[index], prefix.done | 1 << index
        born, dying = 0, [0]
        if not node.is_view:
            roots = list(map(flow.root, node.outputs))
            born = sum(root.bytes for root in roots if not self._writers[root] & prefix.done)
            operands = (root for root in flow.operands(node) if root not in flow.outputs and root not in roots)
            dying += [root.bytes for root in operands if not self._readers[root] & ~done]
        shared = min(born, max(dying)) if self._overlaps[index] else 0
        peak = prefix.live + born - shared
        ready = {*prefix.ready, *(after for after in self._after[index] if not self._before[after] & ~done)} - {index}
        return _Prefix(
            done, tuple(sorted(ready)), prefix.live + born - sum(dying), max(prefix.peak, peak), (index, prefix)
        )
