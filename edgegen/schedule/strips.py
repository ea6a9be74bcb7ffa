"""Running layers a strip of rows at a time, which lets a result overlap the rows of an operand that are done with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import prod

from edgegen.graph import Node, Tensor
from edgegen.memory.plan import Buffer, Call, Index, aligned
from edgegen.schedule.dataflow import Dataflow
from edgegen.targets import Costs

MANY_PIXELS = 24  # in a strip of this many, a pixel that fills no tile matters little


def row_pixels(node: Node) -> int:
    return prod((node.inputs[0] if node.access.accumulates else node.output).shape[2:-1])


def strip_height(node: Node, pixels: int, costs: Costs) -> int:
    """The fewest rows that give a call at least `pixels`, in full tiles unless `pixels` is less than a tile."""
    width, tile = row_pixels(node), costs.tile_pixels
    heights = count(-(-pixels // width))
    return next(h for h in heights if pixels < tile or h * width % tile == 0 or h * width >= MANY_PIXELS)


@dataclass(frozen=True)
class Strip:
    """One call of a layer. `reads` has the rows of each operand that is not a constant; None stands for all."""

    node: Node
    rows: range
    reads: tuple[tuple[Tensor, range | None], ...]

    @staticmethod
    def of(node: Node, rows: range) -> Strip:
        operands = (pair for pair in zip(node.inputs, node.access.windows or (), strict=True) if pair[0].value is None)
        return Strip(
            node, rows, tuple((x, window.elements(rows, x.shape[1]) if window else None) for x, window in operands)
        )

    @property
    def result_offset(self) -> int:
        return 0 if self.node.access.accumulates else self.rows.start * self.node.output.row_bytes

    @property
    def bounds(self) -> tuple[Index, Index]:
        return Index(self.rows.start), Index(self.rows.stop)


@dataclass(frozen=True)
class Overlap:
    """The result may start `below` bytes or more before the operand, or `above` bytes or more after it."""

    operand: Buffer
    result: Buffer
    below: int
    above: int

    @property
    def saving(self) -> int:
        operand, result = self.operand.size, self.result.size
        return operand + result - min(max(result, self.below + operand), max(operand, self.above + result))


class StripSchedule:
    """Consecutive layers, and the order in which their strips run."""

    def __init__(self, flow: Dataflow, nodes: Sequence[Node], costs: Costs, strips: Sequence[Strip]) -> None:
        self.flow, self.nodes, self.costs, self.strips = flow, nodes, costs, strips

    @cached_property
    def operands(self) -> list[Tensor]:
        """The roots that are read here and computed before."""
        roots = dict.fromkeys(root for node in self.nodes for root in self.flow.operands(node))
        return [root for root in roots if self.flow.producers.get(root) not in self.nodes]

    @property
    def extra_cycles(self) -> float:
        """An estimate of what running in strips costs, by which schedules are ranked."""
        pixel_macs = {node: node.macs / (node.row_count * row_pixels(node)) for node in self.nodes}
        leftovers = (
            len(s.rows) * row_pixels(s.node) % self.costs.tile_pixels * pixel_macs[s.node] for s in self.strips
        )
        return self.costs.leftover_cycles * sum(leftovers) + self.costs.call_cycles * len(self.strips)

    def overlap(self, root: Tensor, operand: Buffer, result: Buffer) -> Overlap | None:
        """How the last layer's result may overlap `root`, if nothing reads that afterwards."""
        reads = (read for strip in self.strips for read in strip.reads if self.flow.root(read[0]) is root)
        by_rows = all(rows is not None and self.flow.shares_rows(tensor) for tensor, rows in reads)
        if not by_rows or self.nodes[-1].access.accumulates or operand.size != aligned(root.bytes):
            return None
        return Overlap(operand, result, min(self._lead(root), result.size), min(self._lag(root), operand.size))

    def _lead(self, root: Tensor) -> int:
        """Each strip must end before the first row that is still to be read."""
        lead, first_unread, last = 0, None, self.nodes[-1]
        for strip in reversed(self.strips):
            for rows in self._rows_read(strip, root):
                first_unread = rows.start if first_unread is None else min(first_unread, rows.start)
            if strip.node is last and first_unread is not None:
                lead = max(lead, strip.rows.stop * last.output.row_bytes - first_unread * root.row_bytes)
        return aligned(lead)

    def _lag(self, root: Tensor) -> int:
        return aligned(root.bytes)

    def _rows_read(self, strip: Strip, root: Tensor) -> Iterator[range]:
        return (rows for tensor, rows in strip.reads if rows and self.flow.root(tensor) is root)


class LayerStrips(StripSchedule):
    """One layer in strips of `height` rows, which may also run from the bottom up."""

    def __init__(self, flow: Dataflow, node: Node, costs: Costs, height: int) -> None:
        rows, self.height = range(node.row_count), height
        super().__init__(
            flow, [node], costs, [Strip.of(node, rows[start : start + height]) for start in rows[::height]]
        )

    def _lag(self, root: Tensor) -> int:
        """From the bottom up, each strip must start after the last row that is still to be read."""
        lag = unread = 0
        for strip in self.strips:
            unread = max([unread, *(rows.stop for rows in self._rows_read(strip, root))])
            lag = max(lag, unread * root.row_bytes - strip.result_offset)
        return aligned(lag)

    def calls(self, call: Call, overlap: Overlap) -> list[Call]:
        """The layer in the tallest strips that the offsets of the two buffers allow."""
        (node,), distance = self.nodes, overlap.operand.offset - overlap.result.offset
        if not -overlap.operand.size < distance < overlap.result.size:
            return [call]
        root = next(
            self.flow.root(x)
            for x, at in zip(call.variables, call.operands, strict=True)
            if at.buffer is overlap.operand
        )
        for height in range(self.height, node.row_count + self.height, self.height)[::-1]:
            schedule = LayerStrips(self.flow, node, self.costs, height)
            if distance >= schedule._lead(root) or -distance >= schedule._lag(root):
                break
        return [_part_of(call, strip) for strip in schedule.strips[:: 1 if distance >= schedule._lead(root) else -1]]


def _part_of(call: Call, strip: Strip) -> Call:
    offsets = (rows.start * tensor.row_bytes if rows else 0 for tensor, rows in strip.reads)
    operands = tuple(place + offset for place, offset in zip(call.operands, offsets, strict=True))
    return replace(call, operands=operands, result=call.result + strip.result_offset, rows=strip.bounds)
