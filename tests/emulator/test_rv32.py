"""`--target rv32` and `--on rv32`."""

import pytest
from support.checks import assert_bit_exact
from support.command import edgegen, saved
from support.layers import compiled_side_by_side, random_convs
from support.models import Net
from support.requirements import require_rv32

from edgegen.targets.timing import CYCLE_MODELS, Disassembled


@pytest.fixture
def job(tmp_path):
    require_rv32()
    net = Net()
    x = net.Relu(net.conv(net.input(1, 32, 4, 4), 32, 16))
    return [*saved(tmp_path, net, net.dense(net.Flatten(x), 256, 4)), "--target", "rv32"]


def test_the_same_bits_as_the_reference():
    assert_bit_exact(compiled_side_by_side(random_convs(1, 7), target="rv32"), ["rv32"])


def test_verify(job):
    assert "rv32" in edgegen("verify", *job, "--on", "rv32").out


def test_a_profile_has_instructions_and_estimated_cycles(job):
    profile = edgegen("profile", *job, "--json").json
    assert (profile["on"], profile["cycle_model"]) == ("rv32", "cv32e40p")
    assert profile["instructions"] < profile["cycles"] < 1.5 * profile["instructions"]
    assert profile["instructions"] == sum(layer["instructions"] for layer in profile["layers"])
    assert all(layer["instructions"] > 2 * layer["macs"] for layer in profile["layers"])  # to multiply and to add
    assert profile["stack_bytes"] > 0 and profile["constant_bytes"] >= 2 * profile["parameters"]

    said = edgegen("profile", *job).out
    assert f"{profile['instructions']:,} on rv32" in said and "with the cv32e40p's timings" in said


@pytest.mark.parametrize(
    ("second", "cycles"),
    [("add a1,a0,a2", 2), ("sw a0,0(a1)", 2), ("lw a1,4(a0)", 2), ("bnez a0,100", 2), ("add a0,a1,a2", 1)],
)
def test_a_load_that_is_used_at_once_costs_a_cycle(second, cycles):
    core = CYCLE_MODELS["rv32"]()
    assert [core.issue(Disassembled(0, 4, *each.split())) for each in ("lh a0,2(a5)", second)] == [1, cycles]
