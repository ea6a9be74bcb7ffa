"""Recurrent layers, If, Loop and Scan."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.checks import check, compiled, sources_of
from support.models import Net

from edgegen.errors import EdgegenError
from edgegen.graph import Loop

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
UNITS, FEATURES = 5, 3


def recurrent(net, kind, x, *later_inputs, **attributes):
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * UNITS
    weights = [net.random.standard_normal((directions, rows, size)) / 2 for size in (FEATURES, UNITS)]
    bias, outputs = net.weights(directions, 2 * rows), 2 + (kind == "LSTM")
    return getattr(net, kind)(x, *weights, bias, *later_inputs, hidden_size=UNITS, outputs=outputs, **attributes)


def subgraph(net, inputs, build):
    """`inputs` gives types by name. `build` takes those names, and gives each output with its type."""
    outer, net.nodes = net.nodes, [None] * (1000 * len(net.nodes) + 1000)  # so that names stay unique
    outputs = build(*inputs)
    nodes, net.nodes = list(filter(None, net.nodes)), outer
    declared = (
        [helper.make_tensor_value_info(name, kind, None if kind == FLOAT else []) for name, kind in side]
        for side in (inputs.items(), outputs)
    )
    return helper.make_graph(nodes, "body", *declared)


def loops_of(compilation):
    return [node.op for node in compilation.program.model.graph.walk() if isinstance(node.op, Loop)]


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("steps", [1, 6])
def test_directions_states_and_lengths(kind, steps):
    net = Net()
    x, first, lengths = net.input(steps, 2, FEATURES), net.input(2, 2, UNITS), net.input(2, dtype=np.int32)
    data = net.samples() | {lengths: net.random.integers(1, steps + 1, (16, 2), np.int32)}
    outputs = [*recurrent(net, kind, x), *recurrent(net, kind, x, direction="reverse", clip=1.0)]
    outputs += recurrent(net, kind, x, lengths, *[first] * (1 + (kind == "LSTM")), direction="bidirectional")
    check(net, *outputs, data=data, min_db=50)


def test_variants_of_the_cells():
    net = Net()
    x = net.input(5, 1, FEATURES)
    functions = {"activation_alpha": [0.3, 0.9, 0.1], "activation_beta": [0.4, 1.2]}
    outputs = [
        recurrent(net, "LSTM", x, "", "", "", net.weights(1, 3 * UNITS)),
        recurrent(net, "LSTM", x, input_forget=1),
        recurrent(net, "LSTM", x, activations=["HardSigmoid", "ScaledTanh", "LeakyRelu"], **functions),
        recurrent(net, "GRU", x, linear_before_reset=1, activations=["Sigmoid", "Softsign"]),
        recurrent(net, "RNN", x, activations=["Relu"]),
    ]
    check(net, *(each[0] for each in outputs), min_db=50)


def test_neither_code_nor_results_grow_with_the_sequence():
    def last_step_of(steps):
        net = Net()
        sequence = recurrent(net, "LSTM", net.input(steps, 1, FEATURES))[0]
        return check(net, net.Gather(net.Transpose(net.Squeeze(sequence, [1]), perm=[1, 0, 2]), -1, axis=1))

    short, long = last_step_of(10), last_step_of(200)
    assert len(sources_of(long).source) < 1.1 * len(sources_of(short).source)
    assert [len(loop.body.outputs) for loop in loops_of(long)] == [2]


def test_a_loop_that_counts_for_itself_stays_a_loop():
    net = Net()
    x, weights = net.input(9, 4), net.weights(4, 4)

    def body(trip, condition, index, total, fixed):
        following = net.Add(index, 2)
        total = net.Tanh(net.Add(net.MatMul(total, fixed), net.Add(net.Gather(x, index), net.Gather(x, trip))))
        results = [(net.Less(following, 8), BOOL), (following, INT64), (total, FLOAT)]
        return [*results, (net.Identity(fixed), FLOAT), (net.Neg(total), FLOAT)]

    inputs = {"trip": INT64, "condition": BOOL, "index": INT64, "total": FLOAT, "fixed": FLOAT}
    _, total, _, each = net.Loop("", True, 0, np.zeros(4), weights, body=subgraph(net, inputs, body), outputs=4)
    assert [loop.trips for loop in loops_of(check(net, total, each))] == [4]


def test_a_loop_whose_shapes_change_is_unrolled():
    net = Net()
    x = net.input(1, 4)

    def body(trip, condition, rows):
        return [(net.Identity(condition), BOOL), (net.Concat(net.Tanh(rows), x, axis=0), FLOAT)]

    graph = subgraph(net, {"trip": INT64, "condition": BOOL, "rows": FLOAT}, body)
    assert not loops_of(check(net, net.Loop(3, True, x, body=graph)))


def test_a_loop_that_the_data_stops_is_refused():
    net = Net()

    def body(trip, condition, value):
        return [(net.Less(net.ReduceMax(value, keepdims=0), 9.0), BOOL), (net.Mul(value, 2.0), FLOAT)]

    graph = subgraph(net, {"trip": INT64, "condition": BOOL, "value": FLOAT}, body)
    with pytest.raises(EdgegenError, match=r"Loop node 'doubling'.*number of trips depends"):
        compiled(net.model(net.Loop(50, True, net.input(1, 4), body=graph, name="doubling")))


def test_scan_along_any_axis_and_in_a_scan():
    net = Net()
    x = net.input(3, 5, 2)

    def inner(running, element):
        running = net.Add(net.Mul(running, 0.5), element)
        return [(running, FLOAT), (net.Identity(running), FLOAT)]

    def outer(total, plane):
        graph = subgraph(net, {"running": FLOAT, "element": FLOAT}, inner)
        total, rows = net.Scan(total, plane, body=graph, num_scan_inputs=1, outputs=2)
        return [(total, FLOAT), (rows, FLOAT)]

    ways = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    graph = subgraph(net, {"total": FLOAT, "plane": FLOAT}, outer)
    assert len(loops_of(check(net, *net.Scan(np.ones(2), x, body=graph, num_scan_inputs=1, outputs=2, **ways)))) == 2


@pytest.mark.parametrize("on_shape", [True, False])
def test_if(on_shape):
    net = Net()
    x = net.input(1, 4)
    condition = net.Equal(net.Size(x), 5) if on_shape else net.Greater(net.Floor(net.ReduceMax(x, keepdims=0)), 0.0)
    branches = {"then_branch": subgraph(net, {}, lambda: [(net.Sigmoid(x), FLOAT)])}
    branches["else_branch"] = subgraph(net, {}, lambda: [(net.Identity(net.Neg(net.Abs(x))), FLOAT)])
    check(net, net.If(condition, **branches))
