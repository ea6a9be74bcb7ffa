"""A model's inputs, outputs and state, as the file declares them and the options change them."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np
import onnx

from edgegen.errors import EdgegenError, bullets, listed, quoted
from edgegen.frontend.builder import Unsupported, check_size
from edgegen.frontend.element_types import dtype_of, is_standard
from edgegen.frontend.ordering import running_order
from edgegen.graph import Model, Port, Shape
from edgegen.graph.arrays import shape_text
from edgegen.options import Options

_STATE_WORDS = re.compile(r"state|hidden|cache|memory|past|present|(?<![a-z])(h|c|hx|cx|hn|cn)(?![a-z])", re.IGNORECASE)


def input_ports(graph: onnx.GraphProto, options: Options) -> list[Port]:
    constants = {tensor.name for tensor in graph.initializer}
    declared = [value for value in graph.input if value.name not in constants]
    if not declared:
        raise EdgegenError("The model has no input, so there is nothing to compile. Export it with its inputs.")
    given = options.by_input("input_shape", [value.name for value in declared])
    ports, problems = [], []
    for value in declared:
        try:
            ports.append(Port(value.name, _shape(value, given.get(value.name)), _dtype(value)))
            check_size(value.name, ports[-1].shape)
        except Unsupported as problem:
            problems.append(f"input {quoted(value.name)}: {problem}.")
    if problems:
        raise EdgegenError(bullets("The model's inputs cannot be compiled:", problems))
    return ports


def _dtype(value: onnx.ValueInfoProto) -> np.dtype:
    dtype = dtype_of(value.type.tensor_type.elem_type)
    if dtype is None or not is_standard(dtype):
        raise Unsupported("it is not a tensor of integers or standard floats. Export the model with numeric inputs")
    return dtype


def _shape(value: onnx.ValueInfoProto, given: Shape | None) -> Shape:
    remedy = f"--input-shape {value.name}=" if value.name.isprintable() else "--input-shape NAME="
    if not value.type.tensor_type.HasField("shape"):
        if given is None and value.type.HasField("tensor_type"):
            raise Unsupported(f"it has no declared shape. Give one with {remedy}1,3,96,96 or the like")
        return given or ()
    sizes = [d.dim_value if d.dim_value > 0 else quoted(d.dim_param or "?") for d in value.type.tensor_type.shape.dim]
    declared = shape_text(tuple(sizes))
    if given is not None:
        if len(given) != len(sizes) or any(isinstance(s, int) and s != g for s, g in zip(sizes, given, strict=True)):
            raise Unsupported(f"--input-shape gives {shape_text(given)}, which does not fit its shape {declared}")
        return given
    if not all(isinstance(size, int) for size in sizes[1:]):
        example = ",".join(str(s) if isinstance(s, int) else "N" if axis else "1" for axis, s in enumerate(sizes))
        raise Unsupported(f"its shape {declared} has symbolic sizes. Fix them with {remedy}{example}")
    return tuple(size if isinstance(size, int) else 1 for size in sizes)


def with_outputs(proto: onnx.ModelProto, options: Options) -> onnx.ModelProto:
    """The model ending at the tensors of `--output`, and at those that `--state` carries."""
    if not options.output:
        return proto
    known = [name for node in proto.graph.node for name in node.output] + [value.name for value in proto.graph.input]
    if unknown := [name for name in options.output if name not in known]:
        raise EdgegenError(f"--output names {listed(unknown)}, but the model has no such tensor.")
    carried = [output for pair in options.state for output, _ in _splits(pair) if output in known]
    cut = onnx.ModelProto()
    cut.CopyFrom(proto)
    del cut.graph.output[:]
    cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys([*options.output, *carried]))
    del cut.graph.node[:]
    cut.graph.node.extend(running_order(onnx.GraphProto(node=proto.graph.node, output=cut.graph.output)))
    return cut


def state_pairs(inputs: Sequence[Port], outputs: Sequence[Port], options: Options) -> list[tuple[Port, Port]]:
    pairs: list[tuple[Port, Port]] = []
    for text in options.state:
        found = [(o, i) for o in outputs for i in inputs if (o.name, i.name) in _splits(text)]
        if not found:
            raise EdgegenError(
                f"--state {quoted(text)} is not OUTPUT=INPUT. The model's outputs are "
                f"{listed(port.name for port in outputs)} and its inputs {listed(port.name for port in inputs)}."
            )
        output, carried = found[0]
        if output.shape != carried.shape:
            shapes = f"{shape_text(output.shape)} and {shape_text(carried.shape)}"
            raise EdgegenError(f"--state {quoted(text)} needs one shape on both sides, not {shapes}.")
        if any(carried is taken for _, taken in pairs):
            raise EdgegenError(f"--state gives the input {quoted(carried.name)} twice. Give it once.")
        pairs.append(found[0])
    if len(pairs) == len(inputs) or len({output for output, _ in pairs}) == len(outputs):
        raise EdgegenError("--state must leave the model an input and an output. Carry fewer tensors.")
    return pairs


def state_suggestions(model: Model) -> list[str]:
    """OUTPUT=INPUT for each pair that looks like state: one shape and type, and names that say so."""

    def likeness(pair: tuple[Port, Port]) -> float:
        return SequenceMatcher(None, pair[0].name, pair[1].name).ratio()

    # The first input is taken to be the signal, unless its name says otherwise.
    inputs = [port for index, port in enumerate(model.inputs) if index or _STATE_WORDS.search(port.name)]
    pairs = [(o, i) for o in model.outputs for i in inputs if (o.shape, o.dtype) == (i.shape, i.dtype)]
    chosen: dict[Port, Port] = {}
    for output, carried in sorted(pairs, key=likeness, reverse=True):
        named_so = _STATE_WORDS.search(carried.name) or likeness((output, carried)) >= 0.5
        room = len(chosen) + 1 < min(len(model.inputs), len(model.outputs))
        if named_so and room and carried not in chosen and output not in chosen.values():
            chosen[carried] = output
    return [f"{chosen[port].name}={port.name}" for port in inputs if port in chosen]


def _splits(text: str) -> Iterator[tuple[str, str]]:
    """Every way to read OUTPUT=INPUT, since a name may itself hold an equals sign."""
    return ((text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == "=")
