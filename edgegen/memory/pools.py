"""Rewrites global poolings so that they can end a pipeline. The bits stay the same, since the sums are exact."""

from dataclasses import replace

from edgegen.graph import WIDE_BITS, Graph, Node, Tensor
from edgegen.graph.arrays import around
from edgegen.kernels.running import RunningPool
from edgegen.memory.flow import Flow
from edgegen.passes.dead_code import remove_dead_code
from edgegen.primitives import Extreme, IntTotal, Rearrange


def make_pools_running(graph: Graph) -> None:
    flow = Flow(graph)
    graph.nodes = [each for node in graph.nodes for each in _running(node, flow) or [node]]
    remove_dead_code(graph)


def _running(node: Node, flow: Flow) -> list[Node] | None:
    op = node.op
    if not ((isinstance(op, IntTotal) and not op.squares) or (isinstance(op, Extreme) and op.largest)):
        return None
    x, image = node.inputs[0], flow.root(node.inputs[0])
    outer, pixels, channels = around(x.shape, op.axis)
    if outer > 1 or image.size != x.size or len(image.shape) < 3 or (image.shape[0], image.shape[-1]) != (1, channels):
        return None
    format = replace(
        x.format, frac_bits=x.format.frac_bits.reshape(-1) if x.format.frac_bits.ndim else x.format.frac_bits
    )
    if format.frac_bits.size not in (1, channels) or (
        isinstance(op, IntTotal) and format.reach * pixels > 1 << WIDE_BITS
    ):
        return None
    if isinstance(op, IntTotal):
        format = replace(format, low=min(format.low, 0) * pixels, high=max(format.high, 0) * pixels, dtype="int32")
    pooled = Tensor(node.output.name, (1, 1, channels), quantized_as=format)
    nodes = [Node(RunningPool(isinstance(op, Extreme)), [image], [pooled], node.origins)]
    shaped = replace(pooled, shape=node.output.shape, quantized_as=replace(format, frac_bits=x.format.frac_bits))
    nodes.append(
        Node(
            Rearrange.reshape(shaped.shape),
            [pooled],
            [shaped if isinstance(op, IntTotal) else node.output],
            node.origins,
        )
    )
    return [*nodes, replace(node, inputs=[shaped])] if isinstance(op, IntTotal) else nodes
