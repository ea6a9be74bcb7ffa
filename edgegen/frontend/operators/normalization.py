"""Normalizations."""

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph.arrays import around
from edgegen.primitives import Softmax


@operator("BatchNormalization", limits="inference mode")
def batch_normalization(b: Builder, node: OnnxNode) -> Value:
    if node.attribute("training_mode"):
        raise Unsupported("it is in training mode. Export the model for inference")
    x, roles = node[0], enumerate(["scale", "bias", "mean", "variance"], start=1)
    arrays = [node.constant(index, role).astype(np.float64) for index, role in roles]
    scale, bias, mean, variance = (a.reshape(a.shape + (1,) * (len(x.shape) - 1 - a.ndim)) for a in arrays)
    gain = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    return b.linear((gain, x), bias=bias - gain * mean)


@operator("Softmax")
def softmax(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    axis = axis_in(node.attribute("axis", -1 if node.opset >= 13 else 1), len(x.shape))
    outer, size, inner = around(x.shape, axis)
    if node.opset >= 13 or inner == 1:
        return b.apply(Softmax(axis), x)
    return b.reshape(b.apply(Softmax(1), b.reshape(x, (outer, size * inner))), x.shape)
