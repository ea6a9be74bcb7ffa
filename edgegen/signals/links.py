"""How the steps of a node's result depend on those of its operands, and how to compute only some of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import gcd, lcm, prod
from typing import Any

import numpy as np

from edgegen.graph import Array, Loop, Node, Operation, Tensor, Window, WindowAxis, compact, varying_axes
from edgegen.graph.arrays import around
from edgegen.primitives import Concat, Elementwise, Gather, Indexed, IntAveragePool, MaxPool, Rearrange, Scatter, Slice
from edgegen.primitives.rearrange import Run
from edgegen.signals.timeline import Timeline


class Unlinked(Exception):
    """The node cannot be computed for a few steps alone. The message says why, after "since"."""


@dataclass(frozen=True)
class PartialOp:
    """A node's operation for a few steps. `op` computes the steps `made` from the steps `operands` of each operand.

    For a convolution with 3 taps, `made` might be [96, 97] and `operands` {0: [96, 97, 98, 99]}. A slice needs no `op`,
    since the steps that it reads are its result.
    """

    op: Operation | Loop | None
    operands: Mapping[int, Array]
    made: Array


class Link:
    """Which steps of its operands a node reads. In this base class, step t of the result reads only step t."""

    rate = Fraction(1)  # steps of the result for each step of the operands
    period = 1  # the node treats step t + period as it does step t
    fill: Array | None = None  # the padding's value, before the first operand's start and past its end

    def __init__(self, node: Node, operands: Mapping[int, Timeline], timeline: Timeline) -> None:
        self.node, self.operands, self.timeline = node, operands, timeline
        self.results = dict.fromkeys(node.outputs, timeline)  # the outputs that are signals

    def taps(self, operand: int, steps: Array) -> Array:
        """For each of `steps`, a row with the steps of the operand that it reads, or the first and last of them."""
        return steps[:, None]

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        """`steps` rise. With `endless` the operation pads nothing, since the rebuilder supplies the padding."""
        return PartialOp(self.node.op, dict.fromkeys(self.operands, steps), steps)


class SameStep(Link):
    """An elementwise node, or one along another axis. A constant that varies in time is cut to the same steps."""

    def __init__(self, node: Node, operands: Mapping[int, Timeline], timeline: Timeline) -> None:
        super().__init__(node, operands, timeline)
        arrays = [x.value for index, x in enumerate(node.inputs) if x.value is not None and index in operands]
        if isinstance(node.op, Elementwise):
            arrays += node.op.broadcast_constants()
        self.period = lcm(*(timeline.period(array, len(node.output.shape)) for array in arrays))

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        op, rank = self.node.op, len(self.node.output.shape)
        if isinstance(op, Elementwise):
            op = op.with_constants(lambda array: self.timeline.cut(array, rank, steps))
        elif isinstance(op, IntAveragePool) and self.timeline.axis in (1, 2):  # along the other axis
            counts = np.ones(self.timeline.repeats * len(steps), np.int64)
            op = replace(op, row_counts=counts) if self.timeline.axis == 1 else replace(op, col_counts=counts)
        return PartialOp(op, dict.fromkeys(self.operands, steps), steps)


class Windowed(Link):
    """A convolution or a pooling along time. A second operand is a residual."""

    def __init__(self, node: Node, operands: Mapping[int, Timeline], window: Window) -> None:
        axis = operands[0].axis
        super().__init__(node, operands, Timeline(axis, node.output.shape[axis]))
        self._window, self._side = window, "rows" if axis == 1 else "cols"
        self.along: WindowAxis = getattr(window, self._side)
        self.rate = Fraction(1, self.along.stride)
        if self.along.before or self.along.after:
            format = node.inputs[0].quantized_as
            self.fill = np.array(format.low if format and isinstance(node.op, MaxPool) else 0)

    @property
    def counts(self) -> Array | None:
        """What an average divides by at each step."""
        op = self.node.op
        return (op.row_counts if self._side == "rows" else op.col_counts) if isinstance(op, IntAveragePool) else None

    def taps(self, operand: int, steps: Array) -> Array:
        return steps[:, None] if operand else self.along.taps(steps)[:, [0, -1]]

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        read, along = self.along.narrowed(steps)
        length = self.operands[0].length
        inside = read[(read >= 0) & (read < length)]
        if not endless and inside.size and (np.diff(read) == 1).all():  # the kernel can do its own padding
            along, read = replace(along, before=int(inside[0] - read[0]), after=int(read[-1] - inside[-1])), inside
        changes: dict[str, Any] = {"window": replace(self._window, **{self._side: along})}
        if (counts := self.counts) is not None:
            changes[f"{self._side[:-1]}_counts"] = counts[np.zeros_like(steps) if endless else steps]
        op: Any = self.node.op
        return PartialOp(replace(op, **changes), dict.fromkeys(self.operands, steps) | {0: read}, steps)


class Picked(Link):
    """Each step of the result is a copy of one step of the operand, or is padding.

    The steps of `pattern` are taken, and then the same `advance` steps later. So x[1::2] has the pattern [1] and an
    advance of 2, and a nearest upsampling by 2 has [0, 0] and 1.
    """

    def __init__(self, node: Node, operand: int, timeline: Timeline, pattern: Array, advance: int) -> None:
        super().__init__(node, {operand: timeline}, replace(timeline, length=node.output.shape[timeline.axis]))
        self._pattern, self._advance = pattern, advance
        self.rate, self.period = Fraction(len(pattern), advance), len(pattern)

    def taps(self, operand: int, steps: Array) -> Array:
        return np.asarray(self._pattern[steps % self.period] + steps // self.period * self._advance)[:, None]

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        return PartialOp(None, {operand: self.taps(operand, steps)[:, 0] for operand in self.operands}, steps)


class Bordered(Link):
    """A Concat of a signal and two borders that each window computes afresh, as in padding by reflection."""

    def __init__(self, node: Node, operand: int, timeline: Timeline) -> None:
        super().__init__(node, {operand: timeline}, replace(timeline, length=node.output.shape[timeline.axis]))
        self._start = sum(x.shape[timeline.axis] for x in node.inputs[:operand])

    def taps(self, operand: int, steps: Array) -> Array:
        return steps[:, None] - self._start

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        ((operand, timeline),) = self.operands.items()
        inner = np.arange(timeline.length) + self._start
        taken = np.intersect1d(steps, inner) if np.isin(steps, inner).any() else inner[:1]
        made = np.union1d(np.setdiff1d(np.arange(self.timeline.length), inner), taken)
        return PartialOp(self.node.op, {operand: taken - self._start}, made)


class Rearranged(Link):
    """A transpose or reshape. Each block of `taken` steps becomes `period` steps of the result.

    Reshaping [time 100, 4] to [time 50, 8] takes 2 steps for each step that it gives.
    """

    def __init__(self, node: Node, op: Rearrange, source: Timeline) -> None:
        _, length, inner = source.split(node.inputs[0].shape)
        self._op, self._span = op, length * inner
        # The outermost part of time lies in one run. `behind` counts the elements of the result inside that part.
        found = [i for i, run in enumerate(op.runs) if run.stride < self._span <= run.stride * run.length]
        if length == 1 or not found or self._span % (run := op.runs[found[0]]).stride:
            raise Unlinked("it has only one step" if length == 1 else "it mixes time with other axes")
        self._run, within = found[0], self._span // run.stride
        behind = within * prod(each.length for each in op.runs[self._run + 1 :])
        axis = max(a for a in range(len(op.target)) if prod(op.target[a:]) >= behind)
        _, size, after = around(op.target, axis)
        steps = behind // after
        self._blocks = gcd(length, within, steps)
        if run.length % within or behind % after or size % steps or self._blocks == 1:
            raise Unlinked("it mixes time with other axes")
        super().__init__(node, {0: source}, Timeline(axis, steps, size // steps))
        self._taken, self.period = length // self._blocks, steps // self._blocks
        self.rate = Fraction(self.period, self._taken)

    def taps(self, operand: int, steps: Array) -> Array:
        return np.add.outer(steps // self.period * self._taken, [0, self._taken - 1])

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        blocks = np.unique(steps // self.period)
        read, made = (np.add.outer(blocks * n, np.arange(n)).reshape(-1) for n in (self._taken, self.period))

        def scaled(size: int) -> int:
            return size * len(blocks) // self._blocks

        runs = [
            Run(run.length, scaled(run.stride) if run.stride >= self._span else run.stride) for run in self._op.runs
        ]
        runs[self._run] = Run(scaled(runs[self._run].length), runs[self._run].stride)
        return PartialOp(Rearrange.of(runs, self.timeline.shape(self._op.target, len(made))), {0: read}, made)


class Recurrent(Link):
    """A loop over time. The sequences that it gives are signals, but its final state is not."""

    def __init__(self, node: Node, loop: Loop, operands: Mapping[int, Timeline]) -> None:
        super().__init__(node, operands, Timeline(0, loop.trips))
        self.results = dict.fromkeys(node.outputs[loop.carried :], self.timeline)
        if loop.backwards or not self.results:
            raise Unlinked(f"it {'runs backwards from' if loop.backwards else 'gives only'} the last step")

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        assert isinstance(self.node.op, Loop)
        return PartialOp(replace(self.node.op, trips=len(steps)), dict.fromkeys(self.operands, steps), steps)


class AcrossBins(Link):
    """A loop along another axis, such as frequency, whose trips each work on all steps side by side."""

    def __init__(self, node: Node, loop: Loop, operands: Mapping[int, Timeline]) -> None:
        scanned = range(loop.carried, loop.carried + loop.scanned)
        if any(index in scanned and timeline.axis == 0 for index, timeline in operands.items()):
            raise Unlinked("it is a loop that mixes time with other axes")
        body, operands = loop.body, dict(operands)
        self._timelines = {
            body.inputs[index]: replace(timeline, axis=timeline.axis - (index in scanned))
            for index, timeline in operands.items()
        }
        batch = next(iter(self._timelines.values()))
        for index, x in enumerate(body.inputs[: loop.carried]):  # these usually start as constants
            if x.shape[batch.axis : batch.axis + 1] != (batch.length * batch.repeats,):
                raise Unlinked("it is a loop that does not run along time")
            self._timelines[x] = operands.setdefault(index, batch)
        self._links = {}
        for inner in body.nodes:
            if any(x in self._timelines for x in inner.inputs):
                self._links[inner] = link = link_of(inner, self._timelines)
                if not isinstance(link, SameStep | Rearranged) or (link.rate, link.period) != (1, 1):
                    raise Unlinked("it is a loop whose trips mix steps")
                self._timelines[inner.output] = link.timeline
        results = [self._timelines.get(x) for x in body.outputs]
        if results[: loop.carried] != [operands[index] for index in range(loop.carried)] or None in results:
            raise Unlinked("it is a loop whose trips mix steps")
        super().__init__(node, operands, batch)
        self.results = {
            x: replace(timeline, axis=timeline.axis + (index >= loop.carried))
            for index, (x, timeline) in enumerate(zip(node.outputs, filter(None, results), strict=True))
        }

    def partial_op(self, steps: Array, *, endless: bool) -> PartialOp:
        loop = self.node.op
        assert isinstance(loop, Loop)
        body = loop.body.copy()
        for old, new in zip(loop.body.nodes, body.nodes, strict=True):
            if link := self._links.get(old):
                new.op = link.partial_op(steps, endless=endless).op or old.op
                for index, timeline in link.operands.items():
                    if old.inputs[index].value is not None:
                        new.inputs[index] = timeline.some_of(old.inputs[index], steps)
        body.substitute({x: timeline.some_of(x, steps) for x, timeline in self._timelines.items()})
        return PartialOp(replace(loop, body=body), dict.fromkeys(self.operands, steps), steps)


def link_of(node: Node, timelines: Mapping[Tensor, Timeline]) -> Link:
    """For a node with at least one operand in `timelines`."""
    op, operands = node.op, {index: timelines[x] for index, x in enumerate(node.inputs) if x in timelines}
    first, timeline = next(iter(operands.items()))
    if isinstance(op, Loop):
        if operands != dict.fromkeys(range(op.carried, op.carried + op.scanned), Timeline(0, op.trips)):
            return AcrossBins(node, op, operands)
        return Recurrent(node, op, operands)
    if isinstance(op, Rearrange):
        return Rearranged(node, op, timeline)
    if isinstance(op, Gather) and first == 1:  # a table of embeddings
        return Link(node, operands, replace(timeline, axis=op.axis))
    if isinstance(op, Scatter) and len(node.inputs) - 1 in operands:
        raise Unlinked("its indices move with the signal")
    access, axis = node.access, timeline.axis
    window = access.window if axis in (1, 2) else None
    is_pointwise = window and (window.rows if axis == 1 else window.cols) == WindowAxis()
    if is_pointwise or (access.mixes is not None and axis not in access.mixes):
        return _same_step(node, operands)
    if window and first == 0 and timeline.repeats == 1:
        link = Windowed(node, operands, window)
        if len(operands) < len(node.inputs) or operands.get(1, link.timeline) != link.timeline:
            raise Unlinked("its residual does not move with the signal")
        return link
    if len(operands) == 1 and timeline.repeats == 1 and (picked := _picked(node, first, timeline)):
        return picked
    raise Unlinked("it works across all steps at once")


def _same_step(node: Node, operands: dict[int, Timeline]) -> Link:
    timeline, *others = operands.values()
    size = timeline.length * timeline.repeats
    if any(other != timeline for other in others) or node.output.shape[timeline.axis] != size:
        raise Unlinked("it combines different steps")
    data = node.inputs[:-1] if isinstance(node.op, Indexed) else node.inputs
    if len(operands) > len(data):
        raise Unlinked("it combines different steps")
    for index, x in enumerate(data):
        if index not in operands and x.shape[timeline.axis] > 1:
            if x.value is None:
                raise Unlinked("one of its operands does not move with the signal")
            operands[index] = timeline
    return SameStep(node, operands, timeline)


def _picked(node: Node, operand: int, timeline: Timeline) -> Link | None:
    """A slice, padding with a constant, or a regular Gather such as an upsampling."""
    op = node.op
    if isinstance(op, Slice) and op.step > 0:
        return Picked(node, operand, timeline, np.array([op.start]), op.step)
    if isinstance(op, Gather) and (indices := node.inputs[1]).value is not None:
        positions = op.positions(timeline.length, np.broadcast_to(indices.value, indices.shape))
        gaps = np.diff(positions)
        period = Timeline(0, len(gaps)).period(gaps, 1) if gaps.size else 0
        if period and (period == 1 or period < len(gaps)) and (advance := int(gaps[:period].sum())) > 0:
            return Picked(node, operand, timeline, positions[:period], advance)
    if isinstance(op, Concat):
        pads = [x.value for index, x in enumerate(node.inputs) if index != operand]
        if (fill := _common_fill(pads, timeline.axis, len(node.output.shape))) is not None:
            before = sum(x.shape[op.axis] for x in node.inputs[:operand])
            link = Picked(node, operand, timeline, np.array([-before]), 1)
            link.fill = fill
            return link
        if all(pad is None for pad in pads):
            return Bordered(node, operand, timeline)
    return None


def _common_fill(pads: Sequence[Array | None], axis: int, rank: int) -> Array | None:
    fills = [compact(pad) for pad in pads if pad is not None]
    if not fills or len(fills) < len(pads) or axis in varying_axes(fills[0], rank):
        return None
    return fills[0] if all(np.array_equal(fill, fills[0]) for fill in fills) else None
