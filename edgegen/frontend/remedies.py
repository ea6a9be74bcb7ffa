"""Judges what can be done about a refused model, from the nodes and the constants of its file."""

from collections.abc import Container, Iterable, Sequence

import numpy as np
import onnx

from edgegen.frontend.ordering import all_graphs, label_of, names_read, running_order, subgraphs
from edgegen.frontend.registry import attribute_value

# Operators that only bring data into shape for a model, or its results into shape for the caller
_GLUE = {
    *("Cast", "Clip", "Concat", "Constant", "Flatten", "Gather", "Identity", "Reshape", "Shape", "Slice"),
    *("Squeeze", "Transpose", "Unsqueeze", "Add", "Sub", "Mul", "Div", "DequantizeLinear", "QuantizeLinear"),
    *("ArgMax", "ArrayFeatureExtractor", "FeatureVectorizer", "Normalizer", "Scaler", "ZipMap"),
}


def is_worth_compiling(graph: onnx.GraphProto, ends: Sequence[str]) -> bool:
    """Whether the part up to the tensors `ends` does some real work, and has at least half of the constants."""
    part = running_order(onnx.GraphProto(node=graph.node, output=[onnx.ValueInfoProto(name=name) for name in ends]))
    return not _is_glue(part) and 2 * _constant_bytes(graph, part) >= _constant_bytes(graph, running_order(graph))


def is_whole_model(graph: onnx.GraphProto, labels: Container[str]) -> bool:
    """Whether these nodes have only glue around them."""
    return _is_glue(node for node in running_order(graph) if label_of(node) not in labels)


def _is_glue(nodes: Iterable[onnx.NodeProto]) -> bool:
    return all(node.op_type in _GLUE for node in nodes)


def _constant_bytes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> int:
    """Trees and support vectors are attributes, so those count as well."""
    read = set[str]().union(*map(names_read, nodes))
    stored = sum(tensor.ByteSize() for tensor in graph.initializer if tensor.name in read)
    return int(stored + sum(attribute.ByteSize() for node in nodes for attribute in node.attribute))


class Weights:
    """Finds the constants that a node reads, through whatever only prepares them, in subgraphs too."""

    def __init__(self, graph: onnx.GraphProto, activations: Container[str]) -> None:
        graphs, self._activations = list(all_graphs(graph)), activations
        self.nodes = {label_of(node): node for each in graphs for node in each.node}
        self._producers = {name: node for each in graphs for node in each.node for name in node.output}
        self._given = {  # what a loop gives to each input of its body
            inner.name: outer
            for node in self.nodes.values()
            for body in subgraphs(node)
            for inner, outer in zip(body.input, node.input, strict=False)
        }
        self._stored = {tensor.name: tensor for each in graphs for tensor in each.initializer}

    def not_finite(self, label: str) -> list[str]:
        """The names of those that hold NaN or infinity."""
        waiting, seen, found = [self.nodes[label]] if label in self.nodes else [], set[str](), list[str]()
        while waiting:
            node = waiting.pop()
            spoilt = [each.name for each in node.attribute if _is_spoilt(attribute_value(each))]
            found += node.output[:1] if spoilt and node.op_type == "Constant" else spoilt
            read = {self._given.get(name, name) for name in names_read(node)}
            fresh = sorted(name for name in read - seen if name not in self._activations)
            seen.update(fresh)
            found += [x for x in fresh if x in self._stored and _is_spoilt(onnx.numpy_helper.to_array(self._stored[x]))]
            waiting += [self._producers[name] for name in fresh if name in self._producers]
        return found


def _is_spoilt(value: object) -> bool:
    array = np.asarray(value if isinstance(value, np.ndarray | list | float) else 0)
    return "float" in array.dtype.name and not np.isfinite(array).all()
