"""Gives a recurrent cell one dense layer for its gates, which reads the input and the state side by side.

As two layers, each gate is rounded, stored, loaded and scaled on the way. Joining the operands is quicker.
"""

from dataclasses import replace

import numpy as np

from edgegen.graph import NO_CLIP, Graph, Loop, Node
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.passes.weight_grids import has_grid
from edgegen.primitives import Concat, Conv

MOST_INPUTS_A_GATE = 2  # to copy more takes longer than the second layer does
TINY_MACS = 200  # a cell of no more becomes one fused layer, which reads its operands where they lie
MOST_TERMS = 128  # a longer sum gains little, and leaves its operands fewer of its 31 bits


def join_gates(graph: Graph) -> None:
    for node in graph.nodes:
        if isinstance(node.op, Loop):
            rewrite(node.op.body, [_joined])


def _joined(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(last := node.op, Conv) or last.residual_gain is None:
        return None
    before = uses.private_producer(node.inputs[1])
    if not before or not isinstance(first := before.op, Conv) or before.clip != NO_CLIP or len(before.inputs) > 1:
        return None
    if first.terms + last.terms > min(MOST_INPUTS_A_GATE * last.filters, MOST_TERMS):
        return None
    if before.macs + node.macs <= TINY_MACS:
        return None
    if not all(c.window.is_pointwise and c.groups == 1 and not c.lossless and not has_grid(c) for c in (first, last)):
        return None
    both = Node.applying(Concat(3), [before.inputs[0], node.inputs[0]], before.output.name, before.origins)
    weights = np.concatenate([first.weights * last.residual_gain[:, None, None, None], last.weights], axis=3)
    op = replace(last, weights=weights, bias=last.bias + first.bias * last.residual_gain, residual_gain=None)
    return [both, merged(before, node, op=op, inputs=[both.output])]
