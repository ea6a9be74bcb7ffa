"""The typed graph that every stage works on."""

from edgegen.graph.arrays import Array, Shape, compact, varying_axes
from edgegen.graph.formats import NARROW_BITS, WIDE_BITS, Format
from edgegen.graph.ir import NO_CLIP, Graph, Loop, Node, Operation, Tensor
from edgegen.graph.model import Model, Port

__all__ = [
    "NARROW_BITS",
    "NO_CLIP",
    "WIDE_BITS",
    "Array",
    "Format",
    "Graph",
    "Loop",
    "Model",
    "Node",
    "Operation",
    "Port",
    "Shape",
    "Tensor",
    "compact",
    "varying_axes",
]
