"""Cuts a graph into segments that each fit a budget, at the least cost in time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from edgegen.graph import Loop, Node, Tensor
from edgegen.kernels import Lowered
from edgegen.memory.plan import Buffer, aligned
from edgegen.schedule.dataflow import Dataflow
from edgegen.schedule.pipeline import Pipeline, can_follow
from edgegen.schedule.strips import LayerStrips, StripSchedule, strip_height
from edgegen.targets import Costs

LONGEST_PIPELINE = 24
STRIP_PIXELS = (96, 48, 24, 12, 6, 3, 1)  # the sizes of strip that are tried


@dataclass(frozen=True)
class Segment:
    """One way to run some consecutive nodes, with estimates of the arena that it needs and the time that it adds."""

    bytes: int
    cycles: float
    schedule: StripSchedule | None


class Search:
    def __init__(self, flow: Dataflow, layers: Mapping[Node, Lowered], state: set[Tensor], costs: Costs) -> None:
        self._flow, self._layers, self._nodes, self._costs = flow, layers, flow.nodes, costs
        position = {node: index for index, node in enumerate(self._nodes)}
        born = dict.fromkeys(flow.graph.inputs, -1) | {root: position[node] for root, node in flow.producers.items()}
        self._dies = {
            root: len(position)
            if root in flow.outputs
            else max(map(position.__getitem__, flow.readers[root]), default=at)
            for root, at in born.items()
            if root not in state
        }
        # The bytes that exist between node i - 1 and node i.
        self._between = [0] * (len(position) + 1)
        for root, dies in self._dies.items():
            for index in range(born[root] + 1, dies + 1):
                self._between[index] += aligned(root.bytes)
        self._segment = cache(self._uncached_segment)

    def fastest(self, budget: int) -> list[Segment] | None:
        return self._cheapest(budget, quick=False)

    def leanest(self, enough: int) -> list[Segment]:
        """The fastest of the ways that need least. Some way is known to need no more than `enough`."""
        low, high = 0, max(enough, *(self._segment(i, i + 1, 1, False).bytes for i in range(len(self._nodes))))
        while low < high:
            if found := self._cheapest((low + high) // 2, quick=True):
                high = max(segment.bytes for segment in found)
            else:
                low = (low + high) // 2 + 1
        return self.fastest(high) or []

    def _cheapest(self, budget: int, quick: bool) -> list[Segment] | None:
        """With `quick`, any way that fits."""
        best: dict[int, tuple[float, list[Segment]]] = {0: (0, [])}
        tight = [self._segment(i, i + 1, STRIP_PIXELS[0], False).bytes > budget for i in range(len(self._nodes))]
        for start in (start for start in range(len(self._nodes)) if start in best):
            for stop in self._stops(start):
                # Layers that all have room to run alone gain nothing from a pipeline.
                pointless = stop > start + 1 and not any(tight[start:stop])
                if pointless or self._between[stop] > budget or (quick and stop in best):
                    continue
                for segment in self._fitting(start, stop, budget, quick):
                    if (cycles := best[start][0] + segment.cycles) < best.get(stop, (float("inf"),))[0]:
                        best[stop] = cycles, [*best[start][1], segment]
        return best[len(self._nodes)][1] if len(self._nodes) in best else None

    def _stops(self, start: int) -> Iterator[int]:
        yield start + 1
        for index in range(start, min(start + LONGEST_PIPELINE, len(self._nodes))):
            if not can_follow(self._flow, self._nodes[start:index], self._nodes[index]):
                return
            if index > start:
                yield index + 1

    def _fitting(self, start: int, stop: int, budget: int, quick: bool) -> Iterator[Segment]:
        """Taller strips need more room, so they are tried until one does not fit."""
        for parks in (False, True) if stop > start + 1 else (False,):
            for pixels in STRIP_PIXELS[::-1][: 1 if quick else None]:
                if (segment := self._segment(start, stop, pixels, parks)).bytes > budget:
                    break
                yield segment

    def _uncached_segment(self, start: int, stop: int, pixels: int, parks: bool) -> Segment:
        nodes, node = self._nodes[start:stop], self._nodes[start]
        dying = [root for each in nodes for root in self._flow.operands(each) if self._dies.get(root, stop) < stop]
        schedule: StripSchedule | None = None
        if len(nodes) > 1:
            schedule = Pipeline(self._flow, nodes, self._layers, self._costs, pixels, parks)
            new = schedule.workspace_bytes + sum(aligned(tensor.bytes) for tensor in schedule.results)
            cycles = schedule.extra_cycles
        elif isinstance(node.op, Loop):
            return Segment(self._between[start] + sum(x.bytes for x in [*node.outputs, *node.op.body.outputs]), 0, None)
        else:
            new, cycles = self._layers[node].scratch_bytes + aligned(node.output.bytes), 0
            overwritable = [node.inputs[index] for index in node.access.in_place]
            if any(root.bytes == node.output.bytes and root in dying for root in map(self._flow.root, overwritable)):
                return Segment(self._between[start] + self._layers[node].scratch_bytes, 0, None)
            if self._layers[node].layer.by_rows:
                schedule = LayerStrips(self._flow, node, self._costs, strip_height(node, pixels, self._costs))
                cycles = schedule.extra_cycles
        result = Buffer("", nodes[-1].output.bytes)
        overlaps = (
            (schedule.overlap(x, Buffer("", x.bytes), result) for x in schedule.operands if x in dying)
            if schedule
            else ()
        )
        saving = max((overlap.saving for overlap in overlaps if overlap), default=0)
        return Segment(self._between[start] + new - saving, cycles, schedule)
