"""What keeps the tiny layers of a streaming model quick: fused cells, bent lines, and no work on gaps."""

import numpy as np
import pytest
from support.checks import check, layer_types, sources_of
from support.command import edgegen, saved
from support.models import Net

CORES = ("host", "cortex-m4")


def cell(kind, inputs, units, **attributes):
    net, gates = Net(), {"GRU": 3, "LSTM": 4, "RNN": 1}[kind]
    weights = [net.weights(gates * units, count)[None] for count in (inputs, units)]
    bias = net.weights(1, 2 * gates * units)
    return net, getattr(net, kind)(net.input(9, 1, inputs), *weights, bias, hidden_size=units, **attributes)


def test_a_small_gru_is_one_layer_with_one_loop_over_its_units():
    compilation = check(*cell("GRU", 8, 4, linear_before_reset=1), on=(*CORES, "cortex-m0", "cortex-m55"))
    assert layer_types(compilation) == ["sum", "fused"]
    assert "for (int i = 0; i < 4; i++)" in sources_of(compilation).source
    assert compilation.program.plan.layers[1].layer.node.macs == 3 * 4 * (8 + 4)


@pytest.mark.parametrize(
    ("kind", "inputs", "units", "options"),
    [
        ("GRU", 3, 3, {}),
        ("GRU", 4, 5, {"weights": "int8"}),
        ("LSTM", 2, 4, {}),
        ("RNN", 5, 6, {}),
        ("GRU", 2, 2, {"accuracy": 100}),
    ],
)
def test_other_small_cells(kind, inputs, units, options):
    assert "fused" in layer_types(check(*cell(kind, inputs, units), on=CORES, min_db=30, **options))


def test_a_large_cell_keeps_its_layers():
    assert "fused" not in layer_types(check(*cell("GRU", 16, 16)))


def test_a_fused_layer_is_verified_and_its_weights_meet_a_budget(tmp_path):
    job = saved(tmp_path, *cell("GRU", 8, 4, linear_before_reset=1))
    result = edgegen("verify", *job, "--layers", "--weight-budget", "8k", "--json").json
    assert result["layers"][1]["own_sqnr_db"] > 60 and result["parameters"] > 144


@pytest.mark.parametrize("slope", [0.25, 0.01, -0.5])
def test_a_leaky_relu(slope):
    net = Net()
    check(net, net.LeakyRelu(net.conv(net.input(1, 2, 5, 3), 2, 6), alpha=slope), on=CORES)


@pytest.mark.parametrize(("stride", "dilation", "taps"), [(1, 5, 3), (2, 4, 3), (2, 3, 4), (3, 2, 2)])
def test_a_dilated_transposed_convolution_skips_the_gaps_between_its_taps(stride, dilation, taps):
    net = Net()
    y = net.ConvTranspose(
        net.input(1, 2, 12), net.weights(2, 2, 3), strides=[stride], dilations=[dilation], pads=[1, 2]
    )
    (conv,) = (node.op for node in check(net, y).program.model.graph.nodes if node.macs)
    assert conv.window.taps == taps


def test_rows_that_no_tap_meets_are_not_transposed():
    net = Net()
    compilation = check(net, net.conv(net.input(1, 4, 11, 6), 4, 1, (3, 3), dilations=[5, 1]))
    assert max(np.prod(node.output.shape) for node in compilation.program.model.graph.nodes) == 4 * 3 * 6
