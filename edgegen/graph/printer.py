"""A graph as text, one node a line."""

from collections.abc import Iterator

from edgegen.errors import printable
from edgegen.graph.arrays import shape_text
from edgegen.graph.ir import NO_CLIP, Graph, Loop, Node, Tensor


class TensorNumbers(dict[Tensor, str]):
    """Numbers tensors as they appear, since their own names are neither short nor unique."""

    def __missing__(self, tensor: Tensor) -> str:
        self[tensor] = f"%{len(self)}"
        return self[tensor]

    def declared(self, tensor: Tensor) -> str:
        return f"{self[tensor]} {tensor.quantized_as or 'real'} {shape_text(tensor.shape)}"

    def operand(self, tensor: Tensor) -> str:
        return self[tensor] if tensor.value is None else f"constant{shape_text(tensor.shape)}"


def operation_text(node: Node) -> str:
    """What the node does, without its operands: `conv 3x3 stride 2x2 relu`."""
    if isinstance(node.op, Loop):
        return f"loop {node.op.trips} trips" + (" backwards" if node.op.backwards else "")
    clip = {NO_CLIP: "", (0, NO_CLIP[1]): "relu"}.get(node.clip, f"clip [{node.clip[0]:g}, {node.clip[1]:g}]")
    return " ".join(filter(None, [node.op.name, node.op.details(), clip]))


def graph_text(graph: Graph) -> str:
    return "".join(f"{line}\n" for line in _lines(graph, TensorNumbers()))


def _lines(graph: Graph, names: TensorNumbers) -> Iterator[str]:
    for tensor in graph.inputs:
        yield f"input {names.declared(tensor)}  # {printable(tensor.name)}"
    for node in graph.nodes:
        results, operands = ", ".join(map(names.declared, node.outputs)), ", ".join(map(names.operand, node.inputs))
        yield f"{results} = {operation_text(node)} ({operands})  # {printable(', '.join(node.origins))}"
        if isinstance(node.op, Loop):
            yield from (f"    {line}" for line in _lines(node.op.body, names))
    yield f"return {', '.join(map(names.operand, graph.outputs))}"
