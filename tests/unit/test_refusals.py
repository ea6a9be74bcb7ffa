"""Models that cannot be compiled, and the options that get round that."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.checks import assert_close, compiled
from support.models import Net

from edgegen.errors import EdgegenError
from edgegen.frontend import UnsupportedModel, import_model, load_model
from edgegen.options import Options


def refusal(model, **options):
    with pytest.raises(EdgegenError) as caught:
        import_model(load_model(model), Options.parse(**options))
    return caught.value


def test_an_unsupported_tail_names_the_tensors_to_stop_at():
    net = Net()
    x = net.input(1, 6, 4)
    boxes, scores = net.Relu(x, outputs=["boxes"]), net.ReduceMax(x, [2], keepdims=0, outputs=["scores"])
    chosen = net.NonMaxSuppression(boxes, scores, name="nms")
    model = net.model(net.Smooth(chosen, name="own", domain="my.ops"), net.Tanh(x, outputs=["embedding"]))
    error = refusal(model)
    assert isinstance(error, UnsupportedModel)
    assert [(problem.op_type, problem.node) for problem in error.problems] == [
        ("NonMaxSuppression", "nms"),
        ("Smooth", "own"),
    ]
    assert "--output 'boxes' --output 'scores' --output 'embedding'" in str(error)
    assert_close(compiled(model, net.samples(), output=error.cut))


def test_symbolic_sizes_are_named_and_can_be_fixed():
    net = Net()
    model = net.model(net.Relu(net.input("batch", 3, "width")))
    assert "'width'" in str(refusal(model))
    assert "does not fit" in str(refusal(model, input_shape="1,4,8"))
    assert compiled(model, input_shape="2,3,8").program.model.outputs[0].shape == (2, 3, 8)


HUGE = 1 << 20
FAULTS = {
    "too large": lambda net, x: net.Expand(x, [HUGE, HUGE, 1, 1]),
    "too large:": lambda net, x: net.Add(x, net.ConstantOfShape([HUGE, HUGE, 1, 1])),
    "is too large": lambda net, x: net.Resize(x, "", "", [1, HUGE, HUGE]),
    "is too large:": lambda net, x: net.Pad(x, [0, 0, HUGE * HUGE, 0, 0, 0], mode="edge"),
    "large: the limit": lambda net, x: net.MaxPool(x, kernel_shape=[2], pads=[HUGE * HUGE, 0]),
    "NaN or infinity": lambda net, x: net.Div(x, 0.0),
    "cannot reshape": lambda net, x: net.Reshape(x, [5, 5]),
    "do not fit together": lambda net, x: net.Add(x, np.ones(3)),
    "axis 3 does not exist": lambda net, x: net.Softmax(x, axis=3),
    "outside an axis of 2": lambda net, x: net.Gather(x, 2, axis=1),
    "k must be a constant": lambda net, x: net.TopK(x, net.ArgMax(net.Flatten(x), axis=1), outputs=2)[0],
    "length depends on the model's input": lambda net, x: net.Slice(x, [0], net.ArgMax(net.Flatten(x), axis=1), [2]),
    "mode is 'area'": lambda net, x: net.Resize(x, "", [1.0, 1.0, 2.0], mode="area"),
    "not be exact on integers": lambda net, x: net.ReduceMean(net.Cast(x, to=TensorProto.INT32)),
    "no NaN or infinity to find": lambda net, x: net.IsNaN(net.Log(x)),
    "is not supported": lambda net, x: net.RandomNormalLike(x),
    "which nothing defines": lambda net, x: net.Add(x, "ghost"),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_faulty_node_is_named(complaint):
    net = Net()
    message = str(refusal(net.model(FAULTS[complaint](net, net.input(1, 2, 4)))))
    assert complaint in message
    assert any(f"{node.op_type} node '{node.name}'" in message for node in net.nodes)


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_out_of_range(opset):
    net = Net()
    model = net.model(net.Relu(net.input(1, 4)))
    model.opset_import[0].version = opset
    assert f"opset {opset}" in str(refusal(model))


@pytest.mark.parametrize(("callee", "complaint"), [(lambda level: level - 1, "The limit is"), (max, "recursive")])
def test_functions_are_counted_before_they_are_inlined(callee, complaint):
    net = Net()
    model = net.model(net.Relu(net.input(1, 4)))
    model.graph.node[0].domain, model.graph.node[0].op_type = "local", "F12"
    for level in range(13):
        name = f"F{level if callee is max else callee(level)}"
        calls = [helper.make_node(name, [f"t{i}"], [f"t{i + 1}"], domain="local") for i in range(10)]
        model.functions.append(helper.make_function("local", f"F{level}", ["t0"], ["t10"], calls, model.opset_import))
    assert complaint in str(refusal(model))


@pytest.mark.parametrize("location", ["../weights.bin", "{folder}/weights.bin", "link.bin"])
def test_external_data_stays_inside_the_models_folder(tmp_path, location):
    net = Net()
    model, folder = net.model(net.Add(net.input(1, 4), np.ones(4))), tmp_path / "model"
    folder.mkdir()
    (weights,) = model.graph.initializer
    (tmp_path / "weights.bin").write_bytes(weights.raw_data)
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    onnx.external_data_helper.set_external_data(weights, location.format(folder=tmp_path))
    weights.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert "external data" in str(refusal(folder / "model.onnx"))
