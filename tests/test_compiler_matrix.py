"""The C compiles without a warning, and gives the reference's bits, under other people's compilers and flags.

Each value of each axis occurs, with each family of kernels where it bears on assembly; the full product does not.
"""

import re
import shutil

import numpy as np
import pytest
from elftools.elf.constants import SH_FLAGS
from support.checks import compiled
from support.command import EXAMPLE
from support.firmware import SOFT, Toolchain, run, section_sizes, symbols, write_checker, write_model
from support.layers import compiled_side_by_side, cut_every_sum, random_convs, random_pools
from support.models import Net

from edgegen.kernels import instruction_sets_of
from edgegen.kernels.arm.dsp import DSP
from edgegen.kernels.portable import _KERNELS, _TILED
from edgegen.targets import TARGETS

FRAME = "-fno-omit-frame-pointer"
PROTECTOR = "-fstack-protector-all"
FREESTANDING = "-ffreestanding -fno-builtin"
NO_R9 = "-ffixed-r9 -DEDGEGEN_RESERVE_R9"

MATRIX = [
    Toolchain("cortex-m0", "gcc", f"-O0 {PROTECTOR}"),
    Toolchain("cortex-m0", "gcc", "-Os -flto"),
    Toolchain("cortex-m0", "clang", f"-O2 {FRAME}"),
    Toolchain("cortex-m3", "gcc", f"-O2 {FRAME} {PROTECTOR}"),
    Toolchain("cortex-m3", "gcc++", "-Og"),
    Toolchain("cortex-m3", "clang", f"-Os {FREESTANDING}"),
    Toolchain("cortex-m3", "gcc", f"-Os {NO_R9}"),
    Toolchain("cortex-m4", "gcc", f"-O0 {PROTECTOR}"),
    Toolchain("cortex-m4", "gcc", "-O2 -flto"),
    Toolchain("cortex-m4", "gcc", f"-O2 {NO_R9}"),
    Toolchain("cortex-m4", "gcc", "-O2 -DEDGEGEN_PORTABLE"),
    Toolchain("cortex-m4", "clang", "-O2 -flto"),
    Toolchain("cortex-m4", "clang", f"-O0 {PROTECTOR}"),
    Toolchain("cortex-m7", "gcc", f"-O3 {FRAME}"),
    Toolchain("cortex-m7", "clang++", f"-Og {SOFT}"),
    Toolchain("cortex-m33", "gcc", f"-Os {SOFT} {FREESTANDING}"),
    Toolchain("cortex-m55", "gcc", f"-O0 {PROTECTOR}"),
    Toolchain("cortex-m55", "gcc", f"-O2 -flto {FRAME}"),
    Toolchain("cortex-m55", "gcc++", f"-Os {NO_R9}"),
    Toolchain("cortex-m55", "gcc", f"-Og {SOFT}"),
    Toolchain("cortex-m55", "clang", "-O3"),
    Toolchain("rv32im", "gcc", "-O2"),
    Toolchain("rv32im", "clang", "-Os"),
    Toolchain("xtensa", "gcc", "-Os"),
    Toolchain("powerpc", "gcc", "-O2"),  # big-endian, with an unsigned char
    Toolchain("host", "gcc", "-O3"),
    Toolchain("host", "clang++", "-O2"),
]
# The three of string.h, and what compilers call of their own accord.
MAY_BE_UNDEFINED = re.compile(
    r"memcpy|memmove|memset|__aeabi_\w+|__gnu_\w+|__stack_chk_\w+|__[a-z]+[sd][if]\d?|_GLOBAL_OFFSET_TABLE_"
)


