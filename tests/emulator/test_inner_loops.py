"""The inner loops of the assembly kernels fit the code cache of a flash memory, as the assembler lays them out."""

import re

import pytest
from support.checks import sources_of
from support.layers import ConvCase, PoolCase, compiled_side_by_side, random_convs
from support.requirements import require_emulator

from edgegen.runners.emulator import CORES, EmulatedRunner
from edgegen.runners.meter.disassembly import disassemble
from edgegen.runners.objects import function_spans
from edgegen.targets.timing import Kind

CASES = [
    ConvCase(256, 64, (6, 6), (1, 1), ending="clip", residual=True),
    ConvCase(24, 64, (16, 16), (1, 1), ending="clip", residual=True),
    ConvCase(9, 24, (8, 8), (1, 1), ending="clip", residual=True),
    ConvCase(32, 32, (16, 16), (3, 3), {"pads": [1] * 4, "group": 32}, "clip", residual=True),
    ConvCase(30, 30, (4, 40), (3, 3), {"pads": [1] * 4, "group": 30}, residual=True),
    ConvCase(2, 32, (64,), (9,), {"dilations": [4]}, "clip", residual=True),
    ConvCase(640, 128),
    PoolCase("MaxPool", 16, (12, 12), {"kernel_shape": [5, 5]}),
    *random_convs(5, 7),
]


def inner_loops(runner):
    """The addresses of each one in a kernel in assembly."""
    functions = [
        span for name, span in function_spans(runner.elf).items() if re.match("net_(v6m|v7m|dsp|helium)_", name)
    ]
    branches = (each for each in disassemble(runner).values() if each.kind in (Kind.BRANCH, Kind.LOOP_END))
    targets = ((re.search(r"\b[0-9a-f]+$", each.operands), each) for each in branches if each.name not in ("bl", "bx"))
    loops = [range(int(target[0], 16), branch.end) for target, branch in targets if target]
    loops = [loop for loop in loops if loop and any(loop.start in span for span in functions)]
    return [loop for loop in loops if not any(other.stop in loop for other in loops)]


@pytest.mark.parametrize("weights", ["int16", "int8"])
@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55"])
def test_inner_loops_are_under_512_bytes(core, weights):
    require_emulator()
    runner = EmulatedRunner(sources_of(compiled_side_by_side(CASES, target=core, weights=weights)), CORES[core])
    assert 256 < max(map(len, inner_loops(runner))) < 512
    if core == "cortex-m4":
        tiles = [span for name, span in function_spans(runner.elf).items() if re.match("net_dsp_(conv|depth)", name)]
        products = [at for at, each in disassemble(runner).items() if each.name.startswith("smla")]
        in_runs = [at for at in products if {at + 4, at + 8} <= set(products) and any(at in span for span in tiles)]
        assert sum(at % 4 == 0 for at in in_runs) > 0.95 * len(in_runs), "the M4 is slow at runs that straddle words"
