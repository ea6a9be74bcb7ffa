"""The C that computes each node of an integer graph, for each instruction set of a target."""

from edgegen.kernels.common.kernel import Code, Constant, Definition, InstructionSet, Kernel, Layer, Packing, Panels
from edgegen.kernels.common.panels import PanelsDoNotFit
from edgegen.kernels.instruction_sets import instruction_sets_of
from edgegen.kernels.lowering import Lowered, constant_bytes, lower_graph
