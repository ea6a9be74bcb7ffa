"""Reads an input's usual values off the scaler or batch normalization that the model applies to it."""

import numpy as np

from edgegen.graph import NO_CLIP, Array, Graph, Tensor, compact
from edgegen.primitives import Gather, Sum
from edgegen.primitives.movement import Movement


def standardization(graph: Graph, tensor: Tensor) -> tuple[Array, Array]:
    """The centre and the spread of the input that its first scales and offsets take to zero and to one."""
    centre, spread = np.zeros(tensor.size), np.ones(tensor.size)
    # For each tensor that is gain * input + bias: the input's flat positions, the gain and the bias, with a batch axis.
    shape = (1, *tensor.shape)
    maps = {tensor: (np.arange(tensor.size).reshape(shape), np.ones(shape), np.zeros(shape))}
    for node in graph.nodes:
        if not node.inputs or node.inputs[0] not in maps or any(x.value is None for x in node.inputs[1:]):
            continue
        positions, gain, bias = maps[node.inputs[0]]
        if isinstance(op := node.op, Movement | Gather):
            indices = [np.broadcast_to(x.value, (1, *x.shape)) for x in node.inputs[1:] if x.value is not None]
            positions, gain, bias = (op.evaluate(array, *indices) for array in (positions, gain, bias))
        elif isinstance(op, Sum) and [x.shape for x in node.inputs] == [node.output.shape] and node.clip == NO_CLIP:
            gain, bias = gain * op.gains[0], op.evaluate(bias)
            # Gains that differ and have no offset are more likely a window than a scaler.
            alive = (gain != 0) & (bias.any() or np.ptp(gain) == 0)
            centre[positions[alive]], spread[positions[alive]] = -bias[alive] / gain[alive], 1 / np.abs(gain[alive])
        else:
            continue
        maps[node.output] = positions, gain, bias
    return compact(centre.reshape(tensor.shape)), compact(spread.reshape(tensor.shape))
