"""Operators that move values, or compute shapes."""

from typing import Any

import numpy as np

from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.writer import Operand, Writer, onnx_type

SYMMETRIC = 1  # the schema's number for a mirror that repeats the edge


def _indices(w: Writer, op: Op, index: int) -> Operand:
    """As the int64 that ONNX wants."""
    x = op[index]
    return x.astype(np.int64) if isinstance(x, np.ndarray) else w("Cast", x, to=onnx_type(np.int64))


@converts("RESHAPE", keeps_range=True)
def reshape(w: Writer, op: Op) -> str:
    if op.has(1) and len(op.tensor(1).shape) == 1:
        return w("Reshape", op[0], _indices(w, op, 1))
    return w("Reshape", op[0], op.option("NewShape", None) or op.file.outputs[0].shape)


@converts("SQUEEZE", keeps_range=True)
def squeeze(w: Writer, op: Op) -> str:
    return w("Squeeze", op[0], *filter(None, [op.option("SqueezeDims")]))


@converts("EXPAND_DIMS", limits="constant axes", keeps_range=True)
def expand_dims(w: Writer, op: Op) -> str:
    return w("Unsqueeze", op[0], [op.constant(1, "axis").item()])


@converts("TRANSPOSE", limits="constant axes", keeps_range=True)
def transpose(w: Writer, op: Op) -> str:
    order = op.constant(1, "order of axes")
    return w("Transpose", op[0], perm=(order % len(order)).tolist())


@converts("SHAPE")
def shape(w: Writer, op: Op) -> str:
    return w("Cast", w("Shape", op[0]), to=onnx_type(op.file.outputs[0].dtype))


@converts("FILL")
def fill(w: Writer, op: Op) -> str:
    return w("Expand", op[1], _indices(w, op, 0))


@converts("BROADCAST_TO", "TILE", keeps_range=True)
def repeat(w: Writer, op: Op) -> str:
    return w("Tile" if op.file.kind == "TILE" else "Expand", op[0], _indices(w, op, 1))


@converts("CONCATENATION", keeps_range=True)
def concatenation(w: Writer, op: Op) -> str:
    return op.activated(w, w("Concat", *op.operands, axis=op.option("Axis")))


@converts("PACK", keeps_range=True)
def pack(w: Writer, op: Op) -> str:
    axis = op.option("Axis")
    return w("Concat", *(w("Unsqueeze", x, [axis]) for x in op.operands), axis=axis)


@converts("UNPACK", keeps_range=True)
def unpack(w: Writer, op: Op) -> list[str]:
    return [w("Gather", op[0], np.array(index), axis=op.option("Axis")) for index in range(len(op.file.outputs))]


@converts("SPLIT", limits="constant axes", keeps_range=True)
def split(w: Writer, op: Op) -> list[str]:
    count = len(op.file.outputs)
    return w.several(count, "Split", op[1], axis=op.constant(0, "axis").item(), num_outputs=count)


@converts("SPLIT_V", limits="constant axes and sizes", keeps_range=True)
def split_by_sizes(w: Writer, op: Op) -> list[str]:
    sizes, axis = op.constant(1, "sizes").astype(np.int64), op.constant(2, "axis").item()
    rest = op.tensor(0).shape[axis] - sizes[sizes >= 0].sum()
    return w.several(len(op.file.outputs), "Split", op[0], np.where(sizes < 0, rest, sizes), axis=axis)


@converts("SLICE", keeps_range=True)
def slice_by_size(w: Writer, op: Op) -> str:
    begin, size = _indices(w, op, 1), _indices(w, op, 2)
    end = w("Where", w("Less", size, np.array(0)), w("Shape", op[0]), w("Add", begin, size))
    return w("Slice", op[0], begin, end)


@converts("STRIDED_SLICE", limits="constant bounds", keeps_range=True)
def strided_slice(w: Writer, op: Op) -> str:
    (x, shape), index = op.shaped(w, 0), _numpy_index(op)
    result_shape = np.broadcast_to(0, shape)[tuple(index)].shape
    taken = [each for each in index if each is not None]
    at = taken.index(...) if ... in taken else len(taken)
    after = taken[at + 1 :]
    taken = [*taken[:at], *[slice(None)] * (len(shape) - at - len(after)), *after]
    for axis, (size, each) in enumerate(zip(shape, taken, strict=True)):
        kept = range(size)[each] if isinstance(each, slice) else range(each % size, each % size + 1)
        if kept != range(size):
            x = w("Slice", x, [kept.start], [kept.stop if kept.stop >= 0 else -size - 1], [axis], [kept.step])
    return w("Reshape", x, result_shape, allowzero=1)


def _numpy_index(op: Op) -> list[Any]:
    """What would stand between the brackets in Python."""

    def entry(position: int, begin: int, end: int, step: int) -> Any:
        def has(mask: str) -> bool:
            return bool(op.option(f"{mask}Mask") >> position & 1)

        if has("Ellipsis") or has("NewAxis"):
            return ... if has("Ellipsis") else None
        if has("ShrinkAxis"):
            return 0 if has("Begin") else begin
        return slice(None if has("Begin") else begin, None if has("End") else end + op.option("Offset") * begin, step)

    bounds = zip(*(op.constant(index, "bounds").tolist() for index in (1, 2, 3)), strict=True)
    return [entry(position, *each) for position, each in enumerate(bounds)]


