"""Fuses elementwise nodes that all depend on one tensor, such as a decomposed GELU, into one function."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from edgegen.graph import NO_CLIP, Array, Graph, Node, Tensor
from edgegen.graph.interpreter import run_graph
from edgegen.passes.dead_code import remove_dead_code
from edgegen.passes.rewriting import Uses, merged
from edgegen.primitives import Function, Product, Select, StepFunction, Sum
from edgegen.primitives.step_function import TESTS

MAX_NODES = 32
EPSILON = 1e-2  # the largest constant that is taken for a guard against zero


def fuse_functions(graph: Graph) -> None:
    uses, position = Uses(graph), {node: index for index, node in enumerate(graph.nodes)}
    absorbed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node not in absorbed and (found := _largest_region(node, uses, position)):
            graph.nodes[position[node]] = _fused(found)
            absorbed.update(found.nodes)
    remove_dead_code(graph)


def is_scalar_map(node: Node) -> bool:
    """Whether the node treats every element alike."""
    if not isinstance(node.op, Sum | Product | Function | Select | StepFunction):
        return False
    same_shape = all(x.shape == node.output.shape if x.value is None else not x.value.ndim for x in node.inputs)
    return same_shape and not any(array.ndim for array in node.op.constants().values())


def _variables(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor.value is None]


def _largest_region(last: Node, uses: Uses, position: dict[Node, int]) -> Graph | None:
    """The most nodes ending at `last` that are worth a table, have one input, and share nothing else."""
    if not is_scalar_map(last) or last.output.integer_valued:
        return None
    nodes, frontier, best = [last], Counter(_variables(last)), None
    while len(nodes) < MAX_NODES:
        private = [
            uses.producers[t] for t, reads in frontier.items() if t in uses.producers and reads == uses.counts[t]
        ]
        if not (candidates := [node for node in private if is_scalar_map(node)]):
            break
        nodes.insert(0, max(candidates, key=position.__getitem__))
        del frontier[nodes[0].output]
        frontier.update(_variables(nodes[0]))
        region = Graph(list(frontier), sorted(nodes, key=position.__getitem__), [last.output])
        if len(frontier) == 1 and _suits_a_table(region):
            best = region
    return best


def _suits_a_table(region: Graph) -> bool:
    first, (source,) = region.nodes[0], region.inputs
    # A scale at the start is left to the layer before, which does it for nothing.
    leading_scale = isinstance(first.op, Sum) and sum(source in node.inputs for node in region.nodes) == 1
    any_steep = any(isinstance(node.op, Function) and node.op.steep for node in region.nodes)
    # So is an epsilon under a square root, which by itself can serve channels of different scales.
    only_a_root = all(isinstance(node.op, Function) and node.op.is_square_root for node in region.nodes[1:])
    # A tiny floor under a logarithm is not: there it would round to zero, which is what it guards against.
    any_spans_decades = any(isinstance(node.op, Function) and node.op.spans_decades for node in region.nodes)
    is_floor = 0 < first.clip[0] <= EPSILON and first.clip[1] == np.inf and not any_spans_decades
    if leading_scale and ((first.clip != NO_CLIP and not is_floor) or not any_steep or only_a_root):
        return False
    functions = [node for node in region.nodes if isinstance(node.op, Function)]
    clipped_factor = any(isinstance(n.op, Product) for n in region.nodes) and any(
        n.clip != NO_CLIP for n in region.nodes[:-1]
    )
    steps = [node for node in region.nodes if isinstance(node.op, StepFunction)]
    if not all(_is_seamless(region, step) for step in steps) or any(
        isinstance(node.op, Select) and node.inputs[0] is source for node in region.nodes
    ):
        return False
    steep = (node.inputs[0] for node in functions if isinstance(node.op, Function) and node.op.steep)
    return bool(functions or steps or clipped_factor) and all(
        _vanishes_only_at_zero(region, tensor) for tensor in steep
    )


def _is_seamless(region: Graph, step: Node) -> bool:
    """Whether `step` compares the input with a constant at which the branches meet, as in a decomposed ELU."""
    before, (source,) = region.producers().get(step.inputs[0]), region.inputs
    if not isinstance(step.op, StepFunction) or step.op.kind not in TESTS:
        return False
    if before is None:
        seam = 0.0
    elif isinstance(before.op, Sum) and before.inputs == [source] and before.clip == NO_CLIP and before.op.gains[0]:
        seam = float(-before.op.bias / before.op.gains[0])
    else:
        return False
    nudge = 1e-9 * (abs(seam) or 1e-9)
    values = evaluate_region(region, seam + nudge * np.array([-1, 0, 1, -1e9, 1e9]))
    return bool(np.ptp(values[:3]) <= 1e-6 * np.abs(values).max())


def _vanishes_only_at_zero(region: Graph, tensor: Tensor) -> bool:
    """A table is fine only around zero, so that is where a root or a reciprocal must have its pole."""
    decades = np.geomspace(1e-12, 1e12, 481)
    positive, negative = (evaluate_region(replace(region, outputs=[tensor]), sign * decades) for sign in (1, -1))
    one_sided = all(np.isnan(side).all() or (side > 0).all() or (side < 0).all() for side in (positive, negative))
    # An epsilon added to a sum of squares moves the pole to where no value lies.
    return one_sided or (
        bool((positive > 0).all()) and 0 < evaluate_region(replace(region, outputs=[tensor]), np.zeros(1))[0] <= EPSILON
    )


def evaluate_region(region: Graph, x: Array) -> Array:
    """The region at each element of `x`, which is taken as a batch of scalars."""
    scalars = {tensor: replace(tensor, shape=()) for node in region.nodes for tensor in [*node.inputs, node.output]}
    nodes = [replace(n, inputs=[scalars[t] for t in n.inputs], outputs=[scalars[n.output]]) for n in region.nodes]
    graph = Graph([scalars[region.inputs[0]]], nodes, [scalars[region.outputs[0]]])
    return run_graph(graph, [x.reshape(-1)])[0].reshape(x.shape)


def _fused(region: Graph) -> Node:
    parts = [node.op for node in region.nodes if isinstance(node.op, Function)]
    # A sigmoid that is written with Exp and Div has no pole, whatever its parts have.
    sizes = np.abs(evaluate_region(region, np.outer(np.geomspace(1e-12, 1e12, 97), [-1, 1])))
    far, farthest = sizes[len(sizes) * 3 // 4], sizes[-1]
    tame = bool(np.isfinite(sizes).all() and sizes.max() <= 2 * far.max() and (farthest <= 1.01 * far).all())
    function = Function(
        "+".join(dict.fromkeys(part.label for part in parts)) or "piecewise",
        lambda x: evaluate_region(region, x),
        steep=not tame and any(part.steep for part in parts),
        spans_decades=not tame and bool(parts) and parts[-1].spans_decades,
    )
    return merged(*region.nodes, op=function, inputs=region.inputs, clip=NO_CLIP)
