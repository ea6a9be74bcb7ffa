"""Writes operators in terms of others: the integer ones of onnxruntime's quantizers, and those that ONNX lacks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_CONTRIB = "com.microsoft"
_ONLY_ON_INTEGERS = ("channels_last", "opset")  # attributes
_TAKE_DYNAMIC = ("ConvInteger", "DequantizeLinear", "MatMulInteger")


class _Rewrite:
    """The nodes that stand for one. Its missing inputs have the name "", as in ONNX."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.node, self.inputs = node, [*node.input, *[""] * 12]
        self.attributes = {each.name: each for each in node.attribute}
        self.nodes: list[onnx.NodeProto] = []

    def emit(self, op_type: str, *inputs: str, outputs: Sequence[str] = (), **attributes: Any) -> str:
        outputs = outputs or [f"{''.join(self.node.output)}/{op_type}{len(self.nodes)}"]
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, self.node.name or outputs[0], **attributes))
        return outputs[0]

    def like_original(self, op_type: str, *inputs: str, outputs: Sequence[str] = ()) -> str:
        result = self.emit(op_type, *inputs, outputs=outputs)
        self.nodes[-1].attribute.extend(a for a in self.node.attribute if a.name not in _ONLY_ON_INTEGERS)
        return result

    def is_set(self, attribute: str) -> bool:
        return attribute in self.attributes and bool(self.attributes[attribute].i)

    def constant(self, value: Any, dtype: type, outputs: Sequence[str] = ()) -> str:
        return self.emit("Constant", outputs=outputs, value=numpy_helper.from_array(np.array(value, dtype)))

    def real(self, first: int, axis: int = -1) -> str:
        """From the input at `first`, which its scale and its zero point follow."""
        return self.emit("DequantizeLinear", *self.inputs[first : first + 3], axis=axis)

    def bias(self, index: int) -> str:
        """It counts in steps of the product of both factors' scales."""
        given = self.inputs[index]
        return given and self.emit("Mul", self.centred(given), self.emit("Mul", self.inputs[1], self.inputs[4]))

    def centred(self, integers: str, zero: str = "") -> str:
        values = self.emit("Cast", integers, to=TensorProto.FLOAT)
        return self.emit("Sub", values, self.centred(zero)) if zero else values

    def finish(self, result: str, scale_at: int) -> None:
        scale, zero = self.inputs[scale_at : scale_at + 2]
        self.emit("QuantizeLinear" if scale else "Identity", result, scale, zero, outputs=self.node.output)


def _plain(r: _Rewrite, count: int) -> None:
    r.finish(r.like_original(r.node.op_type.removeprefix("QLinear"), *map(r.real, range(0, 3 * count, 3))), 3 * count)


def _conv(r: _Rewrite) -> None:
    r.finish(r.like_original("Conv", r.real(0), r.real(3, axis=0), r.bias(8)), 6)


def _gemm(r: _Rewrite) -> None:
    result = r.like_original("Gemm", r.real(0), r.real(3, axis=int(not r.is_set("transB"))), r.bias(6))
    if "alpha" in r.attributes:  # which scales the bias too
        r.nodes[-1].attribute.append(helper.make_attribute("beta", r.attributes["alpha"].f))
    r.finish(result, 7)


def _concat(r: _Rewrite) -> None:
    r.finish(r.like_original("Concat", *map(r.real, range(2, len(r.node.input), 3))), 0)


def _dynamic_quantize(r: _Rewrite) -> None:
    """The range is found at run time, so nothing is clipped: the values stay as they are, with a scale of one."""
    r.emit("Identity", r.inputs[0], outputs=r.node.output[:1])
    r.constant(1, np.float32, r.node.output[1:2])
    r.constant(0, np.float32, r.node.output[2:])


def _integer_product(r: _Rewrite) -> None:
    factors = (r.centred(r.inputs[index], r.inputs[index + 2]) for index in (0, 1))
    r.like_original(r.node.op_type.removesuffix("Integer"), *factors, outputs=r.node.output)


def _dynamic_lstm(r: _Rewrite) -> None:
    def weights(index: int, scale_at: int) -> str:
        by_gate = r.constant([0, -1, 1], np.int64)
        scale, zero = (r.emit("Reshape", each, by_gate) for each in r.inputs[scale_at : scale_at + 2])
        return r.emit("Mul", r.centred(r.emit("Transpose", r.inputs[index], perm=[0, 2, 1]), zero), scale)

    r.like_original("LSTM", r.inputs[0], weights(1, 8), weights(2, 10), *r.inputs[3:8], outputs=r.node.output)


def _erfc(r: _Rewrite) -> None:
    """tf2onnx leaves this in Keras's GELU."""
    r.emit("Sub", r.constant(1, np.float32), r.emit("Erf", r.inputs[0]), outputs=r.node.output)


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
REWRITES: dict[tuple[str, str], Callable[[_Rewrite], object]] = {
    ("", "ConvInteger"): _integer_product,
    ("", "DynamicQuantizeLinear"): _dynamic_quantize,
    ("", "Erfc"): _erfc,
    ("", "MatMulInteger"): _integer_product,
    ("", "QLinearConv"): _conv,
    ("", "QLinearMatMul"): lambda r: _plain(r, 2),
    (_CONTRIB, "DynamicQuantizeLSTM"): _dynamic_lstm,
    (_CONTRIB, "QGemm"): _gemm,
    (_CONTRIB, "QLinearConcat"): _concat,
    **{(_CONTRIB, f"QLinear{name}"): lambda r: _plain(r, 1) for name in _UNARY},
    **{(_CONTRIB, f"QLinear{name}"): lambda r: _plain(r, 2) for name in ("Add", "Mul")},
    **{
        (_CONTRIB, name): lambda r: r.like_original(r.node.op_type, *r.node.input, outputs=r.node.output)
        for name in ("DequantizeLinear", "QuantizeLinear")
    },
}


def with_substitutes(graph: onnx.GraphProto) -> onnx.GraphProto:
    dynamic = _dynamic_integers(graph)
    rewrites = [(node, rewrite) for node in graph.node if (rewrite := _rewrite_for(node, dynamic))]
    if not rewrites:
        return graph
    replacements = {}
    for node, rewrite in rewrites:
        rewrite(parts := _Rewrite(node))
        replacements[tuple(node.output)] = parts.nodes
    nodes = [each for node in graph.node for each in replacements.get(tuple(node.output), [node])]
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)


def _dynamic_integers(graph: onnx.GraphProto) -> set[str]:
    """The results of DynamicQuantizeLinear that only go back to real values, so that their grid does not matter."""
    kept = {name for node in graph.node if node.op_type not in _TAKE_DYNAMIC for name in node.input}
    kept.update(value.name for value in graph.output)
    quantizers = (node for node in graph.node if node.op_type == "DynamicQuantizeLinear")
    return {name for node in quantizers if kept.isdisjoint(node.output[::2]) for name in node.output[:1]}


def _rewrite_for(node: onnx.NodeProto, dynamic: set[str]) -> Callable[[_Rewrite], object] | None:
    if not any(node.output) or _Rewrite(node).is_set("channels_last"):
        return None
    is_dynamic = not dynamic.isdisjoint([*node.input[:2], *node.output])
    if node.op_type in ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger") and not is_dynamic:
        return None
    return REWRITES.get((node.domain, node.op_type))
