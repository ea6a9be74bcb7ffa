"""Which bytes of the arena are taken, in a form that stays small when thousands of buffers lie side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from edgegen.memory.plan import Buffer


class Coverage:
    """Some spans of bytes, which may overlap, kept as the change in their number at each offset.

    Where one span ends and the next begins the changes cancel: [0, 8) and [8, 12) are kept as {0: 1, 12: -1}.
    """

    def __init__(self) -> None:
        self._changes: dict[int, int] = {}

    def add(self, start: int, end: int, count: int = 1) -> None:
        """A `count` of -1 takes a span away again."""
        self._change(start, count)
        self._change(end, -count)

    def include(self, other: Coverage) -> None:
        changes = self._changes
        for offset, change in other._changes.items():
            changes[offset] = changes.get(offset, 0) + change

    def spans(self) -> Iterator[tuple[int, int]]:
        """The runs of covered bytes, from the lowest up."""
        depth = start = 0
        for offset, change in sorted(self._changes.items()):
            if depth == 0:
                start = offset
            depth += change
            if change and depth == 0:
                yield start, offset

    def _change(self, offset: int, by: int) -> None:
        if change := self._changes.pop(offset, 0) + by:
            self._changes[offset] = change


class Occupancy:
    """The buffers that have been placed, in two segment trees over time.

    Node 1 of a tree stands for all times, nodes 2n and 2n + 1 for the halves of node n, and node `leaves + t` for
    time t alone. Any lifetime is made up of a few nodes, so a query merges a few `Coverage`s and visits no buffers.
    """

    def __init__(self, last_time: int) -> None:
        self._leaves = 1 << last_time.bit_length()
        self._alive_throughout: dict[int, Coverage] = defaultdict(Coverage)
        self._born_within: dict[int, Coverage] = defaultdict(Coverage)

    def add(self, buffer: Buffer, offset: int, count: int = 1) -> None:
        """A `count` of -1 takes a buffer away again."""
        for node in self._nodes_making_up(buffer.born, buffer.dies):
            self._alive_throughout[node].add(offset, offset + buffer.size, count)
        for node in self._nodes_containing(buffer.born):
            self._born_within[node].add(offset, offset + buffer.size, count)

    def during(self, buffer: Buffer) -> Coverage:
        """The bytes of the buffers that are alive when `buffer` is born, or are born later in its life."""
        taken = Coverage()
        for node in self._nodes_containing(buffer.born):
            taken.include(self._alive_throughout[node])
        for node in self._nodes_making_up(buffer.born + 1, buffer.dies):
            taken.include(self._born_within[node])
        return taken

    def _nodes_containing(self, time: int) -> list[int]:
        return [(self._leaves + time) >> level for level in range(self._leaves.bit_length())]

    def _nodes_making_up(self, first: int, last: int) -> Iterator[int]:
        low, high = self._leaves + first, self._leaves + last + 1
        while low < high:
            if low % 2:
                yield low
            if high % 2:
                yield high - 1
            low, high = (low + 1) // 2, high // 2
