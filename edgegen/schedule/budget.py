"""Cuts a graph into segments that each fit a budget, at the least cost in time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import inf

from edgegen.graph import Loop, Node, Tensor
from edgegen.kernels import Lowered
from edgegen.memory.plan import Buffer, aligned
from edgegen.schedule.dataflow import Dataflow
from edgegen.schedule.feeding import fed_pipeline
from edgegen.schedule.flash import Phase, Use
from edgegen.schedule.pipeline import Pipeline, can_follow
from edgegen.schedule.strips import STRIP_PIXELS, LayerStrips, StripSchedule, strip_height
from edgegen.targets import Costs

LONGEST_PIPELINE = 24


@dataclass(frozen=True)
class Segment:
    """One way to run some consecutive nodes, with estimates of the arena that it needs and the time that it adds."""

    bytes: int
    cycles: float  # apart from reading weights
    schedule: StripSchedule | None
    phase: Phase


Price = Callable[[Segment], float]


class Search:
    """A shortest path over the positions between nodes, in which each edge is a segment that fits."""

    def __init__(self, flow: Dataflow, layers: Mapping[Node, Lowered], elsewhere: set[Tensor], costs: Costs) -> None:
        """The inputs that are `elsewhere` take no room in the arena: the state, and an image whose rows are fed."""
        self._flow, self._layers, self._nodes, self._costs = flow, layers, flow.nodes, costs
        self._fed = fed_pipeline(flow)
        position, end = {node: index for index, node in enumerate(self._nodes)}, len(self._nodes)
        born = dict.fromkeys(flow.graph.inputs, -1) | {root: position[node] for root, node in flow.producers.items()}
        self._dies: dict[Tensor, int] = {}
        changes = [0] * (end + 2)
        # A node that can write over a piece of state is the one that updates it, and its result lies there too.
        self._updates = {
            node
            for node in self._nodes
            if node.outputs[0] in flow.outputs and any(node.inputs[i] in elsewhere for i in node.access.in_place)
        }
        for root in born.keys() - elsewhere - {node.output for node in self._updates}:
            last_read = max((position[reader] for reader in flow.readers[root]), default=born[root])
            self._dies[root] = end if root in flow.outputs else last_read
            changes[born[root] + 1] += aligned(root.bytes)
            changes[self._dies[root] + 1] -= aligned(root.bytes)
        self._bytes_before = list(accumulate(changes))  # the bytes in use between node i - 1 and node i
        self._segment, self._stops = cache(self._uncached_segment), cache(self._uncached_stops)

    def fastest(self, budget: int, price: Price = lambda segment: segment.cycles) -> list[Segment] | None:
        return self._cheapest(budget, price, any_will_do=False)

    def leanest(self, enough: int) -> list[Segment]:
        """The fastest of the schedules that need the least arena. One is known to need no more than `enough`."""
        low, high = 0, max([enough, *(self._alone(index, STRIP_PIXELS[0]).bytes for index in range(len(self._nodes)))])
        while low < high:
            middle = (low + high) // 2
            if found := self._cheapest(middle, lambda _: 0, any_will_do=True):
                high = max(segment.bytes for segment in found)
            else:
                low = middle + 1
        return self.fastest(high) or []

    def _cheapest(self, budget: int, price: Price, any_will_do: bool) -> list[Segment] | None:
        end = len(self._nodes)
        tight = [self._alone(index, STRIP_PIXELS[-1]).bytes > budget for index in range(end)]
        # For each position that can be reached: the fewest cycles up to it, and the last segment on the path there.
        cycles: dict[int, float] = {0: 0}
        last: dict[int, tuple[int, Segment]] = {}
        for start in range(end):
            if start not in cycles:
                continue
            for stop in self._stops(start):
                # Layers that all have room to run alone gain nothing from a pipeline.
                pointless = stop > start + 1 and not any(tight[start:stop]) and range(start, stop) != self._fed
                if pointless or self._bytes_before[stop] > budget or (any_will_do and stop in cycles):
                    continue
                for segment in self._fitting(start, stop, budget, STRIP_PIXELS[:1] if any_will_do else STRIP_PIXELS):
                    if (total := cycles[start] + price(segment)) < cycles.get(stop, inf):
                        cycles[stop], last[stop] = total, (start, segment)
        if end not in cycles:
            return None
        segments = []
        while end:
            end, segment = last[end]
            segments.append(segment)
        return segments[::-1]

    def _uncached_stops(self, start: int) -> list[int]:
        """Where a segment from `start` can end: after that node, or after any that can join it in a pipeline."""
        stop, farthest = start, min(start + max(LONGEST_PIPELINE, len(self._fed)), len(self._nodes))
        while stop < farthest and can_follow(self._flow, self._nodes[start:stop], self._nodes[stop]):
            stop += 1
        return [each for each in [start + 1, *range(start + 2, stop + 1)] if each not in self._fed[1:]]

    def _fitting(self, start: int, stop: int, budget: int, strip_pixels: Sequence[int]) -> Iterator[Segment]:
        """Taller strips need more room, so they are tried until one does not fit."""
        for parks in (False, True) if stop > start + 1 else (False,):
            for pixels in strip_pixels:
                if (segment := self._segment(start, stop, pixels, parks)).bytes > budget:
                    break
                yield segment

    def _alone(self, index: int, pixels: int) -> Segment:
        return self._segment(index, index + 1, pixels, False)

    def _uncached_segment(self, start: int, stop: int, pixels: int, parks: bool) -> Segment:
        nodes, node, before = self._nodes[start:stop], self._nodes[start], self._bytes_before[start]
        dying = {root for each in nodes for root in self._flow.operands(each) if self._dies.get(root, stop) < stop}
        if len(nodes) > 1:
            pipeline = Pipeline(self._flow, nodes, self._layers, self._costs, pixels, parks)
            results = sum(aligned(tensor.bytes) for tensor in pipeline.results)
            return self._overlapped(pipeline, before + pipeline.workspace_bytes + results, dying)
        if isinstance(node.op, Loop):
            return Segment(before + sum(x.bytes for x in [*node.outputs, *node.op.body.outputs]), 0, None, Phase(()))
        at_once = Phase.of([Use(self._layers[node], calls=1)])
        with_scratch = before + self._layers[node].scratch_bytes
        overwritable = (self._flow.root(node.inputs[index]) for index in node.access.in_place)
        if node in self._updates or any(root.bytes == node.output.bytes and root in dying for root in overwritable):
            return Segment(with_scratch, 0, None, at_once)
        if not self._layers[node].layer.by_rows:
            return Segment(with_scratch + aligned(node.output.bytes), 0, None, at_once)
        strips = LayerStrips(self._flow, node, self._costs, strip_height(node, pixels, self._costs))
        return self._overlapped(strips, with_scratch + aligned(node.output.bytes), dying)

    def _overlapped(self, schedule: StripSchedule, bytes_apart: int, dying: set[Tensor]) -> Segment:
        """The segment in which the last result overlaps whichever dying operand saves the most."""
        result = Buffer("", schedule.nodes[-1].output.bytes)
        overlaps = (schedule.overlap(x, Buffer("", x.bytes), result) for x in schedule.operands if x in dying)
        saving = max((overlap.saving for overlap in overlaps if overlap), default=0)
        return Segment(bytes_apart - saving, schedule.extra_cycles, schedule, Phase.in_strips(schedule, self._layers))
