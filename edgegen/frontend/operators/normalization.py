"""Normalizations. Variances stay in 32 bits until their roots are taken."""

from collections.abc import Iterable

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.operators.arithmetic import divide
from edgegen.frontend.operators.matrices import dense
from edgegen.frontend.operators.reductions import Reduction, mean, mean_square, norm, reduced
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph import Tensor
from edgegen.primitives import Function

SMALLEST_NORM = 1e-30  # keeps a vector of zeros at zero


def _inverse_root(epsilon: float) -> Function:
    return Function("rsqrt", lambda variance: (variance + epsilon) ** -0.5, steep=True, spans_decades=True)


def _inverse_deviation(b: Builder, x: Value, axes: Iterable[int], epsilon: float) -> Value:
    return b.apply(_inverse_root(epsilon), reduced(b, x, axes, mean_square))


def _standardized(b: Builder, x: Value, axes: Iterable[int], epsilon: float) -> list[Value]:
    """The result, the mean and the inverse of the standard deviation."""
    axes = list(axes)
    centre = reduced(b, x, axes, mean)
    centred = b.subtract(x, centre)
    gain = _inverse_deviation(b, centred, axes, epsilon)
    return [b.multiply(centred, gain), centre, gain]


def _affine(b: Builder, x: Value, scale: Value, bias: Value | None) -> Value:
    scaled = b.multiply(x, scale)
    return scaled if bias is None else b.add(scaled, bias)


def _by_channel(b: Builder, values: Value, x: Value) -> Value:
    return b.reshape(values, values.shape + (1,) * (len(x.shape) - 1 - len(values.shape)))


def unit_length(b: Builder, x: Value, axis: int, length: Reduction) -> Value:
    return divide(b, x, b.clip(length(b, x, axis), SMALLEST_NORM))


@operator("BatchNormalization", limits="inference mode")
def batch_normalization(b: Builder, node: OnnxNode) -> Value:
    if node.attribute("training_mode") or any(node.proto.output[1:]):
        raise Unsupported("it is in training mode. Export the model for inference")
    x, *parameters = (each if isinstance(each, Tensor) else each.astype(np.float64) for each in node.given)
    scale, bias, centre, variance = (_by_channel(b, each, x) for each in parameters)
    gain = b.multiply(scale, b.apply(_inverse_root(node.attribute("epsilon")), variance))
    if isinstance(gain, Tensor) or isinstance(centre, Tensor):  # tf2onnx writes a LayerNormalization so
        return _affine(b, b.subtract(x, centre), gain, bias)
    return b.linear((gain, x), (1, bias), bias=-gain * centre)


@operator("InstanceNormalization")
def instance_normalization(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    result = _standardized(b, x, range(2, len(x.shape)), node.attribute("epsilon"))[0]
    return _affine(b, result, _by_channel(b, node[1], x), _by_channel(b, node[2], x))


@operator("GroupNormalization")
def group_normalization(b: Builder, node: OnnxNode) -> Value:
    x, groups = node[0], node.attribute("num_groups")
    grouped = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    result = _standardized(b, grouped, range(2, len(grouped.shape)), node.attribute("epsilon"))[0]
    # Before opset 21 the scale and the bias go by group.
    result = result if node[1].size == groups else b.reshape(result, x.shape)
    return b.reshape(_affine(b, result, _by_channel(b, node[1], result), _by_channel(b, node[2], result)), x.shape)


@operator("LayerNormalization")
def layer_normalization(b: Builder, node: OnnxNode) -> list[Value]:
    rank = len(node[0].shape)
    axes = range(axis_in(node.attribute("axis"), rank), rank)
    result, *statistics = _standardized(b, node[0], axes, node.attribute("epsilon"))
    return [_affine(b, result, node[1], node.optional(2)), *statistics]


@operator("RMSNormalization")
def rms_normalization(b: Builder, node: OnnxNode) -> Value:
    x, rank = node[0], len(node[0].shape)
    gain = _inverse_deviation(b, x, range(axis_in(node.attribute("axis"), rank), rank), node.attribute("epsilon"))
    return b.multiply(b.multiply(x, gain), node[1])


@operator("MeanVarianceNormalization")
def mean_variance_normalization(b: Builder, node: OnnxNode) -> Value:
    x, epsilon = node[0], node.attribute("epsilon", 1e-9)
    axes = {axis_in(axis, len(x.shape)) for axis in node.attribute("axes")}
    centred = b.subtract(x, reduced(b, x, axes, mean))
    function = Function("rsqrt", lambda variance: 1 / (np.sqrt(variance) + epsilon), steep=True, spans_decades=True)
    return b.multiply(centred, b.apply(function, reduced(b, centred, axes, mean_square)))


@operator("LpNormalization")
def lp_normalization(b: Builder, node: OnnxNode) -> Value:
    return unit_length(b, node[0], axis_in(node.attribute("axis"), len(node[0].shape)), norm(node.attribute("p")))


@operator("LRN")
def local_response_normalization(b: Builder, node: OnnxNode) -> Value:
    x, (size, alpha, beta, bias) = node[0], map(node.attribute, ("size", "alpha", "beta", "bias"))
    channels = x.shape[1]
    neighbours = np.tri(channels, k=size // 2) - np.tri(channels, k=-((size - 1) // 2) - 1)
    energy = b.move_axis(dense(b, b.move_axis(b.multiply(x, x), 1, -1), neighbours), -1, 1)
    function = Function("lrn", lambda total: (bias + alpha / size * total) ** -beta, steep=True, spans_decades=True)
    return b.multiply(x, b.apply(function, energy))
