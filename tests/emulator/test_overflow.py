"""No input can overflow an accumulator."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import networks
from support.checks import assert_bit_exact, check, compiled
from support.models import Net
from support.requirements import PROJECT

from edgegen.codegen import Program
from edgegen.graph import Format, Graph, Model, Port
from edgegen.primitives import IntConv, IntSum
from edgegen.primitives.accumulator import INT32_MAX, Extremes
from edgegen.schedule import plan_fastest

FILTERS_TRIED = 3


def worst_inputs(node):
    """For the filters that can reach furthest: every input at the end of its range that its weight's sign favours."""
    op, x = node.op, node.inputs[0]
    samples = [[] for _ in node.inputs]
    for filter in np.argsort(-op.accumulator_bound([tensor.format for tensor in node.inputs]))[:FILTERS_TRIED]:
        for direction in (1, -1):
            signs = np.zeros(x.shape)
            middle = [
                slide.start(length // 2)
                for slide, length in zip((op.window.rows, op.window.cols), node.output.shape[1:], strict=False)
            ]
            for row, col in np.ndindex(op.weights.shape[1:3]):
                at = middle[0] + row * op.window.rows.dilation, middle[1] + col * op.window.cols.dilation
                if 0 <= at[0] < x.shape[1] and 0 <= at[1] < x.shape[2]:
                    signs[:, at[0], at[1]] = np.tile(np.sign(op.weights[filter, row, col]), op.groups)
            favoured = [signs, *(np.full(r.shape, np.sign(op.residual_gain[filter])) for r in node.inputs[1:])]
            for column, tensor, sign in zip(samples, node.inputs, favoured, strict=True):
                column.append(np.where(sign * direction > 0, tensor.format.high, tensor.format.low))
    return [np.stack(column) for column in samples]


def layers_side_by_side(compilation):
    """A program of the same weighted layers, in which each reads inputs of its own, and its worst inputs."""

    def plain(tensor):
        return replace(tensor, quantized_as=replace(tensor.format, frac_bits=np.array(0)))

    convs = [node for node in compilation.program.model.graph.walk() if isinstance(node.op, IntConv)]
    nodes = [replace(node, inputs=list(map(plain, node.inputs)), outputs=[plain(node.output)]) for node in convs]
    graph = Graph([x for node in nodes for x in node.inputs], nodes, [node.output for node in nodes])
    inputs = [np.resize(x, (2 * FILTERS_TRIED, *x.shape[1:])) for node in nodes for x in worst_inputs(node)]
    ports = [
        [Port(f"t{i}", x.shape, np.dtype("float32")) for i, x in enumerate(side)]
        for side in (graph.inputs, graph.outputs)
    ]
    model, target = Model(graph, *ports), compilation.program.target
    return replace(compilation, program=Program(model, plan_fastest(model, target).plan, target, (), "0")), inputs


def assert_survives_the_worst(compilation, on):
    apart, inputs = layers_side_by_side(compilation)
    assert_bit_exact(apart, on, inputs)


@pytest.mark.parametrize("on", ["host", "cortex-m4", "cortex-m0", "cortex-m55"])
@pytest.mark.parametrize("weights", ["int16", "int8"])
def test_each_layer_of_the_example_survives_its_worst_input(on, weights):
    folder = PROJECT / "examples" / "fashion_mnist"
    assert_survives_the_worst(compiled(folder / "model.onnx", folder / "calibration.npz", weights=weights), [on])


@pytest.mark.parametrize("network", networks.ALL)
def test_each_layer_of_a_typical_network_survives_its_worst_input(network):
    net = networks.UnevenNet()
    assert_survives_the_worst(compiled(net.model(network(net)), net.samples()), ["host", "cortex-m4"])


def test_a_long_sum_is_cut_into_proven_parts_and_keeps_its_accuracy():
    net = Net()
    compilation = check(net, net.dense(net.input(1, 4096), 4096, 4), min_db=54)
    node = compilation.program.plan.layers[0].layer.node
    assert node.op.part < 4096 and node.op.accumulator_bound([node.inputs[0].format]).max() > 1 << 31
    assert_survives_the_worst(compilation, ["host"])


def test_the_worst_input_really_comes_near_the_limit():
    net = Net()
    node = compiled(net.model(net.dense(net.input(1, 64), 64, 4)), net.samples()).program.plan.layers[0].layer.node
    sums = node.op.products(worst_inputs(node)[0]) + node.op.bias
    assert 1 << 29 < np.abs(sums).max() < 1 << 31


@given(
    weights=arrays(np.int64, st.tuples(st.integers(1, 3), st.integers(1, 6)), elements=st.integers(-32767, 32767)),
    ends=st.tuples(st.integers(-32768, 32767), st.integers(-32768, 32767)).map(sorted),
    length=st.integers(1, 7),
)
def test_the_bounds_equal_a_search_over_all_inputs(weights, ends, length):
    terms = weights.shape[1]
    # A sum is largest with each input at an end of its range, or at 0, which is a tap on padding.
    inputs = np.array(list(product([*ends, 0], repeat=terms)))
    starts = range(max(terms - length, 0) + 1)
    parts = [inputs[:, at : at + length] @ weights[:, at : at + length].T for at in starts]
    extremes = Extremes.of(weights, *ends)
    np.testing.assert_array_equal(extremes.total(), np.abs(inputs @ weights.T).max(axis=0))
    np.testing.assert_array_equal(extremes.part(length), np.abs(parts).max(axis=(0, 1)))


@st.composite
def dense_layers(draw):
    """A model and its samples. Weights, biases and inputs vary in size, and the weights may all have one sign."""
    sizes = st.sampled_from([1.0, 1e-4, 0.03, 50.0, 1e4])
    terms, filters = draw(st.sampled_from([1, 2, 9, 64, 300, 2500])), draw(st.integers(1, 4))
    net = Net(seed=draw(st.integers(0, 1000)))
    weights = draw(st.sampled_from([np.positive, np.abs, np.sign]))(net.weights(filters, terms))
    weights *= draw(arrays(float, (filters, 1), elements=sizes))
    bias = net.weights(filters) * draw(sizes)
    x = net.input(1, terms)
    if draw(st.booleans()):
        x = net.Relu(x)
    return net.model(net.Gemm(x, weights, bias, transB=1)), net.samples(scale=draw(sizes))


@given(layer=dense_layers(), weights=st.sampled_from(["int16", "int8"]))
def test_no_sum_that_the_quantizer_makes_can_overflow(layer, weights):
    """The worst sums are worked out here from the integers themselves, with no help from the proof."""
    graph = compiled(*layer, weights=weights, target="portable").program.model.graph
    (node,) = (node for node in graph.walk() if isinstance(node.op, IntConv))
    op, x = node.op, node.inputs[0].format
    for row, bias in zip(op.weights.reshape(op.filters, -1).astype(np.int64), op.bias.tolist(), strict=True):
        for worst in (np.where(row > 0, x.high, x.low), np.where(row > 0, x.low, x.high)):
            products = row * worst.astype(np.int64)
            if op.part is None:
                assert np.abs(bias + products.cumsum()).max() <= INT32_MAX
            else:
                assert abs(bias + sum(products.tolist())) < 1 << 63
                if not x.is_wide:  # products of int32 inputs are added in 64 bits from the start
                    assert np.abs(np.convolve(products, np.ones(op.part, np.int64))).max() <= INT32_MAX


@pytest.mark.parametrize("gain", [1 << 30, [3, 1 << 30]])
def test_the_bound_of_a_sum_does_not_wrap(gain):
    op = IntSum((np.array(gain),), np.array(5), shift=40)
    assert op.accumulator_bound([Format.integers(0, 1 << 40)]) == (1 << 70) + 5
