"""Builds the benchmarks' ONNX models, node by node and with seeded weights."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def float_value(name: str, shape: Any = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class Network:
    """Layers over one input, which has a batch of one and then `shape`."""

    def __init__(self, *shape: int, name: str = "x", opset: int = 18) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        self._input, self._shape, self._opset = name, (1, *shape), opset

    def add(self, op_type: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        name = f"{op_type.lower()}{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.constant(f"{name}_c{i}", x) for i, x in enumerate(operands)]
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def weights(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def conv1d(self, x: str, channels: int, filters: int, taps: int = 1, group: int = 1, **attributes: Any) -> str:
        return self.add("Conv", x, self.weights(filters, channels // group, taps), group=group, **attributes)

    def model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self._opset)], ir_version=8)

    def noise(self, samples: int) -> np.ndarray:
        return self.random.standard_normal((samples, *self._shape), np.float32)

    def save(self, output: str, folder: Path, **data: np.ndarray) -> None:
        """Writes model.onnx, and NAME.npz for each keyword. By default the calibration is 16 samples of noise."""
        inputs, outputs = [float_value(self._input, self._shape)], [float_value(output)]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, list(self.constants.values()))
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(onnx.shape_inference.infer_shapes(self.model_of(graph)), folder / "model.onnx")
        for name, samples in (data or {"calibration": self.noise(16)}).items():
            np.savez(folder / f"{name}.npz", **{self._input: samples})

    def constant(self, name: str, value: np.ndarray) -> str:
        self.constants[name] = numpy_helper.from_array(value.astype("f4") if value.dtype.kind == "f" else value, name)
        return name
