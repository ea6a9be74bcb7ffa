"""Indices that are known only at run time: slices, scatters, caches, unpooling and rankings."""

import numpy as np
from support.checks import assert_bit_exact, compiled
from support.models import Net
from support.networks import with_positions

from edgegen.quantize import run_reference


def test_a_ring_buffer_wraps_far_beyond_the_positions_of_calibration():
    net = Net(opset=24)
    cache, new, at = net.input(1, 2, 9, 3), net.input(1, 2, 2, 3), net.input(1, dtype=np.int64)
    ring = net.TensorScatter(cache, new, at, mode="circular")
    remainders = [net.Mod(net.Mul(at, [sign]), [300, -7], fmod=fmod) for sign in (1, -1) for fmod in (0, 1)]
    compilation = compiled(net.model(ring, *remainders), with_positions(net, 0, 5))
    inputs = list(with_positions(net, 1000, 32768).values())
    (exact, *wanted), _ = compilation.real.outputs(inputs)
    written, *got = run_reference(compilation.program.model, inputs)
    np.testing.assert_allclose(written, exact, atol=0.01)
    np.testing.assert_array_equal(got, wanted)
    assert_bit_exact(compilation, ["host", "cortex-m0"], inputs)
