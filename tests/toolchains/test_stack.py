"""The bound on the stack, against the measured depth. The compiler matrix checks it for every kernel as well."""

import re

import pytest
from support.checks import compiled
from support.command import edgegen, small_cnn
from support.firmware import Toolchain, write_checker, write_model
from support.models import Net
from support.requirements import require_emulator, require_tools

BOUND = re.compile(r"(?<=#define NET_STACK_BYTES )\d+")


@pytest.mark.parametrize("options", [["--target", "cortex-m4", "--ram", 5000], ["--target", "host"]], ids=str)
def test_the_header_and_the_summary_state_a_bound_that_holds(tmp_path, options):
    require_tools("cc") if "host" in options else require_emulator()
    job = [*small_cnn(tmp_path), *options]
    said = edgegen("build", *job, "-o", tmp_path).out
    bound = int(BOUND.search((tmp_path / "net.h").read_text())[0])
    assert re.search(rf"^stack +at most {bound:,} B", said, re.MULTILINE)
    profile = edgegen("profile", *job, "--json").json
    assert 0 < profile["stack_bytes"] <= profile["stack_bound_bytes"] == bound


def test_a_deep_frame_is_within_the_bound_and_the_check_sees_one_that_is_not(tmp_path):
    """At -O3 gcc unrolls a short sum of 64-bit products whole, and a Cortex-M0 spills most of them."""
    net = Net()
    compilation = compiled(net.model(net.MatMul(net.input(1, 4, 16), net.input(1, 16, 4))), net.samples())
    write_model(tmp_path, compilation)
    write_checker(tmp_path, {"net": compilation})
    toolchain, header = Toolchain("cortex-m0", "gcc", "-O3"), tmp_path / "net.h"
    model = toolchain.compile(tmp_path, "net")
    toolchain.execute(toolchain.link(tmp_path, [model, toolchain.compile(tmp_path, "main")]))
    header.write_text(BOUND.sub("64", header.read_text()))
    toolchain.execute(toolchain.link(tmp_path, [model, toolchain.compile(tmp_path, "main")]), status=14)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_layer_with_hundreds_of_operands_is_within_the_bound(tmp_path, compiler):
    net = Net()
    x = net.input(1, 4, 1)
    pieces = [net.Mul(x, 1 + index / 400) for index in range(400)]
    compilation = compiled(net.model(net.Concat(*pieces, axis=2)), net.samples(), target="portable")
    write_model(tmp_path, compilation)
    write_checker(tmp_path, {"net": compilation})
    toolchain = Toolchain("cortex-m4", compiler, "-O2")
    toolchain.execute(toolchain.link(tmp_path, [toolchain.compile(tmp_path, name) for name in ("net", "main")]))


def test_the_bound_grows_with_the_layers_that_advance_together():
    def bound(layers):
        net = Net()
        x = net.input(1, 2, 48, 4)
        for _ in range(layers):
            x = net.Relu(net.conv(x, 2, 2, (3, 1)))
        model = net.model(net.GlobalMaxPool(x))
        return compiled(model, net.samples(), target="portable", feed_rows=True, ram=1200).program.stack_bound

    assert bound(6) > bound(1)
