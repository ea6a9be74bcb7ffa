"""Matrix products. With a constant factor they are dense layers."""

from math import prod
from string import digits

import numpy as np
from numpy.typing import ArrayLike

from edgegen.errors import quoted
from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array, Tensor
from edgegen.graph.arrays import shape_text
from edgegen.primitives import Conv, MatMul, Total


def dense(b: Builder, x: Value, weights: Array, bias: ArrayLike = 0.0) -> Value:
    """x @ weights.T + bias, for `weights` of [outputs, inputs]."""
    outputs, inputs = weights.shape
    if x.shape[-1] != inputs:
        raise Unsupported(f"its weights are for {inputs} features, but its input has {x.shape[-1]}")
    op = Conv(
        np.ascontiguousarray(weights, np.float64).reshape(outputs, 1, 1, inputs), np.full(outputs, bias, np.float64)
    )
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
    if not isinstance(right, Tensor) and (right.size == terms * columns or left.size == rows * terms):
        result = _times_constant(b, left, right)
    elif not isinstance(left, Tensor) and (left.size == rows * terms or right.size == terms * columns):
        result = swapped(b, _times_constant(b, swapped(b, right), left.swapaxes(-1, -2)))
    elif terms == 1:
        result = b.multiply(left, right)
    else:
        factors = [b.expand(x, (*batch, x.shape[-2], terms)) for x in (left, swapped(b, right))]
        result = b.apply(MatMul(), *(b.reshape(x, (prod(batch), *x.shape[-2:])) for x in factors))
    return b.reshape(result, (*batch, rows, columns))


def _times_constant(b: Builder, x: Value, matrices: Array) -> Value:
    """One of the two is a single matrix, so a stack of the other's makes one dense layer."""
    terms, columns = matrices.shape[-2:]
    result = dense(b, x, matrices.swapaxes(-1, -2).reshape(-1, terms))
    if matrices.size == terms * columns:
        return result
    return b.move_axis(b.reshape(result, (x.shape[-2], matrices.size // terms // columns, columns)), 1, 0)


@operator("MatMul")
def matmul(b: Builder, node: OnnxNode) -> Value:
    return matrix_product(b, node[0], node[1])


@operator("Gemm")
def gemm(b: Builder, node: OnnxNode) -> Value:
    left, right = (
        swapped(b, node[i]) if node.attribute(name) else node[i] for i, name in enumerate(["transA", "transB"])
    )
    addend = [(node.attribute("beta", 1.0), c) for c in node.given[2:] if node.attribute("beta")]
    return b.linear((node.attribute("alpha", 1.0), matrix_product(b, left, right)), *addend)


@operator("Einsum", limits="no label twice in one operand")
def einsum(b: Builder, node: OnnxNode) -> Value:
    operands, result_labels = _labelled(node.attribute("equation"), node.given)
    x, labels = operands[0]
    for index, (y, others) in enumerate(operands[1:], start=2):
        later = result_labels + "".join(each for _, each in operands[index:])
        x, labels = _contracted(b, (x, labels), (y, others), later)
    x, labels = _summed(b, x, labels, result_labels)
    return b.transpose(x, [labels.index(label) for label in result_labels])


def _labelled(equation: str, values: list[Value]) -> tuple[list[tuple[Value, str]], str]:
    """Each operand with one label for each axis, and the result's labels. Digits stand for an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    operands = []
    for x, term in zip(values, left.split(","), strict=True):
        labels = term.replace("...", digits[: max(0, len(x.shape) - len(term) + 3)][::-1])
        if not len(set(labels)) == len(labels) == len(x.shape):
            raise Unsupported(f"its term {quoted(term)} must give each axis a label of its own")
        operands.append((x, labels))
    used = "".join(labels for _, labels in operands)
    ellipsis = "".join(sorted(set(used) & set(digits), reverse=True))
    once = "".join(sorted(label for label in used if used.count(label) == 1 and label not in digits))
    return operands, right.replace("...", ellipsis) if arrow else ellipsis + once


def _summed(b: Builder, x: Value, labels: str, kept: str) -> tuple[Value, str]:
    """Without the axes whose labels are not in `kept`."""
    for axis, label in enumerate(labels):
        x = x if label in kept else b.apply(Total(axis), x)
    sizes = [size for size, label in zip(x.shape, labels, strict=True) if label in kept]
    return b.reshape(x, sizes), "".join(label for label in labels if label in kept)


def _contracted(b: Builder, left: tuple[Value, str], right: tuple[Value, str], kept: str) -> tuple[Value, str]:
    (x, ours), (y, theirs) = _summed(b, *left, kept + right[1]), _summed(b, *right, kept + left[1])
    batch, terms = ([c for c in ours if c in theirs and (c in kept) == is_kept] for is_kept in (True, False))
    rows, columns = [c for c in ours if c not in theirs], [c for c in theirs if c not in ours]

    def matrices(value: Value, labels: str, first: list[str], second: list[str]) -> Value:
        ordered = b.transpose(value, [labels.index(label) for label in batch + first + second])
        outer, inner = ordered.shape[: len(batch)], ordered.shape[len(batch) :]
        return b.reshape(ordered, (*outer, prod(inner[: len(first)]), prod(inner[len(first) :])))

    result = matrix_product(b, matrices(x, ours, rows, terms), matrices(y, theirs, terms, columns))
    sizes = [*(x.shape[ours.index(c)] for c in rows), *(y.shape[theirs.index(c)] for c in columns)]
    return b.reshape(result, (*result.shape[:-2], *sizes)), "".join(batch + rows + columns)
