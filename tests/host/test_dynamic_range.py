"""Models whose values span more than one int16 scale holds."""

import numpy as np
import pytest
from onnx import TensorProto
from support.checks import assert_close, check, compiled, layer_types
from support.models import Net
from support.requirements import needs_onnxruntime

ML = "ai.onnx.ml"


def tones(net, count=24, length=256):
    """Loud and quiet ones over faint noise, as 16-bit audio, and then silence."""
    pitch, loudness = net.random.uniform(0.1, 0.6, (count, 1, 1)), np.geomspace(0.003, 0.9, count)[:, None, None]
    audio = loudness * np.sin(pitch * np.arange(length)) + 1e-3 * net.random.standard_normal((count, 1, length))
    return {"x": np.rint(np.concatenate([audio, 0 * audio[:1]]) * 2**15).astype(np.float32) / 2**15}


def power_of_parts(net, spectrum):
    real, imaginary = (net.Gather(spectrum, part, axis=3) for part in (0, 1))
    return net.Add(net.Mul(real, real), net.Pow(imaginary, 2.0))


POWERS = {
    "sum of squares": lambda net, spectrum: net.ReduceSum(net.Pow(spectrum, 2.0), [3], keepdims=0),
    "squared magnitude": lambda net, spectrum: net.Pow(net.ReduceL2(spectrum, [3], keepdims=0), 2.0),
    "magnitude": lambda net, spectrum: net.Sqrt(power_of_parts(net, spectrum)),
    "parts": power_of_parts,
}


@pytest.mark.parametrize("guard", ["Add", "Max"])
@pytest.mark.parametrize("power", POWERS)
def test_a_log_mel_spectrogram(power, guard):
    net = Net()
    spectrum = net.STFT(net.Unsqueeze(net.input(1, 256), [2]), 32, np.hanning(64), onesided=1)
    triangles = np.maximum(0, 1 - np.abs(np.arange(33)[:, None] - np.linspace(3, 29, 8)) / 3.7)
    bands = net.MatMul(POWERS[power](net, spectrum), triangles)
    check(net, net.Mul(net.Log(getattr(net, guard)(bands, 1e-10)), 4.34), data=tones(net), min_db=50, accuracy=50)


def test_a_logarithm_of_a_narrow_range_is_one_table():
    net = Net()
    y = net.dense(net.input(1, 8), 8, 8)
    assert layer_types(check(net, net.Log(net.Add(net.Mul(y, y), 1.0)))) == ["conv", "table"]


def test_rare_huge_quotients_do_not_spoil_an_angle():
    net = Net()
    x, y = net.input(1, 256), net.input(1, 256)
    data = {name: np.rint(values * 1024) / 1024 + 2.0**-11 for name, values in net.samples().items()}
    check(net, net.Atan(net.Div(y, x)), data=data, min_db=55)


def test_a_long_sum_of_faint_squares():
    net = Net()
    y = net.MatMul(net.input(1, 16), net.weights(16, 64))
    data = {"x": (net.samples(24)["x"] * np.geomspace(0.003, 1, 24)[:, None, None]).astype(np.float32)}
    check(net, net.Log(net.ReduceSumSquare(y)), data=data)


@pytest.mark.parametrize("columns", [[3, 0, 1], [0, 1, 3]])
def test_chosen_columns_keep_their_units_and_offsets(columns):
    net = Net()
    x, middles, spreads = net.input(1, 4), np.array([37, 1e5, 5e4, 1e-3]), np.array([0.02, 200, 1e4, 1e-3])
    picked = net.ArrayFeatureExtractor(x, columns, domain=ML)
    joined = net.Concat(picked, net.Log(net.Slice(x, [2], [3], [1])), axis=1)
    scaled = net.Div(net.Sub(joined, [*middles[columns], 10.8]), [*spreads[columns], 0.2])
    data = {"x": (net.samples(32)["x"] * spreads + middles).astype(np.float32)}
    check(net, net.dense(scaled, 4, 3), data=data, min_db=50)


def test_flags_and_counts_beside_measurements():
    net = Net()
    x, counts = net.input(1, 8), net.input(1, 2, dtype=np.int64)
    flags = net.Cast(net.Greater(net.Round(x), 0.5), to=TensorProto.FLOAT)
    joined = net.Concat(x, flags, net.Cast(counts, to=TensorProto.FLOAT), axis=1)
    data = net.samples(scale=2)
    check(net, net.dense(joined, 18, 4), data=data | {x: np.rint(data[x] * 64) / 64}, min_db=60)


def test_a_floor_under_a_divisor():
    net = Net()
    shares = net.Softmax(net.input(1, 8))
    check(net, net.Div(shares, net.Max(net.ReduceSum(shares), 1e-30)), min_db=55)


def test_a_gate_before_a_logarithm():
    net = Net()
    check(net, net.Log(net.Mul(net.Sigmoid(net.Mul(net.input(1, 64), 2.0)), net.Exp(net.input(1, 64)))), min_db=50)


@needs_onnxruntime("1.27", "loses the variance of values that lie far from zero")
def test_an_offset_passes_through_a_mean_and_a_minimum():
    net = Net()
    x = net.input(1, 32)
    data = {x: net.samples(scale=3)[x] + 1000}
    check(net, net.LayerNormalization(x, np.ones(32)), net.Sub(x, net.ReduceMin(x)), data=data, min_db=60)


def test_with_no_calibration_the_models_own_scaler_gives_the_ranges():
    net = Net()
    x, middles, spreads = net.input(1, 3, 16), np.array([[1e5], [22], [0]]), np.array([[200], [0.5], [1e-3]])
    y = net.conv(net.Div(net.Sub(x, middles), spreads), 3, 4, kernel=(3,), pads=[1, 1])
    assert_close(compiled(net.model(y)), data={x: (net.samples()[x] * spreads + middles).astype(np.float32)})


def test_a_padded_layer_keeps_its_weights_on_channels_that_never_move():
    net = Net()
    y = net.conv(net.Softmax(net.input(1, 4, 6, 6), axis=1), 4, 4, kernel=(3, 3), group=4, pads=[1] * 4)
    check(net, net.conv(y, 4, 3), data={"x": np.zeros((4, 1, 4, 6, 6), np.float32)})
