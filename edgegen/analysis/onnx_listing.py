"""What can be said of a model that cannot be compiled, from its ONNX nodes alone."""

from contextlib import suppress
from math import prod

import onnx

from edgegen.analysis.text import Result, Rows
from edgegen.errors import EdgegenError, printable, quoted
from edgegen.frontend import UnsupportedModel
from edgegen.frontend.ordering import label_of, subgraphs
from edgegen.graph.arrays import shape_text

# A size is a number, or the name of a symbolic one.
Sizes = list[int | str]
UNKNOWN: Sizes = ["?"]


def onnx_listing(proto: onnx.ModelProto, refusal: EdgegenError) -> Result:
    problems = refusal.problems if isinstance(refusal, UnsupportedModel) else []
    unsupported = {problem.node for problem in problems}
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        proto = onnx.shape_inference.infer_shapes(proto)
    graph = proto.graph
    constants: dict[str, Sizes] = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    shapes = {value.name: _sizes(value) for value in [*graph.input, *graph.value_info, *graph.output]} | constants

    def is_supported(node: onnx.NodeProto) -> bool:
        inner = (each for body in subgraphs(node) for each in body.node)
        return label_of(node) not in unsupported and all(map(is_supported, inner))

    def layer(index: int, node: onnx.NodeProto) -> Result:
        result = shapes.get(next(iter(node.output), ""), UNKNOWN)
        return {
            "index": index,
            "type": str(node.op_type),
            "onnx_names": [label_of(node)],
            "output_shape": result,
            "macs": _macs(node, [shapes.get(name, UNKNOWN) for name in node.input], result),
            "parameters": sum(_count(constants[name]) or 0 for name in node.input if name in constants),
            "supported": is_supported(node),
        }

    return {
        "arena_bytes": None,
        "weight_bytes": None,
        "inputs": [{"name": str(x.name), "shape": shapes[x.name]} for x in graph.input if x.name not in constants],
        "outputs": [{"name": str(y.name), "shape": shapes[y.name]} for y in graph.output],
        "layers": [layer(index, node) for index, node in enumerate(graph.node)],
        "refusal": str(refusal),
    }


def listing_rows(listing: Result) -> Rows:
    for side in ("input", "output"):
        for port in listing[f"{side}s"]:
            yield side, f"{quoted(port['name'])} {printable(shape_text(port['shape']))}"


def _sizes(value: onnx.ValueInfoProto) -> Sizes:
    tensor = value.type.tensor_type
    return (
        [size.dim_value or str(size.dim_param) or "?" for size in tensor.shape.dim]
        if tensor.HasField("shape")
        else UNKNOWN
    )


def _count(sizes: Sizes) -> int | None:
    numbers = [size for size in sizes if isinstance(size, int)]
    return prod(numbers) if len(numbers) == len(sizes) else None


def _macs(node: onnx.NodeProto, operands: list[Sizes], result: Sizes) -> int | None:
    """Of convolutions and matrix products, with a symbolic batch taken as one."""
    if len(operands) < 2 or result is UNKNOWN or UNKNOWN in operands[:2]:
        return None
    transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
    summed = {"Conv": operands[1][1:], "MatMul": operands[0][-1:], "Gemm": operands[0][not transposed :][:1]}
    batch = [size for size in result[:1] if isinstance(size, int)]
    return _count([*batch, *result[1:], *summed[node.op_type]]) if node.op_type in summed else None
