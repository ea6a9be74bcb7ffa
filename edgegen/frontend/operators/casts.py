"""Changes of type, and the pairs of QuantizeLinear and DequantizeLinear in a model that is already quantized."""

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, is_integer_valued
from edgegen.frontend.element_types import integer_range, is_integer
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph import Array, Tensor, compact
from edgegen.graph.arrays import resized

_FLOATS = ("float16", "bfloat16", "float32", "float64")
FINE_LEVELS = 256  # with fewer, the rounding is part of what the model has learnt


@operator("Cast", "CastLike", limits="no strings or floats under 16 bits; integers saturate and do not wrap")
def cast(b: Builder, node: OnnxNode) -> Value:
    x, source, target = node[0], node.input_type(0), node.result_type
    if target.name in _FLOATS or target == source:
        return x
    if not is_integer(target):
        raise Unsupported(f"a cast to {target.name} is not supported. Export the model with standard types")
    if target.kind == "b":
        return b.step("not_zero", x)
    x = x if is_integer_valued(x) else b.step("trunc", x)
    return x if target.itemsize >= 4 or np.can_cast(source, target) else b.clip(x, *integer_range(target))


def _scale_and_zero(node: OnnxNode) -> tuple[Array, Array]:
    """Both broadcast over the input."""
    shape, scale, zero = node[0].shape, node.constant(1, "scale"), node.optional_constant(2, "zero point")

    def spread(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        axis = axis_in(node.attribute("axis", 1), len(shape))
        if block := node.attribute("block_size"):
            return values.take(np.arange(shape[axis]) // block, axis)
        return values.reshape(resized((1,) * len(shape), axis, shape[axis]))

    return compact(spread(scale.astype(np.float64))), compact(0.0 if zero is None else spread(zero.astype(np.float64)))


@operator("QuantizeLinear", limits="integer types; not rounded where a DequantizeLinear follows, from 8 bits up")
def quantize_linear(b: Builder, node: OnnxNode) -> Value:
    if not is_integer(node.result_type):
        raise Unsupported(f"quantizing to {node.result_type.name} is not supported. Export the float model")
    (scale, zero), (low, high) = _scale_and_zero(node), integer_range(node.result_type)
    result = b.clip(b.linear((1, b.step("round", b.linear((1 / scale, node[0])))), bias=zero), low, high)
    if isinstance(result, Tensor) and high - low + 1 >= FINE_LEVELS:
        b.unrounded[result] = node[0], scale, zero
    return result


@operator("DequantizeLinear", limits="integer types, unless constant", takes_constants=True)
def dequantize_linear(b: Builder, node: OnnxNode) -> Value:
    x, (scale, zero) = node[0], _scale_and_zero(node)
    b.dequantizes_bytes |= isinstance(x, np.ndarray) and x.ndim > 1 and x.itemsize == 1
    source, moved = b.behind_moves(x)
    if source and source.outputs[0] in b.unrounded:
        (real, own_scale, own_zero), (low, high) = b.unrounded[source.output], integer_range(node.input_type(0))
        if not scale.ndim + zero.ndim and np.array_equal(scale, own_scale) and np.array_equal(zero, own_zero):
            return b.clip(moved(real), *sorted(float((end - zero) * scale) for end in (low, high)))
        x = moved(b.clip(b.linear((1 / own_scale, real), bias=own_zero), low, high))
    return b.linear((scale, x), bias=-scale * zero)
