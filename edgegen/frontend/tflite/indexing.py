"""Operators that pick or place elements by position."""

import numpy as np

from edgegen.frontend.builder import Unsupported, check_size
from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand, onnx_type
from edgegen.graph.arrays import resized

FAR = np.iinfo(np.int32).max  # beyond the end of any axis
_SEGMENTS = {"UNSORTED_SEGMENT_MAX": "max", "UNSORTED_SEGMENT_MIN": "min", "UNSORTED_SEGMENT_PROD": "mul"}


@converts("SLICE", keeps_range=True)
def slice_by_size(w: Tracer, op: Op) -> str:
    begin, size = op.indices(1), op.indices(2)
    end = w("Where", w("Less", size, np.array(0)), op.shape(0), w("Add", begin, size))
    return w("Slice", op[0], begin, end)


@converts("STRIDED_SLICE", limits="a fixed length and constant strides", keeps_range=True)
def strided_slice(w: Tracer, op: Op) -> Operand:
    """Each position of the bounds is one entry between Python's brackets: a slice, an index, `None` or `...`."""

    def has(mask: str, position: int) -> bool:
        return bool(op.option(f"{mask}Mask") >> position & 1)

    def vector(bound: int | str) -> Operand:
        return bound if isinstance(bound, str) else [bound]

    x, axis = op[0], 0
    entries = list(zip(w.entries(op[1]), w.entries(op[2]), op.constant(3, "strides").tolist(), strict=True))
    for at, (begin, end, step) in enumerate(entries):
        if has("Ellipsis", at):
            axis = len(w.shape(x)) - sum(not has("NewAxis", later) for later in range(at + 1, len(entries)))
        elif has("NewAxis", at):
            x, axis = w("Unsqueeze", x, [axis]), axis + 1
        elif has("ShrinkAxis", at):
            index = 0 if has("Begin", at) else begin
            x = w("Gather", x, w("Reshape", index, []) if isinstance(index, str) else np.array(index), axis=axis)
        else:
            if op.option("Offset"):
                end = w("Add", vector(begin), vector(end))
            begin = (0 if step > 0 else FAR) if has("Begin", at) else begin
            end = (FAR if step > 0 else -FAR) if has("End", at) else end
            if (begin, end, step) != (0, FAR, 1):
                x = w("Slice", x, vector(begin), vector(end), [axis], [step])
            axis += 1
    return x


@converts("REVERSE_V2", limits="constant axes", keeps_range=True)
def reverse(w: Tracer, op: Op) -> str:
    axes = op.constant(1, "axes").ravel().tolist()
    return w("Slice", op[0], [-1] * len(axes), [-FAR] * len(axes), axes, [-1] * len(axes))


@converts("REVERSE_SEQUENCE", keeps_range=True)
def reverse_sequence(w: Tracer, op: Op) -> str:
    leading = [op.option("BatchDim"), op.option("SeqDim")]
    order = [*leading, *(axis for axis in range(len(op.shape(0))) if axis not in leading)]
    x = w("ReverseSequence", w("Transpose", op[0], perm=order), op.indices(1), batch_axis=0, time_axis=1)
    return w("Transpose", x, perm=np.argsort(order).tolist())


@converts("GATHER", keeps_range=True)
def gather(w: Tracer, op: Op) -> str:
    rank, index_rank, batch = len(op.shape(0)), len(op.shape(1)), op.option("BatchDims")
    axis, batch = op.option("Axis") % rank, batch + index_rank if batch < 0 else batch
    if not batch:
        return w("Gather", op[0], op.indices(1), axis=axis)
    # GatherND indexes the axis after the batch's, so the axes between make way and then come back.
    x = w("Transpose", op[0], perm=[*range(batch), axis, *range(batch, axis), *range(axis + 1, rank)])
    x = w("GatherND", x, w("Unsqueeze", op.indices(1), [-1]), batch_dims=batch)
    rest = index_rank + axis - batch
    order = [*range(batch), *range(index_rank, rest), *range(batch, index_rank), *range(rest, len(w.shape(x)))]
    return w("Transpose", x, perm=order)


@converts("GATHER_ND", keeps_range=True)
def gather_nd(w: Tracer, op: Op) -> str:
    return w("GatherND", op[0], op.indices(1))


@converts("EMBEDDING_LOOKUP", keeps_range=True)
def embedding_lookup(w: Tracer, op: Op) -> str:
    return w("Gather", op[1], op.indices(0))


@converts("SCATTER_ND")
def scatter_nd(w: Tracer, op: Op) -> str:
    zeros = w("Expand", np.zeros((), op.tensor(1).dtype), op.indices(2))
    return w("ScatterND", zeros, op.indices(0), op[1], reduction="add")


