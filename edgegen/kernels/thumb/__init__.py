"""Kernels for the Cortex-M0 and M3, which multiply one pair at a time."""

from functools import partial

from edgegen.kernels.kernel import InstructionSet
from edgegen.kernels.portable import portable_kernel
from edgegen.kernels.thumb.assembly import Assembly
from edgegen.kernels.thumb.baseline import BaselineAssembly
from edgegen.kernels.thumb.conv import conv

CONDITION = (
    "defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && !defined(__ARM_BIG_ENDIAN) \\\n"
    "    && !defined(EDGEGEN_RESERVE_R9)"
)


def _instruction_set(name: str, macro: str, assembly: type[Assembly]) -> InstructionSet:
    """Each also runs on every later core."""
    return InstructionSet(name, f"{CONDITION} && defined({macro})", (partial(conv, assembly=assembly), portable_kernel))


V6M_SETS = (_instruction_set("V6M", "__thumb__", BaselineAssembly),)
V7M_SETS = (_instruction_set("V7M", "__thumb2__", Assembly),)
