"""The integer operators of onnxruntime's quantizers, as float ones between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.ordering import names_read
from edgegen.frontend.registry import axis_in
from edgegen.frontend.substitutes.attention import self_attention
from edgegen.frontend.substitutes.fused import WINDOW, normalized_embeddings
from edgegen.frontend.substitutes.rewrite import Rewrite, substitutes
from edgegen.frontend.writer import Operand
from edgegen.graph import Array

_ON_BARE_INTEGERS = ("ConvInteger", "MatMulInteger")
_TAKE_DYNAMIC = (*_ON_BARE_INTEGERS, "DequantizeLinear", "MatMulIntegerToFloat", "QAttention")
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.0910500]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.5626170, 0.7229568, 1]
_CODE_BOOKS = {0: [*_FP4, *-_FP4], 1: [*_NF4_BELOW, 0, *_NF4_ABOVE]}  # by MatMulBnb4's quant_type


def unsubstituted(graph: onnx.GraphProto) -> set[str]:
    """The outputs of the nodes whose substitutes would be wrong in this graph.

    DynamicQuantizeLinear's leaves real values in place of integers, and a product's sums are not exact. So in both
    cases the integers must only go back to real values.
    """

    def read_unless(is_harmless: Callable[[onnx.NodeProto], bool]) -> set[str]:
        readers = (node for node in graph.node if not is_harmless(node))
        return {value.name for value in graph.output}.union(*map(names_read, readers))

    kept = read_unless(lambda node: node.op_type in _TAKE_DYNAMIC)
    quantizers = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    found = {name for node in quantizers if not kept.isdisjoint(node.output[::2]) for name in node.output}
    products = {name for node in graph.node if node.op_type in _ON_BARE_INTEGERS for name in node.output}
    return found | products & read_unless(_makes_real)


def _makes_real(node: onnx.NodeProto) -> bool:
    """Older quantizers add the bias before they cast."""
    targets = [attribute.i for attribute in node.attribute if attribute.name == "to"]
    return node.op_type == "Add" or (node.op_type == "Cast" and targets in ([TensorProto.FLOAT], [TensorProto.FLOAT16]))


def _real(r: Rewrite, first: int, axis: int = -1) -> str:
    """From the input at `first`, which its scale and its zero point follow."""
    return r("DequantizeLinear", r[first], r[first + 1], r[first + 2], axis=axis)


def _quantized(r: Rewrite, result: str, scale_at: int) -> str:
    """With no zero point, the type is that of the first input."""
    if not r[scale_at]:
        return result
    return r("QuantizeLinear", result, r[scale_at], r[scale_at + 1] or r("CastLike", 0.0, r[0]))


def _centred(r: Rewrite, integers: str, zero: str = "") -> str:
    values = r("Cast", integers, to=TensorProto.FLOAT)
    return r("Sub", values, _centred(r, zero)) if zero else values


def _bias(r: Rewrite, index: int) -> str:
    """It counts in steps of the product of both factors' scales."""
    return r[index] and r("Mul", _centred(r, r[index]), r("Mul", r[1], r[4]))


def _on_channels_first(r: Rewrite, x: str, is_last: bool, layer: Callable[[str], str]) -> str:
    if not is_last:
        return layer(x)
    spatial = list(range(1, len(r.shape(0)) - 1))
    result = layer(r("Transpose", x, perm=[0, len(spatial) + 1, *spatial]))
    return r("Transpose", result, perm=[0, *(axis + 1 for axis in spatial), 1])


@substitutes("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")
def unary(r: Rewrite) -> str:
    def layer(x: str) -> str:
        settings = r.only("alpha", "ceil_mode", "count_include_pad", *WINDOW)
        return r(r.node.op_type.removeprefix("QLinear"), x, **settings)

    return _quantized(r, _on_channels_first(r, _real(r, 0), r.attribute("channels_last", 0), layer), 3)


@substitutes("NhwcMaxPool")
def max_pool(r: Rewrite) -> str:
    return _on_channels_first(r, r[0], True, lambda x: r("MaxPool", x, **r.only("ceil_mode", *WINDOW)))


@substitutes("QLinearSoftmax")
def softmax(r: Rewrite) -> str:
    x, axis = _real(r, 0), r.attribute("axis", -1)
    if r.attribute("opset") >= 13:
        return _quantized(r, r("Softmax", x, axis=axis), 3)
    return _quantized(r, r("Reshape", r("Softmax", r("Flatten", x, axis=axis)), r.shape(0)), 3)


@substitutes("QLinearAdd", "QLinearMul")
@substitutes("QLinearMatMul", domain="")
def binary(r: Rewrite) -> str:
    return _quantized(r, r(r.node.op_type.removeprefix("QLinear"), _real(r, 0, axis=-2), _real(r, 3)), 6)


@substitutes("QLinearWhere")
def where(r: Rewrite) -> str:
    return _quantized(r, r("Where", r[0], _real(r, 1), _real(r, 4)), 7)


@substitutes("QLinearConcat")
def concat(r: Rewrite) -> str:
    pieces = (_real(r, first) for first in range(2, len(r.node.input), 3))
    return _quantized(r, r("Concat", *pieces, axis=r.attribute("axis")), 0)


@substitutes("QLinearConv")
@substitutes("QLinearConv", domain="")
def conv(r: Rewrite) -> str:
    def layer(x: str) -> str:
        return r("Conv", x, _real(r, 3, axis=0), _bias(r, 8), **r.only("group", *WINDOW))

    return _quantized(r, _on_channels_first(r, _real(r, 0), r.attribute("channels_last", 0), layer), 6)


