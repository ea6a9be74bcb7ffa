"""Applies small pattern functions to a graph until none matches."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from edgegen.graph import Graph, Node, Tensor
from edgegen.passes.dead_code import remove_dead_code


class Uses:
    """Who computes each tensor and how often it is read, kept up to date during a rewrite."""

    def __init__(self, graph: Graph) -> None:
        self.producers = graph.producers()
        self.counts = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)])

    def private_producer(self, tensor: Tensor) -> Node | None:
        """The node that computes `tensor`, if it is read only once and has no range of its own that would be lost."""
        return self.producers.get(tensor) if self.counts[tensor] == 1 and not tensor.reaches else None

    def replace(self, old: Node, new: Sequence[Node]) -> None:
        for node in new:
            self.producers.update(dict.fromkeys(node.outputs, node))
            self.counts.update(node.inputs)
        released = list(old.inputs)
        while released:
            self.counts[tensor := released.pop()] -= 1
            if (source := self.producers.get(tensor)) and not any(self.counts[output] for output in source.outputs):
                released += source.inputs


# Looks back from a node to its producers. Gives the nodes that replace it, the last with its output, or None.
Rule = Callable[[Node, Uses], list[Node] | None]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> None:
    uses, waiting, done = Uses(graph), graph.nodes[::-1], []
    while waiting:
        node = waiting.pop()
        if replacement := next(filter(None, (rule(node, uses) for rule in rules)), None):
            uses.replace(node, replacement)
            waiting += replacement[::-1]
        else:
            done.append(node)
    graph.nodes = done
    remove_dead_code(graph)


def merged(*nodes: Node, **changes: Any) -> Node:
    """The last of `nodes` with `changes`, standing for them all."""
    return replace(nodes[-1], origins=tuple(dict.fromkeys(name for n in nodes for name in n.origins)), **changes)
