"""Rewrites a ratio of moments, such as a skew or a kurtosis, so that it divides first:

    mean(d ** 4) / variance ** 2    becomes    mean((d / sqrt(variance)) ** 4)

If one window is 1,000 times calmer than another, the moments on the left differ by 10 ** 12, which no format holds.
On the right, what is raised to the power is near 1 in every window.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgegen.graph import NO_CLIP, Array, Graph, Node, Tensor
from edgegen.passes.functions import MAX_NODES, evaluate_region, is_scalar_map
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.primitives import Function, Product, Rearrange, Total

PROBES = np.geomspace(1e-6, 1e6, 25)
LEAST_POWER = 2.5  # squares fit an int32


def divide_before_powers(graph: Graph) -> None:
    rewrite(graph, [_divided_first])


def _divided_first(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(node.op, Product):
        return None
    for moment, factor in (node.inputs, node.inputs[::-1]):
        total = uses.producers.get(moment)
        if not total or not isinstance(total.op, Total) or total.clip != NO_CLIP or factor.shape != moment.shape:
            continue
        power, divisor = _power_in(total, uses), _divisor(factor, uses)
        if power and divisor:
            return _rewritten(node, total, *power, divisor)
    return None


def _rewritten(node: Node, total: Node, terms: Graph, power: float, divisor: Graph) -> list[Node]:
    assert isinstance(total.op, Total)
    is_squared, name, origins = total.op.squares, node.output.name, node.origins
    root = Function(
        "inverse root", lambda x: evaluate_region(divisor, x) ** (1 / power), steep=True, spans_decades=True
    )
    term = Function(f"power {power:g}", lambda x: evaluate_region(terms, x) ** (1 + is_squared))
    scale = Node.applying(root, divisor.inputs, name, origins)
    scaled = Node.applying(Product(), [*terms.inputs, scale.output], name, origins)
    raised = Node.applying(term, scaled.outputs, name, origins)
    return [scale, scaled, raised, merged(total, node, op=replace(total.op, squares=False), inputs=raised.outputs)]


def _power_in(total: Node, uses: Uses) -> tuple[Graph, float] | None:
    """The nodes that raise the total's terms to a high power, and that power."""
    assert isinstance(total.op, Total)
    found = None
    for region in _regions(total.inputs[0], uses):
        values = evaluate_region(region, np.outer([-1, 1], PROBES)) ** (1 + total.op.squares)
        powers = _slopes(np.abs(values))
        if np.isfinite(powers).all() and np.ptp(powers) < 1e-6 and powers.mean() >= LEAST_POWER:
            found = region, round(float(powers.mean()), 6)
    return found


def _divisor(factor: Tensor, uses: Uses) -> Graph | None:
    """The nodes that make `factor` from a sum of squares, if it is positive and falls as that sum rises."""
    for region in _regions(factor, uses):
        if _is_sum_of_squares(region.inputs[0], uses):
            values = evaluate_region(region, PROBES)
            return region if (values > 0).all() and (np.diff(values) <= 0).all() and values[-1] < values[0] else None
    return None


def _is_sum_of_squares(tensor: Tensor, uses: Uses) -> bool:
    node = uses.producers.get(tensor)
    if node and isinstance(node.op, Rearrange):
        return _is_sum_of_squares(node.inputs[0], uses)
    if not node or not isinstance(node.op, Total) or node.op.gain < 0:
        return False
    terms = (evaluate_region(region, np.outer([-1, 1], PROBES)) for region in _regions(node.inputs[0], uses))
    return node.op.squares or any((values >= 0).all() for values in terms)


def _slopes(values: Array) -> Array:
    """Between the probes, on logarithmic axes. All are 3 for x ** 3."""
    with np.errstate(all="ignore"):
        return np.asarray(np.diff(np.log(values)) / np.diff(np.log(PROBES)))


def _regions(result: Tensor, uses: Uses) -> Iterator[Graph]:
    """Ever larger sets of elementwise nodes that compute `result` from one tensor."""
    nodes: list[Node] = []
    sources = [result]
    while len(nodes) < MAX_NODES:
        # Go back through a source that no other is computed from, so that the nodes stay in order.
        earlier = [uses.producers[x] for x in sources if x in uses.producers and is_scalar_map(uses.producers[x])]
        if not (node := max(earlier, key=lambda each: _depth(each, uses), default=None)):
            return
        nodes.insert(0, node)
        sources = list(dict.fromkeys(x for x in [*sources, *node.inputs] if x is not node.output and x.value is None))
        if len(sources) == 1:
            yield Graph(sources, list(nodes), [result])


def _depth(node: Node, uses: Uses, most: int = 8) -> int:
    """How many elementwise nodes lead up to it."""
    before = (uses.producers.get(x) for x in set(node.inputs) if most)
    return 1 + max((_depth(each, uses, most - 1) for each in before if each and is_scalar_map(each)), default=0)
