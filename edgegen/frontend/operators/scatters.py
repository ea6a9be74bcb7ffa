"""Operators that replace elements by position, or combine them with updates."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.arithmetic import extreme_of_two
from edgegen.frontend.operators.images import window_axes_of
from edgegen.frontend.operators.indexing import CLAMPED, element_coordinates, flat_positions, tuple_coordinates
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph import Array, Tensor
from edgegen.graph.arrays import resized
from edgegen.primitives import Remainder, Scatter

MOST_PIECES = 8  # a scatter with more is done through a table of indices
MOST_FACTORS = 64  # of one element

_COMBINATIONS: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "replace": lambda b, old, new: new,
    "add": Builder.add,
    "mul": Builder.multiply,
    "max": lambda b, old, new: extreme_of_two(b, old, new, largest=True),
    "min": lambda b, old, new: extreme_of_two(b, old, new, largest=False),
}


@operator("ScatterND", "ScatterElements", "Scatter", limits=f"{CLAMPED}; constant indices for mul")
def scatter(b: Builder, node: OnnxNode) -> Value:
    x, indices = node[0], node[1]
    kind = node.choice("reduction", {"none": "replace"} | {name: name for name in ("add", "mul", "max", "min")}, "none")
    if node.op_type == "ScatterND":
        coordinates = tuple_coordinates(b, indices)
    else:
        coordinates = element_coordinates(indices, axis_in(node.attribute("axis"), len(x.shape)))
    return _scattered(b, x, coordinates, node[2], kind)


def _scattered(b: Builder, x: Value, coordinates: list[Value], updates: Value, kind: str) -> Value:
    """The `coordinates` are those of the first axes, and broadcast against each other."""
    indexed, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    positions = flat_positions(b, coordinates, indexed)
    positions, updates = b.reshape(positions, (positions.size,)), b.reshape(updates, (positions.size, *rest))
    most = np.inf if isinstance(positions, Tensor) else np.bincount(positions).max(initial=0)
    if most > 1 and kind != "mul":
        return b.reshape(b.apply(Scatter(0, kind), b.reshape(x, (prod(indexed), *rest)), updates, positions), x.shape)
    if isinstance(positions, Tensor) or most > MOST_FACTORS:
        raise Unsupported(
            f"its reduction 'mul' needs constant indices, none more than {MOST_FACTORS} times. "
            "Scatter the logarithms with 'add'"
        )
    waiting = np.arange(len(positions))
    while waiting.size:  # updates to one position take turns
        targets, first = np.unique(positions[waiting], return_index=True)
        old = b.gather(b.reshape(x, (prod(indexed), *rest)), 0, targets)
        new = _COMBINATIONS[kind](b, old, b.gather(updates, 0, waiting[first]))
        x, waiting = _replaced(b, x, len(indexed), targets, new), np.delete(waiting, first)
    return x


def _replaced(b: Builder, x: Value, depth: int, targets: Array, rows: Value) -> Value:
    """`x` with `rows` at the rising positions `targets` of its first `depth` axes, flattened."""
    written = np.isin(np.arange(prod(x.shape[:depth])), targets).reshape(x.shape[:depth])
    for axis in range(depth):  # an assignment to slices of one axis, as `y[..., :2] = ...` gives
        along = np.moveaxis(written, axis, 0).reshape(x.shape[axis], -1)
        edges = [0, *(np.flatnonzero(np.diff(along[:, 0])) + 1).tolist(), len(along)]
        if (along == along[:, :1]).all() and len(edges) <= MOST_PIECES + 1:
            new, before = b.reshape(rows, resized(x.shape, axis, int(along[:, 0].sum()))), np.cumsum([0, *along[:, 0]])
            pieces = [
                b.slice(new, axis, range(int(before[start]), int(before[end])))
                if along[start, 0]
                else b.slice(x, axis, range(start, end))
                for start, end in pairwise(edges)
            ]
            return b.concat(pieces, axis)
    sources = np.arange(written.size)
    sources[targets] = written.size + np.arange(len(targets))
    both = b.concat([b.reshape(x, (written.size, *x.shape[depth:])), rows], 0)
    return b.reshape(b.gather(both, 0, sources), x.shape)


@operator("TensorScatter", limits=CLAMPED)
def write_to_cache(b: Builder, node: OnnxNode) -> Value:
    cache, updates, is_circular = node[0], node[1], node.choice("mode", {"linear": False, "circular": True})
    axis, batch = axis_in(node.attribute("axis"), len(cache.shape)), cache.shape[0]
    starts, size = np.zeros(batch, np.int64) if (given := node.optional(2)) is None else given, cache.shape[axis]
    positions = b.add(b.reshape(starts, (batch, 1)), np.arange(updates.shape[axis]))
    if is_circular:
        positions = b.apply(Remainder.by(np.array(size)), positions)
    if batch == 1:
        return b.apply(Scatter(axis), cache, updates, b.reshape(positions, (positions.size,)))
    *outer, _ = np.indices(updates.shape[: axis + 1], sparse=True)
    positions = b.reshape(positions, (batch, *[1] * (axis - 1), updates.shape[axis]))
    return _scattered(b, cache, [*outer, positions], updates, "replace")


@operator("MaxUnpool", limits=f"{CLAMPED}; a constant output shape")
def unpool(b: Builder, node: OnnxNode) -> Value:
    """As in onnxruntime and PyTorch, an index counts the elements of the result, whatever its shape."""
    (batch, channels, *lengths), kernel = node[0].shape, node.attribute("kernel_shape")
    window_axes = zip(window_axes_of(node, tuple(lengths), kernel), lengths, strict=True)
    sizes = [(length - 1) * each.stride + each.extent - each.before - each.after for each, length in window_axes]
    shape = node.setting("output shape", 2, [batch, channels, *sizes])
    check_size(b.result_name, shape)
    # Channels-last is how the layers before leave them, and the order between channels makes no difference.
    values, indices = (b.reshape(b.move_axis(node[i], 1, -1), (node[0].size,)) for i in (0, 1))
    return b.reshape(_scattered(b, np.broadcast_to(0.0, prod(shape)), [indices], values, "replace"), shape)
