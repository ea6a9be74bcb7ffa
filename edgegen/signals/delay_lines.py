"""Chooses how to store each delay line, so that a run moves little more than it reads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgegen.graph import Array, Format, Model, Node, Port, Tensor
from edgegen.graph.arrays import resized, varying_axes
from edgegen.primitives import AdvanceHeads, Concat, Gather, RingRead, RingWrite, Shift, Slice
from edgegen.quantize import Quantized


def with_lines_stored(quantized: Quantized) -> Quantized:
    """It serves the lines that a model's author wrote as state, as well as those of `--slide` and `--stream`."""
    quantized = quantized.copy()
    _make_rings(quantized.model)
    _shorten_lines(quantized.model)
    return quantized


def _make_rings(model: Model) -> None:
    """A line whose readers take only a few steps becomes a ring buffer."""
    graph = model.graph
    consumers, carried = graph.consumers(), dict(model.state_tensors)
    heads = Tensor("heads", (), quantized_as=replace(Format.integers(0, 1 << 30), known=True))
    rings: dict[tuple[int, int], int] = {}  # the head for each hop and length
    users: list[Node] = []
    for shift in graph.nodes:
        if not isinstance(shift.op, Shift) or carried.get(shift.output) is not shift.inputs[0]:
            continue
        (before, new), after, axis = shift.inputs, shift.output, shift.op.axis
        hop, length = new.shape[axis], after.shape[axis]
        readers = [node for node in [*consumers[before], *consumers[after]] if node is not shift]
        taken = {node: steps for node in readers if (steps := _steps_taken(node, axis)) is not None}
        is_private = len(taken) == len(readers) and sum(x in (before, after) for x in graph.outputs) == 1
        # A ring must copy out the slices that a line gives as views, but a line moves all its steps at each run.
        # Take whichever copies less.
        if not is_private or sum(len(steps) for node, steps in taken.items() if node.is_view) >= length - hop:
            continue
        head = rings.setdefault((hop, length), len(rings))
        for node, steps in taken.items():
            # The heads move first, so a step of the old line counts as one that is a hop older.
            node.op = RingRead(axis, head, steps if node.inputs[0] is after else (steps - hop) % length)
            node.inputs = node.inputs[:1]
        shift.op = RingWrite(axis, head)
        users += [shift, *readers]
        graph.substitute({before: replace(before), after: replace(after)})  # they stand for no float tensor now
        consumers, carried = graph.consumers(), dict(model.state_tensors)
    if rings:
        before, after = (replace(heads, shape=(len(rings),)) for _ in range(2))
        for node in users:
            node.inputs.insert(1, after)
        hops, lengths = zip(*rings, strict=True)
        graph.nodes.insert(0, Node(AdvanceHeads(hops, lengths), [before], [after], ("the delay lines",)))
        graph.inputs.append(before)
        graph.outputs.append(after)
        model.state.append((Port.of_state(after), Port.of_state(before)))


def _shorten_lines(model: Model) -> None:
    """A line that is mostly new steps keeps only the old ones in the state, and is joined in the arena."""
    graph = model.graph
    consumers, carried, nodes = graph.consumers(), dict(model.state_tensors), []
    for node in graph.nodes:
        nodes.append(node)
        if not isinstance(node.op, Shift) or carried.get(node.output) is not node.inputs[0]:
            continue
        (before, new), line, axis = node.inputs, node.output, node.op.axis
        hop, length = new.shape[axis], line.shape[axis]
        is_private = consumers[before] == [node] and sum(x in (before, line) for x in graph.outputs) == 1
        if (
            is_private
            and 0 < 2 * (length - hop) <= hop
            and axis not in varying_axes(line.format.frac_bits, len(line.shape))
        ):
            history, newest, after = (replace(line, shape=resized(line.shape, axis, length - hop)) for _ in range(3))
            nodes[-1] = replace(node, op=Concat(axis), inputs=[history, new])
            nodes.append(Node(Slice(axis, hop, length - hop), [line], [newest], node.origins))
            nodes.append(Node(Concat(axis), [newest], [after], node.origins))  # a copy, so that the line can go
            graph.inputs[graph.inputs.index(before)], graph.outputs[graph.outputs.index(line)] = history, after
    graph.nodes = nodes


def _steps_taken(node: Node, axis: int) -> Array | None:
    """The positions along `axis` that a node copies from its first operand, if that is all that it does."""
    op = node.op
    if isinstance(op, Slice) and op.axis == axis:
        return op.start + op.step * np.arange(op.count)
    if isinstance(op, Gather) and op.axis == axis and (indices := node.inputs[1]).value is not None:
        return op.positions(node.inputs[0].shape[axis], np.broadcast_to(indices.value, indices.shape))
    return None
