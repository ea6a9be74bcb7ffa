"""`--feed-rows`: the same bits, with no frame in the arena."""

import subprocess

import numpy as np
import pytest
from support.checks import assert_bit_exact, compiled, inputs_of, sources_of
from support.command import edgegen, saved
from support.models import Net
from support.requirements import require_emulator, require_tools

from edgegen import EdgegenError
from edgegen.quantize import run_reference

BYTES = {"input_type": "uint8", "input_range": "-4:4"}


def camera_net(channels=3, height=82):
    """Its first layer never reaches the last row."""
    net = Net()
    x = net.input(1, channels, height, 24)
    x = net.Relu(net.conv(x, channels, 2, (3, 3), strides=[4, 4]))
    return net, net.GlobalAveragePool(net.conv(x, 2, 8, (3, 3), pads=[1] * 4))


@pytest.mark.parametrize(("channels", "options"), [(3, {}), (1, {}), (3, BYTES), (3, BYTES | {"ram": 2000})])
def test_the_bits_are_the_same_and_the_frame_is_not_stored(channels, options):
    net, y = camera_net(channels)
    model, data = net.model(y), net.samples()
    fed = compiled(model, data, feed_rows=True, **options)
    plain = compiled(model, data, input_layout="channels-last", **options | {"ram": None})
    np.testing.assert_array_equal(*(run_reference(each.program.model, inputs_of(fed)) for each in (fed, plain)))
    assert fed.program.plan.arena_bytes < fed.program.model.graph.inputs[0].bytes
    assert f"#define NET_INPUT_0_ROW_SIZE {24 * channels}\n" in sources_of(fed).header
    assert_bit_exact(fed, ["host", "cortex-m4"])


def test_with_state_and_another_input_in_every_verb(tmp_path):
    require_emulator()
    require_tools("cc", "c++")
    net, y = camera_net()
    after = net.Add(
        net.Mul(y, net.input(1, 8, 1, 1, name="gain")), net.input(1, 8, 1, 1, name="before"), outputs=["after"]
    )
    job = [*saved(tmp_path, net, net.Tanh(after), after), "--feed-rows", "--state", "after=before", "--name", "net"]
    assert edgegen("verify", *job, "--layers", "--min-sqnr", 50, "--json").json["bit_exact"]
    assert edgegen("profile", *job, "--json").json["layers"][0]["type"] == "feed"
    edgegen("report", *job, "--on", "host", "-o", tmp_path / "report.html")
    edgegen("build", *job, "--test-vectors", job[2], "--dump-ir", "-o", tmp_path)
    main = "net_arena a; net_state s; int main(void) { return net_self_test(&a, &s) + net_test(&a, &s); }"
    (tmp_path / "main.c").write_text(f'#include "net_test.c"\n{main}')
    command = "cc -Wall -Wextra -Werror -DNET_TEST_NO_MAIN main.c net.c -o check && ./check && c++ -fsyntax-only net.c"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)


@pytest.mark.parametrize("options", [{}, BYTES])
def test_a_model_that_needs_all_rows_at_once_is_refused(options):
    net = Net()
    y = net.Gemm(net.Flatten(net.input(1, 8, 8, 3)), net.weights(192, 4), name="dense")
    with pytest.raises(EdgegenError, match="'dense' needs all rows at once"):
        compiled(net.model(y), net.samples(), feed_rows=True, **options)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [((1, 8), {}, "rows, ...] with its channels last"), ((1, 8, 2), {"slide": "1:1"}, "both by rows and by hops")],
)
def test_an_input_that_is_no_image_is_refused(shape, options, message):
    net = Net()
    with pytest.raises(EdgegenError, match=message):
        compiled(net.model(net.Tanh(net.input(*shape))), net.samples(), feed_rows=True, **options)
