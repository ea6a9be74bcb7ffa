"""Writes small ONNX models of a signal, with seeded weights and calibration samples."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Layers over a signal called "x", of [1, channels, steps]."""

    def __init__(self, channels: int, steps: int, samples: int = 16) -> None:
        self._shape, self._samples = (1, channels, steps), samples
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, op_type: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self._nodes.append(helper.make_node(op_type, names, [f"t{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def weights(self, *shape: int) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def conv(self, x: str, channels: int, filters: int, taps: int = 1, group: int = 1, **attributes: object) -> str:
        return self.add("Conv", x, self.weights(filters, channels // group, taps), group=group, **attributes)

    def save(self, output: str, folder: Path) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self._shape)
        graph = helper.make_graph(self._nodes, "net", [x], [onnx.ValueInfoProto(name=output)], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
        np.savez(folder / "calibration.npz", x=self._random.standard_normal((self._samples, *self._shape), np.float32))

    def _constant(self, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name
