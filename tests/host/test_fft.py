"""Fourier transforms: their accuracy, their kernels, and the ways in which exports spell them."""

import numpy as np
import pytest
from support.checks import check, compiled, layer_types, summary_of
from support.models import Net
from support.requirements import needs_onnxruntime
from support.spectra import hann, triangles

from edgegen.graph import WIDE_BITS, Format, Window, WindowAxis
from edgegen.primitives import Fourier, IntMagnitude, Magnitude, Need, Site
from edgegen.primitives.magnitude import long_root
from edgegen.quantize.accuracy import sqnr_db

PCM = Format.of(15, 15)


def quantized(op, format):
    return op.quantize(Site(None, [], None, Need(), [format]))


TRANSFORMS = {
    "512": Fourier(512, hann(480), 257),
    "400": Fourier(400, hann(400), 201),
    "480, few bins": Fourier(480, np.ones(480), 100),
    "odd": Fourier(225, hann(225), 113),
    "both sides": Fourier(64, -hann(50), 64),
    "complex": Fourier(360, np.ones(360), 360, is_complex=True),
    "inverse": Fourier(250, np.full(250, 1 / 250), 250, is_complex=True, is_inverse=True),
    "emphasised": Fourier(512, hann(400), 257, removes_mean=True, emphasis=0.97),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize(("dbfs", "least_db"), [(-15, 84), (-50, 64)])
def test_loud_and_quiet_noise_stay_accurate(name, dbfs, least_db):
    op = TRANSFORMS[name]
    x = PCM.encode(np.random.default_rng(0).normal(0, 10 ** (dbfs / 20), (4, 1, 1, 1, len(op.taper) * op.parts)))
    integer_op, format = quantized(op, PCM)
    assert sqnr_db(op.evaluate(x * PCM.scale), integer_op.evaluate(x) * format.scale) > least_db


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("format", [PCM, Format.of(3, WIDE_BITS)], ids=["int16", "int32"])
def test_the_worst_input_for_each_bin_stays_in_range(name, format):
    op = TRANSFORMS[name]
    format = PCM if op.filters_frames else format
    values = len(op.taper) * op.parts
    signs = op.evaluate(np.eye(values).reshape(-1, 1, 1, 1, values)).reshape(values, -1).T > 0
    worst = np.where(np.concatenate([signs, ~signs]), format.high, format.low).reshape(-1, 1, 1, 1, values)
    integer_op, result = quantized(op, format)
    assert 1 << WIDE_BITS - 4 < np.abs(integer_op.evaluate(worst)).max() <= result.high


@pytest.mark.parametrize(
    ("op", "channels"),
    [
        (Fourier(16, hann(12), 9, Window(WindowAxis(12, 5)), removes_mean=True, emphasis=0.9), 1),
        (Fourier(20, hann(20), 20, Window(WindowAxis(20, 7)), is_complex=True, is_inverse=True), 2),
        (Magnitude(), 6),
        (Magnitude(np.array([[1, 2, 0], [0, 0.5, 3]])), 6),
    ],
)
def test_backward_accounts_for_the_change_in_the_result(op, channels):
    random = np.random.default_rng(0)
    exact, ours = random.normal(size=(2, 3, 1, 40, 1, channels))
    change = op.evaluate(ours) - op.evaluate(exact)
    gradient = random.normal(size=change.shape)
    assert (op.backward(gradient, [exact], [ours])[0] * (ours - exact)).sum() == pytest.approx(
        (gradient * change).sum()
    )


def test_a_root_keeps_its_bits_at_every_size():
    powers = np.concatenate([np.arange(300), np.geomspace(300, 2**60 - 1000, 5000).astype(np.int64)])
    assert (np.abs(long_root(powers) - np.sqrt(powers)) <= 0.51 + np.sqrt(powers) * 2**-15).all()
    assert IntMagnitude().evaluate(np.array([-(1 << 30), -(1 << 30)])) < 1 << 30


def basis(length, points=None):
    """Cosines and sines, each [bins, points]."""
    angles = 2 * np.pi * np.outer(np.arange(length // 2 + 1), np.arange(points or length)) / length
    return np.cos(angles) * hann(points or length), -np.sin(angles) * hann(points or length)


def one_convolution(net):
    both = net.Conv(net.input(1, 1, 400), np.concatenate(basis(128))[:, None], strides=[64], pads=[64, 64])
    re, im = net.Split(both, outputs=2, axis=1, num_outputs=2)
    return net.Sqrt(net.Add(net.Pow(re, 2.0), net.Pow(im, 2.0)))


def two_convolutions(net):
    x, (cos, sin) = net.input(1, 1, 400), basis(128, 25)
    re, im = (net.Conv(x, weights[:, None], strides=[50]) for weights in (cos, -sin))
    return net.Log(net.Add(net.Add(net.Mul(re, re), net.Mul(im, im)), 1e-3))


def two_matrices(net):
    x = net.input(1, 3, 120)
    re, im = (net.Unsqueeze(net.MatMul(x, weights.T), np.array([3])) for weights in basis(120))
    return net.ReduceL2(net.Concat(re, im, axis=3), np.array([3]), keepdims=0)


@pytest.mark.parametrize("spelling", [one_convolution, two_convolutions, two_matrices])
def test_weights_that_are_a_fourier_basis_become_one_fft(spelling):
    net = Net()
    layers = layer_types(check(net, spelling(net), min_db=60))
    assert not {"conv", "gather", "product"} & set(layers)
    assert sum(name in ("fft", "spectrogram") for name in layers) == 1


def test_a_shuffled_basis_keeps_its_order_signs_and_bias():
    net = Net()
    weights = net.random.permutation(np.concatenate(basis(96))) * net.random.choice([-1, 1], (98, 1))
    y = net.Relu(net.Gemm(net.input(2, 96), weights, net.weights(98), transB=1))
    assert "conv" not in layer_types(check(net, y, min_db=60))


def test_a_basis_that_training_has_moved_stays_a_matrix():
    net = Net()
    weights = np.concatenate(basis(96)) + net.random.normal(0, 1e-3, (98, 96))
    assert layer_types(check(net, net.MatMul(net.input(1, 96), weights.T))) == ["conv"]


@pytest.mark.parametrize(("length", "warning"), [(154, "A length such as 160"), (14, None), (160, None)])
def test_a_large_transform_with_no_fft_gets_a_warning(length, warning):
    net = Net(opset=19)
    y = net.DFT(net.input(1, length, 1), axis=1, onesided=1)
    warnings = summary_of(compiled(net.model(y), net.samples()))["warnings"]
    assert [warning in each for each in warnings if "Fourier" in each] == ([True] if warning else [])


@needs_onnxruntime("1.31", "is wrong on the STFT of these complex signals")
@pytest.mark.parametrize("options", [{"weights": "int8"}, {"target": "host"}, {"target": "portable", "ram": 9000}])
def test_batches_and_complex_signals_under_other_options(options):
    net = Net(opset=19)
    spectra = net.STFT(net.input(2, 300, 2), np.array(50), hann(200), np.array(200), onesided=0)
    magnitudes = net.ReduceL2(spectra, np.array([3]), keepdims=0)
    y = net.Log(net.MatMul(magnitudes, triangles(200, 120)))
    assert layer_types(check(net, y, min_db=45, **options))[:2] == ["spectrogram", "conv"]
