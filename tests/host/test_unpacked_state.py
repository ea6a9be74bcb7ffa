"""Hand-written state costs what the model reads of it, and its parts keep their own scales."""

import numpy as np
from support.checks import assert_bit_exact, assert_close, compiled, layer_types
from support.command import edgegen, saved
from support.models import Net

from edgegen.memory.plan import Copy, flattened


def delay_line(dilation):
    net = Net()
    x, before = net.input(1, 4, 1), net.input(1, 4, 2 * dilation, name="before")
    joined = net.Concat(before, x, axis=2)
    after = net.Slice(joined, [1], [1 << 30], [2], outputs=["after"])
    return net, net.conv(joined, 4, 4, [3], dilations=[dilation]), after


def test_a_long_delay_line_is_held_once_and_never_copied():
    net, *outputs = delay_line(200)
    compilation = compiled(net.model(*outputs), {"x": net.samples(420)["x"]}, state="after=before")
    plan = compilation.program.plan
    assert plan.arena_bytes <= 64 and plan.state_bytes == 401 * 4 * 2 + 4
    assert not any(isinstance(step, Copy) for step in flattened(plan.steps))
    assert_close(compilation, min_db=60)
    assert_bit_exact(compilation, inputs=list(compilation.samples.inputs))


def test_a_line_that_is_read_whole_is_shifted_in_place(tmp_path):
    net, *outputs = delay_line(1)
    compilation = compiled(net.model(*outputs), net.samples(), state="after=before")
    assert "shift" in layer_types(compilation) and "ring_read" not in layer_types(compilation)


def test_each_layer_of_a_model_with_a_ring_can_be_verified(tmp_path):
    result = edgegen(
        "verify", *saved(tmp_path, *delay_line(3), samples=20), "--state", "after=before", "--layers", "--json"
    ).json
    assert result["first_difference"] is None and result["sqnr_db"] > 60


def test_packed_states_keep_their_own_scales():
    net = Net()
    x, packed = net.input(1, 4), net.input(2, 4, name="before")
    large, small = net.Split(packed, axis=0, num_outputs=2, outputs=2)
    after = net.Concat(net.Mul(net.Tanh(x), 1e4), net.Mul(net.Sigmoid(x), 1e-3), axis=0, outputs=["after"])
    model = net.model(net.Mul(large, x), net.Mul(small, x), after)
    compilation = compiled(model, net.samples(32) | {"before": np.zeros((32, 2, 4))}, state="after=before")
    assert compilation.program.plan.state_bytes == 2 * 4 * 2
    assert_close(compilation, min_db=55)


def test_state_that_goes_round_in_a_circle_or_takes_a_constant_is_left_as_it_is():
    net = Net()
    x, before = net.input(1, 2), net.input(3, 2, name="before")
    after = net.Concat(np.ones((1, 2)), net.Gather(before, [2, 1]), axis=0, outputs=["after"])
    compilation = compiled(net.model(net.Add(before, x), after), net.samples(), state="after=before")
    assert compilation.program.plan.state_bytes == 3 * 2 * 2
    assert_close(compilation)
