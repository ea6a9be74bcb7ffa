"""Every instruction set that has kernels, under the name that a target knows it by."""

from dataclasses import replace

from edgegen.kernels import vector
from edgegen.kernels.arm.dsp import DSP
from edgegen.kernels.arm.helium import HELIUM
from edgegen.kernels.arm.thumb import V6M, V7M
from edgegen.kernels.common.kernel import InstructionSet
from edgegen.kernels.portable import PORTABLE, plain_set
from edgegen.targets import Target, costs

INSTRUCTION_SETS = {
    "portable": PORTABLE,
    "plain": plain_set(costs.SCALAR),
    "plain rv32": plain_set(costs.RV32),
    "v6m": V6M,
    "v7m": V7M,
    "dsp": DSP,
    "dsp m7": replace(DSP, core="cortex-m7"),
    "helium": HELIUM,
    "avx512": vector.AVX512,
    "avx2": vector.AVX2,
    "sse2": vector.SSE2,
    "neon": vector.NEON,
    "plain lanes": vector.PLAIN,
}


def instruction_sets_of(target: Target) -> tuple[InstructionSet, ...]:
    return tuple(INSTRUCTION_SETS[name] for name in target.instruction_sets)
