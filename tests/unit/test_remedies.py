"""What a refusal tells the user to do must work."""

import re
import shlex

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.command import edgegen, saved
from support.models import Net
from support.tflite_files import Subgraph

ML = "ai.onnx.ml"


def build(folder, arguments, *options, status=0):
    """What it says on its standard error, on one line."""
    said = edgegen("build", *arguments, "--target", "portable", "-o", folder / "out", *options, status=status)
    return " ".join(said.err.split())


def refusal(folder, net, *outputs, options=()):
    return build(folder, saved(folder, net, *outputs), *options, status=2)


def custom(net, x, **attributes):
    return net.Smooth(x, name="own", domain="my.ops", **attributes)


def layer(net, name="features"):
    return net.Relu(net.dense(net.input(1, 8), 8, 8), outputs=[name])


def signal(net, length=32, **attributes):
    return net.Relu(net.conv(net.input(1, 2, length), 2, 8, (4,), **attributes), outputs=["steps"])


def said_options(message):
    """The options that end a message, split as a shell would."""
    return shlex.split(message[message.rindex(": --") + 2 :])


def said_number(option, pattern):
    return lambda message: [option, re.search(pattern, message)[1]]


# The model's outputs, the options that are refused, and the options that the message leads to
REMEDIES = {
    "a tail": (lambda net: [custom(net, layer(net))], [], said_options),
    "an awkward name": (lambda net: [custom(net, layer(net, "-it's $HOME"))], [], said_options),
    "a tail after --output": (
        lambda net: [net.Abs(custom(net, layer(net), outputs=["smooth"]))],
        ["--output", "smooth"],
        lambda message: said_options(message) if "replace your --output" in message else None,
    ),
    "--ram": (lambda net: [signal(net)], ["--ram", "64"], said_number("--ram", r"would do is (\d+)")),
    "--weight-budget": (
        lambda net: [layer(net)],
        ["--weight-budget", "8"],
        said_number("--weight-budget", r"would do is (\d+)"),
    ),
    "--name": (lambda net: [layer(net)], ["--name", "2 fast"], said_number("--name", r"Try --name (\w+)")),
    "--input-range": (
        lambda net: [layer(net)],
        ["--input-type", "int8"],
        lambda message: ["--input-type", "int8", "--input-range", re.search(r"that is (\S+)\.", message)[1]],
    ),
    "a hop": (
        lambda net: [signal(net, strides=[4])],
        ["--stream", "2:3"],
        lambda message: ["--stream", "2:" + re.search(r"--stream a hop of (\d+)", message)[1]],
    ),
    "--slide": (
        lambda net: [net.GlobalMaxPool(signal(net))],
        ["--stream", "2:4"],
        lambda message: [re.search(r"Use (--\w+)", message)[1], "2:4"],
    ),
    "the steps before": (
        lambda net: [net.GlobalMaxPool(signal(net))],
        ["--stream", "2:4"],
        lambda message: ["--stream", "2:4", re.search(r"before that node with (--\w+)", message)[1], "steps"],
    ),
}


@pytest.mark.parametrize("name", REMEDIES)
def test_a_suggested_option_builds(name, tmp_path):
    outputs_of, refused, follow = REMEDIES[name]
    arguments = saved(tmp_path, net := Net(), *outputs_of(net))
    build(tmp_path, arguments, *follow(build(tmp_path, arguments, *refused, status=2)))


def test_a_suggested_shape_builds(tmp_path):
    net = Net()
    onnx.save(net.model(net.Relu(net.input("batch", 3, "width"))), path := tmp_path / "net.onnx")
    option, shape = re.search(r"(--input-shape) (\S+)\.", build(tmp_path, [path], status=2)).groups()
    build(tmp_path, [path], option, shape.replace("N", "8"))


def test_a_suggested_state_builds(tmp_path):
    net = Net()
    total = net.Tanh(net.Add(layer(net), net.input(1, 8, name="it's state")), outputs=["next state"])
    arguments = saved(tmp_path, net, net.Neg(total), total)
    hint = " ".join(edgegen("build", *arguments, "-o", tmp_path / "out").out.split())
    build(tmp_path, arguments, *shlex.split(re.search(r"--state .*?s state'", hint)[0]))


def test_a_node_that_is_the_whole_model_is_not_to_be_replaced_or_cut_off(tmp_path):
    net = Net()
    scaled = net.Scaler(net.input(1, 4), offset=[1.0] * 4, scale=[2.0] * 4, domain=ML)
    message = refusal(tmp_path, net, net.Cast(custom(net, scaled), to=TensorProto.FLOAT))
    assert "whole model" in message
    assert "Replace" not in message
    assert "--output" not in message


def test_no_cut_is_suggested_that_leaves_most_of_the_weights_behind(tmp_path):
    net = Net()
    message = refusal(tmp_path, net, net.dense(custom(net, layer(net)), 8, 64))
    assert "Replace it" in message
    assert "--output" not in message


