"""Gives buffers offsets at which no two that are in use together collide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf

from edgegen.memory.plan import Buffer, aligned

Interference = Mapping[Buffer, Sequence[Buffer]]
# For (lower, upper): how far after the start of `lower` the other may start, where that is less than its size.
Clearances = Mapping[tuple[Buffer, Buffer], int]
Offsets = dict[Buffer, int]

_ORDERS: list[Callable[[Buffer], tuple[int, ...]]] = [
    lambda buffer: (buffer.born, buffer.dies),
    lambda buffer: (-buffer.size, buffer.born),
    lambda buffer: (-buffer.dies, -buffer.born),
    lambda buffer: (buffer.born, -buffer.size),
    lambda buffer: (-buffer.size * (buffer.dies - buffer.born + 1),),
]
RETREATS = 400  # how often one attempt may take a placing back
BISECTIONS = 8


def allocate(buffers: Sequence[Buffer], clearances: Clearances, floor: int) -> None:
    """Searches for the smallest arena from `floor` up. Buffers overlap only where that arena needs them to."""
    placer, orders = _Placer(_interference(buffers), clearances), [sorted(buffers, key=order) for order in _ORDERS]
    best = min(map(placer.lowest_first, orders), key=_height)
    low, limit = floor, floor
    for _ in range(BISECTIONS):
        if found := next(filter(None, (placer.within(limit, order) for order in orders)), None):
            best = found
        else:
            low = limit + 1
        if (limit := aligned((low + _height(best)) // 2)) >= _height(best):
            break
    for buffer, offset in best.items():
        buffer.offset = offset


def pack(buffers: Sequence[Buffer], interference: Interference) -> int:
    """Places the largest first, and gives the bytes that all take."""
    offsets = _Placer(interference, {}).lowest_first(sorted(buffers, key=lambda buffer: -buffer.size))
    for buffer, offset in offsets.items():
        buffer.offset = offset
    return _height(offsets)


def _height(offsets: Offsets) -> int:
    return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)


def _interference(buffers: Sequence[Buffer]) -> Interference:
    interference: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    alive: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.born):
        alive = [other for other in alive if other.dies >= buffer.born]
        for other in alive:
            interference[buffer].append(other)
            interference[other].append(buffer)
        alive.append(buffer)
    return interference


class _Placer:
    def __init__(self, interference: Interference, clearances: Clearances) -> None:
        self._interference, self._clearances = interference, clearances

    def lowest_first(self, order: Sequence[Buffer]) -> Offsets:
        offsets: Offsets = {}
        for buffer in order:
            offsets[buffer] = next(self._gaps(buffer, offsets, self._clearances, inf))[0]
        return offsets

    def within(self, limit: int, order: Sequence[Buffer]) -> Offsets | None:
        """A depth-first search, in which each buffer lies at one end of a gap."""
        offsets: Offsets = {}
        choices: list[Iterator[int]] = []
        retreats = 0
        while len(offsets) < len(order):
            buffer = order[len(offsets)]
            if len(choices) == len(offsets):
                choices.append(iter(self._choices(buffer, offsets, limit)))
            if (offset := next(choices[-1], None)) is not None:
                offsets[buffer] = offset
            elif not offsets or (retreats := retreats + 1) > RETREATS:
                return None
            else:
                choices.pop()
                offsets.popitem()
        return offsets

    def _choices(self, buffer: Buffer, offsets: Offsets, limit: int) -> list[int]:
        """Clear of the others before overlapping them, and near the arena's ends, which keeps its middle free."""
        top = limit - buffer.size
        apart, overlapping = (
            sorted(
                {int(end) for gap in self._gaps(buffer, offsets, clearances, top) for end in gap},
                key=lambda at: (min(at, top - at), at),
            )
            for clearances in ({}, self._clearances)
        )
        return list(dict.fromkeys([*apart, *overlapping]))

    def _gaps(
        self, buffer: Buffer, offsets: Offsets, clearances: Clearances, top: float
    ) -> Iterator[tuple[int, float]]:
        """The spans of offsets up to `top` that `buffer` may have."""
        barred = sorted(
            (
                offsets[other] - clearances.get((buffer, other), buffer.size),
                offsets[other] + clearances.get((other, buffer), other.size),
            )
            for other in self._interference[buffer]
            if other in offsets
        )
        low = 0
        for start, end in [*barred, (top, 0)]:
            if low <= min(start, top):
                yield low, min(start, top)
            low = max(low, end)
