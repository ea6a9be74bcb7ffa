"""A list scheduler: orders straight-line code so that a core overlaps its instructions, by the core's CycleModel.

On the M55 it keeps two vector instructions of one unit apart. On the M7 it puts a load beside each multiply.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from edgegen.kernels.arm.instructions import Bundle, Instruction
from edgegen.kernels.arm.listing import Comment, Item
from edgegen.kernels.arm.operands import Label
from edgegen.targets.timing import CYCLE_MODELS, CycleModel, Disassembled


class _Movable(NamedTuple):
    instructions: tuple[Disassembled, ...]  # several, if it is a bundle
    reads: frozenset[str]
    writes: frozenset[str]


def reordered(items: Sequence[Item], core: str) -> Iterator[Item]:
    """Labels and branches stay where they are. So do comments, though some instructions may pass them."""
    for is_fixed, group in groupby(items, _is_fixed):
        block = list(group)
        if is_fixed:
            yield from block
            continue
        code = [item for item in block if isinstance(item, Instruction | Bundle)]
        order = iter(_best_order(tuple(map(_movable, code)), core))
        yield from (item if isinstance(item, Comment) else code[next(order)] for item in block)


def _is_fixed(item: Item) -> bool:
    return isinstance(item, Label) or (isinstance(item, Instruction) and (item.opcode.branches or "sp" in item.writes))


def _movable(item: Instruction | Bundle) -> _Movable:
    texts = (each.text(defaultdict(int)) for each in (item.instructions if isinstance(item, Bundle) else [item]))
    return _Movable(tuple(map(_as_listed, texts)), item.reads, item.writes)


@lru_cache(maxsize=1 << 14)
def _as_listed(text: str) -> Disassembled:
    mnemonic, _, operands = text.partition(" ")
    return Disassembled(0, 0, mnemonic, operands)


@lru_cache(maxsize=1 << 10)  # the planner asks for the same kernels many times
def _best_order(block: tuple[_Movable, ...], core: str) -> list[int]:
    followers = _followers(block)
    # The cycles from each instruction to the end of the block, along the longest chain that waits for it.
    chains, timing = [0] * len(block), CYCLE_MODELS[core]()
    for index in reversed(range(len(block))):
        last = block[index].instructions[-1]
        lengths = (timing.latency(last, block[each].instructions[0]) + chains[each] for each in followers[index])
        chains[index] = max(lengths, default=0)
    rankings = zip(
        *(timing.ranks(each.instructions[-1], chain) for each, chain in zip(block, chains, strict=True)), strict=True
    )
    orders = [_in_order_of(ranks, block, followers, CYCLE_MODELS[core]()) for ranks in rankings]
    return min(orders, key=lambda each: each[0], default=(0, []))[1]


def _followers(block: Sequence[_Movable]) -> list[set[int]]:
    """For each instruction, the later ones that must stay after it."""
    followers: list[set[int]] = [set() for _ in block]
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    for index, each in enumerate(block):
        earlier = [writer[name] for name in each.reads | each.writes if name in writer]
        for other in [*earlier, *(reader for name in each.writes for reader in readers.pop(name, []))]:
            followers[other].add(index)
        writer |= dict.fromkeys(each.writes, index)
        for name in each.reads - each.writes:
            readers[name].append(index)
    return followers


def _in_order_of(
    ranks: Sequence[tuple[int, ...]], block: Sequence[_Movable], followers: Sequence[set[int]], model: CycleModel
) -> tuple[int, list[int]]:
    """Always takes what can start soonest, and of those the lowest rank. Gives the cycles and the order."""
    waits_for = [0] * len(block)
    for each in (each for later in followers for each in later):
        waits_for[each] += 1
    ready = {index for index, count in enumerate(waits_for) if not count}
    cycles, order = 0, []
    while ready:
        chosen = min(ready, key=lambda index: (model.wait(block[index].instructions[0]), ranks[index], index))
        cycles += sum(map(model.issue, block[chosen].instructions))
        order.append(chosen)
        ready.remove(chosen)
        for each in followers[chosen]:
            waits_for[each] -= 1
            if not waits_for[each]:
                ready.add(each)
    return cycles, order