def every_primitive():
    net = Net()
    image, rows = net.input(1, 4, 6, 6), net.input(1, 5, 8)
    tokens, state = net.input(1, 3, dtype=np.int64), net.input(1, 1, 6, name="h")
    gated = net.Mul(image, net.Sigmoid(net.conv(net.GlobalAveragePool(image), 4, 4)))
    pools = [getattr(net, op)(gated, kernel_shape=[2, 2], strides=[2, 2]) for op in ("MaxPool", "AveragePool")]
    larger = net.Resize(net.Concat(*pools, axis=1), "", np.array([1.0, 1, 2, 2]), mode="linear")
    normal = net.LayerNormalization(rows, np.ones(8), np.zeros(8))
    attention = net.MatMul(net.Softmax(net.MatMul(normal, net.Transpose(rows, perm=[0, 2, 1]))), rows)
    chosen = net.Where(net.Greater(attention, rows), net.Add(attention, rows), net.Log(net.Add(net.Abs(rows), 0.1)))
    steps = net.Transpose(rows, perm=[1, 0, 2])
    weights = net.weights(1, 18, 8) * 4, net.weights(1, 18, 6) * 4
    sequence, _ = net.GRU(steps, *weights, "", "", state, hidden_size=6, outputs=["sequence", "next_h"])
    outputs = [
        net.Pad(larger, np.array([0, 0, 1, 0, 0, 0, 0, 1])),
        net.Concat(chosen, rows, axis=1),
        net.Slice(attention, *np.array([[1], [8], [2], [3]])),
        net.ArgMax(attention, axis=2),
        net.ReduceMax(net.Max(rows, normal), np.array([1])),
        net.Gather(net.weights(7, 4), tokens),
        net.ReduceSumSquare(sequence, np.array([0])),
        net.dense(net.Flatten(rows), 40, 18),
        net.conv(net.Reshape(image, np.array([1, 3, 48])), 3, 4, (5,), pads=[2, 2]),
    ]
    return compiled(net.model(*outputs, "next_h"), net.samples(scale=2), state="next_h=h")


