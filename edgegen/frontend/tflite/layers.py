"""Layers with weights or windows. A file has its channels last, and ONNX has them first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgegen.frontend.builder import check_size
from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.tflite.dilations import BLOCKS, CROPS, PADDING
from edgegen.frontend.tflite.indexing import FAR
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.tflite.shapes import spread
from edgegen.frontend.writer import Operand

SAME = 0  # the schema's number for this padding
_WEIGHT_ORDERS = {
    "CONV_2D": [0, 3, 1, 2],
    "DEPTHWISE_CONV_2D": [3, 0, 1, 2],
    "TRANSPOSE_CONV": [3, 0, 1, 2],
    "CONV_3D": [4, 3, 0, 1, 2],
    "CONV_3D_TRANSPOSE": [3, 4, 0, 1, 2],
}


def _on_channels_first(w: Tracer, op_type: str, x: Operand, *others: Operand, **attributes: Any) -> str:
    _, *spatial, channels = range(len(w.shape(x)))
    y = w(op_type, w("Transpose", x, perm=[0, channels, *spatial]), *others, **attributes)
    return w("Transpose", y, perm=[0, *(axis + 1 for axis in spatial), 1])


def _by_axis(op: Op, option: str) -> list[int]:
    """Such as the strides, for `Stride{}`."""
    return [op.option(option.format(axis), 1) for axis in ("DHW" if "3D" in op.file.kind else "HW")]


def _pads(op: Op, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]) -> list[int]:
    """As ONNX lists them. An odd pixel goes at the end."""
    totals = [span - 1 - (size - 1) % stride for size, span, stride in zip(sizes, spans, strides, strict=True)]
    totals = [max(total, 0) if op.option("Padding") == SAME else 0 for total in totals]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _weights(w: Tracer, op: Op) -> Operand:
    """With ONNX's order of axes."""
    weights, order = op[1], _WEIGHT_ORDERS[op.file.kind]
    return weights.transpose(order) if isinstance(weights, np.ndarray) else w("Transpose", weights, perm=order)


def _spans(taps: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]


