"""Has the layer before a Split of the channels compute each piece by itself, so that nothing is copied."""

from dataclasses import replace

import numpy as np

from edgegen.graph import Graph, Node
from edgegen.passes.rewriting import merged
from edgegen.primitives import Conv, Function, Slice


def split_producers(graph: Graph) -> None:
    consumers, producers = graph.consumers(), graph.producers()
    replacements: dict[Node, list[Node]] = {}
    for last in graph.nodes:
        pieces = consumers[last.outputs[0]]
        if not pieces or last.outputs[0] in graph.outputs or not _is_split(pieces):
            continue
        # An activation between the two treats every channel alike, so it can be split too.
        is_activation = isinstance(last.op, Function) and len(consumers[last.inputs[0]]) == 1
        first = producers.get(last.inputs[0]) if is_activation and last.inputs[0] not in graph.outputs else last
        if first and isinstance(first.op, Conv) and first.op.groups == 1 and len(first.inputs) == 1:
            replacements |= {node: [] for node in [last, *pieces]}
            replacements[first] = [node for piece in pieces for node in _computing(piece, first, last)]
    graph.nodes = [each for node in graph.nodes for each in replacements.get(node, [node])]


def _is_split(readers: list[Node]) -> bool:
    """Whether the readers are copies of channels, and take no more of them than there are."""
    shape = readers[0].inputs[0].shape
    slices = [node.op for node in readers if isinstance(node.op, Slice) and node.op.axis == len(shape) - 1]
    copies = [op for op in slices if op.step > 0 and op.view_offset(shape) is None]
    return len(copies) == len(readers) and sum(op.count for op in copies) <= shape[-1]


def _computing(piece: Node, conv: Node, last: Node) -> list[Node]:
    assert isinstance(piece.op, Slice) and isinstance(conv.op, Conv)
    op = conv.op.with_filters(
        np.isin(range(conv.op.filters), piece.op.start + piece.op.step * np.arange(piece.op.count))
    )
    if last is conv:
        return [merged(conv, piece, op=op, inputs=conv.inputs, clip=conv.clip)]
    sums = replace(conv.output, shape=piece.output.shape)
    return [replace(conv, op=op, outputs=[sums]), merged(last, piece, op=last.op, inputs=[sums], clip=last.clip)]
