"""Operators that ONNX itself defines in terms of others."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx.inliner
from onnx import helper

from edgegen.frontend.builder import Builder, Unsupported
from edgegen.frontend.registry import OnnxNode, Operand, operator

_DOMAIN = "composite"


@operator("Attention", "CausalConvWithState", "CenterCropPad", "GeGLU", "RotaryEmbedding", "SwiGLU")
def composite(b: Builder, node: OnnxNode) -> Sequence[Operand | None]:
    call, function = onnx.NodeProto(), _definition(node)
    call.CopyFrom(node.proto)
    call.domain = function.domain = _DOMAIN
    given = {attribute.name for attribute in call.attribute}
    defaults = (attribute.default_value for attribute in node.schema.attributes.values())
    call.attribute.extend(default for default in defaults if default.name and default.name not in given)
    wanted = [name for name in call.output if name in node.wanted]
    graph = helper.make_graph([call], node.op_type, [], [onnx.ValueInfoProto(name=name) for name in wanted])
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in node.operands)
    imports = [*function.opset_import, helper.make_opsetid(_DOMAIN, 1)]
    inlined = onnx.inliner.inline_local_functions(helper.make_model(graph, functions=[function], opset_imports=imports))
    for part in inlined.graph.node:
        part.name = b.origin
    results = dict(zip(wanted, node.call(b, inlined.graph, node.operands), strict=True))
    return [results.get(name) for name in call.output]


def _definition(node: OnnxNode) -> onnx.FunctionProto:
    schema: Any = node.schema  # its stubs lack these methods
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(node.opset))
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(node.input_type(index)), node[index].shape)
        if name
        else onnx.TypeProto()
        for index, name in enumerate(node.proto.input)
    ]
    version = max(each for each in schema.context_dependent_function_opset_versions if each <= node.opset)
    text = schema.get_context_dependent_function_with_opset_version(
        version, node.proto.SerializeToString(), [each.SerializeToString() for each in types]
    )
    if not text:
        raise Unsupported("ONNX gives no definition for it with these inputs and attributes")
    return onnx.FunctionProto.FromString(text)
