"""Makes a loop's operands step by step, where broadcasting would first make them large for the whole sequence.

A state-space layer has a decay exp(step[t, channel] * rate[channel, state]) for each t. Inside the loop, that takes the
memory of one step.
"""

from dataclasses import replace

from edgegen.graph import Graph, Loop, Node, Shape, Tensor, varying_axes
from edgegen.graph.arrays import compact, with_rank
from edgegen.passes.dead_code import remove_dead_code
from edgegen.passes.rewriting import Uses
from edgegen.primitives import Elementwise, Rearrange


def sink_into_loops(graph: Graph) -> None:
    for loop in [node for node in graph.nodes if isinstance(node.op, Loop)]:
        while _sink_one(graph, loop):
            remove_dead_code(graph)


def _sink_one(graph: Graph, node: Node) -> bool:
    """Moves the producer of one of the loop's sequences into its body. The producer's operands become sequences."""
    loop = node.op
    assert isinstance(loop, Loop)
    uses, body = Uses(graph), loop.body
    for index in range(loop.carried, loop.carried + loop.scanned):
        if not (maker := _expanding_producer(node.inputs[index], loop.trips, uses)):
            continue
        assert isinstance(maker.op, Elementwise)
        rank, time = len(maker.output.shape), maker.output.shape.index(loop.trips)
        steps = {x: replace(x, shape=x.shape[time + 1 :]) for x in maker.inputs}
        sequences = [
            Node.applying(Rearrange.reshape((loop.trips, *step.shape)), [x], x.name, maker.origins)
            for x, step in steps.items()
        ]
        op = maker.op.with_constants(lambda array: compact(with_rank(array, rank)[(0,) * (time + 1)]))  # noqa: B023
        made, old = replace(maker.output, shape=maker.output.shape[time + 1 :]), body.inputs[index]
        body.nodes[:0] = [
            replace(maker, op=op, inputs=[steps[x] for x in maker.inputs], outputs=[made]),
            Node(Rearrange.reshape(old.shape), [made], [old], maker.origins),
        ]
        body.inputs[index : index + 1] = steps.values()
        node.inputs[index : index + 1] = [each.output for each in sequences]
        loop.scanned += len(steps) - 1
        position = graph.nodes.index(node)
        graph.nodes[position:position] = sequences
        return True
    return False


def _expanding_producer(sequence: Tensor, trips: int, uses: Uses) -> Node | None:
    """The elementwise node behind `sequence`, if it or one before it makes more elements than it reads."""
    node = uses.private_producer(sequence)
    while node and isinstance(node.op, Rearrange) and node.op.is_reshape:
        node = uses.private_producer(node.inputs[0])
    if not node or not isinstance(node.op, Elementwise) or (time := _time_axis(node.output.shape, trips)) is None:
        return None
    rank = len(node.output.shape)
    if any(time in varying_axes(array, rank) for array in node.op.broadcast_constants()):
        return None
    if any(x.value is not None or _time_axis(x.shape, trips) != time for x in node.inputs):
        return None
    expands = sum(x.size for x in node.inputs) < node.output.size
    return node if expands or any(_expanding_producer(x, trips, uses) for x in node.inputs) else None


def _time_axis(shape: Shape, trips: int) -> int | None:
    """The outermost axis that is longer than one, if it counts the steps and others follow it."""
    axis = next((axis for axis, size in enumerate(shape[:-1]) if size > 1), None)
    return axis if axis is not None and shape[axis] == trips else None
