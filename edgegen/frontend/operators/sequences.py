"""Sequences, which exporters write for Python lists of tensors. They exist only while the model is compiled."""

from collections.abc import Sequence

import numpy as np

from edgegen.frontend.builder import Builder, Value
from edgegen.frontend.registry import Items, OnnxNode, axis_in, operator


def stacked(b: Builder, pieces: Sequence[Value], axis: int) -> Value:
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in pieces], axis)


@operator("SequenceConstruct", "SequenceEmpty", takes_constants=True)
def construct(b: Builder, node: OnnxNode) -> Items:
    return Items(tuple(node.given))


@operator("SequenceAt", limits="constant position")
def at(b: Builder, node: OnnxNode) -> Value:
    return node.sequence(0)[node.constant(1, "position").item()]


@operator("SequenceLength")
def length(b: Builder, node: OnnxNode) -> Value:
    return np.array(len(node.sequence(0)), np.int64)


@operator("SequenceInsert", limits="constant position")
def insert(b: Builder, node: OnnxNode) -> Items:
    values = list(node.sequence(0))
    values.insert(np.ravel(node.setting("position", 2, len(values)))[0], node[1])
    return Items(tuple(values))


@operator("SplitToSequence", limits="constant sizes")
def split_to_sequence(b: Builder, node: OnnxNode) -> Items:
    x, sizes = node[0], node.setting("split", 1, 1)
    axis = axis_in(node.attribute("axis"), len(x.shape))
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[axis] - start) for start in range(0, x.shape[axis], sizes)]
    pieces = b.split(x, axis, sizes)
    if node.optional(1) is None and not node.attribute("keepdims"):
        pieces = [b.reshape(piece, x.shape[:axis] + x.shape[axis + 1 :]) for piece in pieces]
    return Items(tuple(pieces))


@operator("ConcatFromSequence")
def concat_from_sequence(b: Builder, node: OnnxNode) -> Value:
    pieces, new_axis = node.sequence(0), node.attribute("new_axis")
    axis = axis_in(node.attribute("axis"), len(pieces[0].shape) + new_axis)
    return stacked(b, pieces, axis) if new_axis else b.concat(pieces, axis)
