"""The integer operators that onnxruntime's quantizers write. Its own results carry the noise of 8 bits."""

import numpy as np
import pytest
from onnx import TensorProto
from support.checks import check, compiled, layer_types
from support.models import Net

from edgegen.errors import EdgegenError

CONTRIB = "com.microsoft"
GRID = (1 / 40, np.uint8(120))  # the scale and the zero point of every activation
EIGHT_BIT_DB = 27


def byte_weights(net, *shape, axis):
    """With their scales and zero points. Of 7 bits, since onnxruntime's sums of full bytes saturate on some CPUs."""
    scales = net.random.uniform(0.5, 1, shape[axis]) / 40 / (np.prod(shape) / shape[axis]) ** 0.5
    return net.random.integers(-63, 64, shape).astype(np.int8), scales, np.zeros(shape[axis], np.int8)


def test_static_quantization():
    net = Net(opset=12)

    def contrib(op_type, *inputs, **attributes):
        return getattr(net, op_type)(*inputs, domain=CONTRIB, **attributes), *GRID

    x = net.QuantizeLinear(net.input(1, 3, 6, 6), *GRID), *GRID
    bias = net.random.integers(-900, 900, 3).astype(np.int32)
    y = net.QLinearConv(*x, *byte_weights(net, 3, 3, 3, 3, axis=0), *GRID, bias, pads=[1] * 4), *GRID
    y = contrib("QLinearConcat", *GRID, *contrib("QLinearAdd", *x, *y, *GRID), *y, axis=1)
    y = contrib("QLinearLeakyRelu", *y, *GRID, alpha=0.3)
    y = net.Flatten(y[0]), *GRID
    scores = contrib("QGemm", *y, *byte_weights(net, 3, 216, axis=0), bias, *GRID, transB=1, alpha=0.5)
    features = net.QLinearMatMul(*y, *byte_weights(net, 216, 5, axis=1), *GRID), *GRID
    check(net, *(net.DequantizeLinear(*each) for each in (scores, features)), min_db=EIGHT_BIT_DB)


def test_dynamic_quantization_leaves_only_the_layer_with_its_bytes():
    net = Net(opset=13)
    x, scale, zero = net.DynamicQuantizeLinear(net.input(1, 32), outputs=3)
    weights, scales, zeros = byte_weights(net, 32, 8, axis=1)
    sums = net.Cast(net.MatMulInteger(x, weights, zero, zeros), to=TensorProto.FLOAT)
    compilation = check(net, net.Mul(sums, net.Mul(scale, scales)), min_db=EIGHT_BIT_DB)
    assert layer_types(compilation) == ["conv", "sum"]  # the sum applies the weights' scales
    assert compilation.program.plan.layers[0].layer.node.op.encoding.is_narrow


def test_a_dynamically_quantized_lstm():
    net = Net(opset=13)
    (w, *w_grid), (r, *r_grid) = (byte_weights(net, 1, size, 16, axis=2) for size in (6, 4))
    grids = [each[None] for each in (*w_grid, *r_grid)]
    y = net.DynamicQuantizeLSTM(net.input(5, 1, 6), w, r, *[""] * 5, *grids, hidden_size=4, domain=CONTRIB)
    check(net, net.Cast(y, to=TensorProto.FLOAT), min_db=EIGHT_BIT_DB)


def test_dynamic_integers_are_not_passed_off_as_an_output():
    net = Net(opset=13)
    with pytest.raises(EdgegenError, match="DynamicQuantizeLinear"):
        compiled(net.model(net.DynamicQuantizeLinear(net.input(1, 8), outputs=3)[0]))


def test_sums_of_bytes_are_not_passed_off_as_exact():
    net = Net(opset=13)
    x, _, zero = net.DynamicQuantizeLinear(net.input(1, 8), outputs=3)
    with pytest.raises(EdgegenError, match="MatMulInteger"):
        compiled(net.model(net.MatMulInteger(x, np.ones((8, 2), np.int8), zero)))


def test_a_dynamic_pair_is_nothing():
    net = Net(opset=13)
    x = net.DequantizeLinear(*net.DynamicQuantizeLinear(net.input(1, 32), outputs=3))
    assert layer_types(check(net, net.dense(x, 32, 4), min_db=EIGHT_BIT_DB)) == ["conv"]
