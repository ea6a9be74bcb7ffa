"""Estimates what it costs to read weights from flash, and chooses each layer's panels by that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, prod
from typing import NamedTuple

from edgegen.graph import Node
from edgegen.kernels import InstructionSet, Lowered, Packing, Panels, instruction_sets_of
from edgegen.schedule.strips import StripSchedule
from edgegen.targets import Costs, Flash, Target

# Each further size of panel takes code of its own. That is given a price, as a share of the layer's products.
CODE_PRICE = 0.03


class Use(NamedTuple):
    """A layer that is called `calls` times in a run, and so computes its whole result `trips` times."""

    layer: Lowered
    calls: int
    trips: int = 1


@dataclass(frozen=True)
class Phase:
    """Layers that take turns: one by itself, those of a pipeline, or those of a loop. All have packed weights."""

    uses: tuple[Use, ...]

    @staticmethod
    def of(uses: Sequence[Use]) -> Phase:
        return Phase(tuple(use for use in uses if use.calls and use.layer.packings))

    @staticmethod
    def in_strips(schedule: StripSchedule, layers: Mapping[Node, Lowered]) -> Phase:
        return Phase.of([Use(layers[strips.node], len(strips.rows.times)) for strips in schedule.strips])

    @property
    def shares_staging(self) -> bool:
        """The layers of a pipeline share one buffer, since RAM is short. Others keep theirs from call to call."""
        return len(self.uses) > 1 and all(use.trips == 1 for use in self.uses)


class Choice(NamedTuple):
    cycles: float  # that reading the weights adds to a run
    staging_bytes: int
    panels: Panels | None


class FlashModel:
    """A target has one schedule, which is made for its leading instruction set. The others use the room it leaves."""

    def __init__(self, target: Target) -> None:
        self._costs = dict(zip(instruction_sets_of(target), target.costs_by_instruction_set, strict=True))
        self._leader = next(each for each, costs in self._costs.items() if costs is target.costs)
        self._menu = cache(self._uncached_menu)

    def cycles(self, phase: Phase, room: int) -> float:
        """With `room` bytes to stage weights in."""
        choices = self.choices(phase, room, [self._leader])
        return sum(choice.cycles for by_set in choices for choice in by_set.values())

    def rooms(self, phase: Phase) -> set[int]:
        """The sizes of staging that are worth having."""
        rooms, kept = {0}, 0
        for use in phase.uses:
            sizes = [choice.staging_bytes for choice in self._menu(phase, use, self._leader)]
            rooms |= {kept + size for size in sizes}
            if len(phase.uses) > 1 and not phase.shares_staging and any(sizes):
                kept += max(packing.weights.bytes for packing in use.layer.packings.values())
                rooms.add(kept)
        return rooms

    def choices(
        self, phase: Phase, room: int, sets: Sequence[InstructionSet] = ()
    ) -> Iterator[dict[InstructionSet, Choice]]:
        """For each use, the fastest way that fits on each of `sets`, or of all."""
        for use in phase.uses:
            menus = {each: self._menu(phase, use, each) for each in sets or self._costs}
            by_set = {each: next(c for c in menu if c.staging_bytes <= room) for each, menu in menus.items()}
            yield by_set
            if not phase.shares_staging:
                room -= max(choice.staging_bytes for choice in by_set.values())

    def _uncached_menu(self, phase: Phase, use: Use, instruction_set: InstructionSet) -> list[Choice]:
        """From the fastest way to the one with no staging, each needing less room than the one before."""
        packing, costs = use.layer.packings.get(instruction_set), self._costs[instruction_set]
        if not packing or not costs.flashes:
            return [Choice(0, 0, None)]
        others = sum(other.layer.weight_bytes(instruction_set) for other in phase.uses if other is not use)
        reads = _Reads(packing, use, others, keeps_staging=not phase.shares_staging)
        choices = [
            Choice(reads.cycles(panels, costs), panels.bytes if panels and panels.staged else 0, panels)
            for panels in [None, *_ways_to_cut(packing)]
        ]
        menu: list[Choice] = []
        for choice in sorted(choices, key=lambda choice: choice[:2]):
            if not menu or choice.staging_bytes < menu[-1].staging_bytes:
                menu.append(choice)
        return menu


def _ways_to_cut(packing: Packing) -> Iterator[Panels]:
    yield Panels(packing, (), staged=True)
    if not packing.runs:
        return
    main, *others = packing.runs
    for blocks in sorted({*_divisors(main.count), *(ceil(main.count / count) for count in (2, 4, 8))}):
        size = blocks * main.bytes
        rest = [max(n for n in _divisors(run.count) if n == 1 or n * run.bytes <= size) for run in others]
        if size < packing.weights.bytes - packing.slack_bytes:
            yield from (Panels(packing, (blocks, *rest), staged) for staged in (False, True))


@cache
def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


class _Reads:
    """One layer's reading of its weights in a run. Between two of its calls, other layers read `others` bytes."""

    def __init__(self, packing: Packing, use: Use, others: int, *, keeps_staging: bool) -> None:
        images, height, width, _ = use.layer.layer.result.shape
        self._packing, self._bytes, self._others, self._keeps = packing, packing.weights.bytes, others, keeps_staging
        self._calls, self._rows = use.calls * images, prod((use.trips, images, height))
        self._macs = use.trips * use.layer.layer.node.macs
        self._tiles = self._calls * ceil(self._rows * width / self._calls / packing.tile_pixels)

    def cycles(self, panels: Panels | None, costs: Costs) -> float:
        stalls = sum(share * self._stalls(panels, flash) for flash, share in costs.flashes)
        if not panels:
            return stalls
        packing = self._packing
        count = packing.groups * sum(count for _, count in panels.series) or 1
        more_code = (len(panels.series) - len(panels.blocks)) * CODE_PRICE * costs.mac_cycles * self._macs
        more_panels = count - packing.groups if panels.blocks else 0
        a_panel = self._calls * packing.call_cycles + self._rows * packing.row_cycles
        a_panel += self._tiles * packing.tile_cycles
        copies = self._copies(panels)
        return stalls + more_code + more_panels * a_panel + costs.of_copies(copies * count, copies * self._bytes)

    def _copies(self, panels: Panels) -> float:
        """How often each weight is copied. A call may find the panel that it starts with still staged."""
        if not panels.staged:
            return 0
        is_one_loop = not panels.blocks or len(panels.series) == self._packing.groups == 1
        kept = panels.bytes / self._bytes if self._keeps and is_one_loop else 0
        return 1 + (self._calls - 1) * (1 - kept)

    def _stalls(self, panels: Panels | None, flash: Flash) -> float:
        size = self._bytes
        # What a call finds in the cache from the call before: all if it fits, or else the panels that it starts with.
        cached = size * (1 - flash.miss_share(size + self._others))
        if panels and panels.blocks and self._keeps and self._packing.groups == 1:
            cached = max(cached, min(flash.cache_bytes - self._others, size))
        by_calls = size + (self._calls - 1) * (size - cached)
        if panels and panels.staged:
            return flash.cycles_a_byte * min(by_calls, size * self._copies(panels))
        by_tiles = (self._tiles - self._calls) * size * flash.miss_share(panels.bytes if panels else size)
        return flash.cycles_a_byte * (by_calls + by_tiles) + flash.switch_cycles_a_byte * size * self._tiles
