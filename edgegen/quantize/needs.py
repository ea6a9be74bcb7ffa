"""Works out, from the outputs backwards, what each tensor's readers ask of its format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Graph, Loop, Model, Node, Tensor
from edgegen.primitives import Concat, Need, Observed, Primitive, Site, Sum
from edgegen.primitives.movement import Movement
from edgegen.quantize.calibration import Observations

# An output keeps one scale, which is simpler for its reader, unless its channels differ by this much.
OUTPUT_DISPARITY = 64


class Needs:
    """Where `bits` has a width for a tensor, that takes the place of what its readers ask."""

    def __init__(self, observations: Observations, bits: Mapping[Tensor, int]) -> None:
        self._observations, self._bits = observations, bits
        self._of_tensor: dict[Tensor, Need] = {}
        self.of_operands: dict[Node, list[Need]] = {}

    @staticmethod
    def of(model: Model, observations: Observations, bits: Mapping[Tensor, int]) -> "Needs":
        of_outputs = [of_output(tensor, observations[tensor]) for _, tensor in model.output_tensors]
        needs = Needs(observations, bits)
        needs.gather(model.graph, [*of_outputs, *(of_carried(model.graph, after) for after, _ in model.state_tensors)])
        return needs

    @property
    def bits(self) -> dict[Tensor, int]:
        return {tensor: need.bits for tensor, need in self._of_tensor.items()}

    def __getitem__(self, tensor: Tensor) -> Need:
        need = self._of_tensor.get(tensor) or Need.anything(tensor.shape)
        return replace(need, bits=self._bits.get(tensor, need.bits))

    def gather(self, graph: Graph, of_outputs: Sequence[Need]) -> None:
        self._ask(graph.outputs, of_outputs)
        for node in reversed(graph.nodes):
            if isinstance(node.op, Loop):
                self.of_operands[node] = self._of_loop(node, node.op)
            else:
                assert isinstance(node.op, Primitive)
                self.of_operands[node] = node.op.needs(self.site(node))
            self._ask(node.inputs, self.of_operands[node])

    def site(self, node: Node) -> Site:
        operands = [self._observations[tensor] for tensor in node.inputs]
        return Site(node, operands, self._observations[node.output], self[node.output], [])

    def _ask(self, tensors: Sequence[Tensor], needs: Sequence[Need]) -> None:
        for tensor, need in zip(tensors, needs, strict=True):
            self._of_tensor[tensor] = self._of_tensor.get(tensor, Need.anything(tensor.shape)) & need

    def _of_loop(self, node: Node, loop: Loop) -> list[Need]:
        body, first_captured = loop.body, loop.carried + loop.scanned
        carried = [of_carried(body, tensor) for tensor in body.outputs[: loop.carried]]
        slices = [Need(self[tensor].bits, self[tensor].any_type) for tensor in node.outputs[loop.carried :]]
        self.gather(body, [*carried, *slices])
        if narrow := [i for i, x in enumerate(body.inputs[: loop.carried]) if carried[i].wide and not self[x].any_type]:
            # A weighted sum reads these at every trip, so 32 bits would only be thrown away again.
            for tensor in [*body.inputs, *body.producers()]:
                self._of_tensor.pop(tensor, None)
            self.gather(body, [*(Need() if i in narrow else need for i, need in enumerate(carried)), *slices])
        inner = [self[tensor] for tensor in body.inputs]
        scanned = [
            Need(n.bits, n.any_type, frozenset(a + 1 for a in n.axes)) for n in inner[loop.carried : first_captured]
        ]
        return [
            *(Need.anything(tensor.shape) for tensor in node.inputs[: loop.carried]),
            *scanned,
            *inner[first_captured:],
        ]


def of_carried(graph: Graph, next_value: Tensor) -> Need:
    """A value that is added to at every step is kept in 32 bits, so that small steps are not lost."""
    producers, waiting = graph.producers(), [next_value]
    while waiting:
        if node := producers.get(waiting.pop()):
            if isinstance(node.op, Sum) and len(node.inputs) > 1:
                return Need(WIDE_BITS, any_type=True)
            waiting += node.inputs if isinstance(node.op, Movement | Concat) else []
    return Need(any_type=next_value.integer_valued)


def of_output(tensor: Tensor, seen: Observed) -> Need:
    def disparity(axis: int) -> float:
        magnitude = seen.magnitude_bound(axis, channel_headroom=1)
        return float(magnitude.max() / np.min(magnitude, where=magnitude > 0, initial=np.inf))

    axes = [axis for axis in range(len(tensor.shape)) if disparity(axis) >= OUTPUT_DISPARITY]
    shortest = sorted(axes, key=tensor.shape.__getitem__)[:1]
    return Need(NARROW_BITS, any_type=tensor.integer_valued, axes=frozenset(shortest))
