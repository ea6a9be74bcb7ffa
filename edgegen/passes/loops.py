"""Keeps a loop from storing a sequence of which at most the last step is read."""

from dataclasses import replace

from edgegen.graph import Graph, Loop, Node, Tensor
from edgegen.passes.dead_code import remove_dead_code
from edgegen.passes.rewriting import Uses, rewrite
from edgegen.primitives import Rearrange
from edgegen.primitives.movement import Movement


def trim_loops(graph: Graph) -> None:
    rewrite(graph, [last_step_from_carried])
    uses = Uses(graph)
    for node in graph.nodes:
        if isinstance(loop := node.op, Loop):
            kept = [index for index, x in enumerate(node.outputs) if index < loop.carried or uses.counts[x]]
            node.outputs, loop.body.outputs = ([each[i] for i in kept] for each in (node.outputs, loop.body.outputs))
            remove_dead_code(loop.body)


def last_step_from_carried(node: Node, uses: Uses) -> list[Node] | None:
    source, offset, sequence = node, 0, node.outputs[0]
    while isinstance(source.op, Movement) and (more := source.op.view_offset(source.inputs[0].shape)) is not None:
        offset, sequence = offset + more, source.inputs[0]
        if sequence not in uses.producers:
            return None
        source = uses.producers[sequence]
    if (
        source is node
        or not isinstance(loop := source.op, Loop)
        or (index := source.outputs.index(sequence)) < loop.carried
    ):
        return None
    step, stored = loop.body.outputs[index], [_stored(loop.body, x) for x in loop.body.outputs]
    if (offset, node.output.size) != (loop.steps[-1] * step.size, step.size) or stored[index] not in stored[
        : loop.carried
    ]:
        return None
    return [
        replace(node, op=Rearrange.reshape(node.output.shape), inputs=[source.outputs[stored.index(stored[index])]])
    ]


def _stored(graph: Graph, tensor: Tensor) -> Tensor:
    """The tensor that this one is only a reshape of."""
    producers = graph.producers()
    while (node := producers.get(tensor)) and isinstance(node.op, Rearrange) and node.op.is_reshape:
        tensor = node.inputs[0]
    return tensor
