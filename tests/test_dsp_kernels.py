"""The DSP kernels equal the reference on their emulated cores."""

import numpy as np
import pytest
from support.checks import assert_bit_exact, compiled
from support.layers import (
    ENDINGS,
    ConvCase,
    PoolCase,
    compiled_side_by_side,
    cut_every_sum,
    ended,
    random_convs,
    random_pools,
)
from support.models import Net

from edgegen.kernels.dsp import SETS
from edgegen.kernels.portable import PORTABLE


def layers_named(compilation, name):
    return [each for each in compilation.program.plan.layers if each.layer.node.op.name == name]


def is_fast(lowered):
    return lowered.kernels[SETS[0]] != lowered.kernels[PORTABLE]


def assert_fast_and_exact(compilation, *names, on=("cortex-m4",), flags=()):
    """Each layer of the kinds in `names` has a kernel of its own, and the model gives the reference's bits."""
    for name in names:
        assert (layers := layers_named(compilation, name))
        assert [each.layer.name for each in layers if not is_fast(each)] == []
    assert_bit_exact(compilation, on, flags=flags)


@pytest.mark.parametrize(("seed", "weights"), [(1, "int16"), (2, "int16"), (3, "int8")])
def test_random_convolutions(seed, weights):
    assert_fast_and_exact(compiled_side_by_side(random_convs(seed, 42), target="cortex-m4", weights=weights), "conv")


def test_cut_sums(monkeypatch):
    cut_every_sum(monkeypatch)
    compilation = compiled_side_by_side(random_convs(4, 35), target="cortex-m4")
    assert sum(getattr(each.layer.node.op, "part", None) is not None for each in compilation.program.plan.layers) >= 5
    assert_fast_and_exact(compilation, "conv")


@pytest.mark.parametrize("weights", ["int16", "int8"])
def test_shapes_that_take_another_road(weights):
    cases = [
        ConvCase(1, 5, (150,), (64,), {"pads": [31, 32]}),  # too many patterns of padding
        ConvCase(3, 4, (20,), (33,), {"pads": [16, 16], "strides": [2]}, residual=True),
        ConvCase(24, 24, (40,), (31,), {"pads": [15, 15], "group": 24}),  # a full mask of rows
        ConvCase(6, 6, (25, 5), (25, 5), {"group": 6}),
        ConvCase(4, 4, (30,), (15,), {"group": 4}, "relu"),  # a loop over taps
        ConvCase(3, 4, (12, 12), (7, 7), {"pads": [3] * 4, "strides": [2, 2]}),  # windows start within a word
        ConvCase(2, 3, (3, 20), (2, 11), {"pads": [1, 5, 0, 5]}),
        ConvCase(48, 48, (4, 45), (3, 3), {"pads": [1] * 4, "group": 48}, residual=True),  # rows are far apart
        ConvCase(1100, 3, (2, 4), (1, 1)),  # and so are pixels
        ConvCase(2, 2, (4, 4), (1, 1), {"pads": [2] * 4}),  # windows of padding alone
        ConvCase(2, 3, (5,), (2,), {"pads": [4, 4]}),
        ConvCase(5000, 7),
    ]
    assert_fast_and_exact(compiled_side_by_side(cases, target="cortex-m4", weights=weights), "conv")


def test_random_poolings():
    cases = [case for case in random_pools(5, 48) if case.channels % 2 == 0 and case.attributes]
    cases.append(PoolCase("AveragePool", 8, (6, 7), {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}))
    assert_fast_and_exact(compiled_side_by_side(cases, target="cortex-m4"), "max_pool", "average_pool")


def test_reductions():
    net, outputs = Net(opset=12), []
    for shape in [(1, 7, 2), (3, 5, 22), (1, 300, 12)]:
        outputs += [
            net.ReduceMean(net.input(*shape), axes=[1]),
            net.ReduceMax(net.input(*shape), axes=[1]),
            net.ReduceSum(net.input(*shape), axes=[2]),
            net.ReduceSumSquare(net.input(*shape), axes=[2]),
        ]
    assert_fast_and_exact(compiled(net.model(*outputs), net.samples(8), target="cortex-m4"), "total", "extreme")


def test_matrix_products():
    net = Net()
    sizes = [(1, 1, 7, 9), (2, 5, 6, 4), (3, 4, 33, 7), (1, 8, 3, 3), (2, 1, 64, 13), (1, 7, 2, 2), (1, 16, 150, 1)]
    outputs = [net.MatMul(net.input(1, batch, m, k), net.input(1, batch, k, n)) for batch, m, k, n in sizes]
    compilation = compiled(net.model(*outputs), net.samples(8), target="cortex-m4")
    assert {getattr(each.layer.node.op, "part", None) is None for each in compilation.program.plan.layers} == {
        True,
        False,
    }
    assert_fast_and_exact(compilation, "matmul")


@pytest.mark.parametrize("spread", [1, 40], ids=["one_format", "formats_by_channel"])
def test_elementwise_layers(spread):
    net, outputs = Net(opset=20), []
    shapes = [(1, 9), (1, 70), (1, 13, 3), (1, 5, 4, 6), (3, 2, 35), (1, 2, 3, 4, 5), (1, 33, 1)]
    for index, shape in enumerate(shapes):
        scale = np.geomspace(1, spread, shape[-1])
        broadcast = tuple(size if (axis + index) % 3 else 1 for axis, size in enumerate(shape))
        ending = ENDINGS[index % len(ENDINGS)]
        outputs += [
            ended(net, net.Add(net.Mul(net.input(*shape), scale), net.weights(shape[-1])), ending),
            ended(net, net.Sub(net.input(*shape), net.Mul(net.input(*broadcast), 0.3)), ending),
            ended(net, net.Mul(net.Mul(net.input(*shape), scale), net.input(*broadcast)), ending),
            getattr(net, ["Sigmoid", "Tanh", "HardSwish", "Gelu"][index % 4])(net.Mul(net.input(*shape), 1.0 + index)),
            net.Sqrt(net.Add(*(net.Mul(x, x) for x in (net.input(*shape), net.input(*shape))))),
        ]
    compilation = compiled(net.model(*outputs), net.samples(8), target="cortex-m4")
    for name in ("sum", "product", "table"):
        assert sum(map(is_fast, layers_named(compilation, name))) >= len(shapes)
    assert_bit_exact(compilation, ["cortex-m4"])
