"""Masks: scores are hidden from a Softmax or a maximum with -inf or -1e9, which would take all of a format's bits."""

from dataclasses import replace

import numpy as np

from edgegen.frontend.builder import Builder, Value, as_tensor
from edgegen.graph import NO_CLIP, Array, Node, Tensor
from edgegen.primitives import Concat, Scatter, Select, Sum
from edgegen.primitives.movement import Movement

HIDDEN = 2048.0  # how far a hidden score is put below the others, which is far more than real scores span
HUGE = 1e6  # a constant beyond this is a mask
LARGE = 1e4  # and so is one beyond this, if it holds nothing else but zeros


def soften_masks(b: Builder, scores: Value) -> None:
    """Shrinks the masks that go into `scores`, in the nodes that have been built already."""
    waiting, seen = [(b.producer(scores), 1.0, False)], set()
    while waiting:
        node, gain, is_addend = waiting.pop()
        if node is None or node in seen or node.clip != NO_CLIP:
            continue
        seen.add(node)
        if isinstance(node.op, Sum):
            node.op = _softened_sum(node, node.op, gain, is_addend)
            terms = [(x, float(g)) for x, g in zip(node.inputs, node.op.gains, strict=True) if not g.ndim and g > 0]
            waiting += [(b.producer(x), gain * g, is_addend or len(node.inputs) > 1) for x, g in terms]
        elif isinstance(node.op, Select | Concat | Movement | Scatter):
            for index, x in _values_of(node):
                if x.value is not None:
                    node.inputs[index] = replace(as_tensor(_softened(x.value, gain), x.name), shape=x.shape)
                waiting.append((b.producer(x), gain, is_addend))


def saturate_masks(b: Builder, x: Value, *, largest: bool) -> None:
    """Before a maximum or a minimum, a huge filler may as well be infinite, which is the end of any format."""
    node, sign = b.producer(x), -1 if largest else 1
    while node and isinstance(node.op, Movement):
        node = b.producer(node.inputs[0])
    if node and isinstance(node.op, Select | Concat | Scatter) and not node.output.integer_valued:
        for index, operand in _values_of(node):
            if operand.value is not None and (sign * operand.value >= HUGE).all():
                node.inputs[index] = replace(operand, value=np.array(sign * np.inf), integer_valued=False)


def _values_of(node: Node) -> list[tuple[int, Tensor]]:
    """The operands that its result's elements are taken from, with their positions."""
    operands = list(enumerate(node.inputs))
    if isinstance(node.op, Scatter):
        return operands[:2] if node.op.kind == "replace" else []
    return operands[1:] if isinstance(node.op, Select) else operands


def _softened_sum(node: Node, op: Sum, gain: float, is_addend: bool) -> Sum:
    depth = np.ceil(HIDDEN / gain)
    if is_addend and len(op.gains) == 1 and not op.gains[0].ndim and not op.bias.any():
        # The form (1 - mask) * -1e9.
        factor = float(op.gains[0])
        is_mask = abs(factor) >= (LARGE if node.inputs[0].integer_valued or factor < 0 else HUGE)
        return Sum.of(np.clip(factor, -depth, depth)) if is_mask else op
    return Sum.of(*op.gains, bias=_softened(op.bias, gain))


def _softened(values: Array, gain: float) -> Array:
    only_a_mask = len(np.unique(values[values != 0])) == 1
    hidden = values <= -(LARGE if only_a_mask else HUGE)
    return np.where(hidden, np.maximum(values, -np.ceil(HIDDEN / gain)), values)
