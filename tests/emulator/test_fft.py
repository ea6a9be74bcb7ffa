"""Fourier transforms: their accuracy, their kernels, and the ways in which exports spell them."""

from dataclasses import dataclass

import numpy as np
import pytest
from support.checks import assert_bit_exact, assert_close, check, layer_types, summary_of
from support.layers import compiled_side_by_side
from support.models import Net
from support.spectra import hann, triangles

CORES = ("host", "cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55")


@dataclass(frozen=True)
class Dft:
    points: int
    length: int
    parts: int = 1
    onesided: int = 0
    inverse: int = 0
    is_wide: bool = False

    def add_to(self, net):
        x = net.input(2, self.points, self.parts)
        x = net.Mul(x, x) if self.is_wide else x
        return net.DFT(x, np.array(self.length), axis=1, onesided=self.onesided, inverse=self.inverse)


@dataclass(frozen=True)
class Bands:
    """A spectrogram with a filter bank over its lowest `bins`."""

    length: int
    hop: int
    bins: int
    power: int

    def add_to(self, net):
        x = net.input(1, self.length + 2 * self.hop, 1)
        spectrum = net.STFT(x, np.array(self.hop), hann(self.length), np.array(self.length), onesided=1)
        values = net.Pow(net.ReduceL2(spectrum, np.array([3]), keepdims=0), float(self.power))
        return net.Log(net.Add(net.MatMul(values, triangles(self.length // 2 + 1, self.bins)), 1e-6))


def test_every_kernel_equals_the_reference():
    real = [Dft(n, n, onesided=1) for n in (16, 18, 30, 45, 100, 128, 480, 2048)]
    padded = [Dft(37, 64, onesided=1), Dft(50, 96), Dft(20, 32, parts=2), Dft(70, 64, onesided=1, is_wide=True)]
    others = [Dft(60, 60, 2), Dft(64, 64, 2, inverse=1, is_wide=True), Dft(48, 48, inverse=1)]
    bands = [Bands(256, 101, 64, 1), Bands(400, 160, 150, 2), Bands(128, 64, 64, 2), Bands(128, 64, 51, 1)]
    compilation = compiled_side_by_side([*real, *padded, *others, *bands])
    assert layer_types(compilation).count("conv") == 2
    assert_close(compilation, min_db=60)
    assert_bit_exact(compilation, CORES)


@pytest.mark.parametrize("weights", ["int16", "int8"])
def test_a_banded_matrix_is_stored_by_its_bands(weights):
    net = Net()
    matrix = triangles(200, 200, count=30) * net.random.normal(size=(200, 30))
    matrix[:, 7] = 0
    compilation = check(net, net.MatMul(net.input(3, 200), matrix), on=CORES, min_db=35, weights=weights)
    assert summary_of(compilation)["weight_bytes"] < matrix.size // 4
