"""What makes a graph legal. Every build checks the graph after each stage, and the tests after each pass."""

import numpy as np

from edgegen.errors import InternalError
from edgegen.graph.ir import Graph, Loop, Node, Tensor


def check_graph(graph: Graph) -> None:
    """Raises InternalError unless every tensor is defined once, before its use, with the right shape and range."""
    defined = set(graph.inputs)
    for node in graph.nodes:
        for tensor in node.inputs:
            _require(tensor in defined or tensor.value is not None, tensor, "is read before it is computed")
        for tensor, shape in zip(node.outputs, _result_shapes(node), strict=True):
            _require(tensor not in defined and tensor.value is None, tensor, "is defined twice")
            _require(tensor.shape == shape, tensor, f"has shape {tensor.shape}, but its node gives {shape}")
            _require(tensor.size > 0, tensor, "is empty")
            defined.add(tensor)
    for tensor in graph.outputs:
        _require(tensor in defined or tensor.value is not None, tensor, "is an output that nothing computes")
    for tensor in defined:
        if (format := tensor.quantized_as) is not None:
            limits = np.iinfo(format.dtype)
            _require(limits.min <= format.low <= format.high <= limits.max, tensor, f"does not fit {format.dtype}")
            broadcasts = np.broadcast_shapes(format.frac_bits.shape, tensor.shape) == tensor.shape
            _require(broadcasts, tensor, "has a format of another shape")


def _result_shapes(node: Node) -> list[tuple[int, ...]]:
    if not isinstance(node.op, Loop):
        return [node.op.shape(*(tensor.shape for tensor in node.inputs))]
    loop = node.op
    check_graph(loop.body)
    for index, (outer, inner) in enumerate(zip(node.inputs, loop.body.inputs, strict=True)):
        scanned = loop.carried <= index < loop.carried + loop.scanned
        _require(
            outer.shape == ((loop.trips, *inner.shape) if scanned else inner.shape), outer, "does not fit its loop"
        )
    for before, after in zip(loop.body.inputs[: loop.carried], loop.body.outputs, strict=False):
        _require(before.shape == after.shape, after, "changes its shape between trips")
    return loop.shapes()


def _require(condition: bool, tensor: Tensor, complaint: str) -> None:
    if not condition:
        raise InternalError(f"tensor {tensor.name!r} {complaint}")