def test_no_cut_is_suggested_that_would_be_refused_too(tmp_path):
    net = Net()
    after = custom(net, net.Add(layer(net), net.input(1, 8, name="h")), outputs=["next"])
    assert "--output" not in refusal(tmp_path, net, net.Neg(after), after, options=["--state", "next=h"])


def test_what_only_computes_with_shapes_is_not_blamed(tmp_path):
    net = Net()
    x = custom(net, layer(net))
    message = refusal(tmp_path, net, net.Add(x, net.ConstantOfShape(net.Shape(x))))
    assert re.findall(r"(\w+) node", message) == ["Smooth"]


def test_a_fused_operator_is_refused_as_itself(tmp_path):
    net = Net()
    y = net.FusedConv(net.input(1, 3, 4), net.weights(2, 5, 1), activation="Relu", domain="com.microsoft")
    assert re.findall(r"(\w+) node", refusal(tmp_path, net, y)) == ["FusedConv"]


def test_a_tflite_operator_is_refused_as_itself(tmp_path):
    g = Subgraph()
    y = g.op("FULLY_CONNECTED", [g.input(1, 4), g.weights(2, 3), None], (1, 2), "FullyConnected")
    assert re.findall(r"(\w+) node", build(tmp_path, [g.save(tmp_path, y)], status=2)) == ["FULLY_CONNECTED"]


def spoilt(net, *shape, value=np.nan):
    weights = np.full(shape, 0.5, np.float32)
    weights.flat[-1] = value
    net.constants.append(numpy_helper.from_array(weights, "spoilt"))
    return "spoilt"


def in_a_branch(net, x):
    def branch(name, weights):
        nodes = [helper.make_node("MatMul", [x, weights], [name], name)]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])

    ones = net.constant(np.ones((4, 2)))
    branches = {"then_branch": branch("a", spoilt(net, 4, 2)), "else_branch": branch("b", ones)}
    return net.If(net.Greater(net.ReduceSum(x, keepdims=0), 0.0), **branches)


def carried_by_a_loop(net, x):
    types = {"trip": TensorProto.INT64, "go": TensorProto.BOOL} | dict.fromkeys(["h", "w", "next"], TensorProto.FLOAT)
    trip, go, h, w, after = (helper.make_tensor_value_info(name, type, None) for name, type in types.items())
    body = helper.make_graph(
        [helper.make_node("MatMul", ["h", "w"], ["next"])], "body", [trip, go, h, w], [go, after, w]
    )
    return net.Loop(3, True, x, spoilt(net, 4, 4), body=body, outputs=2)[0]


SPOILT = {
    "weights": lambda net, x: net.Conv(x, spoilt(net, 2, 3, 2), net.weights(2)),
    "an infinite bias": lambda net, x: net.Conv(x, net.weights(2, 3, 2), spoilt(net, 2, value=np.inf)),
    "behind a transpose": lambda net, x: net.MatMul(x, net.Transpose(spoilt(net, 2, 4))),
    "a scale": lambda net, x: net.MatMul(x, net.DequantizeLinear(np.ones((4, 2), np.int8), spoilt(net, 2))),
    "a variance": lambda net, x: net.BatchNormalization(x, *[np.ones(3)] * 3, spoilt(net, 3)),
    "a slope": lambda net, x: net.PRelu(x, spoilt(net, 4)),
    "recurrent": lambda net, x: net.GRU(x, net.weights(1, 6, 4), spoilt(net, 1, 6, 2), hidden_size=2),
    "a table": lambda net, x: net.Gather(spoilt(net, 4, 2), net.ArgMax(x, axis=2)),
    "a Constant node": lambda net, x: net.Add(x, net.Constant(value_floats=[1, 2, 3, np.nan], outputs=["spoilt"])),
    "a bound": lambda net, x: net.Clip(x, 0.0, spoilt(net)),
    "in a loop": carried_by_a_loop,
    "in a branch": in_a_branch,
}


@pytest.mark.parametrize("name", SPOILT)
def test_a_nan_among_the_weights_is_named(name, tmp_path):
    net = Net()
    assert "NaN or infinity in 'spoilt'." in refusal(tmp_path, net, SPOILT[name](net, net.input(1, 3, 4)))


def test_a_nan_in_an_attribute_is_named(tmp_path):
    net = Net()
    y = net.LinearRegressor(net.input(1, 2), coefficients=[1, np.nan], intercepts=[0.0], domain=ML)
    assert "NaN or infinity in 'coefficients'." in refusal(tmp_path, net, y)


def test_a_nan_in_a_tflite_file_is_named(tmp_path):
    g = Subgraph()
    weights = g.tensor(2, 4, name="spoilt", value=np.full((2, 4), np.nan, np.float32))
    y = g.op("FULLY_CONNECTED", [g.input(1, 4), weights, None], (1, 2), "FullyConnected")
    assert "NaN or infinity in 'spoilt'." in build(tmp_path, [g.save(tmp_path, y)], status=2)
