"""Operators that pick, replace or add elements by position."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.arithmetic import extreme_of_two
from edgegen.frontend.operators.softmax import one_hot
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph import Array, Shape, Tensor
from edgegen.graph.arrays import resized

MOST_PIECES = 8  # a scatter with more is done through a table of indices
MOST_COLLISIONS = 64


@operator("Slice", limits="constant bounds", takes_constants=True)
def slice_(b: Builder, node: OnnxNode) -> Value:
    x, starts, ends = node[0], node.setting("starts", 1), node.setting("ends", 2)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis := axis_in(given, len(x.shape))]
        # ONNX clamps a start before the axis to its first element, even when going backwards.
        x = b.slice(x, axis, range(size)[max(start, -size) : end : step])
    return x


@operator("Split", takes_constants=True)
def split(b: Builder, node: OnnxNode) -> list[Value]:
    axis, count = axis_in(node.attribute("axis"), len(node[0].shape)), len(node.proto.output)
    size = node[0].shape[axis]
    each = -(-size // count)
    return b.split(
        node[0], axis, node.setting("split", 1) or [max(0, min(each, size - each * i)) for i in range(count)]
    )


@operator("Pad", limits="constant pads")
def pad(b: Builder, node: OnnxNode) -> Value:
    x, pads = node[0], node.setting("pads", 1)
    mode = node.choice("mode", {name: name for name in ("constant", "reflect", "edge", "wrap", "symmetric")})
    fill = np.array(node.attribute("value", 0.0)) if (given := node.optional(2)) is None or not given.size else given
    axes = node.setting("axes", 3, range(len(x.shape)))
    for given_axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        axis = axis_in(given_axis, len(x.shape))
        kept = range(max(0, -before), x.shape[axis] - max(0, -after))
        x, excess = b.slice(x, axis, kept), max(0, kept.start - kept.stop)
        size, widths = x.shape[axis], (max(0, before - excess), max(0, after - excess))
        check_size(b.result_name, resized(x.shape, axis, size + sum(widths)))
        if mode == "constant":
            ends = [b.expand(b.reshape(fill, ()), resized(x.shape, axis, n)) if n else np.zeros(0) for n in widths]
        else:
            sources = np.pad(np.arange(size), widths, mode)  # type: ignore[call-overload]
            ends = [b.gather(x, axis, part) for part in (sources[: widths[0]], sources[widths[0] + size :])]
        x = b.concat([ends[0], x, ends[1]], axis)
    return x


@operator("Gather", limits="a bad index at run time is clamped", takes_constants=True)
def gather(b: Builder, node: OnnxNode) -> Value:
    return b.gather(node[0], axis_in(node.attribute("axis"), len(node[0].shape)), node[1])


def _from_start(b: Builder, indices: Value, size: int) -> Value:
    """Indices in [0, size), where negative ones counted from the end."""
    if isinstance(indices, Tensor):
        return b.clip(b.linear((1, indices), (-size, b.step("not_negative", indices)), bias=size), 0, size - 1)
    if ((indices < -size) | (indices >= size)).any():
        raise Unsupported(f"one of its indices lies outside an axis of {size}")
    return indices.astype(np.int64) % size


def _flat_positions(b: Builder, coordinates: list[Value], shape: Shape) -> Value:
    terms = [(prod(shape[axis + 1 :]), _from_start(b, x, shape[axis])) for axis, x in enumerate(coordinates)]
    positions = b.linear(*terms)
    return positions if isinstance(positions, Tensor) else positions.astype(np.int64)


def _element_coordinates(indices: Value, axis: int) -> list[Value]:
    return [indices if each == axis else grid for each, grid in enumerate(np.indices(indices.shape, sparse=True))]


def _tuple_coordinates(b: Builder, indices: Value, batch_axes: int = 0) -> list[Value]:
    *outer, depth = indices.shape
    own = [b.reshape(column, outer) for column in b.split(indices, len(outer), [1] * depth)]
    return [*np.indices(outer, sparse=True)[:batch_axes], *own]


def gathered(b: Builder, x: Value, coordinates: list[Value]) -> Value:
    indexed, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    return b.gather(b.reshape(x, (prod(indexed), *rest)), 0, _flat_positions(b, coordinates, indexed))


def take_along(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    return gathered(b, x, _element_coordinates(indices, axis))


@operator("GatherElements", limits="a bad index at run time is clamped")
def gather_elements(b: Builder, node: OnnxNode) -> Value:
    return take_along(b, node[0], axis_in(node.attribute("axis"), len(node[0].shape)), node[1])


@operator("ReverseSequence")
def reverse_sequence(b: Builder, node: OnnxNode) -> Value:
    x, time, batch = node[0], node.attribute("time_axis"), node.attribute("batch_axis")
    lengths, steps = b.reshape(node[1], resized((1, 1), batch, x.shape[batch])), np.indices(x.shape[:2])[time]
    if isinstance(lengths, np.ndarray) and (lengths == x.shape[time]).all():
        return b.slice(x, time, range(x.shape[time])[::-1])
    mirrored = b.linear((1, lengths), bias=-1 - steps)
    return take_along(b, x, time, b.select(b.step("not_negative", mirrored), mirrored, steps))


@operator("Compress", limits="a constant condition")
def compress(b: Builder, node: OnnxNode) -> Value:
    x, axis, chosen = node[0], node.attribute("axis"), np.flatnonzero(node.constant(1, "condition"))
    return (
        b.gather(b.reshape(x, (x.size,)), 0, chosen)
        if axis is None
        else b.gather(x, axis_in(axis, len(x.shape)), chosen)
    )


@operator("EyeLike")
def eye_like(b: Builder, node: OnnxNode) -> Value:
    rows, columns = node[0].shape
    return np.eye(rows, columns, node.attribute("k"))


@operator("GatherND", limits="a bad index at run time is clamped")
def gather_nd(b: Builder, node: OnnxNode) -> Value:
    return gathered(b, node[0], _tuple_coordinates(b, node[1], node.attribute("batch_dims", 0)))


@operator("ScatterND", "ScatterElements", "Scatter", limits="constant indices")
def scatter(b: Builder, node: OnnxNode) -> Value:
    x, indices = node[0], node.constant(1, "indices")
    if node.op_type == "ScatterND":
        coordinates = _tuple_coordinates(b, indices)
    else:
        coordinates = _element_coordinates(indices, axis_in(node.attribute("axis"), len(x.shape)))
    combine: dict[str, Callable[[Value, Value], Value]] = {
        "none": lambda old, new: new,
        "add": b.add,
        "mul": b.multiply,
        "max": partial(extreme_of_two, b, largest=True),
        "min": partial(extreme_of_two, b, largest=False),
    }
    indexed, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    positions = np.ravel(np.asarray(_flat_positions(b, coordinates, indexed)))
    if np.bincount(positions).max(initial=0) > MOST_COLLISIONS:
        raise Unsupported(f"it writes one element more than {MOST_COLLISIONS} times. Write it as a reduction")
    updates, waiting = b.reshape(node[2], (len(positions), *rest)), np.arange(len(positions))
    while waiting.size:  # updates to one position take turns
        targets, first = np.unique(positions[waiting], return_index=True)
        old = b.gather(b.reshape(x, (prod(indexed), *rest)), 0, targets)
        new = node.choice("reduction", combine, "none")(old, b.gather(updates, 0, waiting[first]))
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


@operator("OneHot", limits="constant depth and values")
def one_hot_(b: Builder, node: OnnxNode) -> Value:
    indices, depth, (off, on) = node[0], int(node.constant(1, "depth").item()), node.constant(2, "values").tolist()
    axis = axis_in(node.attribute("axis"), len(indices.shape) + 1)
    indices = b.step("trunc", b.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:])))
    check_size(b.result_name, resized(indices.shape, axis, depth))
    if node.opset >= 11:
        indices = b.linear((1, indices), (-depth, b.step("not_negative", indices)), bias=depth)
    return b.linear((on - off, one_hot(b, indices, axis, depth)), bias=off)


@operator("Trilu", limits="constant k")
def triangle(b: Builder, node: OnnxNode) -> Value:
    (rows, columns), k = node[0].shape[-2:], int(np.ravel(node.setting("k", 1, 0))[0])
    kept = ~np.tri(rows, columns, k - 1, bool) if node.attribute("upper") else np.tri(rows, columns, k, bool)
    return b.select(kept, node[0], np.zeros(()))
