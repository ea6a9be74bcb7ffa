"""Evaluates a node whose inputs are all constants."""

from collections.abc import Mapping
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgegen.errors import printable
from edgegen.frontend.builder import Unsupported, check_size
from edgegen.frontend.oracle import open_session
from edgegen.frontend.registry import Items, Operand
from edgegen.graph import Array

# These give another result at every run, so no constant stands for them.
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_IR_VERSION = 10  # one that every supported onnxruntime reads


def fold(node: onnx.NodeProto, inputs: Mapping[str, Array], opsets: Mapping[str, int]) -> dict[str, Operand]:
    """The node's outputs by name."""
    names = [name for name in node.output if name]
    constants = [numpy_helper.from_array(value, name) for name, value in inputs.items()]
    graph = helper.make_graph([node], "constant", [], [onnx.ValueInfoProto(name=name) for name in names], constants)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
    for name, shape in _inferred_shapes(model).items():
        check_size(name, shape)
    try:
        results = open_session(model).run(names, {})
    except Exception as error:  # onnxruntime lacks some operators for some types
        try:
            results = ReferenceEvaluator(model).run(names, {})
        except Exception:
            raise Unsupported(f"its constant inputs cannot be evaluated: {printable(str(error))}") from error
    return {
        name: Items(tuple(result)) if isinstance(result, list) else np.asarray(result)
        for name, result in zip(names, results, strict=True)
    }


def _inferred_shapes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    try:
        outputs = onnx.shape_inference.infer_shapes(model).graph.output
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise Unsupported(f"its constant inputs do not fit it: {printable(str(error))}") from error
    shapes = {output.name: tuple(d.dim_value for d in output.type.tensor_type.shape.dim) for output in outputs}
    return {name: shape for name, shape in shapes.items() if prod(shape)}
