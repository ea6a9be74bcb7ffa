"""How much each tensor of the integer model errs: by its own layer alone, and with all that came before."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgegen.accuracy import Noise
from edgegen.graph import Array, Loop, Node, Tensor
from edgegen.graph.interpreter import apply_clip, batches, run_model
from edgegen.quantize import Quantized, Saturations, run_reference


@dataclass
class TensorError:
    own: Noise = field(default_factory=Noise)  # against the float layer on the integer model's operands
    accumulated: Noise = field(default_factory=Noise)  # against the float model
    range_used: float = 0  # the largest value as a share of the format's
    saturations: int = 0


def tensor_errors(quantized: Quantized, inputs: Sequence[Array]) -> dict[Tensor, TensorError]:
    comparison = _Comparison(quantized)
    for batch in [inputs] if quantized.model.state else batches(quantized.model.graph, inputs):
        comparison.add(batch)
    return comparison.errors


def guilty_layer(quantized: Quantized, inputs: Sequence[Array], enough_db: float) -> Node | None:
    """The node across which the SQNR falls most, counting only what lies below `enough_db`."""
    sqnrs = {x: min(error.accumulated.sqnr_db, enough_db) for x, error in tensor_errors(quantized, inputs).items()}
    produced = {tensor for node in quantized.model.graph.walk() for tensor in node.outputs}

    def fall(node: Node) -> float:
        before = min((sqnrs.get(x, enough_db) for x in node.inputs if x in produced), default=enough_db)
        return before - min(sqnrs.get(tensor, enough_db) for tensor in node.outputs)

    return max(quantized.model.graph.walk(), key=fall, default=None)


class _Comparison:
    def __init__(self, quantized: Quantized) -> None:
        self.errors: dict[Tensor, TensorError] = defaultdict(TensorError)
        self._quantized, self._saturations = quantized, Saturations()
        self._float_nodes = {x: node for node in quantized.float_model.graph.walk() for x in node.outputs}
        self._versions: dict[Tensor, list[Tensor]] = defaultdict(list)
        for integer, real in quantized.float_tensors.items():
            self._versions[real].append(integer)
        self._exact: dict[Tensor, deque[Array]] = defaultdict(deque)  # the float model's values, one for each trip
        self._latest: dict[Tensor, Array] = {}

    def add(self, inputs: Sequence[Array]) -> None:
        model = self._quantized.float_model
        self._exact.clear()
        run_model(model, [port.to_graph(x) for port, x in zip(model.inputs, inputs, strict=True)], self._keep)
        run_reference(self._quantized.model, inputs, self._compare)

    def _keep(self, tensor: Tensor, value: Array, node: Node | None) -> Array:
        value = apply_clip(tensor, value, node)
        for integer in self._versions[tensor]:
            self._exact[integer].append(value)
        return value

    def _compare(self, tensor: Tensor, value: Array, node: Node | None) -> Array:
        value, error, format = self._saturations(tensor, value, node), self.errors[tensor], tensor.format
        self._latest[tensor] = ours = value * format.scale
        error.saturations = self._saturations[tensor]
        error.range_used = max(error.range_used, float(np.abs(value).max()) / max(format.reach, 1))
        exact = self._exact[tensor].popleft() if self._exact[tensor] else None
        if exact is not None:
            error.accumulated.add(exact, ours)
        if (alone := self._in_float(node, len(value)) if node else exact) is not None:
            error.own.add(alone, ours)
        return value

    def _in_float(self, node: Node, samples: int) -> Array | None:
        """What the float layer makes of the operands that the integer one had."""
        if isinstance(node.op, Loop):
            return None
        real, source = (self._quantized.float_tensors.get(x) for x in (node.output, node.inputs[0]))
        if real is source:  # only a change of format
            return self._latest.get(node.inputs[0])
        twin = self._float_nodes.get(real) if real else None
        if twin is None or isinstance(twin.op, Loop):
            return None
        pairs = zip(node.inputs, twin.inputs, strict=True)
        values = [self._latest[x] if constant.value is None else constant.value for x, constant in pairs]
        operands = [np.broadcast_to(value, (samples, *x.shape)) for value, x in zip(values, twin.inputs, strict=True)]
        with np.errstate(all="ignore"):
            return apply_clip(twin.output, twin.op.evaluate(*operands), twin)
