"""Walks an ONNX graph, lowers each node, and gathers everything that cannot be compiled into one refusal."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgegen.errors import EdgegenError, bullets, listed, printable, quoted
from edgegen.frontend import operators  # noqa: F401 (fills the registry)
from edgegen.frontend.builder import Builder, Unsupported, Value, as_tensor, check_size
from edgegen.frontend.folding import RANDOM, fold
from edgegen.frontend.interface import input_ports, state_pairs, with_outputs
from edgegen.frontend.limits import MAX_NODES
from edgegen.frontend.ordering import names_read, running_order, subgraphs
from edgegen.frontend.registry import OPERATORS, OnnxNode
from edgegen.graph import Array, Graph, Model, Port, Tensor
from edgegen.options import Options

OLDEST_OPSET = 7
# A name maps to None when its value is unknown because of an earlier problem.
Scope = MutableMapping[str, Value | None]


@dataclass(frozen=True)
class Imported:
    model: Model
    proto: onnx.ModelProto  # the part of the file that `model` stands for


def import_model(proto: onnx.ModelProto, options: Options) -> Imported:
    proto = with_outputs(proto, options)
    if len(proto.graph.node) > MAX_NODES:
        raise EdgegenError(f"The model has {len(proto.graph.node):,} nodes. The limit is {MAX_NODES:,}.")
    inputs = input_ports(proto.graph, options)
    tensors = {port: Tensor(port.name, port.shape, whole=port.dtype.kind != "f") for port in inputs}
    importer = Importer(proto)
    results = importer.lower_graph(proto.graph, {port.name: tensor for port, tensor in tensors.items()})
    importer.refuse_problems()
    outputs = []
    for declared, value in zip(proto.graph.output, results, strict=True):
        if value is None or not value.size:
            raise EdgegenError(f"The output {quoted(declared.name)} is empty or undefined. Leave it out with --output.")
        outputs.append(Port(declared.name, value.shape, importer.types.get(declared.name, np.dtype(np.float32))))
        tensors[outputs[-1]] = as_tensor(value, declared.name)
    state = state_pairs(inputs, outputs, options)
    carried = [port for pair in state for port in pair]
    inputs, outputs = ([port for port in ports if port not in carried] for ports in (inputs, outputs))
    graph = Graph(
        [tensors[port] for port in [*inputs, *(port for _, port in state)]],
        importer.builder.nodes,
        [tensors[port] for port in [*outputs, *(port for port, _ in state)]],
    )
    return Imported(Model(graph, inputs, outputs, state), proto)


class Importer:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.opsets = {_domain(entry.domain): entry.version for entry in proto.opset_import}
        if (opset := self.opsets.get("", OLDEST_OPSET)) < OLDEST_OPSET:
            raise EdgegenError(f"The model uses opset {opset}. Convert it to {OLDEST_OPSET} or later.")
        self.types = _element_types(proto)
        self.builder = Builder()
        self.problems: list[str] = []
        self.last_good: list[str] = []  # the tensors that go into what cannot be compiled

    def lower_graph(self, graph: onnx.GraphProto, scope: Scope) -> list[Value | None]:
        for tensor in graph.initializer:
            scope[tensor.name] = self._initializer(tensor)
        for node in running_order(graph):
            label = node.name or next(iter(node.output), node.op_type)
            try:
                results = self._lower_node(node, label, scope)
            except Unsupported as problem:
                self.problems.append(f"{printable(node.op_type)} node {quoted(label)}: {problem}.")
                results = {}
            if not results:
                self.last_good += [name for name in node.input if isinstance(scope.get(name), Tensor)]
            scope.update({name: results.get(name) for name in node.output})
        return [scope.get(value.name) for value in graph.output]

    def refuse_problems(self) -> None:
        if self.problems:
            message = bullets("The model cannot be compiled:", self.problems)
            if self.last_good:
                cut = " ".join(f"--output {quoted(name)}" for name in dict.fromkeys(self.last_good))
                message += f"\nTo compile what comes before, and do the rest in your own code, add: {cut}"
            raise EdgegenError(message)

    def _initializer(self, tensor: onnx.TensorProto) -> Array | None:
        try:
            check_size(tensor.name, tuple(tensor.dims))
            return numpy_helper.to_array(tensor)
        except (Unsupported, ValueError, TypeError, KeyError, OSError) as problem:
            self.problems.append(f"the constant {quoted(tensor.name)} cannot be read: {printable(str(problem))}.")
            return None

    def _lower_node(self, node: onnx.NodeProto, label: str, scope: Scope) -> dict[str, Value]:
        """The node's outputs by name; none if an earlier problem hides its inputs."""
        domain, names = _domain(node.domain), names_read(node)
        if undefined := sorted(name for name in names if name not in scope):
            raise Unsupported(f"it reads {listed(undefined)}, which nothing defines, so the model is not valid")
        constants = {name: value for name in names if isinstance(value := scope[name], np.ndarray)}
        operator = OPERATORS.get((domain, node.op_type))
        foldable = onnx.defs.has(node.op_type, domain) and node.op_type not in RANDOM and not any(subgraphs(node))
        if len(constants) == len(names) and foldable and not (operator and operator.takes_constants):
            return dict(fold(node, constants, self.opsets))
        if operator is None:
            where = f" of the domain {quoted(domain)}" if domain else ""
            raise Unsupported(f"this operator{where} is not supported. Replace it in the model")
        if any(scope[name] is None for name in names):
            return {}
        inputs = [scope[name] if name else None for name in node.input]
        self.builder.origin, self.builder.result_name = label, node.output[0]
        try:
            with np.errstate(all="ignore"):
                view = OnnxNode(node, self.opsets.get(domain, 1), inputs, self.types.get(node.output[0]))
                results = operator.lower(self.builder, view)
        except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
            raise Unsupported(f"its inputs and attributes do not fit together ({printable(str(error))})") from error
        values = [results] if isinstance(results, Tensor | np.ndarray) else list(results)
        if any(node.output[len(values) :]):
            raise Unsupported(f"its output {listed(filter(None, node.output[len(values) :]))} is not supported")
        return dict(zip(node.output, values, strict=False))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _element_types(proto: onnx.ModelProto) -> dict[str, np.dtype]:
    """The type of every tensor for which ONNX can infer one."""
    try:
        graphs = [onnx.shape_inference.infer_shapes(proto).graph]
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graphs = [proto.graph]
    types = {}
    for graph in graphs:
        graphs += [inner for node in graph.node for inner in subgraphs(node)]
        for value in [*graph.input, *graph.value_info, *graph.output]:
            if value.type.tensor_type.elem_type in helper.get_all_tensor_dtypes():
                types[value.name] = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return types
