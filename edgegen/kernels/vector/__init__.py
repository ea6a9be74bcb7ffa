"""Kernels for the vector units of application processors."""

from edgegen.kernels.portable import PORTABLE

HOST_SETS = CORTEX_A_SETS = (PORTABLE,)
