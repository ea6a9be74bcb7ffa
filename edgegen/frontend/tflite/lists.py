"""TensorFlow's tensor lists, which a recurrent layer with a free batch keeps as Flex operators.

A list is translated as one tensor, with a row for each item.
"""

import numpy as np

from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand

_LIMITS = "a fixed length, and items of real numbers"


@converts("FlexTensorListReserve", limits=_LIMITS)
def reserve(w: Tracer, op: Op) -> Operand:
    """A size that is not known yet is 1 until the first item is stored."""
    item, length = op.constant(0, "shape"), op.constant(1, "length").item()
    return w("Expand", 0.0, [length, *(np.maximum(item, 1).tolist() if item.ndim else [])])


@converts("FlexTensorListFromTensor", "FlexTensorListStack", limits=_LIMITS)
def same(w: Tracer, op: Op) -> Operand:
    return op[0]


@converts("FlexTensorListLength", limits=_LIMITS)
def length(w: Tracer, op: Op) -> Operand:
    return np.array(op.shape(0)[0], np.int32)


@converts("FlexTensorListGetItem", limits=_LIMITS)
def get_item(w: Tracer, op: Op) -> Operand:
    return w("Gather", op[0], op[1], axis=0)


@converts("FlexTensorListSetItem", limits=_LIMITS)
def set_item(w: Tracer, op: Op) -> Operand:
    (count, *shape), items, row = op.shape(0), op[0], w("Unsqueeze", op[2], [0])
    if count == 1:
        return row
    if tuple(shape) != op.shape(2) and isinstance(items, np.ndarray) and not items.any():
        items = w("Expand", 0.0, [count, *op.shape(2)])
    return w("ScatterND", items, w("Reshape", op.indices(1), [1, 1]), row)
