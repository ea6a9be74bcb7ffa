"""A model's inputs, outputs and state, as the file declares them and the options change them."""

import numpy as np
import onnx

from edgegen.errors import EdgegenError, bullets, listed, quoted
from edgegen.frontend.builder import Unsupported, check_size
from edgegen.frontend.element_types import dtype_of, is_standard
from edgegen.frontend.ordering import running_order
from edgegen.frontend.state import splits
from edgegen.graph import Port, Shape
from edgegen.graph.arrays import shape_text
from edgegen.options import Options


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
    carried = [output for pair in options.state for output, _ in splits(pair) if output in known]
    cut = onnx.ModelProto()
    cut.CopyFrom(proto)
    del cut.graph.output[:]
    cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys([*options.output, *carried]))
    del cut.graph.node[:]
    cut.graph.node.extend(running_order(onnx.GraphProto(node=proto.graph.node, output=cut.graph.output)))
    return cut
