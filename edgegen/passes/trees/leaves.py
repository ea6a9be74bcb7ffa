"""Rewrites of the leaves. They turn the thousands of nodes of an exported isolation forest into one ensemble."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from edgegen.graph import NARROW_BITS, Array, Graph, Loop, Node, Tensor
from edgegen.graph.interpreter import run_graph
from edgegen.passes.dead_code import remove_dead_code
from edgegen.passes.rewriting import Uses, merged
from edgegen.primitives import Concat, Rearrange, Sum, Total, Trees
from edgegen.primitives.movement import Movement

MOST_TABULATED = 1 << 24  # values of one tensor, over all leaves
LARGEST_LEAF = 1 - 2.0**-NARROW_BITS


def fold_into_leaves(graph: Graph) -> None:
    """What is computed from one tree alone has one value for each leaf, and can be worked out beforehand."""
    reads, replacements = Uses(graph).counts, {}
    for tree, followers in _followers(graph).items():
        if nodes := _up_to_last_bottleneck(tree, followers, reads):
            replacements[nodes[-1]] = _with_leaves_of(tree, nodes)
    graph.nodes = [each for node in graph.nodes for each in replacements.get(node) or [node]]
    remove_dead_code(graph)


def _followers(graph: Graph) -> dict[Node, list[Node]]:
    """For each single tree on a single row, the nodes that depend on nothing else."""
    tree_of: dict[Tensor, Node] = {}
    followers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        trees = {tree_of.get(x) for x in node.inputs if x.value is None}
        if isinstance(op := node.op, Trees):
            if len(op.roots) == 1 and node.output.shape[0] == 1:
                tree_of[node.output] = node
        elif len(trees) == 1 and (tree := trees.pop()) and not isinstance(op, Loop):
            assert isinstance(tree.op, Trees)
            if node.output.size * len(tree.op.leaves) <= MOST_TABULATED:
                tree_of[node.output] = tree
                followers[tree].append(node)
    return followers


def _up_to_last_bottleneck(tree: Node, followers: list[Node], reads: Counter[Tensor]) -> list[Node]:
    """The longest run of the first `followers` that one tree can replace.

    No other node may read any result but the last. That result becomes the leaf, so it must be no larger than one.
    """
    unread, count = reads[tree.output], 0
    for index, node in enumerate(followers):
        unread -= sum(x.value is None for x in node.inputs)
        if not unread and node.output.size <= tree.output.size:
            count = index + 1
        unread += reads[node.output]
    return followers[:count]


def _with_leaves_of(tree: Node, nodes: list[Node]) -> list[Node] | None:
    op, result = tree.op, nodes[-1].output
    assert isinstance(op, Trees)
    (first,) = op.first_targets
    results = np.pad(op.leaves, [(0, 0), (first, op.targets - op.width - first)])[:, None]
    leaves = run_graph(Graph([tree.output], nodes, [result]), [results])[0].reshape(len(op.leaves), -1)
    if not np.isfinite(leaves).all():
        return None
    op = replace(op, leaves=leaves, targets=result.size, first_targets=np.array([0]))
    folded = Node.applying(op, tree.inputs, result.name, tree.origins)
    return [folded, Node(Rearrange.reshape(result.shape), [folded.output], [result], nodes[-1].origins)]


def sum_of_trees(node: Node, uses: Uses) -> list[Node] | None:
    """A weighted sum of ensembles over one operand is one ensemble."""
    if not isinstance(node.op, Sum) or len(node.inputs) < 2 or any(gain.ndim for gain in node.op.gains):
        return None
    terms = [term for x in node.inputs if x.shape == node.output.shape and (term := _private_trees(x, uses))]
    if len(terms) < len(node.inputs) or len({(term.inputs[0], term.output.shape) for term in terms}) > 1:
        return None
    ensembles = [term.op for term in terms if isinstance(term.op, Trees)]
    if len({each.width for each in ensembles}) > 1:
        return None
    name, origins = node.output.name, merged(*terms).origins
    joined = Node.applying(_joined(ensembles, node.op.gains), terms[0].inputs, name, origins)
    shaped = Node.applying(Rearrange.reshape(node.output.shape), joined.outputs, name, node.origins)
    return [joined, shaped, replace(node, op=Sum.of(1, bias=node.op.bias), inputs=shaped.outputs)]


def _private_trees(tensor: Tensor, uses: Uses) -> Node | None:
    node = uses.private_producer(tensor)
    while node and isinstance(node.op, Rearrange) and node.op.is_reshape:
        node = uses.private_producer(node.inputs[0])
    return node if node and isinstance(node.op, Trees) else None


def _joined(ensembles: Sequence[Trees], gains: Sequence[Array]) -> Trees:
    parts, splits, leaves = [], 0, 0
    for trees, gain in zip(ensembles, gains, strict=True):
        children, roots = (nodes + np.where(nodes < 0, -leaves, splits) for nodes in (trees.children, trees.roots))
        parts.append(replace(trees, children=children, roots=roots, leaves=trees.leaves * gain))
        splits, leaves = splits + len(trees.features), leaves + len(trees.leaves)
    names = [field.name for field in fields(Trees) if isinstance(getattr(parts[0], field.name), np.ndarray)]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(parts[0], **arrays)


def scale_leaves(graph: Graph) -> None:
    """Makes each tree's leaves start at zero, and the largest for each target fill 15 bits. A Sum undoes that.

    A leaf that gives its whole vote to one class is then exact, and so is a tie between classes.
    """
    computed_with: set[Tensor] = set()  # more than scaled, added and moved, on their way to the outputs
    for node in reversed(graph.nodes):
        if not isinstance(node.op, Sum | Movement | Concat | Total) or not computed_with.isdisjoint(node.outputs):
            computed_with.update(node.inputs)
    graph.nodes = [each for node in graph.nodes for each in _scaled(node, computed_with)]


def _scaled(node: Node, computed_with: set[Tensor]) -> list[Node]:
    if not isinstance(trees := node.op, Trees):
        return [node]
    lowest = trees.by_tree(np.minimum)
    spans = trees.by_target(np.maximum, trees.by_tree(np.maximum) - lowest)
    gains = np.where((spans > 0) & (not node.output.integer_valued), spans / LARGEST_LEAF, 1)
    leaves = (trees.leaves - lowest[trees.owners[1]]) / trees.at_leaves(gains)
    if not node.output.integer_valued:
        leaves = leaves.clip(max=LARGEST_LEAF)  # which the division may have rounded past
    scaled = Node.applying(replace(trees, leaves=leaves), node.inputs, node.output.name, node.origins)
    # A regressor's output gets room for leaves that calibration never reached. An Exp would blow that bound up.
    if node.output not in computed_with:
        highest = float(trees.by_target(np.add, replace(trees, leaves=leaves).by_tree(np.maximum)).max())
        scaled.outputs = [replace(scaled.output, reaches=(0, highest))]
    undo = Sum.of(gains[None], bias=trees.by_target(np.add, lowest)[None])
    return [scaled, replace(node, op=undo, inputs=scaled.outputs)]
