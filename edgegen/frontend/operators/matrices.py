"""Matrix products. With a constant factor they are dense layers."""

from math import prod

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array, Tensor
from edgegen.graph.arrays import shape_text
from edgegen.primitives import Conv, MatMul


def dense(b: Builder, x: Value, weights: Array) -> Value:
    """x @ weights.T, for `weights` of [outputs, inputs]."""
    outputs, inputs = weights.shape
    op = Conv(np.ascontiguousarray(weights, np.float64).reshape(outputs, 1, 1, inputs), np.zeros(outputs))
    return b.reshape(b.apply(op, b.reshape(x, (1, x.size // inputs, 1, inputs))), (*x.shape[:-1], outputs))


def swapped(b: Builder, x: Value) -> Value:
    rank = len(x.shape)
    return b.transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def matrix_product(b: Builder, left: Value, right: Value) -> Value:
    """numpy's matmul."""
    if len(right.shape) == 1:
        return b.reshape(matrix_product(b, left, b.reshape(right, (right.size, 1))), left.shape[:-1])
    if len(left.shape) == 1:
        return b.reshape(matrix_product(b, b.with_rank(left, 2), right), right.shape[:-2] + right.shape[-1:])
    (rows, terms), columns = left.shape[-2:], right.shape[-1]
    if terms != right.shape[-2]:
        raise Unsupported(f"cannot multiply the shapes {shape_text(left.shape)} and {shape_text(right.shape)}")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if not isinstance(right, Tensor) and right.size == terms * columns:
        result = dense(b, left, right.reshape(terms, columns).T)
    elif not isinstance(left, Tensor) and left.size == rows * terms:
        result = swapped(b, dense(b, swapped(b, right), left.reshape(rows, terms)))
    else:
        factors = [b.expand(x, (*batch, x.shape[-2], terms)) for x in (left, swapped(b, right))]
        result = b.apply(MatMul(), *(b.reshape(x, (prod(batch), *x.shape[-2:])) for x in factors))
    return b.reshape(result, (*batch, rows, columns))


@operator("MatMul")
def matmul(b: Builder, node: OnnxNode) -> Value:
    return matrix_product(b, node[0], node[1])


@operator("Gemm")
def gemm(b: Builder, node: OnnxNode) -> Value:
    left, right = (
        swapped(b, node[i]) if node.attribute(name) else node[i] for i, name in enumerate(["transA", "transB"])
    )
    addend = [(node.attribute("beta", 1.0), c) for c in node.given[2:]]
    return b.linear((node.attribute("alpha", 1.0), matrix_product(b, left, right)), *addend)
