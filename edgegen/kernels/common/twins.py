"""Lets convolutions that differ only in their shift share their functions.

A function that has its shift built in is the fastest, since the shift then costs nothing. One that takes it as an
argument loses a cycle or two for each result, but is written once for all such *twins*.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from edgegen.graph import Node
from edgegen.kernels.common.kernel import Layer
from edgegen.primitives import IntConv
from edgegen.targets import Costs
from edgegen.targets.cycles import EPILOGUE_CYCLES

SHIFT_CYCLES = 1.5  # for each result
# The share of a layer's time that one function may lose. Narrow weights show that flash is short.
MOST_LOSS, MOST_LOSS_IF_NARROW = 0.005, 0.04


def twins_among(nodes: Iterable[Node]) -> set[Node]:
    """The convolutions for which there is another of the same shape, but with another shift or other bounds."""
    families: dict[Hashable, dict[Node, Hashable]] = defaultdict(dict)
    for node in nodes:
        if isinstance(op := node.op, IntConv) and op.part is None and not op.shift.ndim:
            y, operands = node.output.format, tuple((x.shape[2:], x.format.dtype) for x in node.inputs)
            shape = operands, op.weights.shape, op.weights.dtype, op.window, y.dtype, y.low < 0, y.high.bit_length()
            families[shape][node] = int(op.shift), y.low, y.high
    return {node for family in families.values() if len(set(family.values())) > 1 for node in family}


def takes_shift(layer: Layer, costs: Costs, share: float = 1) -> bool:
    """Whether a function that computes this share of the layer's results should take its shift as an argument."""
    if not layer.has_twin or not isinstance(op := layer.node.op, IntConv):
        return False
    loss = share * SHIFT_CYCLES / (op.terms * costs.mac_cycles + EPILOGUE_CYCLES)
    return loss <= (MOST_LOSS_IF_NARROW if op.encoding.is_narrow else MOST_LOSS)
