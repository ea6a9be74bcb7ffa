"""Each odd shape gives the reference's bits on each instruction set. `test_vector_kernels.py` does the vector ones."""

from itertools import product

import pytest
from support.checks import assert_bit_exact
from support.layers import choose_panels_by_chance, code_every_layer, compiled_side_by_side, cut_every_sum
from support.shapes import ODD_SHAPES

from edgegen.kernels import instruction_sets_of
from edgegen.primitives import IntConv

PREFIXES = {"cortex-m0": "v6m_", "cortex-m3": "v7m_", "cortex-m4": "dsp_", "cortex-m7": "dsp_", "cortex-m55": "helium_"}
WINDOWS_OF_PADDING = 4  # shapes, which Thumb and Helium leave to other kernels


# The M3 shares its kernels' writer with the M0, the M7 with the M4, and rv32 with portable.
@pytest.mark.parametrize(
    ("target", "variant"),
    [
        *product(["cortex-m0", "cortex-m4", "cortex-m55", "portable"], ["int16", "int8", "cut", "coded"]),
        ("cortex-m3", "int16"),
        ("cortex-m7", "int16"),
        ("cortex-m7", "coded"),
        ("rv32", "int16"),
    ],
)
def test_odd_shapes(target, variant, monkeypatch):
    choose_panels_by_chance(monkeypatch, target + variant)
    if variant == "cut":
        cut_every_sum(monkeypatch)
    if variant == "coded":
        code_every_layer(monkeypatch)
    compilation = compiled_side_by_side(ODD_SHAPES, target=target, weights="int8" if variant == "int8" else "int16")
    assert_bit_exact(compilation, [target if target in PREFIXES else "host"], flags=["-O0"])
    if target in PREFIXES:
        fastest = instruction_sets_of(compilation.program.target)[0]
        convs = [each for each in compilation.program.plan.layers if isinstance(each.layer.node.op, IntConv)]
        slow = [
            x.layer.node.op
            for x in convs
            if not any(d.name.startswith(PREFIXES[target]) for d in x.kernels[fastest].definitions)
        ]
        if target == "cortex-m55":  # it leaves cut depthwise sums to the DSP extension
            slow = [op for op in slow if not (op.is_depthwise and op.part)]
        assert len(slow) <= (0 if PREFIXES[target] == "dsp_" else WINDOWS_OF_PADDING)
