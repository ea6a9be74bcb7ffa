"""The DSP kernels equal the reference on their emulated cores."""

import pytest
from support.checks import assert_bit_exact
from support.layers import compiled_side_by_side, cut_every_sum, random_convs

from edgegen.kernels.dsp import SETS
from edgegen.kernels.portable import PORTABLE


def assert_fast_and_exact(compilation, *names, on=("cortex-m4",), flags=()):
    """Each layer of the kinds in `names` has a kernel of its own, and the model gives the reference's bits."""
    layers = [each for each in compilation.program.plan.layers if each.layer.node.op.name in names]
    assert {each.layer.node.op.name for each in layers} == set(names)
    assert [each.layer.name for each in layers if each.kernels[SETS[0]] == each.kernels[PORTABLE]] == []
    assert_bit_exact(compilation, on, flags=flags)


@pytest.mark.parametrize(("seed", "weights"), [(1, "int16"), (2, "int16"), (3, "int8")])
def test_random_convolutions(seed, weights):
    assert_fast_and_exact(compiled_side_by_side(random_convs(seed, 42), target="cortex-m4", weights=weights), "conv")


def test_cut_sums(monkeypatch):
    cut_every_sum(monkeypatch)
    compilation = compiled_side_by_side(random_convs(4, 35), target="cortex-m4")
    assert sum(getattr(each.layer.node.op, "part", None) is not None for each in compilation.program.plan.layers) >= 5
    assert_fast_and_exact(compilation, "conv")
