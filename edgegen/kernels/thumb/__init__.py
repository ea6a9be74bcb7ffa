"""Kernels for the Cortex-M0 and M3, which multiply one pair at a time."""

from edgegen.kernels.kernel import InstructionSet

V6M_SETS: tuple[InstructionSet, ...] = ()
V7M_SETS: tuple[InstructionSet, ...] = ()
