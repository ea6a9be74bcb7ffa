"""The integer model in numpy: the definition of what the C computes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgegen.graph import NO_CLIP, Array, Model, Node, Tensor
from edgegen.graph.interpreter import Hook, run_model


def saturate(tensor: Tensor, value: Array, node: Node | None) -> Array:
    """The hook that gives an integer graph its meaning."""
    format = tensor.format
    return np.minimum(np.maximum(value, format.low), format.high)


class Saturations(Counter[Tensor]):
    """A hook that also counts the values that a format cut short, where the model itself has no clip."""

    def __call__(self, tensor: Tensor, value: Array, node: Node | None) -> Array:
        format, (low, high) = tensor.format, node.clip if node else NO_CLIP
        # Missing the end of the range by one step, as 1.0 does, is only rounding.
        if (format.low * format.scale > low).any():
            self[tensor] += int((value < format.low - 1).sum())
        if ((format.high + 1) * format.scale < high).any():
            self[tensor] += int((value > format.high + 1).sum())
        return saturate(tensor, value, node)


def stored_inputs(model: Model, inputs: Sequence[Array]) -> list[Array]:
    """The integers that `set_input` leaves in the arena for real inputs."""
    pairs = zip(model.input_tensors, inputs, strict=True)
    return [saturate(tensor, port.to_integers(x, tensor.format), None) for (port, tensor), x in pairs]


def real_outputs(model: Model, integers: Sequence[Array]) -> list[Array]:
    """What `get_output` gives for the outputs' integers."""
    return [port.to_reals(y, tensor.format) for (port, tensor), y in zip(model.output_tensors, integers, strict=True)]


def run_reference(model: Model, inputs: Sequence[Array], hook: Hook = saturate) -> list[Array]:
    """The real outputs for real inputs, as the C gives them from `set_input` to `get_output`."""
    integers = [
        port.to_integers(x, tensor.format) for (port, tensor), x in zip(model.input_tensors, inputs, strict=True)
    ]
    return real_outputs(model, run_model(model, integers, hook))
