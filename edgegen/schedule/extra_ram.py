"""Weighs RAM beyond the least that a plan needs against the time that it saves.

Such extra RAM buys two things: a buffer to stage weights in, and taller strips, each of which reads the weights once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import inf, log
from typing import NamedTuple

from edgegen.schedule.flash import FlashModel, Phase
from edgegen.schedule.strips import StripSchedule

# Extra RAM has a price: 1% more must save 0.35% of the time. The total includes a guess at the firmware's own.
RAM_PRICE, OTHER_RAM_BYTES = 0.35, 8 << 10
# Up to the larger of these, a user hardly notices it. Beyond, it must save another tenth of the time.
SMALL_SHARE, SMALL_BYTES, LARGE_TOLL = 0.08, 1300, 0.1
MOST_SHARE, MOST_BYTES = 0.5, 48 << 10  # with no budget, it is never more than the larger of these
SIZE_RATIO = 1.01  # sizes that are closer than this are not both tried


class Way(NamedTuple):
    """One way to run a step of the plan, and the arena that is in use meanwhile, without any staging."""

    bytes: int
    cycles: float  # that the schedule adds, apart from reading weights
    phase: Phase
    schedule: StripSchedule | None
    is_apart: bool  # whether its buffers keep clear of each other, and so leave the rest of the arena in one piece


@dataclass(frozen=True)
class ExtraRam:
    ways: list[Way]  # for each step
    tensor_bytes: int  # of the arena, for all but staging
    staging_bytes: int  # on top of those


def best_extra_ram(
    steps: Sequence[Sequence[Way]], least_bytes: int, budget: int | None, base_cycles: float, model: FlashModel
) -> ExtraRam:
    """Each step has its ways, the leanest first. `base_cycles` is what a run takes besides."""
    cycles_of = cache(lambda way, room: way.cycles + model.cycles(way.phase, room))

    def fastest(ways: Sequence[Way], tensors: int, staging: int) -> tuple[float, Way]:
        fitting = [way for way in ways if way.bytes <= tensors] or ways[:1]
        timed = ((cycles_of(w, max(staging, tensors - w.bytes if w.is_apart else 0)), w) for w in fitting)
        return min(timed, key=lambda pair: pair[0])

    def cycles(tensors: int, staging: int) -> float:
        return base_cycles + sum(fastest(ways, tensors, staging)[0] for ways in steps)

    def score(cycles: float, arena: int) -> float:
        is_small = arena - least_bytes <= max(SMALL_SHARE * least_bytes, SMALL_BYTES)
        return log(cycles) + RAM_PRICE * log(arena + OTHER_RAM_BYTES) + (0 if is_small else LARGE_TOLL)

    most_bytes = least_bytes + max(MOST_SHARE * least_bytes, MOST_BYTES) if budget is None else budget
    all_ways = [way for ways in steps for way in ways]
    sizes = [least_bytes, *_spaced([way.bytes for way in all_ways if way.bytes > least_bytes], least_bytes)]
    rooms = [0, *_spaced([room for way in all_ways for room in model.rooms(way.phase) if room], least_bytes)]
    fewest_cycles = cycles(sizes[-1], rooms[-1])
    best, best_score = (least_bytes, 0), inf
    for tensors in sizes:
        for staging in rooms:
            if tensors + staging > most_bytes or score(fewest_cycles, tensors + staging) >= best_score:
                break
            if (this := score(cycles(tensors, staging), tensors + staging)) < best_score:
                best, best_score = (tensors, staging), this
    return ExtraRam([fastest(ways, *best)[1] for ways in steps], *best)


def _spaced(sizes: Sequence[int], arena_bytes: int) -> list[int]:
    """Rising, and with only the largest of those that lie within a small share of the arena of each other."""
    kept: list[int] = []
    for size in sorted(sizes, reverse=True):
        if not kept or kept[-1] - size > (SIZE_RATIO - 1) * max(size, arena_bytes):
            kept.append(size)
    return kept[::-1]
