"""Comparisons and choices. A truth value is an integer, 0 or 1."""

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.operators.arithmetic import RECIPROCAL
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Tensor
from edgegen.primitives import Conv, Function, Product, Softmax, Sum, Total

# The test, and the sign with which the first input goes into the difference that it is applied to.
_COMPARISONS = {
    "Equal": ("zero", 1),
    "Greater": ("positive", 1),
    "GreaterOrEqual": ("not_negative", 1),
    "Less": ("positive", -1),
    "LessOrEqual": ("not_negative", -1),
    "Xor": ("not_zero", 1),
}
FAR = 1e30  # as good as infinite in a comparison


@operator(*_COMPARISONS)
def compare(b: Builder, node: OnnxNode) -> Value:
    test, sign = _COMPARISONS[node.op_type]
    left, right = (x if isinstance(x, Tensor) else np.clip(x.astype(np.float64), -FAR, FAR) for x in node.given)
    return b.step(test, b.linear((sign, left), (-sign, right)))


@operator("And")
def and_(b: Builder, node: OnnxNode) -> Value:
    return b.multiply(node[0], node[1])


@operator("Or")
def or_(b: Builder, node: OnnxNode) -> Value:
    return b.clip(b.add(node[0], node[1]), high=1)


@operator("Not")
def not_(b: Builder, node: OnnxNode) -> Value:
    return b.step("zero", node[0])


@operator("Where")
def where(b: Builder, node: OnnxNode) -> Value:
    return b.select(node[0], node[1], node[2])


def _is_never_negative(b: Builder, x: Value, depth: int = 4) -> bool:
    if not depth or not (node := b.behind_moves(x)[0]):
        return False
    if node.clip[0] >= 0 or (isinstance(node.op, Product) and node.inputs[0] is node.inputs[1]):
        return True
    if isinstance(node.op, Total):
        return node.op.squares or _is_never_negative(b, node.inputs[0], depth - 1)
    adds = isinstance(node.op, Sum) and all((array >= 0).all() for array in node.op.constants().values())
    return adds and all(_is_never_negative(b, term, depth - 1) for term in node.inputs)


@operator("IsNaN", "IsInf", limits="always false, so not after a root or logarithm of what may be negative")
def is_not_finite(b: Builder, node: OnnxNode) -> Value:
    waiting, seen = [b.producer(node[0])], set()
    while waiting:
        if (source := waiting.pop()) and source not in seen and not isinstance(source.op, Softmax | Conv):
            # 0 / 0 gives 0 in integers, which is what a guard against NaN puts in its place.
            harmless = node.op_type == "IsNaN" and (source.op is RECIPROCAL or _is_never_negative(b, source.inputs[0]))
            if isinstance(source.op, Function) and source.op.steep and not harmless:
                raise Unsupported("integers have no NaN or infinity to find. Guard the divisor or argument instead")
            seen.add(source)
            waiting += map(b.producer, source.inputs)
    return np.broadcast_to(False, node[0].shape)
