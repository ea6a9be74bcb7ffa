"""The kernels of the host and cortex-a targets equal the reference on every instruction set."""

import re
from dataclasses import replace
from functools import cache

import pytest
from support.checks import STRICT, compiled, sources_of
from support.layers import ConvCase, PoolCase, choose_everywhere, compiled_side_by_side
from support.models import Net
from support.requirements import require_tools
from support.shapes import ODD_SHAPES
from support.vectors import MACHINES, VNNI, assert_bit_exact_on, picked_kernels, require_x86

from edgegen.kernels import Constant, instruction_sets_of
from edgegen.kernels.vector.packing import VectorEpilogue
from edgegen.primitives import Choice, IntConv
from edgegen.runners.tools import call
from edgegen.targets import TARGETS

SAME = {"pads": [1, 1, 1, 1]}
CONVOLUTIONS = [
    ConvCase(3, 85, (9, 8), (3, 3), {"pads": [2, 1, 0, 1], "strides": [1, 2]}, "relu6"),
    ConvCase(8, 70, (9, 9), (1, 1), ending="clip", residual=True),
    ConvCase(22, 67, (5, 3), (3, 3), SAME, "relu", residual=True),
    ConvCase(6, 15, (7, 9), (2, 2), {"group": 3, "dilations": [2, 3], "pads": [3, 0, 1, 4]}),
    ConvCase(5, 1, (13,), (1,)),
    ConvCase(21, 21, (5, 11), (3, 3), {"group": 21, **SAME}, "relu", residual=True),
    ConvCase(5, 5, (12, 22), (11, 12), {"group": 5, "strides": [2, 2], "pads": [2, 2, 2, 2]}, residual=True),
    ConvCase(511, 260),  # enough weights for a string
]
POOLINGS = [
    PoolCase("MaxPool", 19, (7, 12), {"kernel_shape": [3, 3], "strides": [2, 2], **SAME}),
    PoolCase("AveragePool", 16, (4, 7), {"kernel_shape": [3, 3], **SAME}),
    PoolCase("AveragePool", 6, (7, 6), {"kernel_shape": [6, 5], "pads": [1, 0, 1, 0]}),
]


def joined(net):
    """Results that lie within a Concat's, and their mean."""
    x = net.Relu(net.conv(net.input(1, 3, 6, 6), 3, 8, (3, 3), **SAME))
    branches = [net.conv(x, 8, 18), net.conv(x, 8, 8, (3, 3), 8, **SAME), net.MaxPool(x, kernel_shape=[3, 3], **SAME)]
    return net.GlobalAveragePool(net.conv(net.Concat(*branches, axis=1), 34, 37))


def sums(net):
    a, b = net.input(1, 5, 3, 21), net.input(1, 5, 3, 21)
    by_channel = net.Add(net.Mul(a, net.weights(21)), net.weights(21))
    return [net.Relu(by_channel), net.Sub(a, b), net.Add(b, net.input(1, 5, 3, 1))]


@cache
def model(weights):
    """With int16 weights the longer sums are cut; with int8 ones all are whole, and shifted by filter."""
    net = Net(opset=19)
    cases = [*CONVOLUTIONS, *POOLINGS] if weights == "int16" else CONVOLUTIONS
    outputs = [case.add_to(net) for case in cases] + [joined(net), *sums(net)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        choose_everywhere(monkeypatch, Choice.CUT_SUM, lambda op: getattr(op, "terms", 0) >= 16)
        return compiled(net.model(*outputs), net.samples(8), target="host", weights=weights)


def convolutions(compilation):
    return [each for each in compilation.program.plan.layers if isinstance(each.layer.node.op, IntConv)]


@pytest.fixture
def folder(tmp_path):
    sources = sources_of(model("int16"))
    (tmp_path / "net.c").write_text(sources.source)
    (tmp_path / "net.h").write_text(sources.header)
    return tmp_path


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("weights", ["int16", "int8"])
def test_equals_the_reference(weights, machine):
    assert_bit_exact_on(machine, model(weights))


@cache
def odd_shapes():
    return compiled_side_by_side(ODD_SHAPES, target="host")


@pytest.mark.parametrize("machine", ["plain", "sse2", "avx2 sanitized", "avx512 in plain C", "aarch64"])
def test_odd_shapes(machine):
    assert_bit_exact_on(machine, odd_shapes(), "-O0")


def test_the_model_reaches_every_kind_of_kernel():
    layers, source = convolutions(model("int16")), sources_of(model("int16")).source
    kinds = {(op.is_depthwise, op.part is not None, op.residual_gain is not None) for op in _ops(layers)}
    assert kinds >= {(depthwise, cut, True) for depthwise in (False, True) for cut in (False, True)}
    assert any(each.layer.pitch > each.layer.result.shape[3] for each in layers)
    assert all(
        re.search(r"\bvector_(conv|depthwise)_", kernel.body) for each in layers for kernel in each.kernels.values()
    )
    for sign in ("max_pool_", "average_pool_", "sums += load_some(&x0[i *", "sums >>", "uint8_pairs(&"):
        assert sign in source


def _ops(layers):
    return [each.layer.node.op for each in layers]


def test_the_file_holds_each_constant_once():
    program = model("int16").program
    names = re.findall(r"^    \w+ (\w+)\[\d+\] ALIGNED", sources_of(model("int16")).source, re.MULTILINE)
    for each_set in instruction_sets_of(program.target):
        definitions = (d for layer in program.plan.layers for d in layer.kernels[each_set].definitions)
        assert sorted(names) == sorted(d.member for d in definitions if isinstance(d, Constant))


def test_a_sum_too_large_for_two_halves_is_declined():
    layer = next(each.layer for each in convolutions(model("int16")) if each.layer.node.op.part)
    op = layer.node.op
    assert VectorEpilogue.of(layer, op, parts=100)
    assert VectorEpilogue.of(layer, replace(op, bias=op.bias + (1 << 46)), parts=100) is None
    assert VectorEpilogue.of(layer, op, parts=1 << 30) is None


@pytest.mark.parametrize(
    ("compiler", "kernels"),
    [
        (["g++", "-x", "c++", *VNNI], "AVX512"),
        (["clang", "-std=c99", *VNNI], "AVX512"),
        (["clang", "-x", "c++", "-mavx2"], "AVX2"),
        (["clang", "-std=c99", "--target=aarch64-linux-gnu"], "NEON"),
        (["clang", "-std=c99", "--target=armv7a-linux-gnueabihf", "-mfpu=neon"], "NEON"),
    ],
)
def test_compiles_without_a_warning(folder, compiler, kernels):
    require_x86()
    require_tools(compiler[0], "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc")
    assert picked_kernels(compiler, folder) == kernels
    call([*compiler, *STRICT, "-O2", "-fsyntax-only", "net.c"], folder, "The C has warnings")


def test_avx512_compiles_to_vnni(folder):
    require_x86()
    require_tools("gcc")
    call(["gcc", "-std=c99", *STRICT, *VNNI, "-O2", "-S", "net.c"], folder, "The C does not compile")
    assert "vpdpwssd" in (folder / "net.s").read_text()


def test_the_targets_end_with_plain_c():
    names = {name: [each.name for each in instruction_sets_of(TARGETS[name])] for name in ("host", "cortex-a")}
    assert names == {"host": ["AVX512", "AVX2", "SSE2", "NEON", "PORTABLE"], "cortex-a": ["NEON", "PORTABLE"]}
