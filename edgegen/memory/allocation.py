"""Gives buffers offsets at which no two that are in use together collide."""

from collections.abc import Callable, Mapping, Sequence

from edgegen.memory.plan import Buffer

_ORDERS: list[Callable[[Buffer], tuple[int, ...]]] = [
    lambda buffer: (-buffer.size, buffer.born),
    lambda buffer: (-buffer.size * (buffer.dies - buffer.born + 1),),
    lambda buffer: (buffer.born - buffer.dies, -buffer.size),
    lambda buffer: (buffer.born, -buffer.size),
]


def allocate(buffers: Sequence[Buffer]) -> None:
    """Places each buffer as low as it fits, in several orders, and keeps the best."""
    rivals = _rivals(buffers)
    attempts = (_lowest_first(sorted(buffers, key=order), rivals) for order in _ORDERS)
    best = min(attempts, key=lambda offsets: max(offset + buffer.size for buffer, offset in offsets.items()))
    for buffer, offset in best.items():
        buffer.offset = offset


def _rivals(buffers: Sequence[Buffer]) -> dict[Buffer, list[Buffer]]:
    rivals: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    alive: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.born):
        alive = [other for other in alive if other.dies >= buffer.born]
        for other in alive:
            rivals[buffer].append(other)
            rivals[other].append(buffer)
        alive.append(buffer)
    return rivals


def _lowest_first(order: Sequence[Buffer], rivals: Mapping[Buffer, Sequence[Buffer]]) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        offset = 0
        for start, end in sorted((offsets[b], offsets[b] + b.size) for b in rivals[buffer] if b in offsets):
            if start - buffer.size < offset < end:
                offset = end
        offsets[buffer] = offset
    return offsets