def row_by_row():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 24, 12), 3, 8, (3, 3), pads=[1] * 4))
    x = net.Relu(net.conv(net.Relu(net.conv(x, 8, 8, (3, 3), group=8, pads=[1] * 4)), 8, 16))
    x = net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 16, 6, (3, 3))
    model, samples = net.model(net.GlobalAveragePool(x)), net.samples()
    options = {"input_range": "-4:4", "input_type": "uint8", "input_layout": "channels-last"}
    roomy = compiled(model, samples, **options).program.plan.arena_bytes
    return compiled(model, samples, ram=roomy * 2 // 3, **options)


def spectrum_and_small_cell():
    net = Net()
    spectrum = net.STFT(net.input(1, 384, 1), np.array(128), np.hanning(257)[:-1], np.array(256))
    weights = net.weights(1, 9, 2) * 4, net.weights(1, 9, 3) * 4
    _, last = net.GRU(net.input(6, 1, 2), *weights, hidden_size=3, outputs=2)
    bins = net.DFT(net.input(1, 128, 1), axis=1, onesided=1)  # an output too, so it stays apart from its magnitudes
    magnitudes = [net.ReduceL2(each, np.array([-1]), keepdims=0) for each in (spectrum, bins)]
    bank = np.maximum(0, 1 - np.abs(np.arange(129)[:, None] - np.linspace(4, 124, 24)) / 3)
    bands = net.Log(net.Add(net.MatMul(net.Mul(magnitudes[0], magnitudes[0]), bank), 1e-6))
    return compiled(net.model(bands, magnitudes[1], bins, last), net.samples())


def streamed():
    """Its first layer has a short delay line, and its second a ring."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 2, 32), 2, 8, (3,), pads=[2, 0]))
    return compiled(net.model(net.conv(x, 8, 4, (3,), dilations=[12], pads=[24, 0])), net.samples(), stream="2:1")


def fed():
    net = Net()
    return compiled(net.model(net.conv(net.input(1, 3, 8, 6), 3, 4, (3, 3))), net.samples(), feed_rows=True)


def forest_and_machine():
    """Boosted trees, and a support vector machine with probabilities for three classes."""
    net = Net()
    x, ml = net.input(1, 4), "ai.onnx.ml"
    splits = {
        "treeids": [0, 0, 0, 1, 1, 1],
        "nodeids": [0, 1, 2] * 2,
        "modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * 2,
        "featureids": [0, 0, 0, 2, 0, 0],
        "values": [0.1, 0, 0, -0.4, 0, 0],
        "truenodeids": [1, 0, 0] * 2,
        "falsenodeids": [2, 0, 0] * 2,
    }
    leaves = {"treeids": [0, 0, 1, 1], "nodeids": [1, 2] * 2, "ids": [0] * 4, "weights": [0.5, -1, 2, 0.25]}
    trees = {f"nodes_{key}": each for key, each in splits.items()}
    trees |= {f"target_{key}": each for key, each in leaves.items()}
    machine = {
        "classlabels_ints": [0, 1, 2],
        "vectors_per_class": [1, 1, 1],
        "kernel_type": "RBF",
        "kernel_params": [0.2, 0, 3],
        "support_vectors": net.weights(3, 4).ravel(),
        "coefficients": net.weights(2, 3).ravel(),
        "rho": [0.1, 0, -0.1],
        "prob_a": [-2.0] * 3,
        "prob_b": [0.1] * 3,
    }
    _, probabilities = net.SVMClassifier(x, domain=ml, outputs=2, **machine)
    outputs = net.TreeEnsembleRegressor(x, domain=ml, n_targets=1, **trees), probabilities
    return compiled(net.model(*outputs), net.samples())


def cut_sums():
    with pytest.MonkeyPatch.context() as patch:
        cut_every_sum(patch)
        return compiled_side_by_side(random_convs(2, 7))


@pytest.fixture(scope="module")
def models():
    return {
        "example": compiled(EXAMPLE / "model.onnx", EXAMPLE / "calibration.npz"),
        "primitives": every_primitive(),
        "kernels": compiled_side_by_side(random_convs(1, 14) + random_pools(1, 8)),
        "cut_sums": cut_sums(),
        "int8_weights": compiled_side_by_side(random_convs(3, 7), weights="int8"),
        "row_by_row": row_by_row(),
        "spectrum": spectrum_and_small_cell(),
        "streamed": streamed(),
        "fed": fed(),
        "classic": forest_and_machine(),
    }


@pytest.fixture(scope="module")
def sources(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name, compilation in models.items():
        write_model(folder, compilation, name)
    write_checker(folder, models)
    return folder


def test_the_models_use_every_primitive_and_every_kernel(models):
    layers = [each.layer for compilation in models.values() for each in compilation.program.plan.layers]
    assert {type(layer.node.op) for layer in layers} >= {*_KERNELS, *_TILED}
    plain = [layer for layer in layers if type(layer.node.op) in _KERNELS | _TILED]
    for instruction_set in instruction_sets_of(TARGETS["cortex-m"]):
        chosen = {next(maker for maker in instruction_set.makers if maker(layer)) for layer in plain}
        inherited = DSP.makers if instruction_set.name == "HELIUM" else ()
        assert chosen >= set(instruction_set.makers) - set(inherited), instruction_set.name


@pytest.mark.parametrize("toolchain", MATRIX, ids=str)
def test_bit_exact_and_without_warnings(toolchain, models, sources, tmp_path):
    shutil.copytree(sources, tmp_path, dirs_exist_ok=True)
    objects = [toolchain.compile(tmp_path, name) for name in models]
    toolchain.execute(toolchain.link(tmp_path, [*objects, toolchain.compile(tmp_path, "main")]))

    macros = run(*toolchain.command, "-E", "-dM", "row_by_row.c", folder=tmp_path)
    is_portable = "#define KERNELS KERNELS_PORTABLE" in macros
    if "RESERVE_R9" in toolchain.options:
        assert not re.search(r"\b(r9|sb)\b", run("arm-none-eabi-objdump", "-d", *objects))
    else:
        assert is_portable == ("PORTABLE" in toolchain.options or not toolchain.machine.startswith("cortex"))
    if "-flto" not in toolchain.flags:  # or else the objects hold no machine code
        for name, path in zip(models, objects, strict=True):
            assert not [each for each in symbols(path, defined=False) if not MAY_BE_UNDEFINED.fullmatch(each)]
            assert not [each for each in symbols(path, defined=True) if not each.startswith(f"{name}_")]
            assert not [each for each in section_sizes(path, SH_FLAGS.SHF_WRITE) if re.match(r"\.(data|bss)", each)]


def test_a_compiler_without_gnu_extensions(models, sources, tmp_path):
    """Told that it compiles for a Cortex-M4, it still gets the portable kernels."""
    core = ["-D__thumb__", "-D__thumb2__", "-D__ARMEL__", "-D__ARM_FEATURE_SIMD32", "-D__ARM_FEATURE_UNALIGNED"]
    files = [sources / f"{name}.c" for name in [*models, "main"]]
    run("tcc", "-Wall", "-Werror", *core, *files, "-o", tmp_path / "program")
    run(tmp_path / "program")


def test_the_checker_sees_a_wrong_output(models, sources, tmp_path):
    shutil.copytree(sources, tmp_path, dirs_exist_ok=True)
    main = tmp_path / "main.c"
    main.write_text(main.read_text().replace("wanted_0[] = {", "wanted_0[] = {1 + ", 1))
    run("tcc", *(f"{name}.c" for name in [*models, "main"]), "-o", "program", folder=tmp_path)
    run(tmp_path / "program", status=13)
