"""From an ONNX model to a float `Model`."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from edgegen.errors import EdgegenError, quoted
from edgegen.frontend.builder import Builder, as_tensor
from edgegen.frontend.element_types import FLOAT, is_standard
from edgegen.frontend.features import with_features
from edgegen.frontend.interface import input_ports, with_outputs
from edgegen.frontend.limits import NEWEST_OPSET, OLDEST_OPSET
from edgegen.frontend.refusal import Problem, UnsupportedModel
from edgegen.frontend.source import Source
from edgegen.frontend.state import state_pairs
from edgegen.frontend.text import score_names
from edgegen.frontend.time_axes import with_time_axes
from edgegen.frontend.walker import Scope, Walker, domain_name
from edgegen.graph import Graph, Loop, Model, Port, Tensor
from edgegen.options import Options


@dataclass(frozen=True)
class Imported:
    model: Model
    proto: onnx.ModelProto  # the part of the file that `model` stands for


def import_model(source: Source, options: Options) -> Imported:
    proto, options = source.proto, replace(options, state=(*options.state, *source.state))
    inputs = [
        replace(port, grid=source.grids.get(port.name), stated_range=source.ranges.get(port.name))
        for port in input_ports(proto.graph, options)
    ]
    if options.features:
        proto, inputs = with_features(proto, inputs, options.features)
    proto = with_outputs(proto, options)
    walker = Walker(Builder(), _opsets(proto))
    tensors = {port: Tensor(port.name, port.shape, integer_valued=port.dtype.kind != "f") for port in inputs}
    scope: Scope = {port.name: tensor for port, tensor in tensors.items()}
    results = walker.lower_graph(proto.graph, scope)
    if walker.problems:
        raise _refusal(walker, proto.graph, scope, list(tensors.values()))
    outputs, names = [], score_names(proto.graph) | walker.texts
    for declared, value in zip(proto.graph.output, results, strict=True):
        dtype = walker.types.get(declared.name, FLOAT)
        if not isinstance(value, Tensor | np.ndarray) or not value.size or not is_standard(dtype):
            raise EdgegenError(
                f"The output {quoted(declared.name)} is empty, undefined, or not a tensor of integers or standard "
                "floats. Choose other tensors with --output."
            )
        outputs.append(Port(declared.name, value.shape, dtype, class_names=names.get(declared.name, ())))
        tensors[outputs[-1]] = as_tensor(value, declared.name)
    state = state_pairs(inputs, outputs, options)
    carried = [port for pair in state for port in pair]
    inputs, outputs = ([port for port in ports if port not in carried] for ports in (inputs, outputs))
    graph = walker.builder.graph(
        [tensors[port] for port in [*inputs, *(port for _, port in state)]],
        [tensors[port] for port in [*outputs, *(port for port, _ in state)]],
    )
    if problems := _not_finite(graph, proto.graph):
        raise UnsupportedModel(problems, graph, [])
    model = Model(graph, with_time_axes(inputs, options), outputs, state, bool(options.stream))
    model.states_ranges = source.states_ranges and not options.features
    model.has_byte_weights = source.has_byte_weights or walker.builder.dequantizes_bytes
    return Imported(model, proto)


def _opsets(proto: onnx.ModelProto) -> dict[str, int]:
    opsets = {domain_name(entry.domain): entry.version for entry in proto.opset_import}
    if not OLDEST_OPSET <= opsets.get("", OLDEST_OPSET) <= NEWEST_OPSET:
        raise EdgegenError(
            f"The model uses opset {opsets['']}. Export it with one from {OLDEST_OPSET} to {NEWEST_OPSET}, "
            "or convert it with onnx.version_converter."
        )
    return opsets


def _refusal(walker: Walker, graph: onnx.GraphProto, scope: Scope, inputs: list[Tensor]) -> UnsupportedModel:
    ends = {name: scope.get(name) for name in [*walker.last_good, *(value.name for value in graph.output)]}
    cut = {name: value for name, value in ends.items() if isinstance(value, Tensor) and value not in inputs}
    return UnsupportedModel(walker.problems, walker.builder.graph(inputs, list(cut.values())), list(cut))


def _not_finite(graph: Graph, source: onnx.GraphProto) -> list[Problem]:
    """Checked last, since an infinite mask is made finite only when its Softmax is reached."""
    op_types = {node.name or next(iter(node.output), ""): node.op_type for node in source.node}
    reason = "its constants hold or lead to NaN or infinity, which no integer stands for. Check the model's weights"
    spoilt = [
        node.origins[0]
        for node in graph.walk()
        if any(x.value is not None and np.isnan(x.value).any() for x in node.inputs)
        or not (isinstance(node.op, Loop) or all(np.isfinite(array).all() for array in node.op.constants().values()))
    ]
    return [Problem(op_types.get(name, "A subgraph's"), name, reason) for name in dict.fromkeys(spoilt)]
