"""Removes the nodes that no output depends on."""

from edgegen.graph import Graph


def remove_dead_code(graph: Graph) -> None:
    live, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            kept.append(node)
    graph.nodes = kept[::-1]
