"""Broadcast arithmetic."""

from math import inf

import numpy as np

from edgegen.frontend.builder import Builder, Value
from edgegen.frontend.registry import OnnxNode, operator

LARGEST_BOUND = 1e30  # exporters write float32's largest value for no bound at all


@operator("Add", "Sum")
def add(b: Builder, node: OnnxNode) -> Value:
    return b.linear(*((1, x) for x in node.given))


@operator("Sub")
def sub(b: Builder, node: OnnxNode) -> Value:
    return b.subtract(node[0], node[1])


@operator("Mul")
def mul(b: Builder, node: OnnxNode) -> Value:
    return b.multiply(node[0], node[1])


@operator("Relu")
def relu(b: Builder, node: OnnxNode) -> Value:
    return b.clip(node[0], 0)


@operator("Clip")
def clip(b: Builder, node: OnnxNode) -> Value:
    low, high = (np.asarray(bound).item() for bound in (node.setting("min", 1, -inf), node.setting("max", 2, inf)))
    return b.clip(node[0], low if low > -LARGEST_BOUND else -inf, high if high < LARGEST_BOUND else inf)
