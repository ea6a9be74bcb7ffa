"""Lets weights that came quantized be stored as the very integers that they were.

A layer's integers count in powers of two, and a file's steps are any numbers. So the layer keeps each step's power of
two, and a sum after it applies the rest.
"""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from edgegen.graph import NARROW_BITS, Array, Graph, Node
from edgegen.passes.rewriting import Uses, rewrite
from edgegen.primitives import INT8, Conv, Sum
from edgegen.primitives.conv import Lossless

FULL_SCALE = 1 - 2.0**-NARROW_BITS
MOST_STEPS = 255  # between a weight and the zero point
TOLERANCE = 1e-4  # of a step. The weights have been through float32.


def keep_weight_grids(graph: Graph) -> None:
    rewrite(graph, [_on_its_grid])


def _on_its_grid(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(conv := node.op, Conv) or conv.lossless:
        return None
    rows = conv.weights.reshape(conv.filters, -1)
    found = [shared] * len(rows) if (shared := _step(rows)) else list(takewhile(bool, map(_step, rows)))
    if len(steps := np.array(found)) < len(rows):
        return None
    levels, powers = np.rint(rows / steps[:, None]), np.exp2(np.ceil(np.log2(steps) - 1e-6))
    rest = np.where(np.isclose(steps, powers, rtol=1e-6, atol=0), 1, steps / powers)  # from a half to one
    # A zero point may put a filter's integers off centre.
    offsets = np.clip(0, levels.max(axis=1) - INT8.largest, levels.min(axis=1) + INT8.largest)
    if np.abs(levels := levels - offsets[:, None]).max() > INT8.largest:
        return None
    residual_gain = None if conv.residual_gain is None else conv.residual_gain / rest
    conv = _with_bytes(replace(conv, bias=conv.bias / rest, residual_gain=residual_gain), levels, powers)
    if offsets.any():
        return _with_offsets(node, conv, rest, offsets * steps)
    if (rest == 1).all():
        return [replace(node, op=conv)]
    unscaled = replace(node.output, integer_valued=False)
    low, high = (_beyond(end / rest.min()) for end in (min(node.clip[0], 0), max(node.clip[1], 0)))
    return [
        replace(node, op=conv, outputs=[unscaled], clip=(low, high)),
        replace(node, op=Sum.of(rest), inputs=[unscaled]),
    ]


def _with_bytes(conv: Conv, levels: Array, powers: Array) -> Conv:
    """Half of the 32-bit sum is left for the bias and the residual."""
    weights = (levels * powers[:, None]).reshape(-1, *conv.weights.shape[1:])
    bits = 30 - int(np.abs(levels).sum(axis=1).max()).bit_length()
    return replace(conv, weights=weights, lossless=Lossless(INT8, max(1, bits)))


def _with_offsets(node: Node, conv: Conv, rest: Array, offsets: Array) -> list[Node] | None:
    """What was taken from each of a filter's weights comes back as a multiple of the plain sum of its window.

    The two parts may nearly cancel, so both are int32. That is done only if it saves more flash than it takes RAM.
    """
    if conv.groups > 1 or conv.weights.size < 2 * node.output.size:
        return None
    ones = _with_bytes(replace(conv, bias=np.zeros(1), residual_gain=None), np.ones((1, conv.terms)), np.ones(1))
    parts = [
        Node.applying(replace(op, has_wide_result=True), operands, node.output.name, node.origins)
        for op, operands in ((conv, node.inputs), (ones, node.inputs[:1]))
    ]
    return [*parts, replace(node, op=Sum.of(rest, offsets), inputs=[part.output for part in parts])]


def _beyond(bound: float) -> float:
    """The next value away from zero that ends an int16's range, since saturating there is the cheapest."""
    with np.errstate(divide="ignore"):
        return float(np.sign(bound) * np.exp2(np.ceil(np.log2(abs(bound) / FULL_SCALE))) * FULL_SCALE)


def _step(weights: Array) -> float | None:
    """The largest one of which all weights are multiples, if they came from bytes."""
    sizes = np.unique(np.abs(weights))
    if len(sizes) > MOST_STEPS + 1:
        return None
    peak = float(sizes[-1]) or 1.0
    levels = np.outer(np.arange(1, MOST_STEPS + 1), sizes / peak)  # a row for each level that the peak might have
    fits = (np.abs(levels - np.rint(levels)) < TOLERANCE).all(axis=1)
    return peak / (int(fits.argmax()) + 1) if fits.any() else None
