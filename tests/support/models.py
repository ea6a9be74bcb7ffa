"""Small ONNX models, written as code."""

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper, shape_inference

IR_VERSION = 10


class Net:
    """`net.Relu(x)` appends that operator and gives its output's name. Arrays among the inputs become constants."""

    def __init__(self, opset=18, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []
        self._declared = {}

    def input(self, *shape, name=None, dtype=np.float32):
        name = name or f"x{len(self.inputs) or ''}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        self._declared[name] = shape, dtype
        return name

    def constant(self, value):
        """Python floats and float64 arrays become float32."""
        array = np.asarray(value)
        name = f"c{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
        return name

    def weights(self, *shape):
        """Random, and of a size that keeps a layer's results near its inputs'."""
        return self.random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def append(*inputs, outputs=1, name=None, domain=None, **attributes):
            name = name or f"{op_type.lower()}{len(self.nodes)}"
            results = [f"{name}:{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
            operands = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            self.nodes.append(helper.make_node(op_type, operands, results, name, domain=domain, **attributes))
            return results[0] if len(results) == 1 else results

        return append

    def conv(self, x, channels, filters, kernel=(1, 1), group=1, **attributes):
        weights = self.weights(filters, channels // group, *kernel)
        return self.Conv(x, weights, self.weights(filters) / 4, group=group, **attributes)

    def dense(self, x, inputs, outputs):
        return self.Gemm(x, self.weights(outputs, inputs), self.weights(outputs) / 4, transB=1)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes, "net", self.inputs, [ValueInfoProto(name=y) for y in outputs], self.constants
        )
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(domain, version) for domain, version in domains.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return shape_inference.infer_shapes(model)

    def samples(self, count=16, scale=1.0):
        """Normal noise for every input."""
        return {
            name: (scale * self.random.standard_normal((count, *shape))).astype(dtype)
            for name, (shape, dtype) in self._declared.items()
        }
