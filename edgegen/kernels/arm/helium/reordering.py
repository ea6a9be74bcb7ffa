"""Reorders straight-line code so that neighbouring instructions overlap.

A vector instruction keeps its unit (memory, multiplier or integer) for two cycles. The next instruction starts in
the second of them, unless it needs the same unit.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from edgegen.kernels.arm.instructions import Bundle, Instruction
from edgegen.kernels.arm.listing import Item
from edgegen.kernels.arm.opcodes import Unit

LOOKAHEAD = 48


class _Movable(NamedTuple):
    item: Instruction | Bundle
    touches: frozenset[str]  # all that it reads or writes
    first_unit: Unit | None
    last_unit: Unit | None


def reordered(items: Sequence[Item]) -> Iterator[Item]:
    for is_fixed, group in groupby(items, _is_fixed):
        if is_fixed:
            yield from group
        else:
            block = [_movable(item) for item in group if isinstance(item, Instruction | Bundle)]
            orders = (list(_greedy(list(block), eager)) for eager in (None, "memory"))
            yield from (each.item for each in min(orders, key=_stalls))


def _is_fixed(item: Item) -> bool:
    """Labels and branches bound a block, and what sets the flags stays beside its branch."""
    if isinstance(item, Instruction):
        return item.opcode.branches or "flags" in item.writes
    return not isinstance(item, Bundle)


def _movable(item: Instruction | Bundle) -> _Movable:
    instructions = item.instructions if isinstance(item, Bundle) else (item,)
    return _Movable(item, item.reads | item.writes, instructions[0].opcode.unit, instructions[-1].opcode.unit)


def _stalls(order: Sequence[_Movable]) -> int:
    return sum(a.last_unit is not None and a.last_unit == b.first_unit for a, b in pairwise(order))


def _greedy(waiting: list[_Movable], eager: str | None) -> Iterator[_Movable]:
    """The `eager` unit starts as early as it can. Scalar instructions wait until they are needed, or fill a gap."""
    busy = None
    while waiting:
        ready = list(_ready(waiting[:LOOKAHEAD]))
        free = [each for each in ready if each.first_unit is None or each.first_unit != busy]
        chosen = min(free or ready, key=lambda each: (each.last_unit is None, each.last_unit != eager))
        waiting.remove(chosen)
        busy = chosen.last_unit
        yield chosen


def _ready(waiting: Sequence[_Movable]) -> Iterator[_Movable]:
    """Those that depend on none before them."""
    touched: set[str] = set()
    written: set[str] = set()
    for each in waiting:
        if written.isdisjoint(each.touches) and touched.isdisjoint(each.item.writes):
            yield each
        touched |= each.touches
        written |= each.item.writes
