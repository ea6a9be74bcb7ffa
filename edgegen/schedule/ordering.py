"""Orders a graph's branches for the lowest peak of memory, by a beam search.

A set of nodes is an integer here, with bit i set for node i of the graph. The search copies and compares very many.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import NamedTuple

from edgegen.graph import Graph, Node, Tensor
from edgegen.schedule.concats import ConcatPiece
from edgegen.schedule.dataflow import Dataflow

BEAM = 24
MOST_CHOICES = 6  # of the nodes that are ready, the earliest this many are tried


class _Prefix(NamedTuple):
    """The start of an order."""

    peak: int  # the most bytes that were in use at once
    live: int  # the bytes that are in use after it
    done: int
    ready: int  # the nodes that are not done, but whose operands are
    order: _Order | None


@dataclass(frozen=True, eq=False, slots=True)
class _Order:
    """A linked list, so that the prefixes share what they have in common."""

    last: int
    earlier: _Order | None


def order_for_low_peak(graph: Graph, pieces: Mapping[Tensor, ConcatPiece]) -> list[Node]:
    """The graph's nodes in their present order, unless another is better."""
    search = _Search(Dataflow(graph, pieces))
    best = reduce(search.extended, range(len(graph.nodes)), search.start)
    if best.peak > search.floor:
        beam = [search.start]
        for _ in graph.nodes:
            beam = _best_few([search.extended(prefix, choice) for prefix in beam for choice in search.choices(prefix)])
        best = min(best, beam[0], key=lambda prefix: prefix.peak)
    order, nodes = best.order, []
    while order:
        nodes.append(graph.nodes[order.last])
        order = order.earlier
    return nodes[::-1]


def _best_few(prefixes: list[_Prefix]) -> list[_Prefix]:
    """Of the prefixes that have done the same nodes, only the one with the lowest peak is worth keeping."""
    best: dict[int, _Prefix] = {}
    for prefix in sorted(prefixes, key=lambda prefix: (prefix.peak, prefix.live)):
        best.setdefault(prefix.done, prefix)
        if len(best) == BEAM:
            break
    return list(best.values())


@dataclass(frozen=True)
class _Effect:
    """What running one node does."""

    results: list[tuple[int, int]]  # the bytes of each, and its writers: the first of them to run allocates it
    operands: list[tuple[int, int]]  # the bytes of each, and its readers: the last of them to run frees it
    overlaps: bool  # whether the result can take the place of an operand that it frees
    successors: list[int]

    @property
    def least_bytes(self) -> int:
        """What is in use while it runs, in any order."""
        results, operands = sum(size for size, _ in self.results), [size for size, _ in self.operands]
        shared = min(results, max(operands)) if operands and self.overlaps else 0
        return results + sum(operands) - shared


class _Search:
    def __init__(self, flow: Dataflow) -> None:
        nodes = flow.graph.nodes
        position = {node: index for index, node in enumerate(nodes)}

        def as_set(members: Iterable[Node]) -> int:
            return sum(1 << position[node] for node in set(members))

        producers, consumers = flow.graph.producers(), flow.graph.consumers()
        self._predecessors = [as_set(producers[x] for x in node.inputs if x in producers) for node in nodes]
        self._views = as_set(set(nodes) - set(flow.nodes))
        readers = {root: as_set(each) for root, each in flow.readers.items()}
        writers: dict[Tensor, int] = defaultdict(int)
        for node in flow.nodes:
            for tensor in node.outputs:
                writers[flow.root(tensor)] |= as_set([node])

        def effect(node: Node) -> _Effect:
            successors = list({position[reader] for tensor in node.outputs for reader in consumers[tensor]})
            if node.is_view:
                return _Effect([], [], False, successors)
            results, access = [flow.root(tensor) for tensor in node.outputs], node.access
            operands = [root for root in flow.operands(node) if root not in flow.outputs and root not in results]
            return _Effect(
                [(root.bytes, writers[root]) for root in results],
                [(root.bytes, readers[root]) for root in operands],
                bool(access.in_place) or any(access.windows or ()),
                successors,
            )

        self._effects = [effect(node) for node in nodes]
        self.floor = max((each.least_bytes for each in self._effects), default=0)  # no order has a lower peak
        ready = as_set(node for node, before in zip(nodes, self._predecessors, strict=True) if not before)
        self.start = _Prefix(peak=0, live=sum(x.bytes for x in flow.graph.inputs), done=0, ready=ready, order=None)

    def choices(self, prefix: _Prefix) -> Iterator[int]:
        """A view costs nothing, so one that is ready is taken at once."""
        if views := prefix.ready & self._views:
            return islice(_members(views), 1)
        return islice(_members(prefix.ready), MOST_CHOICES)

    def extended(self, prefix: _Prefix, index: int) -> _Prefix:
        effect, done, ready = self._effects[index], prefix.done | 1 << index, prefix.ready ^ 1 << index
        allocated = sum(size for size, writers in effect.results if not writers & prefix.done)
        freed = [size for size, readers in effect.operands if readers & done == readers]
        shared = min(allocated, max(freed)) if freed and effect.overlaps else 0
        for successor in effect.successors:
            if self._predecessors[successor] & done == self._predecessors[successor]:
                ready |= 1 << successor
        peak = max(prefix.peak, prefix.live + allocated - shared)
        return _Prefix(peak, prefix.live + allocated - sum(freed), done, ready, _Order(index, prefix.order))


def _members(nodes: int) -> Iterator[int]:
    """From the earliest on."""
    while nodes:
        lowest_bit = nodes & -nodes
        yield lowest_bit.bit_length() - 1
        nodes ^= lowest_bit