@converts("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D")
def convolution(w: Tracer, op: Op) -> str:
    weights, bias = _weights(w, op), [op[2]] if op.has(2) else []
    (_, *sizes, channels), (_, group_channels, *taps) = op.shape(0), w.shape(weights)
    if op.has(BLOCKS):
        return op.activated(w, _dilated(w, op, weights, *bias, group=channels // group_channels))
    strides, dilations = _by_axis(op, "Stride{}"), _by_axis(op, "Dilation{}Factor")
    window = {"strides": strides, "dilations": dilations, "pads": _pads(op, sizes, _spans(taps, dilations), strides)}
    return op.activated(
        w, _on_channels_first(w, "Conv", op[0], weights, *bias, group=channels // group_channels, **window)
    )


def _dilated(w: Tracer, op: Op, weights: Operand, *bias: Operand, group: int) -> str:
    """A convolution that `with_dilations_fused` has made. To crop its result is to pad its input less."""
    x, dilations = op[0], op.constant(BLOCKS, "blocks").tolist()
    pads = (op.constant(PADDING, "padding") - op.constant(CROPS, "crops")).T.ravel()
    if (pads < 0).any():
        x = w("Pad", x, np.minimum(pads, 0).tolist(), "", list(range(1, len(dilations) + 1)))
    if len(dilations) == 1:
        weights = w.folded(w("Reshape", weights, [0, 0, -1]))
    window = {"dilations": dilations, "pads": np.maximum(pads, 0).tolist()}
    return _on_channels_first(w, "Conv", x, weights, *bias, group=group, **window)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", limits="a constant size")
def transposed_convolution(w: Tracer, op: Op) -> str:
    """The full result is cut, or filled up, to the size that its first operand asks for."""
    weights, bias = _weights(w, op), [op[3]] if op.has(3) else []
    sizes, taps = op.constant(0, "size")[1:-1].tolist(), w.shape(weights)[2:]
    strides, dilations = _by_axis(op, "Stride{}"), _by_axis(op, "Dilation{}Factor")
    spans = np.array(_spans(taps, dilations))
    before = np.array(_pads(op, sizes, spans.tolist(), strides)[: len(sizes)])
    after = (np.array(op.shape(2)[1:-1]) - 1) * strides + spans - before - sizes
    if op.file.kind == "TRANSPOSE_CONV":
        cuts = {"pads": [*before.tolist(), *after.clip(0).tolist()], "output_padding": (-after).clip(0).tolist()}
        return op.activated(w, _on_channels_first(w, "ConvTranspose", op[2], weights, *bias, strides=strides, **cuts))
    # In 3-D it is a plain convolution of the input with zeros between, by the mirrored weights.
    pads = [*(spans - 1 - before).tolist(), *(spans - 1 - after).tolist()]
    mirrored = w("Slice", weights, [-1] * 3, [-FAR] * 3, [2, 3, 4], [-1] * 3)
    x = spread(w, op[2], [1, *strides], 0.0)
    return op.activated(w, _on_channels_first(w, "Conv", x, mirrored, *bias, dilations=dilations, pads=pads))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(w: Tracer, op: Op) -> str:
    """ONNX divides alpha by the size, and TensorFlow does not."""
    size = 2 * op.option("Radius") + 1
    settings = {"alpha": op.option("Alpha") * size, "beta": op.option("Beta"), "bias": op.option("Bias")}
    return _on_channels_first(w, "LRN", op[0], size=size, **settings)


@converts("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D", keeps_range=True)
def pool(w: Tracer, op: Op) -> str:
    x, shape = op[0], op.shape(0)
    kernel, strides = [op.option("FilterHeight", 1), op.option("FilterWidth", 1)], _by_axis(op, "Stride{}")
    window = {"kernel_shape": kernel, "strides": strides, "pads": _pads(op, shape[1:3], kernel, strides)}
    if op.file.kind == "L2_POOL_2D":
        return op.activated(w, w("Sqrt", _on_channels_first(w, "AveragePool", w("Mul", x, x), **window)))
    op_type = "MaxPool" if op.file.kind == "MAX_POOL_2D" else "AveragePool"
    return op.activated(w, _on_channels_first(w, op_type, x, **window))


@converts("FULLY_CONNECTED", limits="weights that are not shuffled")
def fully_connected(w: Tracer, op: Op) -> str:
    if op.option("WeightsFormat"):
        raise ValueError("its weights are shuffled")
    filters, terms = op.shape(1)
    y = w("Gemm", w("Reshape", op[0], [-1, terms]), op[1], *([op[2]] if op.has(2) else []), transB=1)
    y = op.activated(w, y)
    return w("Reshape", y, [*op.shape(0)[:-1], filters]) if op.option("KeepNumDims") else y


@converts("BATCH_MATMUL")
def batch_matmul(w: Tracer, op: Op) -> str:
    def operand(index: int, option: str) -> Operand:
        *batch, rows, columns = range(len(op.shape(index)))
        return w("Transpose", op[index], perm=[*batch, columns, rows]) if op.option(option) else op[index]

    return w("MatMul", operand(0, "AdjX"), operand(1, "AdjY"))


@converts("RESIZE_BILINEAR", limits="a constant size", keeps_range=True)
def resize_bilinear(w: Tracer, op: Op) -> str:
    x, shape, size = op[0], op.shape(0), op.constant(1, "size").ravel().tolist()
    centres = "half_pixel" if op.option("HalfPixelCenters") else "asymmetric"
    mode = {"coordinate_transformation_mode": "align_corners" if op.option("AlignCorners") else centres}
    return _on_channels_first(w, "Resize", x, "", "", [shape[0], shape[3], *size], mode="linear", **mode)


@converts("RESIZE_NEAREST_NEIGHBOR", limits="a constant size", keeps_range=True)
def resize_nearest(w: Tracer, op: Op) -> Operand:
    x, shape = op[0], op.shape(0)
    for axis, size in zip((1, 2), op.constant(1, "size").ravel().tolist(), strict=True):
        check_size(w.stem, (size,))
        corners = int(op.option("AlignCorners") and size > 1)
        scale = np.float32(shape[axis] - corners) / np.float32(size - corners)
        at = (np.arange(size, dtype=np.float32) + np.float32(op.option("HalfPixelCenters") / 2)) * scale
        nearest = np.floor(at + op.option("AlignCorners") / 2).clip(0, shape[axis] - 1)
        x = w("Gather", x, nearest.astype(np.int64), axis=axis)
    return x


@converts("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", keeps_range=True)
def depth_and_space(w: Tracer, op: Op) -> str:
    op_type = "SpaceToDepth" if op.file.kind == "SPACE_TO_DEPTH" else "DepthToSpace"
    return _on_channels_first(w, op_type, op[0], blocksize=op.option("BlockSize"))