@converts("REVERSE_V2", limits="constant axes", keeps_range=True)
def reverse(w: Writer, op: Op) -> str:
    axes = op.constant(1, "axes").ravel().tolist()
    return w("Slice", op[0], [-1] * len(axes), [np.iinfo(np.int32).min] * len(axes), axes, [-1] * len(axes))


@converts("GATHER", limits="no batch axes", keeps_range=True)
def gather(w: Writer, op: Op) -> str:
    if op.option("BatchDims"):
        raise ValueError("it has batch axes")
    return w("Gather", op[0], _indices(w, op, 1), axis=op.option("Axis"))


@converts("GATHER_ND", keeps_range=True)
def gather_nd(w: Writer, op: Op) -> str:
    return w("GatherND", op[0], _indices(w, op, 1))


@converts("SCATTER_ND")
def scatter_nd(w: Writer, op: Op) -> str:
    zeros = w("Expand", w("CastLike", 0.0, op[1]), _indices(w, op, 2))
    return w("ScatterND", zeros, _indices(w, op, 0), op[1], reduction="add")


@converts("DYNAMIC_UPDATE_SLICE", keeps_range=True)
def update_slice(w: Writer, op: Op) -> str:
    """The update is moved as far as it takes to fit. Only the axes that it does not fill get indices."""
    (x, shape), (update, sizes), starts = op.shaped(w, 0), op.shaped(w, 1), _indices(w, op, 2)
    if not (partial := [axis for axis in range(len(shape)) if sizes[axis] < shape[axis]]):
        return w("Identity", update)
    order, block = [*partial, *(axis for axis in range(len(shape)) if axis not in partial)], np.take(sizes, partial)
    corner = w("Min", w("Max", w("Gather", starts, partial), [0]), np.take(shape, partial) - block)
    places = w("Add", corner, np.moveaxis(np.indices(block.tolist()), 0, -1))
    written = w("ScatterND", w("Transpose", x, perm=order), places, w("Transpose", update, perm=order))
    return w("Transpose", written, perm=np.argsort(order).tolist())


@converts("TOPK_V2", limits="a constant k")
def top_k(w: Writer, op: Op) -> list[str]:
    values, indices = w.several(2, "TopK", op[0], [op.constant(1, "k").item()])
    return [values, w("Cast", indices, to=onnx_type(op.file.outputs[1].dtype))]


@converts("EMBEDDING_LOOKUP", keeps_range=True)
def embedding_lookup(w: Writer, op: Op) -> str:
    return w("Gather", op[1], _indices(w, op, 0))


@converts("PAD", "PADV2", limits="constant padding", keeps_range=True)
def pad(w: Writer, op: Op) -> str:
    value = [w("Reshape", op[2], [])] if op.has(2) else []
    return w("Pad", op[0], op.constant(1, "padding").T.ravel().tolist(), *value)


@converts("MIRROR_PAD", limits="constant padding", keeps_range=True)
def mirror_pad(w: Writer, op: Op) -> str:
    (x, shape), mode = op.shaped(w, 0), "symmetric" if op.option("Mode") == SYMMETRIC else "reflect"
    for axis, (size, ends) in enumerate(zip(shape, op.constant(1, "padding").tolist(), strict=True)):
        if max(ends) > size:
            raise ValueError("the padding is wider than the tensor")
        if any(ends):
            x = w("Gather", x, np.pad(np.arange(size), ends, mode), axis=axis)  # type: ignore[call-overload]
    return x


@converts("SPACE_TO_BATCH_ND", limits="constant blocks and padding", keeps_range=True)
def space_to_batch(w: Writer, op: Op) -> str:
    (x, (batch, *shape)), blocks, padding = op.shaped(w, 0), op.constant(1, "blocks"), op.constant(2, "padding")
    count = len(blocks)
    x = w("Pad", x, padding.T.ravel().tolist(), "", list(range(1, count + 1)))
    sizes = (shape[:count] + padding.sum(axis=1)) // blocks
    x = w("Reshape", x, [batch, *np.column_stack([sizes, blocks]).ravel(), -1])
    x = w("Transpose", x, perm=[*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    return w("Reshape", x, [-1, *sizes, *shape[count:]])


@converts("BATCH_TO_SPACE_ND", limits="constant blocks and padding", keeps_range=True)
def batch_to_space(w: Writer, op: Op) -> str:
    (x, (batch, *shape)), blocks, crops = op.shaped(w, 0), op.constant(1, "blocks"), op.constant(2, "crops")
    count = len(blocks)
    x = w("Reshape", x, [*blocks, batch // blocks.prod(), *shape[:count], -1])
    interleaved = [axis for index in range(count) for axis in (count + 1 + index, index)]
    sizes = shape[:count] * blocks
    x = w("Reshape", w("Transpose", x, perm=[count, *interleaved, 2 * count + 1]), [-1, *sizes, *shape[count:]])
    return w("Slice", x, crops[:, 0].tolist(), (sizes - crops[:, 1]).tolist(), list(range(1, count + 1)))
