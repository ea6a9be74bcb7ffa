"""`--target rv32` and `--on rv32`."""

import shutil

import pytest
from support.checks import assert_bit_exact
from support.command import edgegen, saved
from support.layers import compiled_side_by_side, random_convs
from support.models import Net
from support.requirements import require_rv32

from edgegen.runners import riscv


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


def test_a_profile_has_instructions_and_no_cycles(job):
    profile = edgegen("profile", *job, "--json").json
    assert (profile["on"], profile["cycles"], profile["seconds"]) == ("rv32", None, None)
    assert profile["instructions"] == sum(layer["instructions"] for layer in profile["layers"])
    assert all(layer["instructions"] > 2 * layer["macs"] for layer in profile["layers"])  # to multiply and to add
    assert profile["stack_bytes"] > 0 and profile["constant_bytes"] >= 2 * profile["parameters"]

    said = edgegen("profile", *job).out
    assert f"{profile['instructions']:,} on rv32" in said and "not cycles" in said and "est. cycles" not in said


def test_the_report_says_what_it_counts(job, tmp_path):
    edgegen("report", *job, "-o", page := tmp_path / "page.html")
    assert "Instructions, which are not cycles" in page.read_text()


def test_instructions_give_no_time(job):
    assert "Leave out --mhz" in edgegen("profile", *job, "--mhz", "160", status=2).err


@pytest.mark.parametrize(
    ("tool", "package"),
    [("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"), ("qemu-system-riscv32", "qemu-system-misc")],
)
def test_a_missing_tool_is_named_with_its_package(job, tool, package, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == tool else which(name))
    said = edgegen("profile", *job, status=2).err
    assert tool in said and package in said


def test_a_missing_c_library_is_named_with_its_package(job, monkeypatch):
    monkeypatch.setattr(riscv, "LIBRARY", "absent.specs")
    assert "picolibc-riscv64-unknown-elf" in edgegen("profile", *job, status=2).err
