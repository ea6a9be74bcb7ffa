"""`--slide` and `--stream`: what they keep, what they refuse, the data that they take, and every verb with them."""

import numpy as np
import pytest
import soundfile
from support.checks import assert_bit_exact, compiled, sources_of
from support.command import edgegen, saved
from support.models import Net
from support.networks import two_convs

import edgegen as package
from edgegen import EdgegenError
from edgegen.graph.timing import cut_up, joined
from edgegen.quantize import run_reference


def classifier(**attributes):
    net, y = two_convs(attributes, channels=4)
    return net, net.ReduceMean(y, [2], name="mean")


def summary_of(net, *outputs, **options):
    return package.compile(net.model(*outputs), calibration=net.samples(), **options).summary


def test_a_slide_computes_only_new_steps_and_says_what_it_computes_again():
    layers = summary_of(*classifier(), slide="2:2")["layers"]
    assert [layer["macs"] for layer in layers if layer["macs"]] == [2 * 8 * 12, 2 * 4 * 24]
    again = {layer["onnx_names"][0]: layer["computed_again"] for layer in layers if layer["computed_again"]}
    assert again["mean"] == "all, since it works across all steps at once"
    assert not any(layer["computed_again"] for layer in layers if layer["macs"])


def test_a_slide_computes_again_what_padding_reaches():
    layers = summary_of(*classifier(pads=[1, 1]), slide="2:2")["layers"]
    (second,) = (layer for layer in layers if layer["macs"] and "second" in layer["onnx_names"])
    assert second["computed_again"] == "2 of 30 steps, since padding reaches the window's ends"


def test_a_hop_that_does_not_suit_the_stride_costs_a_slide_more_and_is_refused_for_a_stream():
    net, y = two_convs({"strides": [4]})
    with pytest.warns(UserWarning, match=r"hop of 6 does not suit the stride of 'first'.*A hop of 4 or 8 would not"):
        summary_of(net, y, slide="2:6")
    with pytest.raises(EdgegenError, match=r"stride of ONNX 'first'.* Give --stream a hop of 4 or 8"):
        summary_of(net, y, stream="2:6")


@pytest.mark.parametrize(
    ("pads", "hop", "delay"), [([2, 0], 1, 0), ([2, 0], 5, 0), ([1, 1], 1, 2), ([1, 1], 8, 2), ([0, 0], 3, 4)]
)
def test_a_stream_is_late_by_its_look_ahead(pads, hop, delay):
    net, y = two_convs({"pads": pads}, {"pads": pads})
    compilation = compiled(net.model(y), net.samples(), stream=(2, hop))
    assert f"#define NET_OUTPUT_0_DELAY {delay}\n" in sources_of(compilation).header


def _bidirectional(net, x):
    weights = net.weights(2, 6, 4), net.weights(2, 6, 2)
    return net.GRU(net.Transpose(x, perm=[2, 0, 1]), *weights, hidden_size=2, direction="bidirectional", name="it")


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (lambda net, x: net.Softmax(x, axis=2, name="it"), "works across all steps"),
        (lambda net, x: net.Mul(x, net.weights(1, 1, 28), name="it"), "constants differ from step to step"),
        (lambda net, x: net.Slice(x, [-4], [99], [2], name="it"), "keeps only 4 of 28 steps"),
        (_bidirectional, "runs backwards"),
    ],
)
def test_a_stream_refuses_the_node_that_needs_the_whole_signal(ending, reason):
    net, y = two_convs()
    with pytest.raises(EdgegenError, match=f"cannot run ONNX .*'it'.* since it.* {reason}"):
        summary_of(net, ending(net, y), stream="2:1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slide": "3:1"}, "names axis 3"),
        ({"slide": "0:1"}, "Give the axis of time"),
        ({"stream": "2:33"}, "Give a shorter hop"),
        ({"slide": "2:0"}, "AXIS:HOP"),
        ({"slide": "y=2:1"}, "the model's inputs are 'x'"),
        ({"slide": "2:1", "stream": "2:1"}, "Choose one"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(EdgegenError, match=message):
        summary_of(*two_convs(), **options)


def test_the_state_of_a_sliding_model_starts_with_its_first_full_window():
    net, score = classifier()
    total = net.Add(score, net.Mul(net.input(1, 4, 1, name="before"), 0.9), outputs=["after"])
    model, data = net.model(net.Tanh(total), total), {"x": net.samples()["x"]}
    plain, sliding = (compiled(model, data, state="after=before", **more) for more in ({}, {"slide": "x=2:8"}))
    signal = joined(data["x"][:3], 2)
    windows, hops = np.stack([signal[..., at : at + 32] for at in range(0, 65, 8)]), cut_up(signal, 2, 8)
    (wanted,), (got,) = run_reference(plain.program.model, [windows]), run_reference(sliding.program.model, [hops])
    np.testing.assert_array_equal(got[3:], wanted)
    assert_bit_exact(sliding, inputs=[hops])


def test_a_stream_takes_a_recurrent_layer_whose_state_is_named(tmp_path):
    net = Net()
    x, start = net.input(20, 1, 3), net.input(1, 1, 4, name="h0")
    y, last = net.GRU(x, net.weights(1, 12, 3), net.weights(1, 12, 4), "", "", start, hidden_size=4, outputs=["y", "h"])
    job = [*saved(tmp_path, net, y, last), "--stream", "x=0:2"]
    assert "'h' has no axis of time" in edgegen("inspect", *job, "--json", status=2).err
    assert edgegen("verify", *job, "--state", "h=h0", "--min-sqnr", 50, "--json").json["bit_exact"]


def test_a_model_with_its_length_built_in_is_compared_on_one_clip(tmp_path):
    net, y = two_convs({"pads": [1, 1]}, {"pads": [1, 1]})
    job = [*saved(tmp_path, net, net.Reshape(y, [1, 2, 2, 32])), "--stream", "2:4"]
    result = edgegen("verify", *job, "--min-sqnr", 60, "--json").json
    assert "clips of one length only" in result["warnings"][0]


def test_data_that_ends_before_the_window_is_full(tmp_path):
    job = [*saved(tmp_path, *classifier()), "--slide", "2:2", "--data", tmp_path / "short.npy"]
    np.save(tmp_path / "short.npy", np.zeros((5, 4, 2)))
    assert "Give a longer signal" in edgegen("verify", *job, status=2).err
    assert "more than 5 hops" in edgegen("run", *job, "-o", tmp_path / "out.npz").err


@pytest.mark.parametrize("hop", [1, 2, 4])
def test_every_kind_of_file_is_cut_into_the_same_hops(tmp_path, hop):
    net, y = two_convs()
    network = package.compile(net.model(y), calibration=net.samples(scale=0.2), stream=(2, hop), input_range="-1:1")
    signal = np.random.default_rng(0).integers(-100, 100, (40, 2)) / 256
    soundfile.write(tmp_path / "sound.wav", signal, 8000, "FLOAT")
    np.savetxt(tmp_path / "log.csv", np.c_[np.arange(40), signal], "%g", ",", header="time,a,b", comments="")
    np.savetxt(tmp_path / "bare.csv", signal, "%.8f", ",")
    wanted = network.run(cut_up(signal.T[None], 2, hop))[y]
    for data in (signal, signal.T, signal.T[None], cut_up(signal.T, 1, 20), tmp_path / "bare.csv"):
        np.testing.assert_array_equal(network.run(data)[y], wanted)
    for file in ("sound.wav", "log.csv"):
        with pytest.warns(UserWarning, match="cut into|left out"):
            np.testing.assert_allclose(network.run(tmp_path / file)[y], wanted, atol=1e-3)
