"""How much each tensor of the integer model errs: by its own layer alone, and with all that came before."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array, Loop, Node, Tensor
from edgegen.graph.interpreter import Recorder, apply_clip, batches, run_model
from edgegen.primitives import Concat, RingRead
from edgegen.quantize.accuracy import Noise
from edgegen.quantize.quantizer import Quantized
from edgegen.quantize.reference import Saturations, run_reference


@dataclass
class TensorError:
    """A tensor that stands for nothing in the float model has no noise."""

    own: Noise | None = None  # against the float layer on the integer model's operands
    accumulated: Noise | None = None  # against the float model
    range_used: float = 0  # the largest value as a share of the format's
    saturations: int = 0


def tensor_errors(quantized: Quantized, recordings: Iterable[Sequence[Array]]) -> dict[Tensor, TensorError]:
    comparison = _Comparison(quantized)
    for inputs in recordings:
        for batch in [inputs] if quantized.model.state else batches(quantized.model.graph, inputs):
            comparison.add(batch)
    return comparison.errors


class _Comparison:
    def __init__(self, quantized: Quantized) -> None:
        self.errors: dict[Tensor, TensorError] = defaultdict(TensorError)
        self._quantized, self._saturations = quantized, Saturations()
        self._versions: dict[Tensor, list[Tensor]] = defaultdict(list)
        for integer, real in quantized.float_tensors.items():
            self._versions[real].append(integer)
        self._latest: dict[Tensor, Array] = {}  # the real values of the integer tensors

    def add(self, inputs: Sequence[Array]) -> None:
        model = self._quantized.float_model
        run_model(
            model,
            [port.to_graph(x) for port, x in zip(model.inputs, inputs, strict=True)],
            seen := Recorder(apply_clip),
        )
        # The float model's values for each integer tensor, one for each trip or step
        self._exact = {integer: iter(seen[real]) for integer, real in self._quantized.float_tensors.items()}
        run_reference(self._quantized.model, inputs, self._compare)

    def _compare(self, tensor: Tensor, value: Array, node: Node | None) -> Array:
        value, error, format = self._saturations(tensor, value, node), self.errors[tensor], tensor.format
        self._latest[tensor] = ours = value * format.scale
        error.saturations = self._saturations[tensor]
        error.range_used = max(error.range_used, float(np.abs(value).max()) / max(format.max_magnitude, 1))
        exact = next(self._exact[tensor], None) if tensor in self._exact else None
        if exact is not None:
            error.accumulated = (error.accumulated or Noise()).add(exact, ours)
        if (alone := self._alone(node, len(value)) if node else exact) is not None:
            error.own = (error.own or Noise()).add(alone, ours)
        return value

    def _alone(self, node: Node, samples: int) -> Array | None:
        """What the float layer makes of the operands that the integer one had."""
        stands_for = self._quantized.float_tensors
        if isinstance(node.op, Loop) or node.output not in stands_for:
            return None
        if isinstance(node.op, Concat | RingRead) and node.inputs[0].value is None and node.inputs[0] not in stands_for:
            return None  # it copies from a delay line that the float model stores in another way
        operands = {stands_for[x]: self._latest[x] for x in node.inputs if x in stands_for}

        def value_of(real: Tensor) -> Array:
            """The planner may have put other steps between a layer and its operand, or dropped some."""
            if real.value is not None:
                return np.broadcast_to(real.value, (samples, *real.shape))
            if real in operands:
                return operands[real]
            known = [self._latest[x] for x in self._versions[real] if x in self._latest and x is not node.output]
            if known and real is not stands_for[node.output]:
                return known[0]
            twin = self._quantized.float_nodes[real]
            assert not isinstance(twin.op, Loop)
            with np.errstate(all="ignore"):
                return apply_clip(real, twin.op.evaluate(*map(value_of, twin.inputs)), twin)

        return value_of(stands_for[node.output])
