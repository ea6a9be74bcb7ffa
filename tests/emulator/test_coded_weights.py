"""Coded weights give the reference's bits at every width. `test_odd_shapes.py` tries them on odd convolutions."""

import numpy as np
import pytest
from support.checks import assert_bit_exact, check, layer_types
from support.layers import ConvCase, code_every_layer, compiled_side_by_side
from support.models import Net

from edgegen.primitives import IntConv
from edgegen.primitives.weight_encoding import CODED_WIDTHS

CORES = ("host", "cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55")


def function_names(compilation):
    layers = compilation.program.plan.layers
    return {d.name for layer in layers for kernel in layer.kernels.values() for d in kernel.definitions}


def convs(compilation):
    return [node.op for node in compilation.program.model.graph.walk() if isinstance(node.op, IntConv)]


def test_dense_layers_unpack_every_width_in_registers(monkeypatch):
    code_every_layer(monkeypatch)
    sizes = [(1, 1), (7, 3), (64, 8), (131, 10), (33, 77), (200, 30), (16, 5), (3, 13), (97, 6)]
    cases = [
        ConvCase(*sizes[index % len(sizes)], residual=index % 4 == 0, ending=("relu", "clip", "none")[index % 3])
        for index in range(2 * len(CODED_WIDTHS))
    ]
    cases += [ConvCase(5, 7, (7,), (3,), {"strides": [2]}, residual=True), ConvCase(6, 4, (2, 3), (1, 2))]
    compilation = compiled_side_by_side(cases, target="cortex-m")
    assert not any(name.startswith("unpack") for name in function_names(compilation))
    assert_bit_exact(compilation, CORES, flags=["-O1"])


def test_layers_that_differ_only_in_their_shift_share_their_functions(monkeypatch):
    code_every_layer(monkeypatch, [8])
    net = Net()
    x = net.input(1, 32, 40)
    ys = [
        net.Conv(x, net.weights(4, 32, 11) * sparse, pads=[1, 1])
        for sparse in (1, net.random.random((4, 32, 11)) < 0.02)
    ]
    compilation = check(net, *ys, min_db=35, on=CORES)
    first, second = (each for each in compilation.program.plan.layers if each.layer.node.macs)
    assert first.layer.node.op.shift != second.layer.node.op.shift
    for each in first.kernels:
        ours, theirs = (
            {d.name for d in x.kernels[each].definitions if getattr(d, "stem", "")} for x in (first, second)
        )
        assert ours & theirs, each.name


@pytest.mark.parametrize(("levels", "bits"), [((-1, 1), 2), ((-8, 7), 4), ((-3, 12), 4)])
def test_floats_on_a_grid_take_the_bits_that_they_need(levels, bits):
    net = Net()

    def on_grid(*shape):
        steps = net.random.uniform(0.02, 0.04, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
        integers = net.random.integers(levels[0], levels[1] + 1, shape)
        integers[0] = np.maximum(integers[0], levels[1] - 2 * (bits > 2))  # a filter with no level near zero
        return (integers * steps).astype(np.float32)

    image = net.Relu(net.Conv(net.input(1, 8, 10, 10), on_grid(8, 8, 3, 3)))
    compilation = check(
        net, net.Gemm(net.Flatten(image), on_grid(6, 512), transB=1), min_db=58, on=("host", "cortex-m4")
    )
    assert [op.encoding.bits for op in convs(compilation)] == [bits, bits]
    assert layer_types(compilation).count("sum") == (bits > 2)  # for the dense layer's steps


def test_a_pruned_layer_stores_only_what_is_left():
    net = Net()
    weights = net.weights(40, 300) * (net.random.random((40, 300)) < 0.1)
    weights[3] = 0
    y = net.Add(net.Gemm(net.input(1, 300), weights.astype(np.float32), transB=1), net.input(1, 40))
    compilation = check(net, y, min_db=60, on=("host", "cortex-m0", "cortex-m4"))
    assert compilation.program.weight_bytes < 4.6 * np.count_nonzero(weights) + 500
