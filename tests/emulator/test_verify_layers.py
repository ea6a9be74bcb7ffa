import re
from dataclasses import replace

import numpy as np
import pytest
from support.command import edgegen, layer_called, saved, small_cnn, spoil_weights
from support.models import Net
from support.requirements import require_emulator, require_tools

from edgegen import compiler


@pytest.fixture
def job(tmp_path):
    require_tools("cc")
    return small_cnn(tmp_path)


@pytest.mark.parametrize("name", ["first", "second", "third"])
@pytest.mark.parametrize("factor", [1 / 16, 512])
def test_a_spoiled_range_is_named(job, monkeypatch, name, factor):
    quantize = compiler.quantize

    def spoiled(calibrated, precision):
        fit = calibrated.fit(precision)
        (tensor,) = (node.output for node in fit.model.graph.nodes if name in node.origins and node.macs)
        seen = fit.observations[tensor]
        fit.observations[tensor] = replace(seen, low=seen.low * factor, high=seen.high * factor)
        fit.memo.clear()
        return quantize(calibrated, precision)

    monkeypatch.setattr(compiler, "quantize", spoiled)
    result = edgegen("verify", *job, "--layers", "--on", "reference", "--json").json
    layer = layer_called(result, name)
    assert result["worst_layer"] == layer["index"]
    assert layer["saturations"] > 0 if factor < 1 else layer["range_used"] < 0.01
    after = result["layers"][layer["index"] + 1]
    assert after["own_sqnr_db"] > after["sqnr_db"] or factor > 1


def test_an_input_that_saturates_is_named(job, tmp_path):
    np.save(tmp_path / "loud.npy", np.load(job[2])["x"] * 30)
    out = edgegen("verify", *job, "--layers", "--on", "reference", "--data", tmp_path / "loud.npy", status=1).out
    assert "but input 'x' comes in at only" in out


@pytest.mark.parametrize(
    ("name", "where", "options"),
    [("first", "host", []), ("second", "cortex-m4", []), ("third", "host", ["--ram", 5000])],
)
def test_changed_weights_are_named(job, tmp_path, name, where, options):
    if where != "host":
        require_emulator()
    index = layer_called(edgegen("build", *job, *options, "-o", tmp_path, "--json").json, name)["index"]
    verify = ["verify", *job, *options, "--layers", "--source", tmp_path, "--on", where, "--json"]
    assert edgegen(*verify).json["first_difference"] is None
    spoil_weights(tmp_path / "net.c", index)
    said = edgegen(*verify, status=1)
    assert said.json["first_difference"]["layer"] == index
    assert re.search(rf"first to differ is layer {index} .*'{name}'", said.err)


def test_the_element_is_named_even_if_the_outputs_do_not_show_it(job, tmp_path):
    index = layer_called(edgegen("build", *job, "--target", "portable", "-o", tmp_path, "--json").json, "third")[
        "index"
    ]
    source = (tmp_path / "net.c").read_text()
    end = source.index("\n}\n", source.rindex(f"void conv_{index}("))
    slip = "if (first <= 20 && 20 < last) result[((20 - first) * 8 + 3) * 12 + 7] ^= 1;"
    start = source.index("{\n", source.rindex(f"void conv_{index}(")) + 2
    (tmp_path / "net.c").write_text(f"{source[:start]}int16_t *result = y;\n{source[start:end]}\n{slip}{source[end:]}")
    result = edgegen("verify", *job, "--target", "portable", "--layers", "--source", tmp_path, "--json", status=1).json
    difference = result["first_difference"]
    assert (difference["layer"], difference["sample"], difference["element"]) == (index, 0, [0, 20, 3, 7])
    assert difference["got"] == difference["expected"] ^ 1


def test_a_loop_counts_all_its_trips(tmp_path):
    require_emulator()
    net = Net()
    weights = net.weights(4 * 6, 3)[None], net.weights(4 * 6, 6)[None]
    job = saved(tmp_path, net, net.LSTM(net.input(5, 1, 3), *weights, hidden_size=6, direction="reverse"))
    result = edgegen("verify", *job, "--layers", "--json").json
    assert result["bit_exact"] and min(layer["own_sqnr_db"] for layer in result["layers"]) > 45
    assert sum(layer["macs"] for layer in result["layers"]) == result["macs"] >= 5 * 24 * 9
    assert all(layer["cycles"] for layer in edgegen("profile", *job, "--json").json["layers"])


def test_results_that_are_joined_in_place_and_state_are_followed(tmp_path):
    require_tools("cc")
    net = Net()
    x, memory = net.input(1, 4, 6, 6), net.input(1, 4, name="memory")
    joined = net.Concat(net.Relu(net.conv(x, 4, 6)), net.Relu(net.conv(x, 4, 2, (3, 3), pads=[1] * 4)), axis=1)
    features = net.dense(net.Flatten(net.GlobalAveragePool(net.conv(joined, 8, 8))), 8, 4)
    kept = net.Add(features, net.Mul(memory, 0.5), outputs=["kept"])
    job = saved(tmp_path, net, net.dense(kept, 4, 3), kept)
    result = edgegen("verify", *job, "--state", "kept=memory", "--layers", "--json").json
    assert result["bit_exact"] and min(layer["own_sqnr_db"] for layer in result["layers"]) > 45
