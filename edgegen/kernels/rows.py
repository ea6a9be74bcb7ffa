"""Which layers can compute some rows of their result from some rows of their operands.

The rows of a tensor are the slices of its axis 1, when axis 0 has size one.
"""

from edgegen.graph import Node, Tensor
from edgegen.graph.arrays import varying_axes
from edgegen.kernels.running import RunningPool
from edgegen.primitives import Concat, Elementwise, IntConv, Rearrange, Slice, Slide
from edgegen.primitives.pool import Pooling
from edgegen.primitives.table import Table

SAME_ROW = Slide()


def has_rows(tensor: Tensor) -> bool:
    return len(tensor.shape) >= 3 and tensor.shape[0] == 1


def row_count(node: Node) -> int:
    """What `last` is when a layer that runs by rows is run whole."""
    return (node.inputs[0] if isinstance(node.op, RunningPool) else node.output).shape[1]


def row_bytes(tensor: Tensor) -> int:
    return tensor.bytes // tensor.shape[1]


def row_windows(node: Node) -> list[Slide | None] | None:
    """How each operand's rows slide under the result's, with None for one that is read whole.

    None if the node cannot run by rows.
    """
    op, result = node.op, node.outputs[0]
    if not has_rows(result):
        return None
    if isinstance(op, RunningPool):
        return [SAME_ROW]
    if isinstance(op, IntConv | Pooling):
        return [op.window.rows, *(SAME_ROW for _ in node.inputs[1:])]
    if isinstance(op, Rearrange) and not op.is_reshape and result.shape[1] > 1 and node.inputs[0].value is None:
        return [None] if op.runs[0].length % result.shape[1] == 0 else None
    if result.shape[1] == 1 or not (isinstance(op, Elementwise) or (isinstance(op, Concat | Slice) and op.axis > 1)):
        return None
    constants = [x.value for x in node.inputs if x.value is not None]
    constants += [] if isinstance(op, Table) else op.constants().values()
    if any(1 in varying_axes(array, len(result.shape)) for array in constants):
        return None
    return [SAME_ROW if x.value is None and x.shape[1] > 1 else None for x in node.inputs]
