"""The walk through a tree ensemble, which is stored as one array of words.

A split is its feature, how far it jumps if that feature is at most its threshold, and the threshold. The first two
share a word where that is smaller. Its other child follows it. A leaf is one negative word: the complement of its
value, or of its row in a table if it has several values. Equal rows are stored once.

A missing value is the highest integer, so it is above every threshold. A split that must send it the other way reads a
second copy of the features, in which it is the lowest integer and all other values are one higher. So the walk itself
never tests for a missing value.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array
from edgegen.kernels.common.kernel import Constant, Kernel, Layer
from edgegen.kernels.common.syntax import element_type
from edgegen.primitives import IntTrees
from edgegen.resources import render

MOST_SUMS_IN_REGISTERS = 4


@dataclass(frozen=True)
class NodeOrder:
    """The nodes in the order of the array. The split numbered one past the last always jumps."""

    nodes: Array
    jumps: Array  # for each, the index in `nodes` that it jumps to
    roots: Array  # indices in `nodes`


def trees(layer: Layer, op: IntTrees) -> Kernel:
    rows, row_of_leaf = np.unique(op.leaves, axis=0, return_inverse=True)
    has_table = op.width > 1 or rows.min() < 0
    leaves = (row_of_leaf if has_table else op.leaves).reshape(-1)
    # Trees that add to the same targets come together, so that their sums can stay in registers.
    layout = _layout(op, op.roots[np.argsort(op.first_targets, kind="stable")].tolist())
    firsts, counts = np.unique(op.first_targets, return_counts=True)
    has_copy = bool(op.missing_at_most.any())
    readable = op.feature_count * (2 if has_copy else 1)
    encodings = {bits: _encoded(layer, op, layout, leaves, bits) for bits in ((readable - 1).bit_length(), None)}
    format = layer.operands[0].format
    feature_bits = min(encodings, key=lambda bits: encodings[bits]["nodes"].bytes)
    constants = encodings[feature_bits] | {
        "firsts": layer.constant("firsts", firsts),
        "ends": layer.constant("ends", np.cumsum(counts)),
    }
    if has_table:
        constants["leaves"] = layer.constant("leaves", rows)
    body = render(
        "kernels/trees.c",
        op=op,
        rows=layer.result.shape[0],
        x_type=element_type(format),
        has_copy=has_copy,
        feature_bits=feature_bits,
        in_registers=op.width <= MOST_SUMS_IN_REGISTERS,
        **constants,
    )
    return Kernel(
        body, tuple(constants.values()), scratch_bytes=readable * np.dtype(format.dtype).itemsize if has_copy else 0
    )


def _layout(op: IntTrees, roots: list[int]) -> NodeOrder:
    """Depth first. A split with several parents comes after the last, so all jumps go forwards."""
    children, parents = op.children.tolist(), Counter(op.children.reshape(-1).tolist())
    nodes: list[int] = []
    jumps: dict[int, int] = {}
    jumping_to: dict[int, list[int]] = defaultdict(list)
    starts = []
    for root in roots:
        starts.append(len(nodes))
        # Each with the index of the split that jumps to it, unless it is to follow the last node.
        waiting: list[tuple[int, int | None]] = [(root, None)]
        while waiting:
            node, source = waiting.pop()
            parents[node] -= 1
            is_due = node < 0 or parents[node] <= 0
            if source is None and not is_due:
                source = len(nodes)
                nodes.append(len(children))
            if source is not None:
                jumping_to[node].append(source)
            if is_due:
                jumps |= dict.fromkeys(jumping_to.pop(node, []), len(nodes))
                if node >= 0:
                    waiting += [(children[node][0], len(nodes)), (children[node][1], None)]
                nodes.append(node)
    return NodeOrder(np.array(nodes), np.array([jumps.get(index, 0) for index in range(len(nodes))]), np.array(starts))


def _encoded(
    layer: Layer, op: IntTrees, layout: NodeOrder, leaves: Array, feature_bits: int | None
) -> dict[str, Constant]:
    """With no `feature_bits`, the feature and the jump have a word each."""
    is_split, size = layout.nodes >= 0, 3 if feature_bits is None else 2
    lengths = np.where(is_split, size, 1)
    places, splits = np.cumsum(lengths) - lengths, layout.nodes[is_split]
    features = np.append(op.features + op.feature_count * op.missing_at_most, 0)[splits]
    thresholds = np.append(op.thresholds + op.missing_at_most, layer.operands[0].format.high)[splits]
    jumps = places[layout.jumps[is_split]] - places[is_split] - size
    fields = [features, jumps] if feature_bits is None else [jumps << feature_bits | features]
    words = np.zeros(lengths.sum(), np.int64)
    words[places[~is_split]] = ~leaves[~layout.nodes[~is_split]]
    words[places[is_split, None] + np.arange(size)] = np.stack([*fields, thresholds], axis=1)
    return {"nodes": layer.constant("nodes", words), "roots": layer.constant("roots", places[layout.roots])}
