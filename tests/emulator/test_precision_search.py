"""The search for a Precision: what it widens, what it leaves alone, and what it says."""

import numpy as np
import pytest
from support.checks import (
    assert_bit_exact,
    assert_close,
    check,
)
from support.layers import choose_everywhere, compiled_side_by_side, random_convs
from support.models import Net
from support.precision import both_outputs, choices, magnitude, mlp, spectrum

from edgegen.primitives import Choice
from edgegen.quantize.accuracy import sqnr_db

CORES = ("host", "cortex-m4", "cortex-m0", "cortex-m55")


@pytest.mark.parametrize("ending", ["pole", "logarithm"])
def test_a_spectrum_over_five_decades_gets_an_int32_input_and_two_ranges(ending):
    net = Net()
    x = net.input(1, 32, 2)
    y = net.Mul(x, net.Pow(magnitude(net, x), -0.7)) if ending == "pole" else net.Log(magnitude(net, x))
    compilation = check(net, y, data=spectrum(net), on=CORES)
    assert {Choice.WIDE_PORT, Choice.TWO_RANGES} <= choices(compilation)
    assert_close(compilation, 50, spectrum(net))


def test_large_terms_that_cancel_get_wide_weights():
    net = Net()
    hidden = net.Tanh(
        net.MatMul(net.input(1, 4), np.repeat(net.weights(4, 8), 2, axis=1) * (1 + np.resize([0, 1e-3], 16)))
    )
    y = net.MatMul(hidden, np.repeat(net.weights(8, 1), 2, axis=0) * np.resize([1e3, -1.0001e3], (16, 1)))
    compilation = check(net, y, data=net.samples(64), min_db=40, on=CORES)
    assert compilation.chosen.plain_db < 30 and Choice.WIDE_WEIGHTS in choices(compilation)


def test_each_column_of_an_output_keeps_its_variation_by_an_offset():
    net = Net()
    y = net.Add(net.Mul(mlp(net, net.input(1, 8), 8, 16, 3), [0.01, 0.01, 5.0]), [48.1, 11.6, 520.0])
    compilation = check(net, y, data=net.samples(32), on=CORES)
    assert choices(compilation) == {Choice.OUTPUT_OFFSET}
    exact, ours = both_outputs(compilation, net.samples(32))
    assert min(sqnr_db(*(each[..., i] - exact[..., i].mean() for each in (exact, ours))) for i in range(3)) > 45


def test_each_prediction_over_many_decades_is_right_to_a_share_of_itself():
    net = Net()
    compilation = check(net, net.Exp(net.Mul(net.dense(net.input(1, 8), 8, 1), 3.0)), data=net.samples(200), on=CORES)
    assert compilation.program.model.graph.outputs[0].format.is_wide
    assert min(map(sqnr_db, *both_outputs(compilation, net.samples(50)))) > 30


@pytest.mark.parametrize("choice", [Choice.WIDE_RESULT, Choice.WIDE_RESULT | Choice.WIDE_OPERANDS, Choice.WIDE_WEIGHTS])
@pytest.mark.parametrize("weights", ["int16", "int8"])
def test_widened_convolutions_are_exact_on_every_core(monkeypatch, choice, weights):
    choose_everywhere(monkeypatch, choice)
    compilation = compiled_side_by_side(random_convs(seed=3, count=7), weights=weights)
    assert_close(compilation, 55 if weights == "int16" else 30)
    assert_bit_exact(compilation, CORES if weights == "int16" else ["cortex-m4"])


@pytest.mark.parametrize("choice", [Choice.CUT_SUM | Choice.WIDE_RESULT, Choice.WIDE_RESULT | Choice.WIDE_OPERANDS])
def test_other_widened_layers_are_exact_on_every_core(monkeypatch, choice):
    choose_everywhere(monkeypatch, choice | Choice.FINER_TABLE)
    net = Net()
    a, b, image = net.Tanh(net.input(1, 6, 20)), net.Sin(net.input(1, 20, 5)), net.Tanh(net.input(1, 4, 6, 6))
    pooled = (pool(image, kernel_shape=[3, 3], pads=[1] * 4) for pool in (net.MaxPool, net.AveragePool))
    outputs = [
        net.MatMul(a, b),
        net.ReduceSumSquare(a, [2]),
        net.Softmax(net.Concat(a, net.input(1, 6, 3), axis=2)),
        *pooled,
    ]
    check(net, *outputs, min_db=60, on=CORES)
