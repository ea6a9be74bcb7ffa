"""Logarithms of powers, as in a log-mel spectrogram, whose arguments span more decades than 32 bits hold.

The power is computed twice: as it is, and saturating early, which gives the faint values a far finer format.
Then f(x) = f(max(x, knee)) + f(min(x, knee)) - f(knee), with each half from the one that suits it.
"""

from dataclasses import replace
from math import inf

import numpy as np

from edgegen.graph import Graph, Node, Tensor
from edgegen.primitives import Conv, Function, Observed, Primitive, Product, Sum, Total
from edgegen.primitives.movement import Movement
from edgegen.quantize.calibration import Observations

# Shares of the largest value. Below FAINT, 16 bits are too coarse, and below VERY_FAINT even 32 are.
FAINT, VERY_FAINT = 2.0**-9, 2.0**-21
# The gap between these keeps a saturated square from hiding behind a small weight.
KNEE, SATURATION = 2.0**-15, 2.0**-5
DEEPEST_POWER = 10  # nodes between a square and its logarithm


def refine_logarithms(graph: Graph, observations: Observations) -> bool:
    """Marks those of faint values and splits those of very faint ones. Tells whether the graph has new tensors."""
    count = len(list(graph.walk()))
    for inner in list(graph.graphs()):
        for node in list(inner.nodes):
            if isinstance(log := node.op, Function) and _matters_below(FAINT, log, observations[node.inputs[0]]):
                node.op = log = replace(log, relative_precision=True)
                _Refiner(inner, observations).refine(node, log)
    return len(list(graph.walk())) > count


def _matters_below(share: float, log: Function, seen: Observed) -> bool:
    """Whether it is a logarithm, with a fair part of its span from inputs under this share of the largest one."""
    if not log.steep or log.spans_decades:
        return False
    rise, next_rise = np.diff(log.evaluate(seen.peak * 2.0 ** np.array([20, 40, 60])))
    if not np.isclose(rise, next_rise, rtol=0.1):
        return False
    least = max(float(seen.low.min()), seen.clip[0], seen.peak * 2.0**-40)
    low, middle, high = log.evaluate(np.array([least, max(least, seen.peak * share), seen.peak])).tolist()
    return bool(abs(middle - low) > abs(high - middle) / 16)


def _is_square(node: Node) -> bool:
    return isinstance(node.op, Product) and node.inputs[0] is node.inputs[1]


class _Refiner:
    def __init__(self, graph: Graph, observations: Observations) -> None:
        self._graph, self._observations, self._producers = graph, observations, graph.producers()

    def refine(self, node: Node, log: Function) -> None:
        x, seen = node.inputs[0], self._observations[node.inputs[0]]
        self._unfuse_squares(x)
        if not (degree := self._degree(x)) or not _matters_below(VERY_FAINT**degree, log, seen):
            return
        knee = 2.0 ** np.ceil(np.log2(seen.peak * KNEE**degree))  # on a knot of the tables
        loud = replace(log, apply=lambda x: log.apply(np.maximum(x, knee)))
        faint = replace(log, apply=lambda x: log.apply(np.minimum(x, knee)))
        node.inputs = [
            self._insert(Node.applying(half, [operand], node.output.name, node.origins), node)
            for half, operand in ((loud, x), (faint, self._saturating(x, knee, node)))
        ]
        node.op = Sum.of(1, 1, bias=-log.evaluate(np.array([knee]))[0])

    def _insert(self, node: Node, before: Node) -> Tensor:
        self._graph.nodes.insert(self._graph.nodes.index(before), node)
        self._producers[node.output] = node
        return node.output

    def _unfuse_squares(self, tensor: Tensor, depth: int = DEEPEST_POWER) -> None:
        """A total of squares reads only 16 bits, where a product can read 32."""
        if not depth or not (node := self._producers.get(tensor)) or _is_square(node):
            return
        if isinstance(total := node.op, Total) and total.squares:
            square = Node.applying(Product(), node.inputs * 2, tensor.name, node.origins)
            node.op, node.inputs = replace(total, squares=False), [self._insert(square, node)]
        elif _keeps_order(node):
            for x in node.inputs:
                self._unfuse_squares(x, depth - 1)

    def _degree(self, tensor: Tensor, depth: int = DEEPEST_POWER) -> float:
        """1 for a sum of squares, 0.5 for a sum of their roots, and 0 for anything else."""
        if not depth or not (node := self._producers.get(tensor)):
            return 0
        if not _keeps_order(node):
            return float(_is_square(node))
        degrees = {self._degree(x, depth - 1) for x in node.inputs}
        return degrees.pop() / (2 if isinstance(node.op, Function) else 1) if len(degrees) == 1 else 0

    def _saturating(self, tensor: Tensor, limit: float, before: Node) -> Tensor:
        """Computes a power again from its squares. Values beyond `limit` do not matter."""
        node = self._producers[tensor]
        if _is_square(node):
            operands, limit = node.inputs, min(limit, self._observations[node.inputs[0]].peak ** 2 * SATURATION)
        else:
            operands = [
                self._saturating(x, limit if isinstance(node.op, Movement) else inf, before) for x in node.inputs
            ]
        saturates = isinstance(node.op, Primitive) and node.op.saturates
        clip = (min(node.clip[0], limit), min(node.clip[1], limit)) if saturates else node.clip
        return self._insert(replace(node, inputs=list(operands), outputs=[replace(tensor)], clip=clip), before)


def _keeps_order(node: Node) -> bool:
    """Whether it only moves, adds or takes roots, so that faint results come from faint operands alone."""
    if isinstance(op := node.op, Function):
        return op.is_square_root
    if isinstance(op, Total):
        return op.gain > 0 and not op.squares
    return isinstance(op, Sum | Conv | Movement) and all((array >= 0).all() for array in op.constants().values())
