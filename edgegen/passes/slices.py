"""Has a convolution compute only what slices take of its result, so that nothing is copied or thrown away.

- A slice of rows or columns takes padding away, as in a causal layer that pads both ends and then cuts one off.
- A split of the channels, as into queries, keys and values, becomes one convolution for each piece.
"""

from dataclasses import replace

import numpy as np

from edgegen.graph import Graph, Node, Shape, Tensor, WindowAxis
from edgegen.graph.arrays import around
from edgegen.passes.dead_code import remove_dead_code
from edgegen.passes.fusion import fuse_layers
from edgegen.passes.layout import choose_layouts
from edgegen.passes.linear import fold_linear
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.primitives import Conv, Function, Rearrange, Slice


def fold_slices(graph: Graph) -> None:
    before = list(graph.nodes)
    rewrite(graph, [_slice_into_padding])
    _split_producers(graph)
    if graph.nodes != before:  # a scale or a sum that followed a slice now follows a convolution
        for run_pass in (choose_layouts, remove_dead_code, fold_linear, fuse_layers):
            run_pass(graph)


def _reshaped_from(tensor: Tensor, uses: Uses) -> Node | None:
    """The node that computes `tensor`. If that is a reshape, the one before it, unless others read its result too."""
    node = uses.producers.get(tensor)
    while node and isinstance(node.op, Rearrange) and node.op.is_reshape:
        node = uses.private_producer(node.inputs[0])
    return node


def _ending_as(piece: Node, node: Node) -> list[Node]:
    """`node`, and a reshape of its result that takes the place of `piece`."""
    return [node, replace(piece, op=Rearrange.reshape(piece.output.shape), inputs=[node.output])]


def _slice_into_padding(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(cut := node.op, Slice) or cut.step != 1 or not uses.private_producer(node.inputs[0]):
        return None
    before = _reshaped_from(node.inputs[0], uses)
    if not before or not isinstance(conv := before.op, Conv) or conv.residual_gain is not None:
        return None
    image = before.inputs[0].shape
    for axis, side in ((1, "rows"), (2, "cols")):
        is_cut = around(before.output.shape, axis) == around(node.inputs[0].shape, cut.axis)
        if is_cut and (shorter := _less_padded(getattr(conv.window, side), image[axis], cut)):
            op = replace(conv, window=replace(conv.window, **{side: shorter}))
            result = replace(node.output, shape=op.shape(image))
            return _ending_as(node, merged(node, before, op=op, outputs=[result]))
    return None


def _less_padded(window: WindowAxis, size: int, cut: Slice) -> WindowAxis | None:
    """The window that has just the positions of the slice, if less padding is enough for that."""
    start, stop = window.start(cut.start), window.start(cut.start + cut.count - 1) + window.extent
    shorter = replace(window, before=-start, after=max(stop - size, 0))
    return shorter if start <= 0 and shorter.length(size) == cut.count else None


def _split_producers(graph: Graph) -> None:
    uses, consumers = Uses(graph), graph.consumers()
    replacements: dict[Node, list[Node]] = {}
    for whole in (node.outputs[0] for node in graph.nodes if node.outputs[0] not in graph.outputs):
        pieces, last = consumers[whole], _reshaped_from(whole, uses)
        if not last or not pieces or not all(isinstance(piece.op, Slice) for piece in pieces):
            continue
        # An activation between the two treats every channel alike, so it can be split too.
        first = uses.private_producer(last.inputs[0]) if isinstance(last.op, Function) else last
        if not first or not isinstance(first.op, Conv) or first.op.groups > 1 or len(first.inputs) > 1:
            continue
        filters = [_filters_of(piece, first.output.shape) for piece in pieces]
        if all(filters) and sum(map(len, filters)) <= first.op.filters:
            replacements |= {p: _computing(p, taken, first, last) for p, taken in zip(pieces, filters, strict=True)}
    graph.nodes = [each for node in graph.nodes for each in replacements.get(node, [node])]
    remove_dead_code(graph)


def _filters_of(piece: Node, image: Shape) -> list[int]:
    """The channels that a slice copies of each pixel. There are none if it cuts the pixels too or needs no copy."""
    cut, shape = piece.op, piece.inputs[0].shape
    assert isinstance(cut, Slice)
    _, length, inner = around(shape, cut.axis)
    if cut.step <= 0 or cut.view_offset(shape) is not None or image[-1] % (length * inner):
        return []
    channels = np.arange(image[-1]).reshape(1, -1, length, inner)
    return [int(channel) for channel in replace(cut, axis=1).evaluate(channels).flat]


def _computing(piece: Node, filters: list[int], conv: Node, last: Node) -> list[Node]:
    assert isinstance(conv.op, Conv)
    op = conv.op.with_filters(np.isin(range(conv.op.filters), filters))
    result = replace(piece.output, shape=op.shape(conv.inputs[0].shape))
    if last is conv:
        return _ending_as(piece, merged(piece, conv, op=op, outputs=[result]))
    sums = replace(conv.output, shape=result.shape)
    activation = merged(piece, last, inputs=[sums], outputs=[result])
    return [replace(conv, op=op, outputs=[sums]), *_ending_as(piece, activation)]
