"""The type of every tensor, which tells integer division from real division, and labels from scores."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper

from edgegen.frontend.ordering import subgraphs

FLOAT = np.dtype(np.float32)
_BY_NAME = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}


def dtype_of(code: int | None) -> np.dtype | None:
    return helper.tensor_dtype_to_np_dtype(code) if code in helper.get_all_tensor_dtypes() else None


def is_integer(dtype: np.dtype) -> bool:
    """Also true of bool, and of the types narrower than a byte."""
    return dtype.kind == "b" or "int" in dtype.name


def is_standard(dtype: np.dtype) -> bool:
    """Whether it is one of numpy's own numeric types."""
    return dtype.kind in "biuf" and dtype.type.__module__ == "numpy"


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    span = 1 << int(dtype.name.lstrip("uint"))
    return (0, span - 1) if dtype.name.startswith("u") else (-span // 2, span // 2 - 1)


def declared_types(values: Iterable[onnx.ValueInfoProto]) -> dict[str, np.dtype]:
    return {value.name: dtype for value in values if (dtype := dtype_of(value.type.tensor_type.elem_type)) is not None}


def result_types(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, known: Mapping[str, np.dtype]
) -> dict[str, np.dtype]:
    """The types of the node's outputs, as far as they follow from those of its inputs."""
    if body := next(subgraphs(node), None):
        inner = declared_types(body.output)
        pairs = zip(reversed(node.output), reversed(body.output), strict=False)
        return {name: inner[value.name] for name, value in pairs if value.name in inner}
    bound = {f.type_str: known[name] for f, name in zip(schema.inputs, node.input, strict=False) if name in known}
    chosen = next((dtype_of(a.i) for a in node.attribute if a.name in ("to", "dtype", "output_dtype") and a.i), None)
    types: dict[str, np.dtype] = {}
    for index, name in enumerate(node.output):
        formal = schema.outputs[min(index, len(schema.outputs) - 1)]
        only = dtype_of(_BY_NAME.get(next(iter(formal.types)))) if len(formal.types) == 1 else None
        usual = np.dtype(np.uint8) if node.op_type == "QuantizeLinear" else None
        found = [dtype for dtype in (chosen, bound.get(formal.type_str), only, usual) if dtype is not None]
        types |= {name: found[0]} if found else {}
    return types
