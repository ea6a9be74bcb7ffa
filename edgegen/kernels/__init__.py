"""The C that computes each node of an integer graph, for each instruction set of a target."""

from edgegen.kernels.kernel import Code, Constant, Definition, InstructionSet, Kernel, Layer
from edgegen.kernels.lowering import Lowered, is_view, lower_graph
from edgegen.kernels.rows import row_windows
from edgegen.kernels.targets import TARGETS, Target, target_named

__all__ = [
    "TARGETS",
    "Code",
    "Constant",
    "Definition",
    "InstructionSet",
    "Kernel",
    "Layer",
    "Lowered",
    "Target",
    "is_view",
    "lower_graph",
    "row_windows",
    "target_named",
]
