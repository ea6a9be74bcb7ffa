"""Dead channels, int8 weights and the weight budget."""

import re

import numpy as np
import pytest
from support.checks import assert_bit_exact, check, compiled, inputs_of, removed_channels, with_extremes
from support.models import Net

from edgegen import EdgegenError
from edgegen.primitives import IntConv
from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db


def convs(compilation):
    return [node.op for node in compilation.program.model.graph.nodes if isinstance(node.op, IntConv)]


def with_dead_filters(bias, pad):
    """16 filters, of which the last 8 give `bias` whatever the input."""
    net = Net()
    weights, biases = net.weights(16, 2, 3, 3), net.weights(16)
    weights[8:] *= 1e-20
    biases[8:] = bias
    x = net.Relu(net.Conv(net.input(1, 2, 9, 9), weights, biases))
    return net, net.conv(net.MaxPool(x, kernel_shape=[2, 2]), 16, 3, (3, 3), pads=[pad] * 4)


@pytest.mark.parametrize(("bias", "pad", "removed"), [(0, 1, 8), (-1, 1, 8), (0.7, 0, 8), (0.7, 1, 0)])
def test_a_constant_channel_goes_unless_a_padded_border_tells_it_from_zero(bias, pad, removed):
    compilation = check(*with_dead_filters(bias, pad), min_db=60)
    assert removed_channels(compilation) == removed
    assert [conv.weights.shape[::3] for conv in convs(compilation)] == [(16 - removed, 2), (3, 16 - removed)]


def test_an_unread_channel_goes_back_through_depthwise_and_residual_layers():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 2, 6, 6), 2, 12))
    y = net.Add(
        x,
        net.conv(net.Relu(net.conv(x, 12, 12, (3, 3), group=12, pads=[1] * 4)), 12, 12, (3, 3), group=12, pads=[1] * 4),
    )
    weights = net.weights(5, 12)
    weights[:, 1::3] = 0
    compilation = check(net, net.Gemm(net.Flatten(net.GlobalAveragePool(y)), weights, transB=1))
    assert [conv.filters for conv in convs(compilation)] == [8, 8, 8, 5]


def test_removing_dead_channels_changes_no_bit(monkeypatch):
    net, y = with_dead_filters(0.7, 0)
    model, data = net.model(y), net.samples()
    pruned = compiled(model, data)
    monkeypatch.setattr("edgegen.compiler.without_dead_channels", lambda quantized: quantized)
    whole, inputs = compiled(model, data), with_extremes(pruned, inputs_of(pruned))
    assert pruned.program.weight_bytes < whole.program.weight_bytes
    np.testing.assert_equal(*(run_reference(each.program.model, inputs) for each in (pruned, whole)))


def test_a_channel_in_small_units_is_not_taken_for_dead():
    net = Net()
    units = np.array([1e-12] * 4 + [1.0] * 4)
    hidden = net.Relu(net.MatMul(net.input(1, 6), net.weights(6, 8) * units))
    assert removed_channels(check(net, net.MatMul(hidden, net.weights(8, 3) / units[:, None]))) == 0


def test_int8_rounding_cancels_its_error_on_correlated_inputs(monkeypatch):
    net = Net()
    model = net.model(net.dense(net.input(1, 64), 64, 16))
    basis = net.random.standard_normal((6, 64))
    data, unseen = ((net.random.standard_normal((200, 6)) @ basis).astype(np.float32) for _ in range(2))

    def sqnr():
        compilation = compiled(model, data, weights="int8")
        assert convs(compilation)[0].weights.dtype == np.int8
        inputs = inputs_of(compilation, unseen)
        return sqnr_db(compilation.real.outputs(inputs)[0][0], run_reference(compilation.program.model, inputs)[0])

    compensated = sqnr()
    monkeypatch.setattr("edgegen.quantize.rounding.LONGEST_SUM", 0)
    assert compensated > sqnr() + 6