@substitutes("QGemm")
def gemm(r: Rewrite) -> str:
    alpha, weights = r.attribute("alpha", 1.0), _real(r, 3, axis=0 if r.attribute("transB", 0) else 1)
    result = r("Gemm", _real(r, 0), weights, _bias(r, 6), alpha=alpha, beta=alpha, **r.only("transA", "transB"))
    return _quantized(r, result, 7)


@substitutes("DynamicQuantizeLinear", domain="")
def dynamic_quantize(r: Rewrite) -> list[Operand]:
    """The range is found at run time, so nothing is clipped: the values stay as they are, with a scale of one."""
    return [r[0], 1.0, 0.0]


@substitutes(*_ON_BARE_INTEGERS, domain="")
def integer_product(r: Rewrite) -> str:
    is_conv = r.node.op_type == "ConvInteger"
    right = r("DequantizeLinear", r[1], 1.0, r[3], axis=0 if is_conv else -1)
    return r("Conv" if is_conv else "MatMul", _centred(r, r[0], r[2]), right, **r.only("group", *WINDOW))


@substitutes("MatMulIntegerToFloat")
def integer_matmul_to_float(r: Rewrite) -> str:
    left, right = (r("DequantizeLinear", r[index], 1.0, r[4 + index], axis=-1) for index in (0, 1))
    return r.plus(r("Mul", r("MatMul", left, right), r("Mul", r[2], r[3])), r[6])


@substitutes("DynamicQuantizeMatMul")
def dynamic_matmul(r: Rewrite) -> str:
    return r.plus(r("MatMul", r[0], _real(r, 1)), r[4])


@substitutes("DynamicQuantizeLSTM")
def dynamic_lstm(r: Rewrite) -> list[str]:
    def weights(index: int, scale_at: int) -> str:
        scale, zero = (r("Reshape", r[at], [0, -1, 1]) for at in (scale_at, scale_at + 1))
        return r("Mul", _centred(r, r("Transpose", r[index], perm=[0, 2, 1]), zero), scale)

    return r.several(3, "LSTM", r[0], weights(1, 8), weights(2, 10), *(r[at] for at in range(3, 8)), **r.attributes)


@substitutes("QAttention")
def attention(r: Rewrite) -> list[str]:
    x, weights = r("DequantizeLinear", r[0], r[3], r[6]), r("DequantizeLinear", r[1], r[4], r[7])
    return self_attention(r, x, weights, mask=5, past=8)


@substitutes("QEmbedLayerNormalization")
def embed_layer_normalization(r: Rewrite) -> list[Operand]:
    return normalized_embeddings(
        r, [r[at] and r("DequantizeLinear", r[at], r[at + 6], r[at + 11]) for at in range(2, 7)]
    )


@substitutes("MatMulNBits")
def matmul_in_blocks(r: Rewrite) -> str:
    r.refuse_if_set("weight_prepacked")
    outputs, inputs, block, bits = r.attribute("N"), r.attribute("K"), r.attribute("block_size"), r.attribute("bits", 4)
    levels = _unpacked(r.constant(1, "weights").reshape(outputs, -1), bits)[:, :inputs]
    scales = r.constant(2, "scales").reshape(outputs, -1)
    zeros = r.constant(3, "zero points").reshape(outputs, -1) if r[3] else np.full(scales.shape, 1 << bits - 1)
    zeros = _unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros
    blocks = r.constant(4, "groups")[:inputs] if r[4] else np.arange(levels.shape[1]) // block
    weights = r("DequantizeLinear", levels, scales[:, blocks], zeros[:, blocks], axis=1, block_size=1)
    return r.plus(r("MatMul", r[0], r("Transpose", weights)), r[5])


@substitutes("MatMulBnb4")
def matmul_by_code_book(r: Rewrite) -> str:
    """A weight is one of sixteen uneven levels, times the largest of its block. A byte's high half is first."""
    shape, book = (r.attribute("N"), r.attribute("K")), _CODE_BOOKS[r.attribute("quant_type")]
    codes = _unpacked(r.constant(1, "weights").reshape(-1, 1), 4)[:, ::-1].reshape(-1)[: shape[0] * shape[1]]
    peaks = r.constant(2, "scales")[np.arange(codes.size) // r.attribute("block_size")]
    weights = (np.take(book, codes) * peaks).astype(peaks.dtype).reshape(shape)
    return r("MatMul", r[0], weights.T if r.attribute("transB", 1) else weights)


@substitutes("GatherBlockQuantized")
def gather_in_blocks(r: Rewrite) -> str:
    levels, scales, bits = r.constant(0, "table"), r.constant(2, "scales"), r.attribute("bits", 4)
    zeros = r.constant(3, "zero points") if r[3] else np.zeros(scales.shape, levels.dtype)
    axis = axis_in(r.attribute("quantize_axis", 1), levels.ndim)
    if levels.dtype == np.uint8:
        levels = _unpacked(levels, bits)
        zeros = _unpacked(zeros, bits) if r[3] else np.full(scales.shape, 1 << bits - 1, np.uint8)
    block = r.attribute("block_size", 128) or levels.shape[axis]
    table = r("DequantizeLinear", levels, scales, zeros, axis=axis, block_size=block)
    return r("Gather", table, r[1], axis=r.attribute("gather_axis", 0))


def _unpacked(packed: Array, bits: int) -> Array:
    """Each byte along the last axis holds several integers, the first in its lowest bits."""
    if bits not in (2, 4, 8):
        raise Unsupported(f"its weights have {bits} bits, and only 2, 4 and 8 are supported")
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(fields.reshape(*packed.shape[:-1], -1))