@converts("SPARSE_TO_DENSE", limits="a constant shape")
def sparse_to_dense(w: Tracer, op: Op) -> str:
    shape = op.constant(1, "shape").tolist()
    places = w("Reshape", op.indices(0), [-1, len(shape)])
    return w("ScatterND", w("Expand", op[3], shape), places, w("Expand", op[2], w.shape(places)[:1]))


@converts("DYNAMIC_UPDATE_SLICE", keeps_range=True)
def update_slice(w: Tracer, op: Op) -> Operand:
    """The update is moved as far as it takes to fit. Only the axes that it does not fill get indices."""
    shape, sizes = op.shape(0), op.shape(1)
    if not (partial := [axis for axis in range(len(shape)) if sizes[axis] < shape[axis]]):
        return op[1]
    order, block = [*partial, *(axis for axis in range(len(shape)) if axis not in partial)], np.take(sizes, partial)
    corner = w("Min", w("Max", w("Gather", op.indices(2), partial), [0]), np.take(shape, partial) - block)
    places = w("Add", corner, np.moveaxis(np.indices(block.tolist()), 0, -1))
    written = w("ScatterND", w("Transpose", op[0], perm=order), places, w("Transpose", op[1], perm=order))
    return w("Transpose", written, perm=np.argsort(order).tolist())


@converts("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", limits="a constant number of segments")
def segment_sum(w: Tracer, op: Op) -> str:
    """A negative number stands for no segment. Such rows go to an extra one, which is then cut off."""
    count = int(op.constant(2, "number of segments").item() if op.has(2) else op.constant(1, "segments").max() + 1)
    numbers, rest = w("Reshape", op.indices(1), [-1, 1]), op.shape(0)[len(op.shape(1)) :]
    numbers = w("Where", w("Less", numbers, [0]), [count], numbers)
    zeros = w("Expand", np.zeros((), op.tensor(0).dtype), [count + 1, *rest])
    return w("Slice", w("ScatterND", zeros, numbers, w("Reshape", op[0], [-1, *rest]), reduction="add"), [0], [count])


@converts(*_SEGMENTS, limits="constant segments, none of them empty")
def segment_reduction(w: Tracer, op: Op) -> str:
    """Each segment starts with its first row."""
    numbers, count = op.constant(1, "segments").ravel().astype(np.int64), op.constant(2, "number of segments").item()
    present, firsts = (each[np.unique(numbers) >= 0] for each in np.unique(numbers, return_index=True))
    if len(present) != count:
        raise Unsupported("one of its segments is empty, and no integer stands for that result")
    rows = w("Reshape", op[0], [-1, *op.shape(0)[len(op.shape(1)) :]])
    x, later = w("Gather", rows, firsts), np.setdiff1d(np.flatnonzero(numbers >= 0), firsts)
    if not later.size:
        return x
    return w("ScatterND", x, numbers[later, None], w("Gather", rows, later), reduction=_SEGMENTS[op.file.kind])


@converts("TOPK_V2", limits="a constant k")
def top_k(w: Tracer, op: Op) -> list[str]:
    values, indices = w.several(2, "TopK", op[0], [op.constant(1, "k").item()])
    return [values, w("Cast", indices, to=onnx_type(op.file.outputs[1].dtype))]


@converts("ONE_HOT", limits="a constant depth")
def one_hot(w: Tracer, op: Op) -> str:
    """Unlike in ONNX, a negative index sets nothing."""
    depth, rank = op.constant(1, "depth").item(), len(op.shape(0)) + 1
    check_size(w.stem, (depth,))
    axis = op.option("Axis") % rank
    classes = np.arange(depth, dtype=op.tensor(0).dtype).reshape(resized((1,) * rank, axis, depth))
    is_hot = w("Equal", w("Unsqueeze", op[0], [axis]), classes)
    return is_hot if op.file.outputs[0].dtype.kind == "b" else w("Where", is_hot, op[2], op[3])


@converts("RANGE", limits="a fixed length")
def range_(w: Tracer, op: Op) -> str:
    return w("Range", *(w("Reshape", x, []) for x in op.operands))


@converts("WHERE", limits="a constant condition")
def where(w: Tracer, op: Op) -> Operand:
    return np.argwhere(op.constant(0, "condition")).astype(np.int64)


@converts("MATRIX_DIAG", "MATRIX_SET_DIAG", keeps_range=True)
def diagonal(w: Tracer, op: Op) -> str:
    if op.file.kind == "MATRIX_DIAG":
        is_on, zero = np.eye(op.shape(0)[-1], dtype=bool), np.zeros((), op.tensor(0).dtype)
        return w("Where", is_on, w("Unsqueeze", op[0], [-1]), zero)
    rows, columns = op.shape(0)[-2:]
    return w("Where", np.eye(rows, columns, dtype=bool), w("Unsqueeze", op[1], [-1 if rows <= columns else -2]), op[0])
