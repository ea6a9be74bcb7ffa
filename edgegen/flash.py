"""Narrows weights to int8."""

from dataclasses import replace

import numpy as np

from edgegen.graph import Graph
from edgegen.primitives import Conv


def narrow_weights(graph: Graph) -> None:
    for node in graph.walk():
        if isinstance(node.op, Conv):
            node.op = replace(node.op, byte_rounding=np.rint)
