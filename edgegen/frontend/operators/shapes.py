"""Operators that give, change or rearrange a tensor's shape."""

from math import prod

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.registry import OnnxNode, axis_in, operator


@operator("Shape", takes_constants=True)
def shape(b: Builder, node: OnnxNode) -> Value:
    return np.array(node[0].shape[node.attribute("start") : node.attribute("end")], np.int64)


@operator("Identity", takes_constants=True)
def identity(b: Builder, node: OnnxNode) -> Value:
    return node[0]


@operator("Reshape", takes_constants=True)
def reshape(b: Builder, node: OnnxNode) -> Value:
    x, sizes = node[0], node.constant(1, "shape").tolist()
    if not node.attribute("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.size // -prod(sizes)
    return b.reshape(x, sizes)


@operator("Flatten", takes_constants=True)
def flatten(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.attribute("axis", 1)
    return b.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze", takes_constants=True)
def squeeze(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    given = node.setting("axes", 1) or [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {axis_in(axis, len(x.shape)) for axis in np.ravel(given)}
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze", takes_constants=True)
def unsqueeze(b: Builder, node: OnnxNode) -> Value:
    sizes, given = list(node[0].shape), np.ravel(node.setting("axes", 1))
    for axis in sorted(axis_in(axis, len(sizes) + len(given)) for axis in given):
        sizes.insert(axis, 1)
    return b.reshape(node[0], sizes)


@operator("Transpose", takes_constants=True)
def transpose(b: Builder, node: OnnxNode) -> Value:
    axes = list(range(len(node[0].shape)))
    order = node.attribute("perm") or axes[::-1]
    if sorted(order) != axes:
        raise Unsupported(f"its perm {order} is not an order of {len(axes)} axes")
    return b.transpose(node[0], order)


@operator("Concat")
def concat(b: Builder, node: OnnxNode) -> Value:
    return b.concat(node.given, axis_in(node.attribute("axis"), len(node[0].shape)))
