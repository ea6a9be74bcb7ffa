"""ONNX's own node tests, as models with calibration data."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

from edgegen.frontend.ordering import subgraphs
from edgegen.frontend.registry import OPERATORS


@dataclass(frozen=True, eq=False)
class NodeCase:
    name: str
    op_types: frozenset[str]
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]  # one sample of each
    expected: list[np.ndarray]

    @property
    def is_float(self):
        """Whether it takes finite float32 values, as a model on a microcontroller does, and gives finite values."""
        arrays = [*self.inputs.values(), *self.expected]
        plain = all(x.size and x.dtype.type.__module__ == "numpy" and np.isfinite(x).all() for x in arrays)
        return all(x.dtype == np.float32 for x in self.inputs.values()) and plain


def _op_types(graph):
    return {(node.domain, node.op_type) for node in graph.node}.union(
        *(_op_types(inner) for node in graph.node for inner in subgraphs(node))
    )


def _array(value):
    value = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"
    return np.asarray(value) if is_numeric else None


def _is_outdated(case):
    """onnx 1.21 expects results of these that onnxruntime does not give, and 1.24 no longer does."""
    return Version(onnx.__version__) < Version("1.24") and case.name in (
        "test_maxunpool_export_with_output_shape",
        "test_resize_downsample_scales_cubic_align_corners",
        "test_resize_downsample_scales_linear_align_corners",
    )


@cache
def _tensor_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.random.seed(0)
        cases = [case for case in collect_testcases(None) if not _is_outdated(case)]
    found = []
    for case in cases:
        inputs, expected = ([_array(value) for value in side] for side in case.data_sets[0])
        supported = _op_types(case.model.graph) <= OPERATORS.keys() and "_expanded" not in case.name
        if supported and inputs and all(x is not None for x in [*inputs, *expected]):
            found.append((case, inputs, expected))
    return found


def node_cases(frozen):
    """The cases of the supported operators. `frozen(index, array)` tells which inputs become initializers."""
    for case, inputs, expected in _tensor_cases():
        model, variables = onnx.ModelProto(), {}
        model.CopyFrom(case.model)
        for index, (declared, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
            if frozen(index, value):
                model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
            else:
                variables[declared.name] = value[None]
        yield NodeCase(case.name, frozenset(node.op_type for node in model.graph.node), model, variables, expected)
