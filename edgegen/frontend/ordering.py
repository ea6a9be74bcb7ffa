"""Puts the nodes that a graph's outputs depend on in an order in which they can run."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import onnx

from edgegen.errors import EdgegenError, listed, quoted


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and those within it at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def label_of(node: onnx.NodeProto) -> str:
    """What messages call it."""
    return str(node.name or next(iter(node.output), node.op_type))


def names_read(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and the outer tensors that its subgraphs use."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {value.name for value in graph.output}.union(*map(names_read, graph.node))
        own = {value.name for value in [*graph.input, *graph.initializer]}.union(*(n.output for n in graph.node))
        names |= used - own
    return names - {""}


def running_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The file's own order as far as possible, without dead nodes."""
    nodes = list(graph.node)
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producer.setdefault(name, index) != index:
                raise EdgegenError(f"The model is not valid: two nodes write the tensor {quoted(name)}.")
    waiting: dict[int, set[int]] = {}
    readers = defaultdict(list)
    wanted = [producer[value.name] for value in graph.output if value.name in producer]
    while wanted:
        if (index := wanted.pop()) not in waiting:
            waiting[index] = {producer[name] for name in names_read(nodes[index]) if name in producer}
            wanted += waiting[index]
            for source in waiting[index]:
                readers[source].append(index)
    ready, order = sorted(index for index, sources in waiting.items() if not sources), []
    while ready:
        order.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waiting[reader].remove(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if stuck := [nodes[index].name or nodes[index].op_type for index, sources in waiting.items() if sources]:
        raise EdgegenError(f"The model is not valid: its graph has a cycle through {listed(stuck[:8])}.")
    return order
