"""Several layers run row by row, with the tensors between them in line buffers. Nothing is computed twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from edgegen.graph import Loop, Node, Tensor
from edgegen.kernels import Lowered
from edgegen.kernels.rows import row_bytes, row_count, row_windows
from edgegen.kernels.running import RunningPool
from edgegen.memory.allocation import pack
from edgegen.memory.flow import Flow
from edgegen.memory.plan import Buffer, Call, Copy, Place, Step
from edgegen.memory.sweeps import Strip, Sweep, strip_height

COPY_CYCLES, CYCLES_A_BYTE = 40, 0.6
# Rows are parked only if they fill at most this share of their line buffer.
WORTH_PARKING = 0.7


def can_follow(flow: Flow, nodes: Sequence[Node], node: Node) -> bool:
    """Whether `node` can join a pipeline of `nodes`: it must read by rows whatever they compute."""
    if isinstance(node.op, Loop) or (windows := row_windows(node)) is None:
        return False
    for tensor, window in zip(node.inputs, windows, strict=True):
        producer = flow.producers.get(flow.root(tensor))
        if (
            producer in nodes
            and producer
            and (not window or not flow.shares_rows(tensor) or isinstance(producer.op, RunningPool))
        ):
            return False
    return True


@dataclass(frozen=True)
class _Touch:
    time: int
    rows: range
    writes: bool


class Pipeline(Sweep):
    """Each call gets at least `pixels`. Between calls a line buffer holds the rows that will be read again.

    With `parks`, those rows wait in a small buffer of their own, so that the layers can share their line buffers
    at the price of a second copy.
    """

    def __init__(
        self, flow: Flow, nodes: Sequence[Node], layers: Mapping[Node, Lowered], pixels: int, parks: bool
    ) -> None:
        inner = [
            node for node in nodes if node.output not in flow.outputs and set(flow.readers[node.output]) <= set(nodes)
        ]
        super().__init__(flow, nodes, _on_demand(flow, nodes, [node for node in nodes if node not in inner], pixels))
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
                touches[flow.root(tensor)] += [_Touch(time, rows, writes=False)] if rows else []
            touches[strip.node.output].append(_Touch(time, strip.rows, writes=True))
            if strip.node in self._scratch:
                self._busy[self._scratch[strip.node]] |= 1 << time
        self._inner = {node.output for node in inner}
        for node in (node for node in inner if touches[node.output]):
            self._add_line_buffer(node.output, touches[node.output], parks)
        rivals = {a: [b for b in self._busy if b is not a and self._busy[a] & self._busy[b]] for a in self._busy}
        self.workspace_bytes = pack(list(self._busy), rivals)

    @property
    def copy_cycles(self) -> float:
        copies = (copy for moves in (self._before, self._after) for each in moves.values() for copy in each)
        return sum(COPY_CYCLES + CYCLES_A_BYTE * copy.size for copy in copies)

    def _add_line_buffer(self, tensor: Tensor, touches: list[_Touch], parks: bool) -> None:
        # At each touch, the rows [low, high) were written before it and are needed by it or later.
        lows = list(accumulate((touch.rows.start for touch in reversed(touches)), min))[::-1]
        highs = list(accumulate((touch.rows.stop * touch.writes for touch in touches), max, initial=0))
        row, capacity = (
            row_bytes(tensor),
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
            operands = tuple(at(time, x, rows.start * row_bytes(x) if rows else None) for x, rows in strip.reads)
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


def _on_demand(flow: Flow, nodes: Sequence[Node], sinks: Sequence[Node], pixels: int) -> list[Strip]:
    """The sinks advance side by side, and every other layer only as far as they need it to."""
    heights, done, strips = {node: strip_height(node, pixels) for node in nodes}, dict.fromkeys(nodes, 0), []

    def advance(node: Node, wanted: int) -> None:
        while (start := done[node]) < wanted:
            # A short first strip keeps a layer in step with its reader, so that no rows are made early.
            height = (wanted % heights[node] if start == 0 else 0) or heights[node]
            strip = Strip.of(node, range(start, min(start + height, row_count(node))))
            for tensor, rows in strip.reads:
                if rows and (producer := flow.producers.get(flow.root(tensor))) and producer in done:
                    advance(producer, rows.stop)
            strips.append(strip)
            done[node] = strip.rows.stop

    while unfinished := [node for node in sinks if done[node] < row_count(node)]:
        sink = min(reversed(unfinished), key=lambda node: done[node] / row_count(node))
        advance(sink, min(done[sink] + heights[sink], row_count(sink)))
    return strips
