"""Kernels for Helium, on the Cortex-M55 and M85."""

from edgegen.kernels.kernel import InstructionSet

SETS: tuple[InstructionSet, ...] = ()
