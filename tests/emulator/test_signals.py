"""`--slide` and `--stream`: what they keep, what they refuse, the data that they take, and every verb with them."""

import subprocess

import numpy as np
import pytest
from support.checks import assert_bit_exact, compiled, layer_types
from support.command import edgegen, saved
from support.networks import two_convs
from support.requirements import require_emulator, require_tools

from edgegen.graph.timing import cut_up, joined


def test_a_dilated_layer_reads_a_ring():
    net, y = two_convs(second={"dilations": [12], "pads": [24, 0]})
    compilation = compiled(net.model(y), net.samples(), stream="2:1")
    (read,) = (layer.layer for layer in compilation.program.plan.layers if layer.layer.node.op.name == "ring_read")
    assert read.result.shape == (1, 3, 1, 8)
    assert "ring_write" in layer_types(compilation) and compilation.program.plan.arena_bytes < 100
    assert_bit_exact(compilation, ["host", "cortex-m0"], [cut_up(joined(net.samples(2)["x"], 2), 2, 1)])


@pytest.mark.parametrize("option", ["--slide", "--stream"])
def test_every_verb(tmp_path, option):
    require_emulator()
    net, y = two_convs({"pads": [1, 1]}, {"dilations": [6]})
    job = [*saved(tmp_path, net, y), option, "2:2", "--name", "net"]
    np.save(long := tmp_path / "long.npy", np.random.default_rng(1).standard_normal((2, 100)))
    verified = edgegen("verify", *job, "--data", long, "--layers", "--min-sqnr", 60, "--json").json
    assert verified["bit_exact"] and verified["samples"] == 50 and not verified["warnings"]
    assert all(layer["own_sqnr_db"] > 60 for layer in verified["layers"] if layer["macs"])
    assert edgegen("verify", *job, "--ram", 1500, "--min-sqnr", 60, "--json").json["bit_exact"]
    edgegen("run", *job, "--data", long, "--on", "host", "-o", tmp_path / "out.npz")
    assert len(np.load(tmp_path / "out.npz")[y]) == 50
    assert edgegen("profile", *job, "--json").json["macs"] < verified["signal"]["whole_macs"] / 3
    assert option[2:] in edgegen("inspect", *job).out
    edgegen("report", *job, "--data", long, "-o", tmp_path / "report.html")
    edgegen("build", *job, "--test-vectors", long, "-o", tmp_path)
    require_tools("cc")
    (tmp_path / "main.c").write_text(
        '#include "net_test.c"\nnet_arena a; net_state s;\n'
        "int main(void) { return net_self_test(&a, &s) + net_test(&a, &s); }"
    )
    subprocess.run("cc -DNET_TEST_NO_MAIN main.c net.c -o check && ./check", shell=True, cwd=tmp_path, check=True)
