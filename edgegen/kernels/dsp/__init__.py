"""Kernels for the DSP extension of the Cortex-M4, M7 and M33."""

from edgegen.kernels.kernel import InstructionSet

SETS: tuple[InstructionSet, ...] = ()
