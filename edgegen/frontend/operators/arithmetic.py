"""Broadcast arithmetic."""

from functools import partial, reduce
from math import inf

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, is_integer_valued
from edgegen.frontend.element_types import is_integer
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array, Tensor, compact
from edgegen.graph.arrays import with_rank
from edgegen.primitives import Function, Remainder

LARGEST_BOUND = 1e30  # exporters write float32's largest value for no bound at all
MOST_EXPONENTS = 8
RECIPROCAL = Function("reciprocal", lambda x: 1 / x, steep=True, spans_decades=True)
SQRT = Function("sqrt", np.sqrt, steep=True)
EXP = Function("exp", np.exp, spans_decades=True)
LOG = Function("log", np.log, steep=True)


def scalar(x: Value) -> float | None:
    """The value of a constant that is the same everywhere."""
    return None if isinstance(x, Tensor) or (value := compact(x)).ndim else float(value)


def divide(b: Builder, x: Value, divisor: Value) -> Value:
    return b.multiply(x, b.apply(RECIPROCAL, divisor))


def magnitude(b: Builder, x: Value) -> Value:
    return b.linear((2, b.clip(x, 0)), (-1, x)) if is_integer_valued(x) else b.apply(Function("abs", np.abs), x)


def signum(b: Builder, x: Value) -> Value:
    return b.linear((1, b.step("positive", x)), (1, b.step("not_negative", x)), bias=-1)


def power(b: Builder, x: Value, exponent: float) -> Value:
    if exponent == 0:
        return np.ones(x.shape)
    if exponent == 0.5:
        return b.apply(SQRT, x)
    root, moved = b.behind_moves(x)
    if exponent == 2 and root and root.op is SQRT:  # a spectrum's power, written as its squared magnitude
        return moved(root.inputs[0])
    if exponent in (1, 2) or (exponent in range(3, 9) and is_integer_valued(x)):
        return reduce(b.multiply, [x] * int(exponent))
    function = Function(f"power {exponent:g}", lambda v: v**exponent, exponent < 1, not 0 < exponent < 1)
    return b.apply(function, x)


def extreme_of_two(b: Builder, x: Value, y: Value, *, largest: bool) -> Value:
    if not isinstance(x, Tensor):
        x, y = y, x
    if (bound := scalar(y)) is not None:
        clipped = _clipped(b, x, bound, inf) if largest else _clipped(b, x, -inf, bound)
        return b.expand(clipped, np.broadcast_shapes(x.shape, y.shape))
    # A choice, since a difference would lose the small operand's bits beside a large one.
    above = b.step(
        "positive", b.subtract(x, y if isinstance(y, Tensor) else np.nan_to_num(y, posinf=1e30, neginf=-1e30))
    )
    return b.select(above, x, y) if largest else b.select(above, y, x)


def _clipped(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.clip(x, -inf if low <= -LARGEST_BOUND else low, inf if high >= LARGEST_BOUND else high)


@operator("Add", "Sum")
def add(b: Builder, node: OnnxNode) -> Value:
    return b.linear(*((1, x) for x in node.given))


@operator("Mean")
def mean(b: Builder, node: OnnxNode) -> Value:
    return b.linear(*((1 / len(node.given), x) for x in node.given))


@operator("Sub")
def sub(b: Builder, node: OnnxNode) -> Value:
    return b.subtract(node[0], node[1])


@operator("Neg")
def neg(b: Builder, node: OnnxNode) -> Value:
    return b.linear((-1, node[0]))


@operator("Abs")
def abs_(b: Builder, node: OnnxNode) -> Value:
    return magnitude(b, node[0])


@operator("Sign")
def sign(b: Builder, node: OnnxNode) -> Value:
    return signum(b, node[0])


@operator("Mul")
def mul(b: Builder, node: OnnxNode) -> Value:
    return b.multiply(node[0], node[1])


@operator("Div", limits="on integers, a constant divisor")
def div(b: Builder, node: OnnxNode) -> Value:
    if not is_integer(node.result_type):
        return divide(b, node[0], node[1])
    # Half a unit against the rounding keeps an exact quotient from falling just short of itself.
    nudged = b.linear((1, node[0]), (0.5, signum(b, node[0])))
    return b.step("trunc", divide(b, nudged, node.constant(1, "integer divisor")))


@operator("Mod", limits="on integers, a constant divisor")
def mod(b: Builder, node: OnnxNode) -> Value:
    x, truncates = node[0], bool(node.attribute("fmod"))
    if not is_integer(node.result_type):
        return b.subtract(x, b.multiply(node[1], b.step("trunc" if truncates else "floor", divide(b, x, node[1]))))
    divisor = node.constant(1, "integer divisor")
    shape = np.broadcast_shapes(x.shape, divisor.shape)
    return b.apply(Remainder.by(with_rank(divisor, len(shape)), truncates=truncates), b.expand(x, shape))


@operator("Pow", limits="where the exponent varies, a positive base")
def pow_(b: Builder, node: OnnxNode) -> Value:
    base, exponent = node[0], node[1]
    if not isinstance(exponent, Tensor):
        return _constant_powers(b, b.expand(base, np.broadcast_shapes(base.shape, exponent.shape)), exponent)
    if isinstance(base, Tensor):
        return b.apply(EXP, b.multiply(exponent, b.apply(LOG, base)))
    if base.min() <= 0:
        raise Unsupported("its exponent varies, so its base must be positive")
    return b.apply(EXP, b.multiply(exponent, np.log(base, dtype=np.float64)))


def _constant_powers(b: Builder, base: Value, exponents: Array) -> Value:
    first, *others = np.unique(exponents).tolist()
    if len(others) >= MOST_EXPONENTS:
        if (exponents == np.rint(exponents)).all():
            raise Unsupported(f"it has more than {MOST_EXPONENTS} different integer exponents. Write it with Mul")
        return b.apply(EXP, b.multiply(exponents, b.apply(LOG, base)))
    result = power(b, base, first)
    for exponent in others:
        result = b.select(np.asarray(exponents == exponent), power(b, base, exponent), result)
    return result


@operator("Min", "Max")
def min_or_max(b: Builder, node: OnnxNode) -> Value:
    return reduce(partial(extreme_of_two, b, largest=node.op_type == "Max"), node.given)


@operator("Clip")
def clip(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    low, high = (
        np.array(node.attribute(name, default)) if (given := node.optional(index)) is None else given
        for index, name, default in ((1, "min", -inf), (2, "max", inf))
    )
    if (lowest := scalar(low)) is not None and (highest := scalar(high)) is not None:
        return _clipped(b, x, lowest, highest)
    return extreme_of_two(b, extreme_of_two(b, x, low, largest=True), high, largest=False)
