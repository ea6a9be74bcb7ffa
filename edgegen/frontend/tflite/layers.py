"""Layers with weights or windows. A file has its channels last, and ONNX has them first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.writer import Operand, Writer

SAME = 0  # the schema's number for this padding


def _on_channels_first(w: Writer, op_type: str, x: Operand, *others: Operand, **attributes: Any) -> str:
    return w("Transpose", w(op_type, w("Transpose", x, perm=[0, 3, 1, 2]), *others, **attributes), perm=[0, 2, 3, 1])


def _pair(op: Op, height: str, width: str) -> list[int]:
    return [op.option(height, 1), op.option(width, 1)]


def _pads(op: Op, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]) -> list[int]:
    """As ONNX lists them. An odd pixel goes at the end."""
    totals = [span - 1 - (size - 1) % stride for size, span, stride in zip(sizes, spans, strides, strict=True)]
    totals = [max(total, 0) if op.option("Padding") == SAME else 0 for total in totals]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


@converts("CONV_2D", "DEPTHWISE_CONV_2D", limits="constant weights")
def convolution(w: Writer, op: Op) -> str:
    x, shape = op.shaped(w, 0)
    weights = op.constant(1, "weights").transpose((0, 3, 1, 2) if op.file.kind == "CONV_2D" else (3, 0, 1, 2))
    strides, dilations = _pair(op, "StrideH", "StrideW"), _pair(op, "DilationHFactor", "DilationWFactor")
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(weights.shape[2:], dilations, strict=True)]
    window = {"strides": strides, "dilations": dilations, "pads": _pads(op, shape[1:3], spans, strides)}
    bias = [op[2]] if op.has(2) else []
    y = _on_channels_first(w, "Conv", x, weights, *bias, group=shape[3] // weights.shape[1], **window)
    return op.activated(w, y)


@converts("TRANSPOSE_CONV", limits="constant weights")
def transposed_convolution(w: Writer, op: Op) -> str:
    (x, shape), weights = op.shaped(w, 2), op.constant(1, "weights").transpose(3, 0, 1, 2)
    sizes, strides = np.array(op.file.outputs[0].shape[1:3]), np.array(_pair(op, "StrideH", "StrideW"))
    before = _pads(op, sizes.tolist(), weights.shape[2:], strides.tolist())[:2]
    after = (np.array(shape[1:3]) - 1) * strides + weights.shape[2:] - before - sizes
    window = {"pads": [*before, *np.maximum(after, 0).tolist()], "output_padding": np.maximum(-after, 0).tolist()}
    bias = [op[3]] if op.has(3) else []
    y = _on_channels_first(w, "ConvTranspose", x, weights, *bias, strides=strides.tolist(), **window)
    return op.activated(w, y)


@converts("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D", keeps_range=True)
def pool(w: Writer, op: Op) -> str:
    x, shape = op.shaped(w, 0)
    kernel, strides = _pair(op, "FilterHeight", "FilterWidth"), _pair(op, "StrideH", "StrideW")
    window = {"kernel_shape": kernel, "strides": strides, "pads": _pads(op, shape[1:3], kernel, strides)}
    if op.file.kind == "L2_POOL_2D":
        return op.activated(w, w("Sqrt", _on_channels_first(w, "AveragePool", w("Mul", x, x), **window)))
    op_type = "MaxPool" if op.file.kind == "MAX_POOL_2D" else "AveragePool"
    return op.activated(w, _on_channels_first(w, op_type, x, **window))


@converts("FULLY_CONNECTED", limits="weights that are not shuffled")
def fully_connected(w: Writer, op: Op) -> str:
    if op.option("WeightsFormat"):
        raise ValueError("its weights are shuffled")
    filters, terms = op.tensor(1).shape
    y = w("Gemm", w("Reshape", op[0], [-1, terms]), op[1], *([op[2]] if op.has(2) else []), transB=1)
    y = op.activated(w, y)
    return w("Reshape", y, [*op.tensor(0).shape[:-1], filters]) if op.option("KeepNumDims") else y


@converts("BATCH_MATMUL")
def batch_matmul(w: Writer, op: Op) -> str:
    def operand(index: int, option: str) -> Operand:
        *batch, rows, columns = range(len(op.tensor(index).shape))
        return w("Transpose", op[index], perm=[*batch, columns, rows]) if op.option(option) else op[index]

    return w("MatMul", operand(0, "AdjX"), operand(1, "AdjY"))


@converts("RESIZE_BILINEAR", limits="a constant size", keeps_range=True)
def resize_bilinear(w: Writer, op: Op) -> str:
    (x, shape), size = op.shaped(w, 0), op.constant(1, "size").ravel().tolist()
    centres = "half_pixel" if op.option("HalfPixelCenters") else "asymmetric"
    mode = {"coordinate_transformation_mode": "align_corners" if op.option("AlignCorners") else centres}
    return _on_channels_first(w, "Resize", x, "", "", [shape[0], shape[3], *size], mode="linear", **mode)


@converts("RESIZE_NEAREST_NEIGHBOR", limits="a constant size", keeps_range=True)
def resize_nearest(w: Writer, op: Op) -> str:
    x, shape = op.shaped(w, 0)
    for axis, size in zip((1, 2), op.file.outputs[0].shape[1:3], strict=True):
        corners = int(op.option("AlignCorners") and size > 1)
        scale = np.float32(shape[axis] - corners) / np.float32(size - corners)
        at = (np.arange(size, dtype=np.float32) + np.float32(op.option("HalfPixelCenters") / 2)) * scale
        nearest = np.floor(at + op.option("AlignCorners") / 2).clip(0, shape[axis] - 1)
        x = w("Gather", x, nearest.astype(np.int64), axis=axis)
    return x


@converts("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", keeps_range=True)
def depth_and_space(w: Writer, op: Op) -> str:
    op_type = "SpaceToDepth" if op.file.kind == "SPACE_TO_DEPTH" else "DepthToSpace"
    return _on_channels_first(w, op_type, op[0], blocksize=op.option("BlockSize"))
