"""Kernels that only move elements."""

from edgegen.graph import Shape
from edgegen.graph.arrays import around
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.loops import Nest, Strides, strides_of, written_out
from edgegen.kernels.common.syntax import address, copy, element_type
from edgegen.primitives import Concat, Feed, Rearrange, Slice

SHORTEST_MEMCPY = 16  # elements; a loop is quicker below that


def rearrange(layer: Layer, op: Rearrange) -> Kernel:
    shape, strides = tuple(run.length for run in op.runs), tuple(run.stride for run in op.runs)
    source, start = "x0", ""
    if layer.by_rows:  # the result's rows divide the outermost run
        height = layer.result.shape[1]
        per_row = shape[0] // height
        first = address("x0", [("first", per_row * strides[0])])
        source, start = "rows", f"const {element_type(layer.operands[0].format)} *const rows = {first};\n"
        shape, strides = (1, height, per_row, *shape[1:]), (0, per_row * strides[0], *strides)
    packed = tuple(around(shape, axis)[2] for axis in range(len(shape)))
    return Kernel(start + _copy(layer, shape, source, (strides, 0), (packed, 0)))


def feed(layer: Layer, op: Feed) -> Kernel:
    return Kernel("read(context, first, last - first, y);")


def slice_(layer: Layer, op: Slice) -> Kernel:
    shape = layer.operands[0].shape
    strides = [around(shape, axis)[2] for axis in range(len(shape))]
    start = op.start * strides[op.axis]
    strides[op.axis] *= op.step
    return Kernel(
        _copy(layer, layer.result.shape, "x0", (tuple(strides), start), (strides_of(layer.result, len(shape)), 0))
    )


def concat(layer: Layer, op: Concat) -> Kernel:
    rank, inner = len(layer.result.shape), around(layer.result.shape, op.axis)[2]
    copies, start = [], 0
    for index, x in enumerate(layer.operands):
        copies.append(
            _copy(layer, x.shape, f"x{index}", (strides_of(x, rank), 0), (strides_of(layer.result, rank), start))
        )
        start += x.shape[op.axis] * inner
    return Kernel("\n".join(copies))


def _copy(layer: Layer, shape: Shape, operand: str, source: tuple[Strides, int], target: tuple[Strides, int]) -> str:
    """Copies the elements of `shape`. Each side is given by its strides and its first element."""
    nest = Nest.over(shape, {"x": source[0], "y": target[0]}, by_rows=layer.by_rows)
    if nest.counts and nest.counts[-1] >= SHORTEST_MEMCPY and nest.strides[-1] == {"x": 1, "y": 1}:
        outer = nest.outer()
        ends = outer.address("y", target[1]), outer.address("x", source[1], called=operand)
        return outer.around([copy(*ends, nest.bounds[-1])])
    steps = [{"x": 0, "y": 0}]
    if loops := [(written_out(count), depth) for depth, count in enumerate(nest.counts) if depth or not nest.rows]:
        trips, depth = max(loops)
        steps = [{side: trip * stride for side, stride in nest.strides[depth].items()} for trip in range(trips)]
        nest = nest.unrolled(depth, trips)
    places = ((nest.index("y", target[1] + step["y"]), nest.index("x", source[1] + step["x"])) for step in steps)
    return nest.around([f"y[{to}] = {operand}[{origin}];" for to, origin in places])
