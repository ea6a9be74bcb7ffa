"""Faults that test_fuzz_files.py has found, each as a small model."""

import onnx
import pytest
from support.command import edgegen
from support.models import Net


def normalization():
    net = Net()
    x = net.LayerNormalization(net.input(1, 4), net.weights(4), epsilon=1e-5, name="first")
    return net.model(net.Softmax(x, name="second"))


def refusal(folder, content):
    (folder / "m.onnx").write_bytes(content)
    return edgegen("build", folder / "m.onnx", "-o", folder, status=2).err


@pytest.mark.parametrize("text", [b"Softmax", b"first"])
def test_text_that_is_not_utf8(tmp_path, text):
    assert "m.onnx" in refusal(tmp_path, normalization().SerializeToString().replace(text, b"\xff" + text[1:]))


def test_an_attribute_without_a_type(tmp_path):
    model = normalization()
    model.graph.node[0].attribute[0].type = onnx.AttributeProto.UNDEFINED
    assert "epsilon" in refusal(tmp_path, model.SerializeToString())


def test_a_node_without_inputs(tmp_path):
    model = normalization()
    del model.graph.node[1].input[:]
    assert "second" in refusal(tmp_path, model.SerializeToString())
