"""Softmax and its kin."""

from collections.abc import Callable

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.operators.arithmetic import LOG
from edgegen.frontend.operators.masks import soften_masks
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph.arrays import around, resized
from edgegen.primitives import ArgMax, Extreme, Function, Softmax, Total
from edgegen.primitives.softmax import LONGEST_ROW


def softmax(b: Builder, x: Value, axis: int) -> Value:
    if x.shape[axis] > LONGEST_ROW:
        raise Unsupported(f"it spans {x.shape[axis]:,} elements, and the limit is {LONGEST_ROW:,}")
    soften_masks(b, x)
    return b.apply(Softmax(axis), x)


def log_sum_exp(b: Builder, x: Value, axis: int) -> tuple[Value, Value, Value]:
    """The largest element; each element less that; and the logarithm of the sum of the exponentials of these."""
    largest = b.apply(Extreme(axis), x)
    below = b.clip(b.subtract(x, largest), high=0)
    total = b.apply(Total(axis), b.apply(Function("exp", lambda v: np.exp(np.minimum(v, 0))), below))
    return largest, below, b.apply(Function("log", lambda v: np.log(np.maximum(v, 1))), total)


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    _, below, excess = log_sum_exp(b, x, axis)
    return b.subtract(below, excess)


def one_hot(b: Builder, indices: Value, axis: int, depth: int) -> Value:
    """`indices` has size one along `axis`."""
    positions = np.arange(depth).reshape(resized((1,) * len(indices.shape), axis, depth))
    return b.step("zero", b.subtract(indices, positions))


def _hardmax(b: Builder, x: Value, axis: int) -> Value:
    return one_hot(b, b.apply(ArgMax(axis), x), axis, x.shape[axis])


_ALONG_AN_AXIS: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": log_softmax,
    "Softmax": softmax,
}


@operator(*_ALONG_AN_AXIS)
def along_an_axis(b: Builder, node: OnnxNode) -> Value:
    x, lower = node[0], _ALONG_AN_AXIS[node.op_type]
    axis = axis_in(node.attribute("axis"), len(x.shape))
    outer, size, inner = around(x.shape, axis)
    if node.opset >= 13 or inner == 1:
        return lower(b, x, axis)
    return b.reshape(lower(b, b.reshape(x, (outer, size * inner)), 1), x.shape)


@operator("Log")
def log(b: Builder, node: OnnxNode) -> Value:
    """Small probabilities round to zero, so their logarithms are taken from the scores."""
    source, moved = b.behind_moves(node[0])
    if source and isinstance(source.op, Softmax):
        return moved(log_softmax(b, source.inputs[0], source.op.axis))
    if source and isinstance(source.op, Function) and source.op.label == "sigmoid":
        return moved(b.apply(Function("logsigmoid", lambda x: -np.logaddexp(0, -x)), source.inputs[0]))
    return b.apply(LOG, node[0])
