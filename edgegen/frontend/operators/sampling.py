"""Operators that read an image at given places: warping, and folding patches back into one."""

from itertools import product
from math import prod

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.images import window_axes_of
from edgegen.frontend.operators.indexing import gathered
from edgegen.frontend.operators.matrices import matrix_product, swapped
from edgegen.frontend.operators.reductions import total
from edgegen.frontend.registry import OnnxNode, operator


@operator("AffineGrid", limits="constant shapes")
def affine_grid(b: Builder, node: OnnxNode) -> Value:
    batch, _, *sizes = node.constant(1, "size").tolist()
    check_size(b.result_name, shape := (batch, *sizes, len(sizes)))
    ends = [1 if node.attribute("align_corners") else 1 - 1 / size for size in sizes]
    places = np.meshgrid(*(np.linspace(-end, end, size) for end, size in zip(ends, sizes, strict=True)), indexing="ij")
    points = np.stack([*places[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    return b.reshape(matrix_product(b, points, swapped(b, node[0])), shape)


@operator("GridSample", limits="2-D and linear; no reflection")
def grid_sample(b: Builder, node: OnnxNode) -> Value:
    node.choice("mode", dict.fromkeys(["bilinear", "linear"]))
    if len(node[0].shape) != 4:
        raise Unsupported("only 2-D images are supported")
    image, (cols, rows) = b.move_axis(node[0], 1, -1), b.split(node[1], 3, [1, 1])
    batch, height, width, channels = image.shape
    terms = []
    for (row, down), (col, across) in product(_neighbours(b, node, rows, height), _neighbours(b, node, cols, width)):
        pixels = gathered(b, image, [np.arange(batch).reshape(-1, 1, 1, 1), row, col])
        terms.append(b.multiply(b.reshape(pixels, (*rows.shape[:3], channels)), b.multiply(down, across)))
    return b.move_axis(b.linear(*((1, term) for term in terms)), -1, 1)


def _neighbours(b: Builder, node: OnnxNode, places: Value, size: int) -> list[tuple[Value, Value]]:
    """The index and the weight of the element on either side of each place, which is -1 to 1 across the axis."""
    margin = node.choice("padding_mode", {"zeros": 1, "border": 0})
    position = b.linear(((size - node.attribute("align_corners")) / 2, places), bias=(size - 1) / 2)
    position = b.clip(position, -margin, size - 1 + margin)
    before = b.step("floor", position)
    share, pairs = b.subtract(position, before), []
    for index, weight in ((before, b.linear((-1, share), bias=1)), (b.linear((1, before), bias=1), share)):
        inside = b.clip(index, 0, size - 1)
        pairs.append((inside, b.multiply(weight, b.step("zero", b.subtract(index, inside))) if margin else weight))
    return pairs


@operator("Col2Im", limits="constant shapes")
def fold(b: Builder, node: OnnxNode) -> Value:
    """Each element is the total of those that land on it. Where they are fewer than elsewhere, it reads a zero."""
    x, sizes, kernel = node[0], node.constant(1, "image shape").tolist(), node.constant(2, "block shape").tolist()
    window_axes, count = window_axes_of(node, tuple(sizes), kernel), len(sizes)
    lengths = [window_axis.length(size) for window_axis, size in zip(window_axes, sizes, strict=True)]
    columns = b.reshape(x, (x.shape[0], x.shape[1] // prod(kernel), prod(kernel) * prod(lengths)))
    grid = np.indices([*kernel, *lengths]).reshape(2, count, -1)
    places = np.array(
        [s.dilation * tap + s.stride * at - s.before for s, tap, at in zip(window_axes, *grid, strict=True)]
    )
    (sources,) = np.nonzero(((places >= 0) & (places < np.array(sizes)[:, None])).all(axis=0))
    targets = np.ravel_multi_index(tuple(places[:, sources]), sizes)
    order = np.argsort(targets, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    check_size(b.result_name, shape := (prod(sizes), int(turns.max()) + 1))
    table = np.full(shape, columns.shape[2])
    table[targets[order], turns] = sources[order]
    padded = b.concat([columns, np.zeros((*columns.shape[:2], 1))], 2)
    return b.reshape(total(b, b.gather(padded, 2, table), 3), (*columns.shape[:2], *sizes))
