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

# Extra RAM has a price: 1% more must save 0.29% of the time. The total includes a guess at the firmware's own.
RAM_PRICE, OTHER_RAM_BYTES = 0.29, 8 << 10
# A user hardly notices 8% or 1,300 B more. Extra RAM beyond both must save a further 10% of the time.
SMALL_SHARE, SMALL_BYTES, LARGE_TOLL = 0.08, 1300, 0.1
MOST_SHARE, MOST_BYTES = 0.5, 48 << 10  # with no budget, extra RAM stays below the larger of these
SIZE_RATIO = 1.01  # sizes that are closer than this are not both tried


class StepOption(NamedTuple):
    """One way to run a step of the plan, and the arena that is in use meanwhile, without any staging."""

    bytes: int
    cycles: float  # that the schedule adds, apart from reading weights
    phase: Phase
    schedule: StripSchedule | None
    is_apart: bool  # whether its buffers keep clear of each other, and so leave the rest of the arena in one piece


@dataclass(frozen=True)
class ExtraRam:
    options: list[StepOption]  # for each step
    tensor_bytes: int  # of the arena, for all but staging
    staging_bytes: int  # on top of those


def best_extra_ram(
    steps: Sequence[Sequence[StepOption]], least_bytes: int, budget: int | None, base_cycles: float, model: FlashModel
) -> ExtraRam:
    """Each step has its options, the leanest first. `base_cycles` is what a run takes besides."""
    cycles_of = cache(lambda option, room: option.cycles + model.cycles(option.phase, room))

    def fastest(options: Sequence[StepOption], tensors: int, staging: int) -> tuple[float, StepOption]:
        fitting = [option for option in options if option.bytes <= tensors] or options[:1]
        timed = ((cycles_of(w, max(staging, tensors - w.bytes if w.is_apart else 0)), w) for w in fitting)
        return min(timed, key=lambda pair: pair[0])

    def cycles(tensors: int, staging: int) -> float:
        return base_cycles + sum(fastest(options, tensors, staging)[0] for options in steps)

    def score(cycles: float, arena: int) -> float:
        is_small = arena - least_bytes <= max(SMALL_SHARE * least_bytes, SMALL_BYTES)
        return log(cycles) + RAM_PRICE * log(arena + OTHER_RAM_BYTES) + (0 if is_small else LARGE_TOLL)

    most_bytes = least_bytes + max(MOST_SHARE * least_bytes, MOST_BYTES) if budget is None else budget
    all_options = [option for options in steps for option in options]
    sizes = [least_bytes, *_spaced([option.bytes for option in all_options if option.bytes > least_bytes], least_bytes)]
    rooms = [0, *_spaced([room for option in all_options for room in model.rooms(option.phase) if room], least_bytes)]
    fewest_cycles = cycles(sizes[-1], rooms[-1])
    best, best_score = (least_bytes, 0), inf
    for tensors in sizes:
        for staging in rooms:
            if tensors + staging > most_bytes or score(fewest_cycles, tensors + staging) >= best_score:
                break
            if (this := score(cycles(tensors, staging), tensors + staging)) < best_score:
                best, best_score = (tensors, staging), this
    return ExtraRam([fastest(options, *best)[1] for options in steps], *best)


def _spaced(sizes: Sequence[int], arena_bytes: int) -> list[int]:
    """The sizes in rising order. Of sizes within 1% of the arena of each other, only the largest is kept."""
    kept: list[int] = []
    for size in sorted(sizes, reverse=True):
        if not kept or kept[-1] - size > (SIZE_RATIO - 1) * max(size, arena_bytes):
            kept.append(size)
    return kept[::-1]
