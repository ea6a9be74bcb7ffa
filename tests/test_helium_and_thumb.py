"""The kernels of the Cortex-M55, M3 and M0 equal the reference on their own cores."""

import pytest
from support.checks import assert_bit_exact
from support.layers import compiled_side_by_side, cut_every_sum, random_convs, random_pools

CORES = ["cortex-m0", "cortex-m3", "cortex-m55"]


def check(cases, core, **options):
    assert_bit_exact(compiled_side_by_side(cases, target=core, **options), on=[core])


@pytest.mark.parametrize("weights", ["int16", "int8"])
@pytest.mark.parametrize("core", CORES)
def test_convolutions(core, weights):
    check(random_convs(CORES.index(core), 42), core, weights=weights)


@pytest.mark.parametrize("core", CORES)
def test_cut_sums(core, monkeypatch):
    cut_every_sum(monkeypatch)
    check(random_convs(10 + CORES.index(core), 42), core)


@pytest.mark.parametrize("core", CORES)
def test_pooling(core):
    check(random_pools(CORES.index(core), 32), core)
