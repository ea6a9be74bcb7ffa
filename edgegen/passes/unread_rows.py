"""Keeps a transpose from copying the rows that a dilated or strided convolution never reads."""

from dataclasses import replace

import numpy as np

from edgegen.graph import Array, Graph, Node
from edgegen.passes.picking import Picker
from edgegen.passes.rewriting import Uses, rewrite
from edgegen.primitives import Concat, Conv, Rearrange


def skip_unread_rows(graph: Graph) -> None:
    rewrite(graph, [_slice_before_transposing])


def _slice_before_transposing(node: Node, uses: Uses) -> list[Node] | None:
    source = uses.private_producer(node.inputs[0]) if isinstance(node.op, Conv) else None
    if not source or not isinstance(source.op, Rearrange) or source.op.is_reshape or not isinstance(node.op, Conv):
        return None
    (x,), nodes = source.inputs, list[Node]()
    if (join := uses.producers.get(x)) and isinstance(join.op, Concat):
        return None  # it may be a delay line, which `unpack_state` can lay out so that nothing is transposed
    op, positions = without_gaps(node.op, source.op.evaluate(np.arange(x.size).reshape(1, *x.shape))[0])
    if 2 * positions.size > x.size:  # the slice is a copy too
        return None
    picker = Picker(nodes, source.origins)
    image = picker.from_one(x, positions)
    return [*nodes, replace(node, op=op, inputs=[image, *node.inputs[1:]])]


def without_gaps(op: Conv, image: Array) -> tuple[Conv, Array]:
    """The convolution over only those rows and columns of `image` that its taps meet, and those."""
    for axis, side in ((1, "rows"), (2, "cols")):
        along, size = getattr(op.window, side), image.shape[axis]
        taken, narrow = along.narrowed(np.arange(along.length(size)))
        if not along.is_padded(size) and len(taken) < size:
            op, image = replace(op, window=replace(op.window, **{side: narrow})), image.take(taken, axis)
    return op, image
