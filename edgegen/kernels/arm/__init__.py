"""Kernels in assembly for the Cortex-M cores. One assembler serves the Thumb, DSP and Helium families."""
