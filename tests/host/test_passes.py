"""Each pass keeps a graph legal and keeps its meaning, and together they fuse what they should."""

import numpy as np
import pytest
from support.checks import check, layer_types
from support.models import Net
from support.networks import batch_norm
from support.random_graphs import RandomGraph

from edgegen.frontend import Source, import_model
from edgegen.graph.checker import check_graph
from edgegen.graph.interpreter import run_model
from edgegen.options import Options
from edgegen.passes import PASSES

CAMERA = {"input_layout": "channels-last"}


@pytest.mark.parametrize("seed", range(150))
def test_each_pass_keeps_the_meaning(seed):
    graph = RandomGraph(seed, RandomGraph.ALL, tallest=10)
    model, inputs = import_model(Source(graph.model()), Options()).model, list(graph.net.samples(2).values())
    expected = run_model(model, inputs)
    for run_pass in PASSES:
        for inner in model.graph.graphs():
            run_pass(inner)
        check_graph(model.graph)
        for got, wanted in zip(run_model(model, inputs), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9, err_msg=run_pass.__name__)


def classified(net, x, size):
    return net.dense(net.Flatten(x), size, 3)


def test_a_whole_residual_block_is_its_convolutions():
    net = Net()
    x = net.Transpose(net.input(1, 6, 6, 4), perm=[0, 3, 1, 2])
    y = net.Relu(batch_norm(net, net.conv(x, 4, 4, (3, 3), pads=[1] * 4), 4))
    y = net.Add(net.Mul(net.conv(y, 4, 4), net.weights(4, 1, 1)), net.weights(4, 1, 1))
    assert layer_types(check(net, classified(net, net.Clip(net.Add(y, x), 0.0, 6.0), 144))) == ["conv"] * 3


@pytest.mark.parametrize(("pad", "layers"), [(0, ["conv", "conv"]), (1, ["sum", "conv", "conv"])])
def test_an_offset_moves_into_the_next_layer_unless_that_is_padded(pad, layers):
    net = Net()
    y = net.Relu(net.conv(batch_norm(net, net.input(1, 2, 5, 5), 2), 2, 2, (3, 3), pads=[pad] * 4))
    assert layer_types(check(net, classified(net, y, 2 * (3 + 2 * pad) ** 2), **CAMERA)) == layers


def test_a_relu_after_a_max_pool_is_done_by_the_layer_before():
    net = Net()
    y = net.Relu(net.MaxPool(net.conv(net.input(1, 1, 6, 6), 1, 4), kernel_shape=[2, 2], strides=[2, 2]))
    assert layer_types(check(net, classified(net, y, 36))) == ["conv", "max_pool", "conv"]


@pytest.mark.parametrize(("shape", "pads"), [((1, 2, 5, 5), [0, 0, 1, 2, 0, 0, 0, 1]), ((1, 2, 9), [0, 0, 4, 0, 0, 0])])
def test_zero_padding_moves_into_the_window(shape, pads):
    net = Net()
    y = net.conv(net.Pad(net.input(*shape), pads), 2, 1, (3,) * (len(shape) - 2))
    assert layer_types(check(net, y, **CAMERA)) == ["conv"]


def test_constant_and_dead_nodes_leave_nothing_behind():
    net = Net()
    x = net.input(1, 4)
    net.Custom(x, domain="unknown")
    model = net.model(net.MatMul(x, net.Transpose(net.Exp(net.weights(3, 4)))))
    assert [node.op.name for node in import_model(Source(model), Options()).model.graph.nodes if node.macs] == ["conv"]


def test_a_tensor_with_a_second_reader_is_not_fused_away():
    net = Net()
    y = net.dense(net.input(1, 4), 4, 4)
    assert layer_types(check(net, y, net.Relu(y))) == ["conv", "sum"]


@pytest.mark.parametrize(("activation", "layers"), [("Relu", ["conv"] * 4), ("Tanh", ["conv"] * 4 + ["table"] * 2)])
def test_a_split_of_the_channels_needs_no_copy(activation, layers):
    net = Net()
    first, second = net.Split(
        getattr(net, activation)(net.conv(net.input(1, 1, 5, 5), 1, 6)), [2, 4], axis=1, outputs=2
    )
    assert sorted(layer_types(check(net, net.conv(first, 2, 1), net.conv(second, 4, 1)))) == layers