class TestWeightBudget:
    @staticmethod
    def net():
        """Two layers of one size side by side. The output hardly depends on the second."""
        net = Net()
        x = net.input(1, 64)
        loud, quiet = (net.Relu(net.dense(x, 64, 32)) for _ in range(2))
        return net, net.Add(net.MatMul(loud, net.weights(32, 2)), net.MatMul(quiet, net.weights(32, 2) / 100))

    def test_narrows_nothing_that_fits(self):
        compilation = check(*self.net(), weight_budget="16k")
        assert not any(conv.encoding.is_narrow for conv in convs(compilation))
        assert compilation.chosen.narrowing_cost_db is None

    def test_narrows_only_the_layer_that_loses_least(self):
        compilation = check(*self.net(), weight_budget=7500, min_db=60)
        assert compilation.program.weight_bytes <= 7500
        nodes = [lowered.layer.node for lowered in compilation.program.plan.layers]
        assert [node.origins[0] for node in nodes if node.op.encoding.is_narrow] == ["gemm2"]
        assert abs(compilation.chosen.narrowing_cost_db) < 3

    def test_gives_the_same_bits_on_every_microcontroller(self):
        net, y = self.net()
        model, data = net.model(y), net.samples()
        exactly = compiled(model, data, target="portable").program.weight_bytes
        builds = [compiled(model, data, weight_budget=exactly, target=name) for name in ("portable", "cortex-m55")]
        np.testing.assert_equal(*(run_reference(each.program.model, inputs_of(each)) for each in builds))

    def test_a_refusal_gives_the_least_that_would_do(self):
        net, y = self.net()
        data = net.samples()
        with pytest.raises(EdgegenError, match="--weight-budget 100") as refusal:
            compiled(net.model(y), data, weight_budget=100)
        least, db = re.search(r"would do is (\d+) bytes, and its SQNR is (\S+) dB", str(refusal.value)).groups()
        compilation = check(net, y, data=data, weight_budget=int(least), min_db=float(db) - 4)
        assert compilation.program.weight_bytes <= int(least)
        with pytest.raises(EdgegenError):
            compiled(net.model(y), data, weight_budget=int(least) - 4)

    def test_more_bytes_buy_more_accuracy(self):
        net, y = self.net()
        model, data = net.model(y), net.samples()
        builds = {budget: compiled(model, data, weight_budget=budget) for budget in (2600, 4000)}
        assert all(0.9 * budget < each.program.weight_bytes <= budget for budget, each in builds.items())
        few, many = (each.chosen.narrowing_cost_db for each in builds.values())
        assert few > many + 10

    def test_auto_takes_the_fewest_bytes_for_the_accuracy(self):
        net, y = self.net()
        data = net.samples(200)
        coarse, fine = (check(net, y, data=data, weights="auto", accuracy=db, min_db=db - 2) for db in (25, 45))
        assert coarse.program.weight_bytes < fine.program.weight_bytes < 4500


@pytest.mark.parametrize("options", [{"ram": 2600}, {"slide": "2:2"}, {"stream": "2:2"}, {"target": "host"}])
def test_narrow_weights_work_with_the_other_options(options):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 4, 48), 4, 16, (3,)))
    y = net.conv(net.Relu(net.conv(x, 16, 16, (5,), group=16)), 16, 8, (3,))
    compilation = compiled(net.model(y), net.samples(), weights="auto", accuracy=25, **options)
    assert all(conv.encoding.is_coded for conv in convs(compilation)[::2])
    shape = compilation.program.model.input_tensors[0][1].shape
    assert_bit_exact(compilation, inputs=[net.random.standard_normal((30, *shape))])


def test_a_normalization_does_not_take_weights_off_their_grid():
    net = Net()
    x = net.Mul(net.input(1, 64), net.random.uniform(0.5, 2, 64).astype(np.float32))
    weights = net.DequantizeLinear(net.random.integers(-128, 128, (64, 16)).astype(np.int8), 0.003)
    assert [conv.encoding.bits for conv in convs(check(net, net.MatMul(x, weights), min_db=60))] == [8]
