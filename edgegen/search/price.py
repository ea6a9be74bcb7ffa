"""One fixed estimate of what an integer model costs, so that no target and no schedule changes a choice of precision.

The figures are rounded from profiles on a Cortex-M4.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgegen.graph import Graph, Loop, Node
from edgegen.primitives import IntConv, IntCorrelation, IntFourier, IntMagnitude, IntMatMul, IntTrees

CALL_CYCLES = 60
# For each element of a layer's largest tensor: if all are int16, and if any is int32.
ELEMENT_CYCLES = {"sum": (7, 11), "product": (7, 11), "table": (12, 26), "softmax": (50, 55), "total": (2, 9)}
OTHER_ELEMENT_CYCLES = 3, 4
# For each product.
MAC_CYCLES, DEPTHWISE_MAC_CYCLES = 1.0, 1.5
CUT_SUM_FACTOR, WIDE_FACTOR = 1.15, 2.7
PLAIN_C_MAC_CYCLES = 9  # where int32 operands have no tuned kernel
WIDE_MAC_PENALTY = 30
EPILOGUE_CYCLES, LONG_EPILOGUE_CYCLES = 5, 14  # for each sum
FFT_CYCLES, ROOT_CYCLES, BAND_POWER_CYCLES = 12, 40, 14  # for each point and doubling, result, and weight
SPLIT_CYCLES, LEAF_CYCLES = 14, 25  # for each split on the way, and each tree
CYCLES_A_BYTE = 0.25  # what a byte of flash or RAM is worth


@dataclass(frozen=True)
class Price:
    cycles: float = 0
    bytes: int = 0  # of constants and of tensors
    wide_macs: float = 0  # the products of int32 operands

    def __add__(self, other: Price) -> Price:
        return Price(self.cycles + other.cycles, self.bytes + other.bytes, self.wide_macs + other.wide_macs)

    def __sub__(self, other: Price) -> Price:
        return Price(self.cycles - other.cycles, self.bytes - other.bytes, self.wide_macs - other.wide_macs)

    @property
    def worst_cycles(self) -> float:
        """In proportion, on a processor with vectors. There, products of int32 operands are left far behind."""
        return self.cycles + WIDE_MAC_PENALTY * self.wide_macs

    @property
    def total(self) -> float:
        return self.cycles + CYCLES_A_BYTE * self.bytes


def price_of(graph: Graph) -> Price:
    price = Price()
    for node in graph.nodes:
        if isinstance(node.op, Loop):
            body = price_of(node.op.body)
            price += Price(
                node.op.trips * body.cycles,
                body.bytes + sum(tensor.bytes for tensor in node.outputs),
                node.op.trips * body.wide_macs,
            )
        elif not node.is_view:
            price += Price(CALL_CYCLES + _cycles(node), node.output.bytes + _constant_bytes(node), _wide_macs(node))
    return price


def _cycles(node: Node) -> float:
    if isinstance(node.op, IntFourier):
        frames, points = node.output.size // node.output.shape[-1], node.op.fft_length
        return frames * points * points.bit_length() * FFT_CYCLES
    if isinstance(node.op, IntMagnitude):
        weights = 0 if node.op.bands is None else np.count_nonzero(node.op.bands) / len(node.op.bands)
        return node.output.size * (ROOT_CYCLES + float(weights) * BAND_POWER_CYCLES)
    if isinstance(node.op, IntTrees):
        trees = len(node.op.roots)
        depth = float(np.log2(len(node.op.leaves) / trees))
        return node.output.shape[0] * trees * (depth * SPLIT_CYCLES + LEAF_CYCLES)
    if not isinstance(op := node.op, IntConv | IntMatMul | IntCorrelation):
        tensors = [*node.inputs, node.output]
        narrow, wide = ELEMENT_CYCLES.get(op.name, OTHER_ELEMENT_CYCLES)
        return max(x.size for x in tensors) * (wide if any(x.format.is_wide for x in tensors) else narrow)
    a_mac = DEPTHWISE_MAC_CYCLES if isinstance(op, IntConv) and op.is_depthwise else MAC_CYCLES
    if op.part is None:
        if isinstance(op, IntConv) and op.runs_by_bands(is_wide=False):
            a_mac = PLAIN_C_MAC_CYCLES * op.banded_share
        return node.macs * a_mac + node.output.size * EPILOGUE_CYCLES
    if not node.inputs[0].format.is_wide:
        a_mac *= CUT_SUM_FACTOR
    elif not isinstance(op, IntConv):
        a_mac = PLAIN_C_MAC_CYCLES
    else:
        a_mac = min(a_mac * WIDE_FACTOR, PLAIN_C_MAC_CYCLES * op.banded_share)
    return node.macs * a_mac + node.output.size * LONG_EPILOGUE_CYCLES


def _wide_macs(node: Node) -> float:
    if not isinstance(node.op, IntConv | IntMatMul | IntCorrelation) or not node.inputs[0].format.is_wide:
        return 0
    return node.macs * node.op.banded_share if isinstance(node.op, IntConv) else node.macs


def _constant_bytes(node: Node) -> int:
    if isinstance(op := node.op, IntConv):
        return op.weights.nbytes + op.filters * (4 if op.part is None else 8)
    if isinstance(op, IntTrees):  # a split is two words of the operand's type, and a leaf is one
        return (2 * len(op.features) + len(op.leaves)) * node.inputs[0].format.item_bytes + 2 * op.leaves.size
    assert not isinstance(op, Loop)
    return sum(array.size for array in op.constants().values()) * node.output.format.item_bytes
