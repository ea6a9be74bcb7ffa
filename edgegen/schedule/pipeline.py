"""Several layers run row by row, with the tensors between them in line buffers. Nothing is computed twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from edgegen.graph import Node, Tensor
from edgegen.kernels import Lowered
from edgegen.memory.allocation import pack
from edgegen.memory.plan import Buffer, Call, Copy, Place, Step
from edgegen.schedule.dataflow import Dataflow
from edgegen.schedule.strips import Strip, StripSchedule, strip_height
from edgegen.targets import Costs

# Rows are parked only if they fill at most this share of their line buffer.
WORTH_PARKING = 0.7


def can_follow(flow: Dataflow, nodes: Sequence[Node], node: Node) -> bool:
    """Whether `node` can join a pipeline of `nodes`: it must read by rows whatever they compute."""
    if (windows := node.access.windows) is None:
        return False
    for tensor, window in zip(node.inputs, windows, strict=True):
        producer = flow.producers.get(flow.root(tensor))
        if (
            producer in nodes
            and producer
            and (not window or not flow.shares_rows(tensor) or producer.access.accumulates)
        ):
            return False
    return True


@dataclass(frozen=True)
class _Touch:
    time: int
    rows: range
    writes: bool


class Pipeline(StripSchedule):
    """Each call gets at least `pixels`. Between calls a line buffer holds the rows that will be read again.

    With `parks`, those rows wait in a small buffer of their own, so that the layers can share their line buffers
    at the price of a second copy.
    """

    def __init__(
        self,
        flow: Dataflow,
        nodes: Sequence[Node],
        layers: Mapping[Node, Lowered],
        costs: Costs,
        pixels: int,
        parks: bool,
    ) -> None:
        inner = [
            node for node in nodes if node.output not in flow.outputs and set(flow.readers[node.output]) <= set(nodes)
        ]
        heights = {node: strip_height(node, pixels, costs) for node in nodes}
        super().__init__(flow, nodes, costs, _on_demand(flow, heights, [node for node in nodes if node not in inner]))
        self.results = [node.output for node in nodes if node not in inner]
        self._layers = layers
        self._busy: dict[Buffer, int] = defaultdict(int)  # a bit for each strip during which it holds something
        self._starts: dict[tuple[int, Tensor], Place] = {}  # where row 0 would lie, at each strip
        self._before: dict[int, list[Copy]] = defaultdict(list)
        self._after: dict[int, list[Copy]] = defaultdict(list)
        self._scratch = {
            node: Buffer("scratch", layers[node].scratch_bytes) for node in nodes if layers[node].scratch_bytes
        }
        touches: dict[Tensor, list[_Touch]] = defaultdict(list)
        for time, strip in enumerate(self.strips):
            for tensor, rows in strip.reads:
                if rows:
                    touches[flow.root(tensor)].append(_Touch(time, rows, writes=False))
            touches[strip.node.output].append(_Touch(time, strip.rows, writes=True))
            if strip.node in self._scratch:
                self._busy[self._scratch[strip.node]] |= 1 << time
        self._inner = {node.output for node in inner}
        for node in (node for node in inner if touches[node.output]):
            self._add_line_buffer(node.output, touches[node.output], parks)
        interference = {a: [b for b in self._busy if b is not a and self._busy[a] & self._busy[b]] for a in self._busy}
        self.workspace_bytes = pack(list(self._busy), interference)

    @property
    def extra_cycles(self) -> float:
        copies = (copy for moves in (self._before, self._after) for each in moves.values() for copy in each)
        return super().extra_cycles + sum(self.costs.of_copy(copy.size) for copy in copies)

    def _add_line_buffer(self, tensor: Tensor, touches: list[_Touch], parks: bool) -> None:
        # At each touch, the rows [low, high) were written before it and are needed by it or later.
        lows = list(accumulate((touch.rows.start for touch in reversed(touches)), min))[::-1]
        highs = list(accumulate((touch.rows.stop if touch.writes else 0 for touch in touches), max, initial=0))
        row, capacity = (
            tensor.row_bytes,
            max(t.rows.stop - low for t, low in zip(touches, lows, strict=True) if t.writes),
        )
        idle = [False, *(later.time > earlier.time + 1 for earlier, later in pairwise(touches))]
        most_parked = max(high - low if waits else 0 for low, high, waits in zip(lows, highs, idle, strict=False))
        lines, parked = (
            Place(Buffer(tensor.name, capacity * row)),
            Place(Buffer(tensor.name, max(most_parked, 0) * row)),
        )
        parks, base, previous = parks and most_parked <= WORTH_PARKING * capacity, 0, 0
        for touch, low, high, waits in zip(touches, lows, highs, idle, strict=False):
            kept, source = max(0, high - low) * row, lines + (low - base) * row
            meanwhile = (2 << touch.time) - (1 << previous) if kept else 0
            if kept and parks and waits:
                self._after[previous].append(Copy(source, parked, kept))
                self._before[touch.time].append(Copy(parked, lines, kept))
                self._busy[parked.buffer] |= meanwhile
                base = low
            else:
                self._busy[lines.buffer] |= meanwhile
                if touch.writes:
                    self._before[touch.time] += [Copy(source, lines, kept)] if kept and low > base else []
                    base = low
            self._busy[lines.buffer] |= 1 << touch.time
            self._starts[touch.time, tensor], previous = lines + -base * row, touch.time

    def steps(self, places: Mapping[Tensor, Place]) -> list[Step]:
        """`places` are those of the tensors that exist whole."""
        workspace = Place(Buffer(f"line buffers up to {self.nodes[-1].output.name}", self.workspace_bytes))

        def inside(place: Place) -> Place:
            return workspace + place.address

        def moved(copies: Sequence[Copy]) -> Iterator[Copy]:
            return (replace(copy, source=inside(copy.source), target=inside(copy.target)) for copy in copies)

        def at(time: int, tensor: Tensor, offset: int | None) -> Place:
            if (root := self.flow.root(tensor)) not in self._inner:
                return places[tensor] + (offset or 0)
            return workspace if offset is None else inside(self._starts[time, root]) + offset

        steps: list[Step] = []
        for time, strip in enumerate(self.strips):
            operands = tuple(at(time, x, rows.start * x.row_bytes if rows else None) for x, rows in strip.reads)
            scratch = inside(Place(self._scratch[strip.node])) if strip.node in self._scratch else None
            call = Call(
                self._layers[strip.node],
                operands,
                at(time, strip.node.output, strip.result_offset),
                scratch,
                strip.bounds,
            )
            steps += [*moved(self._before[time]), call, *moved(self._after[time])]
        return steps


def _on_demand(flow: Dataflow, heights: Mapping[Node, int], sinks: Sequence[Node]) -> list[Strip]:
    """The sinks advance side by side, and every other layer only as far as they need it to."""
    done, strips = dict.fromkeys(heights, 0), []

    def advance(node: Node, wanted: int) -> None:
        while (start := done[node]) < wanted:
            # A short first strip keeps a layer in step with its reader, so that no rows are made early.
            height = (wanted % heights[node] if start == 0 else 0) or heights[node]
            strip = Strip.of(node, range(start, min(start + height, node.row_count)))
            for tensor, rows in strip.reads:
                if rows and (producer := flow.producers.get(flow.root(tensor))) and producer in done:
                    advance(producer, rows.stop)
            strips.append(strip)
            done[node] = strip.rows.stop

    while unfinished := [node for node in sinks if done[node] < node.row_count]:
        sink = min(reversed(unfinished), key=lambda node: done[node] / node.row_count)
        advance(sink, min(done[sink] + heights[sink], sink.row_count))
    return strips
