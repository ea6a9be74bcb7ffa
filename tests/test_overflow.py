"""No input can overflow an accumulator."""

from dataclasses import replace

import numpy as np
import pytest
from support.checks import assert_bit_exact, check, compiled
from support.models import Net
from support.requirements import PROJECT, shared

from edgegen.codegen import Program
from edgegen.graph import Graph, Model, Port
from edgegen.primitives import IntConv
from edgegen.primitives.accumulator import Extremes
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


@pytest.mark.parametrize("name", ["kws", "resnet8", "vww", "anomaly", "wakeword", "mnist", "har"])
def test_each_layer_of_a_trained_model_survives_its_worst_input(name):
    folder = shared(f"models/{name}")
    data = {key: values[:16] for key, values in np.load(folder / "calibration.npz").items()}
    assert_survives_the_worst(compiled(folder / "model.onnx", data), ["host", "cortex-m4"])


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


def test_the_bound_on_parts_equals_a_search_over_all_inputs():
    weights = np.random.default_rng(0).integers(-9, 10, (5, 7))
    inputs = np.array(list(np.ndindex((3,) * 7))).choose([-4, 0, 3])
    for length in (1, 3, 7):
        parts = [inputs[:, at : at + length] @ weights[:, at : at + length].T for at in range(8 - length)]
        np.testing.assert_array_equal(Extremes.of(weights, -4, 3).part(length), np.abs(parts).max(axis=(0, 1)))
